"""The steps since the last update."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestrator import LearnerContext, Transition, Tree
from orchestrator_plugins.algorithms.ppo.networks import sorter
from orchestrator_plugins.algorithms.ppo.plugin import PpoOptions

Array = NDArray[Any]
Moment = Literal["before", "after"]
Batch = dict[tuple[str, str], Tensor]
"""`[row, ...]` by group and field. Rows go world by world through the first step, then through the next."""

WORLD = ""
"""Stands for a group in the keys of the global state."""

_MOMENTS: tuple[Moment, ...] = ("before", "after")
# The storage itself, and the copies that normalising it and drawing minibatches make.
_COPIES = 3


class Rollout:
    """A decision is filed at the step at which its outcome arrives; in the steps between, `acted` is 0."""

    def __init__(self, options: PpoOptions, context: LearnerContext) -> None:
        self._options, self._context = options, context
        self._sequence = min(options.sequence_steps, options.rollout_steps) if options.recurrent else 1
        # Steps in which nobody acts fill up the last sequence.
        self._length = math.ceil(options.rollout_steps / self._sequence) * self._sequence
        shapes = {key: (self._length, context.worlds, *shape) for key, shape in self._fields()}
        context.reserve(
            _COPIES * 4 * sum(map(math.prod, shapes.values())),
            f"the rollout of algo.rollout_steps={options.rollout_steps} in {context.worlds} worlds",
        )
        self._arrays = {
            key: np.zeros(shape, bool if key[1] == "masks" else np.float32) for key, shape in shapes.items()
        }
        self._sorters = {
            (group.name, when): sorter(options, group)
            for group in context.spec.groups
            for when in _MOMENTS
            if (group.name, when) in shapes
        }
        self._open: dict[str, dict[str, Array]] = {}
        self._filled = 0

    def _fields(self) -> Iterator[tuple[tuple[str, str], tuple[int, ...]]]:
        options, spec = self._options, self._context.spec
        for group in self._context.groups:
            name, agents, space = group.name, group.size, group.actions
            for field in ("acted", "rewards", "terminated", "ended", "log_probs"):
                yield (name, field), (agents,)
            yield (name, "draws"), (agents, len(space.branches) + space.continuous)
            if group.masked:
                yield (name, "masks"), (agents, space.choices)
            if options.recurrent:
                yield (name, "memory"), (agents, options.hidden[0])
        sees_all = options.central_critic and not spec.state_size
        for when in _MOMENTS:
            for group in spec.groups if sees_all else self._context.groups:
                yield (group.name, when), (group.size, group.observation_size)
                if sees_all:
                    yield (group.name, f"present_{when}"), (group.size,)
            if options.central_critic and spec.state_size:
                yield (WORLD, when), (spec.state_size,)

    @property
    def full(self) -> bool:
        return self._filled == self._options.rollout_steps

    def hold(self, group: str, acts: Array, decision: Mapping[str, Array]) -> None:
        """Keeps the `draws`, `log_probs` and `memory` of the slots that act, until their outcome arrives."""
        if self._context.spec.synchronous or group not in self._open:
            self._open[group] = {field: array.copy() for field, array in decision.items()}
            return
        for field, array in decision.items():
            self._open[group][field][acts] = array[acts]

    def add(self, transition: Transition) -> None:
        row: dict[tuple[str, str], Array | None] = {}
        for when, view in zip(_MOMENTS, (transition.before, transition.after), strict=True):
            row[WORLD, when] = view.state
            for name, seen in view.groups.items():
                row[name, when], row[name, f"present_{when}"] = seen.values, seen.present
        for name, decision in self._open.items():
            seen, terminated = transition.before.groups[name], transition.terminated[name]
            row[name, "acted"], row[name, "masks"] = seen.acts, seen.masks
            row[name, "rewards"], row[name, "terminated"] = transition.rewards[name], terminated
            row[name, "ended"] = terminated | transition.truncated[name]
            row |= {(name, field): array for field, array in decision.items()}
        for key, array in self._arrays.items():
            array[self._filled] = row[key]
        self._filled += 1
        if self._options.recurrent:  # a sequence may start while a slot waits for its first decision
            for name, decision in self._open.items():
                decision["memory"][row[name, "ended"]] = 0

    def take(self) -> Batch:
        """Empties the rollout, and sorts its entities. The batch holds until the next `add`."""
        self._filled, device = 0, self._context.device
        batch = {key: torch.as_tensor(array).flatten(0, 1) for key, array in self._arrays.items()}
        batch |= {key: sort(batch[key]) for key, sort in self._sorters.items()}
        return {key: tensor.to(device) for key, tensor in batch.items()}

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        """One pass, in sequences of random order. A memory is given only for the start of each sequence."""
        worlds, device = self._context.worlds, self._context.device
        rows = torch.arange(self._length * worlds, device=device).view(-1, self._sequence, worlds)
        sequences = rows.transpose(0, 1).flatten(1)
        order = torch.randperm(sequences.shape[1], device=device)
        for chosen in sequences[:, order].tensor_split(min(self._options.minibatches, len(order)), dim=1):
            picked = chosen.flatten()
            yield {
                (name, field): tensor.index_select(0, chosen[0] if field.endswith("memory") else picked)
                for (name, field), tensor in batch.items()
                if not field.endswith("after")
            }

    def abandon_episodes(self) -> None:
        """Treats the newest step as a truncation of every episode."""
        self._open = {}
        if self._filled:
            for group in self._context.groups:
                self._arrays[group.name, "ended"][self._filled - 1] = 1

    @property
    def empty(self) -> bool:
        return self._filled == 0

    def state_dict(self) -> Tree:
        steps = {"/".join(key): array[: self._filled] for key, array in self._arrays.items()}
        return {"filled": self._filled, "steps": steps, "open": self._open}

    def load_state_dict(self, state: Tree) -> None:
        self._filled = state["filled"]
        for key, array in self._arrays.items():
            array[: self._filled] = state["steps"]["/".join(key)]
        self._open = {
            name: {field: np.array(array) for field, array in decision.items()}
            for name, decision in state["open"].items()
        }
