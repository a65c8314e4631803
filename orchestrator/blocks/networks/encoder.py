"""From an agent's observation to its features, for actors, critics and Q-networks alike.

observation -> sort, normalise -> [CNN | attention | plugin] -> add id and last action -> [layer, GRU]
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from orchestrator.base.errors import UserError
from orchestrator.blocks.batches import ObservationBatch, side_by_side
from orchestrator.blocks.networks.attention import EntityEncoder
from orchestrator.blocks.networks.images import ImageEncoder
from orchestrator.blocks.networks.normaliser import Normalised
from orchestrator.blocks.networks.plugged_network import PluggedNetwork
from orchestrator.blocks.networks.recurrent import StackedGRU
from orchestrator.blocks.networks.registered import registered_buffer, registered_module
from orchestrator.blocks.networks.sorting import EntitySorter
from orchestrator.blocks.networks.stacked import StackedLayerNorm, StackedMLP
from orchestrator.blocks.networks.unlike_groups import GroupInTeam, Heard, UnlikeGroups
from orchestrator.contracts.encoder_options import EncoderOptions
from orchestrator.contracts.spec import Group

_ID_BITS = 12
_VALUES_AT_ONCE = 2**17


class Encoder(Normalised):
    """Maps one group's observations to `[batch, agent, outputs]`, and the hidden state after each row.

    Only if recurrent has it hidden layers: those of `options.hidden` that come before the GRU. A plugin's
    network with a hidden state takes the place of both.

    Args:
        options: What it does with observations.
        group: Whose they are.
        set_of_agent: For each agent, the set of weights that it uses, as `weight_sets` gives them.
        forgetful: Whether a plugin's hidden state starts afresh in each row.
    """

    numbers: Tensor
    ids: Tensor = registered_buffer()
    plugin: PluggedNetwork | None
    first: StackedMLP | None
    gru: StackedGRU | None
    gru_norm: StackedLayerNorm | None

    def __init__(
        self, options: EncoderOptions, group: Group, set_of_agent: Sequence[int], forgetful: bool = False
    ) -> None:
        if options.attention and not group.entities:
            advice = "Add wrapper=entities for its rows." if group.has_tables else "Leave the option out."
            raise UserError(
                f"algo.attention=true needs an entity layout, and this environment gives none for "
                f"{group.name!r}. {advice}"
            )
        super().__init__()
        self._group, self._last_action = group, options.last_action
        # Attention knows no order, and works out distances and directions itself.
        self._sort = EntitySorter(group, options.sort_entities and not options.attention)
        stops = accumulate(part.size for part in group.parts)
        parts = {(stop - part.size, stop): part for part, stop in zip(group.parts, stops, strict=True)}
        images = {span: part for span, part in parts.items() if part.kind == "image" and options.cnn}
        is_number = torch.ones(self._sort.outputs, dtype=torch.bool)
        for start, stop in images:
            is_number[start:stop] = False
        for (start, stop), part in parts.items():
            if part.varying and not (options.network or group.entities):
                is_number[start:stop] = False
                is_number[start + torch.tensor(part.varying)] = True
        self._spans, self._reads_all = list(images), bool(is_number.all())
        self._reads_images_flat = not options.cnn and any(part.kind == "image" for part in group.parts)
        self.register_buffer("numbers", is_number.nonzero().flatten(), persistent=False)

        self.attention = self.plugin = self.first = self.gru = self.gru_norm = None
        self._plugged, self.hidden_size, self.layers = bool(options.network), 0, 0
        self.images, sizes = nn.ModuleList(), [len(self.numbers)]
        if options.attention:
            reach = options.nearest, options.spacing
            self.attention = EntityEncoder(group.entities, options.embedding, set_of_agent, *reach)
            self.outputs, sizes = self.attention.outputs, self.attention.feature_sizes
        elif options.network:
            front: GroupInTeam | PluggedNetwork
            if isinstance(group, GroupInTeam):
                front = group
            else:
                front = self.plugin = PluggedNetwork.of(options, group, set_of_agent, forgetful)
            self.outputs = front.outputs + self._sort.outputs - group.observation_size
            self.hidden_size = 0 if forgetful else front.hidden_size
        else:
            self.images.extend(cnns := [ImageEncoder(p, max(set_of_agent) + 1) for p in images.values()])
            self.outputs = len(self.numbers) + sum(cnn.outputs for cnn in cnns)
        normalise = options.normalise_observations
        self.normalise(
            (group.name, options.attention and (options.nearest, options.spacing), *sizes),
            sizes if (not options.network if normalise is None else normalise) else [],
        )

        ids = _ids(options, group.size)
        self.register_buffer("ids", ids.repeat(len(set_of_agent) // group.size, 1), persistent=False)
        self._first_id, self._is_one_hot = self.outputs, _has_one_hot_ids(options)
        self.outputs += ids.shape[1] + options.last_action * (
            group.actions.choices + group.actions.continuous
        )
        self._is_flat = not (options.attention or options.network or images or options.last_action)
        self.input_norm = input_norm(options, self.outputs, set_of_agent)
        if self.hidden_size and options.gru_after != "first":
            raise UserError(
                f"The hidden state of the network {options.network} takes the place of the GRU, and comes "
                "before every hidden layer. Set algo.gru_after=first."
            )
        if options.recurrent and not self.hidden_size:
            self._add_gru(options, set_of_agent)

    def _add_gru(self, options: EncoderOptions, set_of_agent: Sequence[int]) -> None:
        self._bypass = options.gru_after == "first"
        sizes = options.hidden[:1] if self._bypass else options.hidden
        self.hidden_size, self.layers = sizes[-1], len(sizes)
        self.first = StackedMLP.of(options, [self.outputs, *sizes], set_of_agent, all_hidden=True)
        self.gru = StackedGRU(self.hidden_size, set_of_agent, options.initialisation)
        if options.layer_norm == "after":
            self.gru_norm = StackedLayerNorm(self.hidden_size, set_of_agent)
        self.outputs = self.hidden_size * (1 + self._bypass)

    def forward(
        self,
        obs: ObservationBatch,
        hidden: Tensor | None = None,
        offset: Tensor | None = None,
        heard: Heard | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Without `hidden`, sequences start from zeros, and next observations from what they follow.

        `offset` is added in the first hidden layer. `heard` is from a network that several groups share.
        """
        if hidden is None and obs.follows and self.hidden_size:
            hidden = self(obs.follows[0])[1][obs.follows[1]]
        features, states = (self._flat(obs), None) if self._is_flat else self._joined(obs, hidden, heard)
        if self.input_norm is not None:
            features = self.input_norm(features)
        if self.first is None or self.gru is None:
            return features, states
        if hidden is None:
            hidden = features.new_zeros(obs.sequences or len(features), features.shape[1], self.hidden_size)
        features = self.first(features, offset)
        states = self.gru(
            features, hidden, obs.acts, torch.zeros_like(obs.acts) if obs.ended is None else obs.ended
        )
        recalled = states if self.gru_norm is None else self.gru_norm(states)
        return torch.cat([features, recalled], dim=2) if self._bypass else recalled, states

    def _flat(self, obs: ObservationBatch) -> Tensor:
        """Numbers and ids need no weights, so networks and minibatches share them."""
        if not (ids := self.ids).numel():
            return self._normalised(obs)
        if (features := obs.derived.get(key := (self.reads, self.normalisers, "with ids"))) is None:
            features = obs.derived[key] = side_by_side([self._normalised(obs), ids])
        return features

    def _joined(
        self, obs: ObservationBatch, hidden: Tensor | None, heard: Heard | None
    ) -> tuple[Tensor, Tensor | None]:
        parts, states = (
            self._through_plugin(obs, hidden, heard) if self._plugged else (self._front(obs), None)
        )
        if self.ids.numel():
            parts.append(self.ids)
        if self._last_action:
            assert obs.last_actions is not None, "algo.last_action needs a batch with last actions"
            parts.append(obs.last_actions)
        return side_by_side(parts), states

    def _front(self, obs: ObservationBatch) -> list[Tensor]:
        if self.attention is not None:
            return [self.attention(obs, normalisers=self.normalisers)]
        by_image = zip(self.images, self._spans, strict=True) if self._spans else ()
        return [
            self._normalised(obs),
            *(cnn(obs.values[..., start:stop]) for cnn, (start, stop) in by_image),
        ]

    def _through_plugin(
        self, obs: ObservationBatch, hidden: Tensor | None, heard: Heard | None
    ) -> tuple[list[Tensor], Tensor | None]:
        values, added = self.plugin_inputs(obs)
        if heard is None:
            assert self.plugin is not None, (
                "the team's groups share one network, so call all its actors at once"
            )
            if self.hidden_size and self.gru is None:
                heard = self.plugin.over_time(values, obs, hidden)
            else:
                heard = self.plugin(values, obs.acts), None
        return [heard[0], added], heard[1]

    def plugin_inputs(self, obs: ObservationBatch) -> tuple[Tensor, Tensor]:
        """What a plugin's network reads, and what sorting adds, which goes past it."""
        numbers, size = self._normalised(obs), self._group.observation_size
        whole = self._sort(obs).index_copy(2, self.numbers, numbers) if self._spans else numbers
        return whole[..., :size], whole[..., size:]

    def sort(self, view: Mapping[str, ObservationBatch]) -> None:
        """Leaves its group's sorted entities in the batch, for whichever network reads that."""
        if self._group.name in view:
            self._sort(view[self._group.name])

    def _normalised(self, obs: ObservationBatch) -> Tensor:
        if (numbers := obs.derived.get(key := (self.reads, self.normalisers))) is None:
            numbers = self._numbers(obs)
            for normaliser in self.normalisers:  # one at most
                numbers = normaliser.clipped(numbers)
            obs.derived[key] = numbers
        return numbers

    def _numbers(self, obs: ObservationBatch) -> Tensor:
        values = self._sort(obs)
        return values if self._reads_all else values.index_select(2, self.numbers)

    def fit_ids(self, saved: dict[str, Tensor], weight: str, bias: str, trained: Mapping[str, int]) -> None:
        """Changes the saved layer that reads it, so that agent i gets what agent i mod n got, of n `trained`.

        `weight` and `bias` are its keys in `saved`. The inputs are the second axis of the weights.
        """
        agents, then, first = self._group.size, trained[self._group.name], self._first_id
        if agents == then or not self._is_one_hot:
            return
        weights, width = saved[weight], then * (then > 1)  # a lone agent has no id
        before, ids, after = weights.tensor_split([first, first + width], 1)
        ids = (ids if width else torch.zeros_like(weights[:, :1]))[:, torch.arange(agents) % then]
        if agents == 1:
            saved[bias], ids = saved[bias] + ids.reshape(saved[bias].shape), ids[:, :0]
        saved[weight] = torch.cat([before, ids, after], 1)

    def first_layers(self) -> Sequence[str]:
        if self.attention is None or not self.normalisers:
            return ()
        return [
            "attention.observer",
            *(f"attention.embeddings.{i}" for i in range(len(self.normalisers) - 1)),
        ]

    def adapt(self, obs: Mapping[str, ObservationBatch]) -> None:
        """Updates its normalisation with what the agents that act observe."""
        group_obs = obs[self._group.name]
        if self.attention is not None:
            self.attention.adapt(group_obs, self.normalisers)
            return
        numbers, rows = self._numbers(group_obs), len(group_obs.acts)
        if self._reads_images_flat:  # so many values that their float64 copies would not fit the cache
            rows = max(1, _VALUES_AT_ONCE // numbers[0].numel())
        for piece, acts in zip(numbers.split(rows), group_obs.acts.split(rows), strict=True):
            self.normalisers[0].update(piece, acts)


def input_norm(options: EncoderOptions, size: int, set_of_agent: Sequence[int]) -> StackedLayerNorm | None:
    if options.input_norm and size == 1:
        raise UserError("algo.input_norm=true would leave nothing of a single input. Set it to false.")
    return StackedLayerNorm(size, set_of_agent) if options.input_norm else None


def _ids(options: EncoderOptions, agents: int) -> Tensor:
    """One-hot; or with attention in binary, which is as wide at any team size."""
    if options.attention:
        bits = torch.arange(_ID_BITS * bool(options.agent_id))
        return (torch.arange(agents)[:, None] >> bits & 1).float()
    return torch.eye(agents)[:, : agents * (_has_one_hot_ids(options) and agents > 1)]


def _has_one_hot_ids(options: EncoderOptions) -> bool:
    return options.agent_id is not False and not options.attention


class Network(nn.Module):
    """An `Encoder`, then an MLP of the remaining hidden layers, to `[batch, agent, outputs]`.

    Args:
        options: Its encoder and layers.
        group: Whose observations it reads.
        set_of_agent: For each agent, the set of weights that it uses, as `weight_sets` gives them.
        outputs: How many values it gives for each agent.
        more_inputs: The width of further inputs of the MLP, such as actions.
    """

    encoder: Encoder = registered_module()
    head: StackedMLP = registered_module()

    def __init__(
        self,
        options: EncoderOptions,
        group: Group,
        set_of_agent: Sequence[int],
        outputs: int,
        more_inputs: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(options, group, set_of_agent)
        hidden = options.hidden if more_inputs else options.hidden[self.encoder.layers :]
        sizes = [self.encoder.outputs + more_inputs, *hidden, outputs]
        self.head = StackedMLP.of(options, sizes, set_of_agent)

    def forward(
        self,
        obs: ObservationBatch,
        hidden: Tensor | None = None,
        more: Sequence[Tensor] = (),
        offset: Tensor | None = None,
        heard: Heard | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the hidden state after each row, or None.

        Args:
            obs: One group's observations.
            hidden: `[sequence, agent, hidden_size]`, the state before each sequence; by default zeros.
            more: The further inputs, each `[batch, agent, size]`.
            offset: Added in the first hidden layer.
            heard: What a network that several groups share has made of these observations.
        """
        encoder = self.encoder
        features, states = encoder(obs, hidden, offset, heard)
        features = side_by_side([features, *more]) if more else features
        return self.head(features, None if encoder.layers else offset), states

    def fit_ids(self, saved: dict[str, Tensor], prefix: str, trained: Mapping[str, int]) -> None:
        """Changes its `saved` weights, whose keys start with `prefix`, to suit its number of agents.

        `trained` has the number for which they were saved, by group.
        """
        layer = prefix + ("encoder.first" if self.encoder.layers else "head")
        self.encoder.fit_ids(saved, f"{layer}.weight0", f"{layer}.bias0", trained)


class GroupNetworks(nn.Module):
    """A `Network` for each of a team's groups, behind the `team` network if they share one.

    Args:
        networks: By group name.
        team: A plugin's network that reads all the groups at once.
    """

    def __init__(self, networks: Mapping[str, Network], team: UnlikeGroups | None = None) -> None:
        super().__init__()
        self.of: dict[str, Any] = dict(networks)
        self.hidden_sizes = {name: network.encoder.hidden_size for name, network in networks.items()}
        for index, network in enumerate(networks.values()):  # a group's name may not suit torch
            self.add_module(str(index), network)
        self.team = team

    def forward(self, obs: Mapping[str, ObservationBatch]) -> dict[str, Tensor]:
        """By group, the outputs `[batch, agent, size]`, with hidden states that start from zeros."""
        if self.team is not None:
            return self.step(obs, {})[0]
        return {name: network(obs[name])[0] for name, network in self.of.items()}

    def step(
        self, obs: Mapping[str, ObservationBatch], hidden: Mapping[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """By group, the outputs and the next hidden states, from `hidden` `[batch, agent, hidden_size]`."""
        outputs, states, shared = {}, {}, {}
        if self.team is not None:
            hidden = hidden or self._followed(obs)
            values = {name: network.encoder.plugin_inputs(obs[name])[0] for name, network in self.of.items()}
            shared = {name: {"heard": heard} for name, heard in self.team(values, obs, hidden).items()}
        for name, network in self.of.items():
            outputs[name], states[name] = network(obs[name], hidden.get(name), **shared.get(name, {}))
        return outputs, states

    def _followed(self, obs: Mapping[str, ObservationBatch]) -> dict[str, Tensor]:
        """The hidden states that next observations start from, which no group can work out alone."""
        follows = {name: link for name in self.of if self.hidden_sizes[name] and (link := obs[name].follows)}
        if not follows:
            return {}
        states = self.step({name: earlier for name, (earlier, _) in follows.items()}, {})[1]
        return {name: states[name][rows] for name, (_, rows) in follows.items()}
