"""The actors: each agent's action from its own observation."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from orchestrator import Actions, Group, Policy, PolicyContext, Tree, View
from orchestrator.blocks import (
    ActionCodec,
    EntityEncoder,
    EntitySorter,
    ObservationBatch,
    PluggedNetwork,
    StackedMLP,
    weight_sets,
)
from orchestrator_plugins.algorithms.ddpg.lineage import line_up, take_sets
from orchestrator_plugins.algorithms.ddpg.plugin import AttentionOptions, DdpgOptions

Sets = dict[str, list[int]]
"""By group, the set of weights that each agent acts with."""


def entity_encoder(options: AttentionOptions, group: Group, sets: Sequence[int]) -> EntityEncoder:
    return EntityEncoder(group.entities, options.embedding, sets, options.nearest, options.spacing)


class Actor(nn.Module):
    """One group's."""

    def __init__(self, options: DdpgOptions, group: Group, sets: Sequence[int]) -> None:
        super().__init__()
        self.encoder: PluggedNetwork | EntityEncoder | None = None
        if options.network:
            self.encoder = PluggedNetwork(options.network, options.network_options, group, sets)
        elif isinstance(options, AttentionOptions):
            self.encoder = entity_encoder(options, group, sets)
        self._sort = EntitySorter(group, options.sort_entities)
        inputs = (self.encoder or self._sort).outputs
        self.head = StackedMLP(
            [inputs, *options.hidden, ActionCodec(group.actions).width], sets, options.leak
        )

    def forward(self, seen: ObservationBatch) -> Tensor:
        if isinstance(self.encoder, EntityEncoder):
            return self.head(self.encoder(seen))
        return self.head(self.encoder(seen.values) if self.encoder else self._sort(seen))


class Actors(nn.Module):
    """One stacked network for each of a team's groups."""

    def __init__(self, options: DdpgOptions, groups: Sequence[Group], sets: Sets) -> None:
        super().__init__()
        self.sets = sets
        self.codecs = {group.name: ActionCodec(group.actions) for group in groups}
        self.networks = nn.ModuleList(Actor(options, group, sets[group.name]) for group in groups)

    def forward(self, seen: Mapping[str, ObservationBatch]) -> dict[str, Tensor]:
        """Logits, and continuous values before their tanh, by group."""
        return {name: network(seen[name]) for name, network in zip(self.codecs, self.networks, strict=True)}


class ActorPolicy(Policy):
    def __init__(self, options: DdpgOptions, context: PolicyContext) -> None:
        self._options, self._groups, self._device = options, context.groups, context.device
        self.actors = self.new_actors(
            {group.name: weight_sets(group.size, options.share_weights) for group in self._groups}
        )

    def new_actors(self, sets: Sets) -> Actors:
        return Actors(self._options, self._groups, sets).to(self._device)

    def use_sets(self, sets: Sets) -> None:
        """Replaces the actors if they are shared in another way. Their weights must then be loaded."""
        if sets != self.actors.sets:
            with torch.random.fork_rng(devices=[]):
                self.actors = self.new_actors(sets)

    def observe(self, view: View) -> dict[str, ObservationBatch]:
        return {name: ObservationBatch.of(view.groups[name], self._device) for name in self.actors.codecs}

    @torch.inference_mode()
    def act(self, view: View) -> Mapping[str, Actions]:
        seen = self.observe(view)
        outputs = self.actors(seen)
        return {
            name: codec.decode(codec.greedy(outputs[name], seen[name].masks))
            for name, codec in self.actors.codecs.items()
        }

    @torch.inference_mode()
    def attention(self, view: View) -> Mapping[str, Mapping[str, NDArray[Any]]]:
        return {
            name: {kind: own.cpu().numpy() for kind, own in actor.encoder.attention(seen.values).items()}
            for (name, seen), actor in zip(self.observe(view).items(), self.actors.networks, strict=True)
            if isinstance(actor.encoder, EntityEncoder)
        }

    def state_dict(self) -> Tree:
        return {"weights": dict(self.actors.state_dict()), "sets": self.actors.sets}

    def load_state_dict(self, state: Tree) -> None:
        self.inherit([state])

    def inherit(self, parents: Sequence[Tree]) -> None:
        """Agents that shared a set in their parent still do, unless each is to have its own."""
        origins, sets = {}, {}
        for group in self._groups:
            agents = line_up([parent["sets"][group.name] for parent in parents], group.size)
            if self._options.share_weights:
                origins[group.name] = distinct = list(dict.fromkeys(agents))
                sets[group.name] = [distinct.index(agent) for agent in agents]
            else:
                origins[group.name], sets[group.name] = agents, list(range(group.size))
        self.use_sets(sets)
        weights = [parent["weights"] for parent in parents]
        for index, (actor, own) in enumerate(zip(self.actors.networks, origins.values(), strict=True)):
            take_sets(actor, weights, own, f"networks.{index}.")
