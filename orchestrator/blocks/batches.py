"""Observations as tensors."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from orchestrator.contracts.environment import Observation


@dataclass(slots=True)
class ObservationBatch:
    """One group's observations, from the worlds or from a replay."""

    values: Tensor
    """`[batch, agent, observation_size]`"""
    acts: Tensor
    """`[batch, agent]`: 1 where the agent acts, else 0."""
    masks: Tensor | None = None
    """bool `[batch, agent, choices]`"""
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """What networks have worked out from `values` without weights, kept for the next that needs it."""

    @classmethod
    def of(cls, seen: Observation, device: str) -> Self:
        return cls(
            torch.as_tensor(seen.values, dtype=torch.float32, device=device),
            torch.as_tensor(seen.acts, dtype=torch.float32, device=device),
            None if seen.masks is None else torch.as_tensor(seen.masks, device=device),
        )


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean over the batch axis of the entries whose weight is 1, and 0 where there is none."""
    return (values * weights).sum(0) / weights.sum(0).clamp(min=1)


def joined(tensors: Iterable[Tensor]) -> Tensor:
    """Tensors `[batch, ...]` flattened and set side by side, with no copy if there is only one."""
    flat = [tensor.flatten(1) for tensor in tensors]
    return torch.cat(flat, dim=1) if len(flat) > 1 else flat[0]
