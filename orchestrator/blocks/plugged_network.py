"""A plugin's network, as the first layers of a built-in learner."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from orchestrator.base.errors import UserError, describe
from orchestrator.config.schema import Choice
from orchestrator.contracts.plugin import NetworkPlugin
from orchestrator.contracts.spec import Group
from orchestrator.discovery.registry import load_factory


class PluggedNetwork(nn.Module):
    """Maps observations `[batch, agent, size]` to `[batch, agent, outputs]`, with a copy for each set."""

    def __init__(
        self, name: str, options: Mapping[str, Any], group: Group, set_of_agent: Sequence[int]
    ) -> None:
        super().__init__()
        choice = Choice.named(NetworkPlugin, name, options, "algo.network_options")
        factory = load_factory(choice.plugin, choice.plugin.factory)
        self._set_of_agent = list(set_of_agent)
        self.copies = nn.ModuleList(factory(choice.options, group) for _ in range(max(set_of_agent) + 1))
        # Acting, targets and learning all use one module, so it must give the same answer in each.
        self.eval()
        try:
            with torch.no_grad():
                rows, self.outputs = self.copies[0](torch.zeros(2, group.observation_size)).shape
            assert rows == 2, f"it gave {rows} rows for 2"
        except Exception as error:
            raise UserError(
                f"The network {name} must map [batch, {group.observation_size}] to [batch, features]: "
                f"{describe(error)}"
            ) from error

    def forward(self, observations: Tensor) -> Tensor:
        if len(self.copies) == 1:
            return self.copies[0](observations.flatten(0, 1)).unflatten(0, observations.shape[:2])
        return torch.stack(
            [self.copies[s](observations[:, i]) for i, s in enumerate(self._set_of_agent)], dim=1
        )
