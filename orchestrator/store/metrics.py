"""`metrics.jsonl`: one JSON object a line, and one line for each logged step. It is never read whole."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.base.errors import ignore

Row = dict[str, Any]

_BLOCK_BYTES = 1 << 16


def _parsed(line: bytes) -> Row | None:
    """None for anything but a whole row, such as a line that a kill cut short."""
    with suppress(ValueError):
        row = json.loads(line)
        if line.endswith(b"\n") and isinstance(row, dict) and isinstance(row.get("step"), int | float):
            return row
    return None


def read_metrics(path: Path, on_loss: Callable[[str], None] = ignore) -> Iterator[Row]:
    """The rows so far. `on_loss` hears of garbled lines among them; a last one may be still being written."""
    if not path.exists():
        return
    step, is_garbled = 0, False
    with path.open("rb") as file:
        for line in file:
            if (row := _parsed(line)) is None:
                is_garbled |= not line.isspace()
                continue
            if is_garbled:
                on_loss(lost_between(step, row["step"]))
            step, is_garbled = row["step"], False
            yield row


def lost_between(start: int, end: int) -> str:
    return f"its metrics between steps {start:,} and {end:,} are lost"


def newest_rows(path: Path, holding: str = "step") -> Iterator[tuple[Row, int, int]]:
    """The rows that hold a name, newest first, each with the offsets at which its line starts and ends."""
    if not path.exists():
        return
    name = json.dumps(holding).encode()
    with path.open("rb") as file:
        position = end = file.seek(0, os.SEEK_END)
        rest = b""
        while position:
            size = min(position, _BLOCK_BYTES)
            position = file.seek(position - size)
            lines = (file.read(size) + rest).splitlines(keepends=True)
            rest = lines.pop(0) if position and lines else b""  # it may start in the block before
            for line in reversed(lines):
                if name in line and (row := _parsed(line)) and holding in row:
                    yield row, end - len(line), end
                end -= len(line)


def last_row(path: Path, holding: str = "step") -> Row:
    """Empty if there is none."""
    return next((row for row, _, _ in newest_rows(path, holding)), {})


def thinned_metrics(path: Path, most: int = 2000) -> list[Row]:
    """For a curve: up to `most` evenly spaced evaluations, as many other rows, and the last of each."""
    kept: dict[bool, list[Row]] = {False: [], True: []}
    counts, stride, last = dict.fromkeys(kept, 0), dict.fromkeys(kept, 1), {}
    for row in read_metrics(path):
        kind = "eval/length" in row
        if counts[kind] % stride[kind] == 0:
            kept[kind].append(row)
        if len(kept[kind]) > most:
            kept[kind], stride[kind] = kept[kind][::2], 2 * stride[kind]
        counts[kind], last[kind] = counts[kind] + 1, row
    rows = {row["step"]: row for row in (*kept[False], *kept[True], *last.values())}
    return [rows[step] for step in sorted(rows)]


class MetricsWriter:
    def __init__(self, path: Path, from_step: int) -> None:
        """Drops the rows past `from_step`, which the resumed run is about to log again."""
        self._path = path
        kept = (located for located in newest_rows(path) if located[0]["step"] <= from_step)
        self._last, self._last_start, self._end = next(kept, ({}, 0, 0))
        path.touch()
        os.truncate(path, self._end)

    @property
    def last_step(self) -> int | None:
        return self._last.get("step")

    def write(self, step: int, seconds: float, values: Mapping[str, float]) -> None:
        """Values for the step that was logged last join its row."""
        row = {"step": step, "time": round(seconds, 3)}
        row |= {name: value for name, value in values.items() if math.isfinite(value)}
        start = self._end
        if self._last.get("step") == step:
            row, start = self._last | row, self._last_start
        line = json.dumps(row).encode() + b"\n"
        try:
            with self._path.open("r+b") as file:
                file.seek(start)
                file.write(line)
                file.truncate()
        except OSError:
            os.truncate(self._path, start)  # a full disk must not leave half a line
            raise
        self._last, self._last_start, self._end = row, start, start + len(line)

    def sync(self) -> None:
        """Rows must be on disk before the checkpoint that counts them as logged."""
        with self._path.open("r+b") as file:
            os.fsync(file.fileno())
