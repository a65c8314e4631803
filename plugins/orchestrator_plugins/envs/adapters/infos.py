"""Finds the numbers in an `info`, which become metrics, and names what else it holds."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from orchestrator_plugins.envs.adapters.game import TIME_LIMIT, ByAgent
from orchestrator_plugins.envs.adapters.masks import MASK_NAMES
from orchestrator_plugins.envs.adapters.remarks import Remarks
from orchestrator_plugins.envs.adapters.sights import Array, Slot
from orchestrator_plugins.envs.adapters.spaces import MASK

MAX_STATS = 200
"""Names past this many are dropped, so that an `info` with ever new keys cannot fill the memory."""

_CORE_METRICS = {"return", "team_return", "agent_return", "length", "episodes"}
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
# These are flags even where they are written as 0 and 1.
_OUTCOME = re.compile(r"(.*/)?((is|has|battle|game|episode|task)_?)?(won|win|victory|success|solved)", re.I)


def entries(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value, also of inner dicts, under its metric's name."""
    for key, value in info.items():
        if isinstance(value, dict) and key not in MASK_NAMES:
            yield from entries(value, f"{prefix}{key}/")
        else:
            yield _metric_name(f"{prefix}{key}"), value


@lru_cache(maxsize=4 * MAX_STATS)
def _metric_name(key: str) -> str:
    name = re.sub(r"[^\w/-]+", "_", key)
    return f"info_{name}" if name.partition("/")[0] in _CORE_METRICS else name


class StatNames:
    """The names that count, and those of them that say yes or no."""

    def __init__(self, remarks: Remarks) -> None:
        self._remarks = remarks
        self.admitted: set[str] = set()
        self.flags: frozenset[str] = frozenset()

    def admit(self, name: str, is_bool: bool) -> bool:
        if name in self.admitted:
            return True
        if len(self.admitted) >= MAX_STATS:
            self._remarks.drop(
                f"`info` has over {MAX_STATS} names, so {name} is not logged.", "names in `info`"
            )
            return False
        self.admitted.add(name)
        if (is_bool or _OUTCOME.fullmatch(name)) and name != _metric_name(TIME_LIMIT):
            self.flags |= {name}
        return True

    def leave_out(self, name: str, why: str) -> None:
        self._remarks.drop(
            f"{name} in `info` {why}. Only single finite numbers are logged.", "values in `info`"
        )


class InfoReader:
    def __init__(self, slots: Mapping[Any, Slot], mask_key: str | None, remarks: Remarks) -> None:
        self._slots, self._mask_key, self._remarks = slots, mask_key, remarks
        self._names = StatNames(remarks)
        self._from_reset: dict[str, None] = {}

    def read(self, infos: ByAgent, row: int, stats: dict[str, Array], shape: tuple[int, ...]) -> None:
        """Writes one world's numbers to its row of `stats`."""
        for owner, info in infos.items():
            if isinstance(info, dict) and not info:
                continue
            slot, named = self._entries(owner, info)
            for name, value in named:
                if not isinstance(value, _NUMBERS) and (value := self._number(name, value, slot)) is None:
                    continue
                if not math.isfinite(value):
                    self._names.leave_out(name, "is not always finite")
                    continue
                if name not in stats:
                    if not self._names.admit(name, isinstance(value, bool | np.bool_)):
                        continue
                    stats[name] = np.full(shape, np.nan)
                stats[name][row, slot.column if slot else slice(None)] = value

    def read_reset(self, infos: ByAgent) -> None:
        for owner, info in infos.items():
            slot, named = self._entries(owner, info)
            for name, value in named:
                if isinstance(value, _NUMBERS) or self._number(name, value, slot) is not None:
                    self._from_reset[name] = None

    def end_step(self) -> frozenset[str]:
        """The flags so far."""
        if self._from_reset:
            for name in (name for name in self._from_reset if name not in self._names.admitted):
                self._remarks.drop(
                    f"{name} in the `info` of reset is not logged. Give it in that of step.",
                    "values in `info`",
                )
            self._from_reset.clear()
        return self._names.flags

    def _entries(self, owner: Any, info: Any) -> tuple[Slot | None, Iterator[tuple[str, Any]]]:
        if isinstance(info, (dict, Mapping)) and owner not in MASK_NAMES:
            return self._slots.get(owner), entries(info)
        return None, entries({owner: info})

    def _number(self, name: str, value: Any, slot: Slot | None) -> Any:
        """The one number in an array or a tensor. Anything else is named, unless it is a mask in use."""
        if value is None or (name == self._mask_key and slot and slot.group.masked):
            return None
        if name in MASK_NAMES:
            if not (slot and slot.group.masked):
                self._remarks.warn(
                    f"{name} in `info` is not used, so forbidden actions may be played. A mask needs "
                    f"discrete actions, and must be each agent's own info[{MASK!r}] from the first reset on."
                )
                return None
        elif hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1:
            value = value.item()
        if isinstance(value, Real):
            return value if isinstance(value, _NUMBERS) else float(value)
        self._names.leave_out(name, f"is of type {type(value).__name__}")
        return None
