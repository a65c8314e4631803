"""A team's replay of whole episodes, for learners with memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from orchestrator.blocks.actions import ActionCodec
from orchestrator.blocks.batches import ObservationBatch, joined
from orchestrator.blocks.replay import Replay
from orchestrator.blocks.replay_buffer import DEFAULT_BYTES, DEFAULT_STEPS
from orchestrator.blocks.transition_replay import TransitionBatch
from orchestrator.contracts.learner import LearnerContext, Transition, Tree
from orchestrator.contracts.spec import Array, Group


@dataclass(slots=True)
class EpisodeBatch:
    """One team's episodes as `[time, episode, ...]`, padded with zeros. Dicts are by group."""

    seen: dict[str, ObservationBatch]
    """One longer in time than the rest: an episode's last step is followed by its true next observation."""
    state: Tensor | None
    """The global state, if there is one, at the same times as `seen`."""
    actions: dict[str, Tensor]
    """Encoded, and zero for agents that did not act."""
    acted: Tensor
    """`[time, episode, agent]` over the team's agents, like the next two."""
    rewards: Tensor
    continues: Tensor
    """1 where the agent acted and its slot in the next `seen` is still its own: memory and value carry on."""

    @classmethod
    def of_transitions(cls, batch: TransitionBatch, groups: Sequence[Group]) -> Self:
        """Each transition as an episode of one step, without the state."""
        seen = {}
        for group in groups:
            before, after = batch.before[group.name], batch.after[group.name]
            seen[group.name] = ObservationBatch(
                torch.stack([before.values, after.values]),
                torch.stack([before.acts, after.acts]),
                None
                if before.masks is None or after.masks is None
                else torch.stack([before.masks, after.masks]),
            )
        actions = {name: batch.actions[name][None] for name in seen}
        return cls(seen, None, actions, batch.acted[None], batch.rewards[None], batch.continues[None])

    def as_transitions(self) -> TransitionBatch:
        """Every step as a row, time by time, for the team alone. Nobody acts in the rows that pad."""

        def seen_at(times: slice) -> tuple[dict[str, ObservationBatch], Tensor]:
            seen = {
                name: ObservationBatch(
                    own.values[times].flatten(0, 1),
                    own.acts[times].flatten(0, 1),
                    None if own.masks is None else own.masks[times].flatten(0, 1),
                )
                for name, own in self.seen.items()
            }
            if self.state is None:
                return seen, joined(own.values for own in seen.values())
            return seen, self.state[times].flatten(0, 1)

        (before, state), (after, next_state) = seen_at(slice(None, -1)), seen_at(slice(1, None))
        actions = {name: own.flatten(0, 1) for name, own in self.actions.items()}
        acted, rewards, continues = (own.flatten(0, 1) for own in (self.acted, self.rewards, self.continues))
        # An episode's closing observation also stands before the first row that pads it.
        sizes = [own.acts.shape[1] for own in before.values()]
        for own, acts in zip(before.values(), acted.split_with_sizes(sizes, 1), strict=True):
            own.acts = acts
        return TransitionBatch(before, after, state, next_state, actions, {}, acted, rewards, continues)


class _Rows(Replay):
    def take(self, places: Array) -> dict[str, Tensor]:
        """The fields of the rows at these places of the ring, with the axes of `places` in front."""
        rows = self._rows.index_select(0, torch.as_tensor(places.ravel(), device=self._rows.device))
        return {name: field.unflatten(0, places.shape) for name, field in self._fields(rows).items()}


