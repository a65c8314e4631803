"""The actors: each agent's action from its own observations."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from orchestrator import Actions, Group, Policy, PolicyContext, Tree, View
from orchestrator.blocks import ActionDistribution, EntityEncoder, ObservationBatch, load_weights, weight_sets
from orchestrator_plugins.algorithms.ppo.networks import History, Network, Senses, sorter
from orchestrator_plugins.algorithms.ppo.plugin import PpoOptions


class Actor(nn.Module):
    """One group's. The deviation of continuous actions is learnt, and the same in every state."""

    def __init__(self, options: PpoOptions, group: Group) -> None:
        super().__init__()
        self._space, sets = group.actions, weight_sets(group.size, options.share_weights)
        self.sort, self.senses = sorter(options, group), Senses(options, group, sets)
        self.network = Network(
            options, self.senses.outputs, self._space.choices + self._space.continuous, sets
        )
        log_std = torch.full((max(sets) + 1, self._space.continuous), math.log(options.noise))
        self.log_std = nn.Parameter(log_std) if self._space.continuous else log_std

    def forward(
        self, values: Tensor, masks: Tensor | None, history: History | None
    ) -> tuple[ActionDistribution, Tensor | None]:
        outputs, memories = self.network(self.senses(values), history)
        return ActionDistribution(self._space, outputs, self.log_std, masks), memories


class PpoPolicy(Policy):
    def __init__(self, options: PpoOptions, context: PolicyContext) -> None:
        self.actors = {group.name: Actor(options, group) for group in context.groups}
        self.networks = nn.ModuleList(self.actors.values()).to(context.device)
        self._device, self._memory_width = context.device, options.hidden[0] * options.recurrent
        self._memory: dict[str, Tensor] = {}

    def consider(self, group: str, view: View) -> tuple[ActionDistribution, Tensor | None]:
        """Moves the group's memory on. Gives its distribution, and the memory that it had before."""
        seen, actor = ObservationBatch.of(view.groups[group], self._device), self.actors[group]
        if not self._memory_width:
            return actor(actor.sort(seen), seen.masks, None)
        if (memory := self._memory.get(group)) is None:
            memory = seen.values.new_zeros((*seen.acts.shape, self._memory_width))
        history = History(memory, seen.acts, torch.zeros_like(seen.acts))
        distribution, self._memory[group] = actor(actor.sort(seen), seen.masks, history)
        return distribution, memory

    @torch.inference_mode()
    def act(self, view: View) -> Mapping[str, Actions]:
        distributions = {group: self.consider(group, view)[0] for group in self.actors}
        return {group: own.actions(own.mode().cpu().numpy()) for group, own in distributions.items()}

    @torch.inference_mode()
    def attention(self, view: View) -> Mapping[str, Mapping[str, NDArray[np.float32]]]:
        found = {}
        for group, actor in self.actors.items():
            if isinstance(encoder := actor.senses.encoder, EntityEncoder):
                weights = encoder.attention(ObservationBatch.of(view.groups[group], self._device).values)
                found[group] = {kind: own.cpu().numpy() for kind, own in weights.items()}
        return found

    def reset(self, seed: int) -> None:
        self._memory = {}

    def forget(self, ended: Mapping[str, NDArray[np.bool_]]) -> None:
        for group, memory in self._memory.items():
            cleared = torch.as_tensor(ended[group], device=self._device)
            self._memory[group] = memory.masked_fill(cleared.unsqueeze(2), 0)

    def state_dict(self) -> Tree:
        return dict(self.networks.state_dict())

    def load_state_dict(self, state: Tree) -> None:
        load_weights(self.networks, state)

    def memory(self) -> Tree:
        return dict(self._memory)

    def load_memory(self, memory: Tree) -> None:
        self._memory = {
            group: torch.as_tensor(own).to(self._device, copy=True) for group, own in memory.items()
        }
