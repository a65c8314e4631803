"""The actors: a categorical for each branch, and a Gaussian squashed by tanh for each continuous value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from orchestrator import Actions, ActionSpace, Group, Policy, PolicyContext, Tree, View
from orchestrator.blocks import (
    ActionCodec,
    ActionDistribution,
    EntitySorter,
    ObservationBatch,
    PluggedNetwork,
    StackedMLP,
    load_weights,
    weight_sets,
)
from orchestrator_plugins.algorithms.sac.plugin import SacOptions

_LOG_STD_LOW, _LOG_STD_HIGH = -5.0, 2.0
_LOG_SQRT_2PI = math.log(2 * math.pi) / 2


@dataclass(slots=True)
class Draw:
    """One group's actions, `[row, agent, ...]`, in the encoding of `ActionCodec`."""

    action: Tensor
    """Zero for agents that do not act. A one-hot choice has the gradient of its probabilities."""
    entropy: Tensor
    """Two entries: the branches' entropy, and minus the log density of the continuous values."""


class Actor(nn.Module):
    """One group's. Its network gives logits, then means, then what sets the deviations."""

    def __init__(self, options: SacOptions, group: Group) -> None:
        super().__init__()
        self.codec, sets = ActionCodec(group.actions), weight_sets(group.size, options.share_weights)
        self._branches = ActionSpace(group.actions.branches) if group.actions.branches else None
        self._sort = EntitySorter(group, options.sort_entities and not options.network)
        self.network, inputs = nn.Sequential(), self._sort.outputs
        if options.network:
            plugged = PluggedNetwork(options.network, options.network_options, group, sets)
            self.network.append(plugged)
            inputs = plugged.outputs
        outputs = self.codec.width + group.actions.continuous
        self.network.append(StackedMLP([inputs, *options.hidden, outputs], sets))

    def best(self, seen: ObservationBatch) -> Tensor:
        return self.codec.greedy(self.network(self._sort(seen))[..., : self.codec.width], seen.masks)

    def forward(self, seen: ObservationBatch) -> Draw:
        space = self.codec.space
        outputs: Tensor = self.network(self._sort(seen))
        logits, mean, spread = outputs.split_with_sizes([space.choices, *[space.continuous] * 2], 2)
        actions, entropy = [], [torch.zeros_like(seen.acts)] * 2
        if self._branches:
            choices = ActionDistribution(self._branches, logits, spread[..., :0], seen.masks)
            actions.append(choices.sample_one_hot())
            entropy[0] = choices.entropy()
        if space.continuous:
            values, entropy[1] = _squashed_gaussian(mean, spread)
            actions.append(values)
        return Draw(torch.cat(actions, 2) * seen.acts.unsqueeze(2), torch.stack(entropy, 2))


def _squashed_gaussian(mean: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """A differentiable draw in [-1, 1], and minus its log density."""
    log_std = _LOG_STD_LOW + (_LOG_STD_HIGH - _LOG_STD_LOW) * spread.sigmoid()
    noise = torch.randn_like(mean)
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))  # log(1 - tanh^2), finite where tanh rounds to 1
    return raw.tanh(), (noise.square() / 2 + log_std + _LOG_SQRT_2PI + log_slope).sum(2)


class SacPolicy(Policy):
    def __init__(self, options: SacOptions, context: PolicyContext) -> None:
        self.actors = {group.name: Actor(options, group) for group in context.groups}
        self.networks = nn.ModuleList(self.actors.values()).to(context.device)
        self._device = context.device

    def observe(self, view: View) -> dict[str, ObservationBatch]:
        return {name: ObservationBatch.of(view.groups[name], self._device) for name in self.actors}

    def draw(self, seen: Mapping[str, ObservationBatch]) -> dict[str, Draw]:
        return {name: actor(seen[name]) for name, actor in self.actors.items()}

    @torch.inference_mode()
    def act(self, view: View) -> Mapping[str, Actions]:
        seen = self.observe(view)
        return {name: actor.codec.decode(actor.best(seen[name])) for name, actor in self.actors.items()}

    def state_dict(self) -> Tree:
        return dict(self.networks.state_dict())

    def load_state_dict(self, state: Tree) -> None:
        load_weights(self.networks, state)
