"""Each agent takes the allowed action that it values most."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestrator import Actions, Policy, PolicyContext, Tree, View
from orchestrator.blocks import ActionCodec, ObservationBatch, load_weights
from orchestrator_plugins.algorithms.qlearning.networks import Seen, TeamValues
from orchestrator_plugins.algorithms.qlearning.plugin import QOptions


class GreedyPolicy(Policy):
    def __init__(self, options: QOptions, context: PolicyContext) -> None:
        self.values = TeamValues(options, context).to(context.device)
        self.codecs = {group.name: ActionCodec(group.actions) for group in context.groups}
        self._device = context.device
        self._memory: dict[str, Tensor] = {}

    @torch.no_grad()
    def advance(self, view: View) -> tuple[Seen, dict[str, Tensor]]:
        """Takes the view into memory. Gives the team's observations and its best actions, encoded."""
        seen = {name: ObservationBatch.of(view.groups[name], self._device) for name in self.codecs}
        return seen, self.best(self.values.step(seen, self._memory), seen)

    def best(self, values: Mapping[str, Tensor], seen: Seen) -> dict[str, Tensor]:
        return {name: codec.greedy(values[name], seen[name].masks) for name, codec in self.codecs.items()}

    def act(self, view: View) -> Mapping[str, Actions]:
        return {name: self.codecs[name].decode(best) for name, best in self.advance(view)[1].items()}

    def reset(self, seed: int) -> None:
        self._memory = {}

    def forget(self, ended: Mapping[str, NDArray[np.bool_]]) -> None:
        for name, memory in self._memory.items():
            cleared = torch.as_tensor(ended[name], device=self._device)
            self._memory[name] = memory.masked_fill(cleared.unsqueeze(2), 0)

    def state_dict(self) -> Tree:
        return dict(self.values.state_dict())

    def load_state_dict(self, state: Tree) -> None:
        load_weights(self.values, state)

    def memory(self) -> Tree:
        return dict(self._memory)

    def load_memory(self, memory: Tree) -> None:
        self._memory = {
            name: torch.as_tensor(own).to(self._device, copy=True) for name, own in memory.items()
        }