class EpisodeReplay:
    """Each world writes its steps, unpadded, to a ring of its own with `capacity / worlds` places.

    An episode can be drawn from its first step on, as far as it has come. One whose start has been written
    over, as happens to any that is longer than the ring, is drawn from its oldest step that is left.
    A team's episode ends with the world's, or as soon as none of its agents goes on.
    """

    def __init__(self, context: LearnerContext, capacity: int | None) -> None:
        """With no capacity, it holds a million steps, or as many as fit in 1 GB."""
        self._groups, self._state_size, self._device = context.groups, context.spec.state_size, context.device
        self._codecs = {group.name: ActionCodec(group.actions) for group in self._groups}
        shapes, worlds = self._shapes(), context.worlds
        row_bytes = Replay.row_bytes(shapes) + 4  # with its entry in the lengths
        places = max(1, (capacity or min(DEFAULT_STEPS, DEFAULT_BYTES // row_bytes)) // worlds)
        context.reserve(
            places * worlds * row_bytes, f"a replay of {places * worlds:,} steps (algo.replay_size)"
        )
        self.rows = _Rows(shapes, places * worlds, context.device)
        # An episode's length stands at the place of its oldest step. All other entries are 0.
        self._lengths = np.zeros((places, worlds), dtype=np.int32)
        self._turns = 0
        self._running = np.zeros(worlds, dtype=np.int64)  # the stored steps of each unfinished episode

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        agents = sum(group.size for group in self._groups)
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("rewards", "survives", "goes_on"), (agents,))
        for when in ("before", "after"):
            if self._state_size:
                shapes[f"{when}/state"] = (self._state_size,)
            for group in self._groups:
                shapes[f"{when}/values/{group.name}"] = (group.size, group.observation_size)
                shapes[f"{when}/acts/{group.name}"] = (group.size,)
                if group.masked:
                    shapes[f"{when}/masks/{group.name}"] = (group.size, group.actions.choices)
        return shapes | {f"actions/{g.name}": (g.size, self._codecs[g.name].width) for g in self._groups}

    @property
    def episodes(self) -> int:
        """How many there are to draw from."""
        return int(np.count_nonzero(self._lengths))

    def add(self, transition: Transition) -> None:
        def of_team(by_group: Mapping[str, Array]) -> Array:
            return np.concatenate([by_group[name] for name in self._codecs], axis=1)

        acts = {name: transition.before.groups[name].acts for name in self._codecs}
        acted = of_team(acts)
        fields = {
            "rewards": np.where(acted, of_team(transition.rewards), 0),
            "survives": acted & ~of_team(transition.terminated),
            "goes_on": acted & ~of_team(transition.ended),
        }
        for when, view in (("before", transition.before), ("after", transition.after)):
            if view.state is not None:
                fields[f"{when}/state"] = view.state
            for name in self._codecs:
                seen = view.groups[name]
                fields[f"{when}/values/{name}"], fields[f"{when}/acts/{name}"] = seen.values, seen.acts
                if seen.masks is not None:
                    fields[f"{when}/masks/{name}"] = seen.masks
        for name, codec in self._codecs.items():
            fields[f"actions/{name}"] = codec.encode(transition.actions[name]) * acts[name][..., None]
        self.rows.add(fields)
        self._count_step(acted.max(1), fields["goes_on"].any(1) & ~transition.episode_over)

    def _count_step(self, played: Array, goes_on: Array) -> None:
        places, worlds = len(self._lengths), np.flatnonzero(played)
        # The episodes that began at the place just written over now begin at the next.
        here = self._turns % places
        shortened = np.flatnonzero(self._lengths[here] > 1)
        self._lengths[(here + 1) % places, shortened] = self._lengths[here, shortened] - 1
        self._lengths[here] = 0

        self._turns += 1
        lengths = np.minimum(self._running + 1, places)
        self._lengths[(self._turns - lengths[worlds]) % places, worlds] = lengths[worlds]
        self._running = lengths * goes_on

    def abandon_episodes(self) -> None:
        self._running[:] = 0

    def sample(self, steps: int) -> EpisodeBatch:
        """As many episodes as hold about this many steps, and at least one. Uniform, with replacement."""
        starts = np.flatnonzero(self._lengths > 0)
        all_lengths = self._lengths.ravel()[starts]
        picked = torch.randint(len(starts), (math.ceil(steps / all_lengths.mean()),)).numpy()
        lengths, worlds = all_lengths[picked], self._lengths.shape[1]
        times = np.arange(lengths.max() + 1)[:, None]
        # Past its end an episode repeats its last row, whose `after` is the observation that closes it.
        fields = self.rows.take(
            (starts[picked] + worlds * np.minimum(times, lengths - 1)) % self.rows.capacity
        )
        left = torch.as_tensor(lengths - times, device=self._device)

        def where(condition: Tensor, field: Tensor, otherwise: Tensor | float = 0.0) -> Tensor:
            return torch.where(condition.view(*condition.shape, *[1] * (field.dim() - 2)), field, otherwise)

        def observed(name: str) -> Tensor:
            return where(left > 0, fields[f"before/{name}"], where(left == 0, fields[f"after/{name}"]))

        def stepped(field: Tensor) -> Tensor:
            return where(left > 0, field)[:-1]

        seen = {
            group.name: ObservationBatch(
                observed(f"values/{group.name}"),
                observed(f"acts/{group.name}"),
                observed(f"masks/{group.name}").bool() if group.masked else None,
            )
            for group in self._groups
        }
        return EpisodeBatch(
            seen,
            observed("state") if self._state_size else None,
            {name: stepped(fields[f"actions/{name}"]) for name in seen},
            stepped(torch.cat([own.acts for own in seen.values()], dim=2)),
            stepped(fields["rewards"]),
            # Only the closing observation shows a truncated agent; in the others, its slot has moved on.
            stepped(where(left == 1, fields["survives"], fields["goes_on"])),
        )

    def state_dict(self) -> Tree:
        lengths = self._lengths[: self._turns]
        return {**self.rows.state_dict(), "lengths": lengths, "turns": self._turns, "running": self._running}

    def load_state_dict(self, state: Tree) -> None:
        self.rows.load_state_dict(state)
        self._turns, self._running = state["turns"], state["running"].copy()
        self._lengths[: self._turns] = state["lengths"]
