"""Writes agents' reports into the arrays of a step, and decides when a world's episode is over."""

import numpy as np

from orchestrator import EnvSpec, Group, Observation, Step, View
from orchestrator_plugins.envs.unity.behaviours import Report
from orchestrator_plugins.envs.unity.images import Array
from orchestrator_plugins.envs.unity.seating import Seat


class _Slots:
    """One group's arrays, `[world, agent, ...]`."""

    def __init__(self, group: Group, worlds: int) -> None:
        self._shape = shape = worlds, group.size
        masks = np.ones((*shape, group.actions.choices), bool) if group.masked else None
        nobody = self._flags()
        self.seen = Observation(np.zeros((*shape, group.observation_size), np.float32), nobody, nobody, masks)
        self.owed = np.zeros(shape, np.float32)
        """What came with the first decision of an episode. It is paid with the step after."""
        self.has_ended = self._flags()
        """Since the world's episode began."""
        self.returns = np.full(shape, -np.inf)
        """In the world's episode; -inf for slots that have taken no part."""

    def _flags(self) -> Array:
        return np.zeros(self._shape, bool)

    def begin_step(self) -> None:
        self.before = seen = self.seen
        masks = None if seen.masks is None else seen.masks.copy()
        self.seen = Observation(seen.values.copy(), seen.present.copy(), self._flags(), masks)
        self.rewards, self.owed = self.owed, np.zeros_like(self.owed)
        self.terminated, self.truncated = self._flags(), self._flags()
        self._last: list[tuple[tuple[int, int], Report]] = []

    def end(self, at: tuple[int, int], report: Report) -> None:
        (self.truncated if report.truncated else self.terminated)[at] = True
        self.rewards[at] += report.reward
        self.seen.present[at], self.seen.values[at], self.has_ended[at] = False, 0, True
        self._last.append((at, report))

    def decide(self, at: tuple[int, int], report: Report) -> None:
        (self.rewards if self.seen.present[at] else self.owed)[at] += report.reward
        self.seen.present[at] = self.seen.acts[at] = True
        _show(self.seen, at, report)

    def final(self, over: Array) -> Observation:
        """As before any restart: the ended see their last observation, and newcomers wait outside."""
        seen = self.seen
        if not self._last and not over.any():
            return seen
        hidden = (over[:, None] & ~self.before.present) | self.terminated
        final = Observation(
            np.where(hidden[..., None], np.float32(0), seen.values),
            (seen.present | self.truncated) & ~hidden,
            (seen.acts | self.truncated) & ~hidden,
            None if seen.masks is None else seen.masks.copy(),
        )
        for at, report in self._last:
            _show(final, at, report)
        return final


def _show(seen: Observation, at: tuple[int, int], report: Report) -> None:
    seen.values[at] = report.values
    if seen.masks is not None:
        seen.masks[at] = True if report.allowed is None else report.allowed


class Ledger:
    """All players' worlds, from a reset on. In a step, a slot may end once and then decide once."""

    def __init__(self, spec: EnvSpec, worlds: int) -> None:
        self._synchronous = spec.synchronous
        self._groups = {group.name: _Slots(group, worlds) for group in spec.groups}
        self.out_of_step = False
        """Whether an agent has restarted by itself and was still playing when its world's episode ended."""

    def begin_step(self) -> None:
        for slots in self._groups.values():
            slots.begin_step()

    def end(self, seat: Seat, report: Report) -> None:
        self._groups[seat.group_name].end(seat.at, report)

    def decide(self, seat: Seat, report: Report) -> None:
        self._groups[seat.group_name].decide(seat.at, report)

    def view(self) -> View:
        return View({name: slots.seen for name, slots in self._groups.items()})

    def finish_step(self) -> Step:
        """A world's episode is over when each of its agents has ended once."""
        groups = self._groups.values()
        ended = [slots.terminated | slots.truncated for slots in groups]
        going_on = [slots.before.present & ~own for slots, own in zip(groups, ended, strict=True)]
        unfinished = [own & ~slots.has_ended for slots, own in zip(groups, going_on, strict=True)]
        over = np.asarray(np.hstack(ended).any(1) & ~np.hstack(unfinished).any(1))
        for slots in groups:
            slots.returns[slots.before.present & np.isneginf(slots.returns)] = 0
            slots.returns += slots.rewards
        score = np.hstack([slots.returns for slots in groups]).max(1)
        if over.any():
            for slots, own in zip(groups, going_on, strict=True):
                self.out_of_step |= bool(own[over].any())
                # Joint learners need a world to end as one. Its agents all decide now, so the cut is exact.
                slots.truncated |= own & over[:, None] & self._synchronous
                slots.has_ended[over], slots.returns[over] = False, -np.inf
        by_name = self._groups.items()
        return Step(
            self.view(),
            {name: slots.rewards for name, slots in by_name},
            {name: slots.terminated for name, slots in by_name},
            {name: slots.truncated for name, slots in by_name},
            over,
            View({name: slots.final(over) for name, slots in by_name}),
            {"score": np.where(np.isneginf(score), np.nan, score)},
        )
