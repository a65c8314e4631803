"""What a person sees while a run trains. `train.log` gets the same, with plain lines for the bar."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from orchestrator.base.streams import SafeStream
from orchestrator.base.text import duration, redact

_BAR_SECONDS = 0.2
_LINE_SECONDS = 10.0


class RunConsole:
    def __init__(self, log_file: Path) -> None:
        self._log_file = log_file
        self._out, self._err = SafeStream(sys.stdout), SafeStream(sys.stderr)
        self._bar: Progress | None = None
        self._origin: tuple[float, float, int] | None = None
        self._next_update = self._next_line = 0.0

    def say(self, text: str) -> None:
        text = redact(text)
        self.log(text)
        if self._bar:
            self._bar.console.print(text, markup=False, highlight=False, soft_wrap=True)
        else:
            self._out.write(text + "\n")

    def warn(self, text: str) -> None:
        text = redact(f"Warning: {text}")
        if self._bar:
            self.say(text)
        else:
            self.log(text)
            self._err.write(text + "\n")

    def log(self, text: str) -> None:
        # If the disk is full, the next checkpoint will say so.
        with suppress(OSError), self._log_file.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(redact(text) + "\n")

    def progress(self, used: float, steps: int, latest: Mapping[str, float]) -> None:
        """`used` is the share of the budget that is spent."""
        now = time.monotonic()
        if self._origin is None:
            self._origin, self._next_line = (now, used, steps), now + _LINE_SECONDS / 2
        start, used_at_start, steps_at_start = self._origin
        if now < self._next_update or used <= used_at_start or now == start:
            return
        self._next_update = now + _BAR_SECONDS
        left = max(0.0, 1 - used) * (now - start) / (used - used_at_start)
        rate = (steps - steps_at_start) / (now - start)
        parts = [f"{steps:,} steps", _returns(latest), f"{rate:,.0f} steps/s", f"{duration(left)} left"]
        status = "  ".join(part for part in parts if part)
        if self._out.isatty():
            self._draw_bar(used, status)
        if now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            (self.log if self._bar else self.say)(f"{min(used, 1):4.0%}  {status}")

    def end_progress(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _draw_bar(self, used: float, status: str) -> None:
        if self._bar is None:
            columns = BarColumn(None), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
            console = Console(file=self._out)  # type: ignore[arg-type]
            self._bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
            self._bar.add_task(status, total=1)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=used, description=status, refresh=True)


def _returns(latest: Mapping[str, float]) -> str:
    source = "eval" if "eval/return" in latest else "train"
    prefix = f"{source}/return/"
    teams = {name.removeprefix(prefix): value for name, value in latest.items() if name.startswith(prefix)}
    values = [f"{value:.2f}" if len(teams) == 1 else f"{team} {value:.2f}" for team, value in teams.items()]
    return f"{source} return {', '.join(values)}" if values else ""
