"""A team's replay of joint transitions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from orchestrator.blocks.actions import ActionCodec
from orchestrator.blocks.batches import ObservationBatch, joined
from orchestrator.blocks.frames import compact_shape
from orchestrator.blocks.replay import Replay
from orchestrator.blocks.replay_buffer import DEFAULT_BYTES, DEFAULT_STEPS
from orchestrator.contracts.learner import LearnerContext, Transition, Tree
from orchestrator.contracts.spec import Array


@dataclass(slots=True)
class TransitionBatch:
    """Dicts are by group, for every team. Actions are encoded, and zero for agents that did not act."""

    before: dict[str, ObservationBatch]
    after: dict[str, ObservationBatch]
    state: Tensor
    """`[batch, state]`: the global state, or else all observations, joined."""
    next_state: Tensor
    actions: dict[str, Tensor]
    next_actions: dict[str, Tensor]
    """What the other teams did next. At an episode's end, their last action stands in."""
    acted: Tensor
    """`[batch, agent]` over the team's own agents, like the next two."""
    rewards: Tensor
    continues: Tensor
    """1 where the agent acted and was not terminated, so that its next value counts."""


class TransitionReplay:
    def __init__(self, context: LearnerContext, capacity: int | None) -> None:
        """With no capacity, it holds a million transitions, or as many as fit in 1 GB.

        Where the environment's compact states are much smaller than its observations, it keeps those.
        """
        self._observe, self._device = context.observe, context.device
        self._spec, self._own = context.spec, context.groups
        self._others = [group for group in context.spec.groups if group.team != context.team]
        self._codecs = {group.name: ActionCodec(group.actions) for group in context.spec.groups}
        self._episode_went_on: Array | None = None
        self._compact_shape = compact_shape(context.spec)
        shapes = self._shapes()
        row_bytes = Replay.row_bytes(shapes)
        capacity = capacity or max(1, min(DEFAULT_STEPS, DEFAULT_BYTES // row_bytes))
        context.reserve(capacity * row_bytes, f"a replay of {capacity:,} transitions (algo.replay_size)")
        self.rows = Replay(shapes, capacity, context.device)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        agents = sum(group.size for group in self._own)
        shapes: dict[str, tuple[int, ...]] = {"rewards": (agents,), "continues": (agents,)}
        for when in ("before", "after"):
            if self._spec.state_size:
                shapes[f"{when}/state"] = (self._spec.state_size,)
            if self._compact_shape:
                shapes[f"{when}/compact"] = self._compact_shape
                continue
            for group in self._spec.groups:
                shapes[f"{when}/values/{group.name}"] = (group.size, group.observation_size)
                shapes[f"{when}/acts/{group.name}"] = (group.size,)
                if group.masked:
                    shapes[f"{when}/masks/{group.name}"] = (group.size, group.actions.choices)
        for kind, groups in (("actions", self._spec.groups), ("next_actions", self._others)):
            shapes |= {f"{kind}/{g.name}": (g.size, self._codecs[g.name].width) for g in groups}
        return shapes

    def add(self, transition: Transition, encoded: Mapping[str, Array] | None = None) -> None:
        """`encoded` takes the place of some groups' executed actions, as for relaxed samples."""
        acts = {name: seen.acts for name, seen in transition.before.groups.items()}
        own = [group.name for group in self._own]
        fields = {
            "rewards": np.concatenate([transition.rewards[name] for name in own], axis=1),
            "continues": np.concatenate([acts[name] & ~transition.terminated[name] for name in own], axis=1),
        }
        for when, view in (("before", transition.before), ("after", transition.after)):
            if view.state is not None:
                fields[f"{when}/state"] = view.state
            if view.compact is not None:
                fields[f"{when}/compact"] = view.compact
            for name, seen in view.groups.items():
                fields[f"{when}/values/{name}"], fields[f"{when}/acts/{name}"] = seen.values, seen.acts
                if seen.masks is not None:
                    fields[f"{when}/masks/{name}"] = seen.masks
        for name, codec in self._codecs.items():
            action = encoded[name] if encoded and name in encoded else codec.encode(transition.actions[name])
            fields[f"actions/{name}"] = action * acts[name][..., None]
        for group in self._others:
            action = fields[f"next_actions/{group.name}"] = fields[f"actions/{group.name}"]
            if self._episode_went_on is not None:
                self.rows.amend_newest(f"next_actions/{group.name}", action, self._episode_went_on)
        self._episode_went_on = ~transition.episode_over
        self.rows.add(fields)

    def abandon_episodes(self) -> None:
        self._episode_went_on = None

    def sample(self, count: int) -> TransitionBatch:
        fields = self.rows.sample(count)
        before, after = self._observations(fields, "before"), self._observations(fields, "after")
        return TransitionBatch(
            before,
            after,
            fields["before/state"]
            if self._spec.state_size
            else joined(seen.values for seen in before.values()),
            fields["after/state"]
            if self._spec.state_size
            else joined(seen.values for seen in after.values()),
            {name: fields[f"actions/{name}"] for name in self._codecs},
            {group.name: fields[f"next_actions/{group.name}"] for group in self._others},
            joined(before[group.name].acts for group in self._own),
            fields["rewards"],
            fields["continues"],
        )

    def _observations(self, fields: Mapping[str, Tensor], when: str) -> dict[str, ObservationBatch]:
        if self._compact_shape:
            seen = self._observe(fields[f"{when}/compact"].cpu().numpy())
            return {
                group.name: ObservationBatch.of(seen[group.name], self._device) for group in self._spec.groups
            }
        return {
            group.name: ObservationBatch(
                fields[f"{when}/values/{group.name}"],
                fields[f"{when}/acts/{group.name}"],
                fields[f"{when}/masks/{group.name}"].bool() if group.masked else None,
            )
            for group in self._spec.groups
        }

    def state_dict(self) -> Tree:
        return {**self.rows.state_dict(), "episode_went_on": self._episode_went_on}

    def load_state_dict(self, state: Tree) -> None:
        self.rows.load_state_dict(state)
        self._episode_went_on = state["episode_went_on"]
