"""Each agent's values of its own actions, and the mixers that make a team's value of them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from orchestrator import Group, PolicyContext
from orchestrator.blocks import (
    EntitySorter,
    EpisodeBatch,
    ObservationBatch,
    PluggedNetwork,
    RunningNormaliser,
    StackedGRU,
    StackedMLP,
    joined,
    weight_sets,
)
from orchestrator_plugins.algorithms.qlearning.plugin import IqlOptions, QmixOptions, QOptions

Seen = Mapping[str, ObservationBatch]

_OUTLIER = 10.0  # standard deviations
_MIXER_GAIN = 0.3  # so that the mixer starts near the plain sum


class GroupValues(nn.Module):
    """`[row, agent, choices]`. A memory, if there is one, reads the first hidden layer and widens it."""

    def __init__(self, options: QOptions, group: Group) -> None:
        super().__init__()
        sets = weight_sets(group.size, options.share_weights)
        self.sort = EntitySorter(group, options.sort_entities and not options.network)
        self.normaliser = RunningNormaliser(self.sort.outputs) if options.normalise_observations else None
        self.front, self.gru, self._dueling = nn.Sequential(), None, options.dueling
        inputs, hidden = self.sort.outputs, options.hidden
        if options.network:
            self.front.append(
                plugged := PluggedNetwork(options.network, options.network_options, group, sets)
            )
            inputs = plugged.outputs
        if options.recurrent:
            self.front.extend([StackedMLP([inputs, hidden[0]], sets), nn.ReLU()])
            self.gru = StackedGRU(hidden[0], sets)
            inputs, hidden = 2 * hidden[0], hidden[1:]
        self.head = StackedMLP([inputs, *hidden, group.actions.choices + bool(options.dueling)], sets)

    def forward(
        self, seen: ObservationBatch, memory: Tensor | None = None, ended: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The values, and the memory after each row. With a memory, rows are as `StackedGRU` takes them."""
        inputs = self.sort(seen)
        if self.normaliser:
            inputs = self.normaliser(inputs).clamp_(-_OUTLIER, _OUTLIER)
        features = self.front(inputs)
        if self.gru is None:
            return self._values(features), None
        memories = self.gru(
            features, memory, seen.acts, torch.zeros_like(seen.acts) if ended is None else ended
        )
        return self._values(torch.cat([features, memories], dim=2)), memories

    def _values(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.head(features)
        if not self._dueling:
            return outputs
        of_state, advantages = outputs[..., :1], self._dueling * outputs[..., 1:]
        return of_state - advantages.mean(2, keepdim=True) + advantages


class TeamValues(nn.Module):
    def __init__(self, options: QOptions, context: PolicyContext) -> None:
        super().__init__()
        self._sizes = [group.size for group in context.groups]
        self._memory_width = options.hidden[0] if options.recurrent else 0
        self.groups = {group.name: GroupValues(options, group) for group in context.groups}
        self.networks = nn.ModuleList(self.groups.values())

    @property
    def normalisers(self) -> dict[str, RunningNormaliser]:
        return {name: own.normaliser for name, own in self.groups.items() if own.normaliser}

    def forward(self, seen: Seen) -> dict[str, Tensor]:
        """For agents without a memory."""
        return {name: own(seen[name])[0] for name, own in self.groups.items()}

    def step(self, seen: Seen, memory: dict[str, Tensor]) -> dict[str, Tensor]:
        """One moment of play, which moves each group's `memory` on. A missing one is blank."""
        if not self._memory_width:
            return self.forward(seen)
        values = {}
        for name, network in self.groups.items():
            before = memory[name] if name in memory else self._blank(seen[name].acts)
            values[name], memory[name] = network(seen[name], before)
        return values

    def over_episodes(self, batch: EpisodeBatch) -> dict[str, Tensor]:
        """`[time, episode, agent, choices]` at all times of `batch.seen`."""
        ended = 1 - torch.cat([batch.continues, torch.zeros_like(batch.continues[:1])]).flatten(0, 1)
        by_group = zip(self.groups.items(), ended.split_with_sizes(self._sizes, 1), strict=True)
        values = {}
        for (name, network), own_ended in by_group:
            seen = batch.seen[name]
            rows = ObservationBatch(seen.values.flatten(0, 1), seen.acts.flatten(0, 1))
            values[name] = network(rows, self._blank(seen.acts[0]), own_ended)[0].unflatten(
                0, seen.acts.shape[:2]
            )
        return values

    def _blank(self, acts: Tensor) -> Tensor:
        return acts.new_zeros((*acts.shape, self._memory_width))


class Mixer(nn.Module):
    """Maps the agents' values `[row, agent]` to the team's, `[row, 1]`. This one, VDN's, adds them up."""

    def forward(self, values: Tensor, seen: Seen, state: Tensor) -> Tensor:
        return values.sum(1, keepdim=True)


class MonotonicMixer(Mixer):
    """QMIX's: the sum, plus a perceptron whose weights are made from the state and are never negative.

    The team's value so never falls when an agent's rises, and each agent's best action is the team's best.
    """

    def __init__(self, options: QmixOptions, context: PolicyContext) -> None:
        super().__init__()
        agents, width = sum(group.size for group in context.groups), options.mixer_width
        self._has_state = bool(context.spec.state_size)
        inputs = context.spec.state_size or sum(g.size * g.observation_size for g in context.groups)
        self._pieces = [agents * width, width, width, 1]
        self.hypernetwork = StackedMLP([inputs, *options.mixer_hidden, sum(self._pieces)], [0])

    def forward(self, values: Tensor, seen: Seen, state: Tensor) -> Tensor:
        if not self._has_state:  # what an absent agent observes may be anything
            state = joined(own.values * own.acts.unsqueeze(2) for own in seen.values())
        made: Tensor = self.hypernetwork(state.unsqueeze(1)).squeeze(1)
        first, first_bias, second, second_bias = made.split_with_sizes(self._pieces, 1)
        first, second = _MIXER_GAIN * first.abs().view(*values.shape, -1), _MIXER_GAIN * second.abs()
        hidden = elu((values.unsqueeze(2) * first).sum(1) + first_bias)
        # Negative values can saturate every ELU for good. The sum keeps a gradient flowing to the agents.
        return values.sum(1, keepdim=True) + (hidden * second).mean(1, keepdim=True) + second_bias


class Networks(nn.Module):
    """All that is learnt. Independent learners have no mixer."""

    def __init__(self, options: QOptions, context: PolicyContext, agents: TeamValues) -> None:
        super().__init__()
        self.agents = agents
        self.mixer: Mixer | None = None
        if isinstance(options, QmixOptions):
            self.mixer = MonotonicMixer(options, context)
        elif not isinstance(options, IqlOptions):
            self.mixer = Mixer()
