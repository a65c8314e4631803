"""The values that a sweep gives one option: choices, or a range."""

import math
from dataclasses import dataclass
from itertools import islice

from hydra.core.override_parser.types import Glob, IntervalSweep, Override, RangeSweep

from orchestrator.base.errors import UserError
from orchestrator.config.checking import build
from orchestrator.config.overrides import GROUPS
from orchestrator.discovery.registry import registry

MAX_JOBS = 10_000


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low < high, and a log range needs low > 0.")
        if not math.isfinite(self.high - self.low):
            raise ValueError("a range needs finite ends.")


class WholeRange(Range):
    """Of whole numbers, whatever its option takes."""


Values = list[str] | Range
"""Choices as they would be typed after `key=`, or a range."""


def values_of(sweep: Override, searching: bool) -> Values:
    value, key = sweep.value(), sweep.key_or_group
    if isinstance(value, IntervalSweep):
        if value.tags and "log" not in value.tags:
            raise UserError(f"{sweep.input_line}: the only tag with a meaning is log.")
        kind = WholeRange if isinstance(value.start, int) else Range  # as int(interval(...)) gives
        return build(kind, {"low": value.start, "high": value.end, "log": "log" in value.tags}, key)
    if isinstance(value, RangeSweep):
        if searching and "log" in value.tags:
            return _log_range(value, sweep)
        _require_few(value, sweep)
    if isinstance(value, Glob):
        group = GROUPS.get(key)
        values = value.filter([plugin.name for plugin in registry().all(group)] if group else [])
    else:
        values = list(sweep.sweep_string_iterator())
    if not values:
        raise UserError(f"{sweep.input_line} gives no values.")
    return values


def _log_range(value: RangeSweep, sweep: Override) -> WholeRange:
    start, stop = float(value.start or 0), float(value.stop or 0)
    if value.step != 1 or not (start.is_integer() and stop.is_integer()):
        raise UserError(
            f"{sweep.input_line}: a log range is of whole numbers, with no step. "
            "Leave the tag out, or write tag(log,interval(LOW,HIGH))."
        )
    return build(WholeRange, {"low": start, "high": stop - 1, "log": True}, sweep.key_or_group)


def _require_few(value: RangeSweep, sweep: Override) -> None:
    """Before Hydra lists them all, as it does to shuffle them."""
    if not value.step or any(end != end for end in (value.start, value.stop, value.step)):
        raise UserError(f"{sweep.input_line} needs numbers, and a step other than 0.")
    if next(islice(iter(value.range()), MAX_JOBS, None), None) is not None:
        raise UserError(
            f"{sweep.input_line} gives too many values: a sweep holds at most {MAX_JOBS:,} runs or choices. "
            "A search can take interval(LOW,HIGH) instead."
        )
