"""Notices a step that does not return: it says where, and lets a signal end the run all the same."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from orchestrator.base.signals import StopRequest

WARN_SECONDS = 120.0
STOP_SECONDS = 20.0
_LOOK_SECONDS = 0.25


class Watchdog:
    """The loop asks `stop` before every step, so a request that is not asked for means a step that hangs."""

    def __init__(self, stop: StopRequest, warn: Callable[[str], None], give_up: Callable[[], None]) -> None:
        self._stop, self._warn, self._give_up = stop, warn, give_up
        self._watched, self._done = threading.get_ident(), threading.Event()
        self._saving = False

    def __enter__(self) -> "Watchdog":
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A checkpoint may take as long as it needs."""
        self._saving = True
        try:
            yield
        finally:
            self._saving = False

    def _watch(self) -> None:
        asked, moved, signalled, warned = self._stop.asked, time.monotonic(), None, False
        while not self._done.wait(_LOOK_SECONDS):
            now, number = time.monotonic(), self._stop.signal_number
            if self._saving or asked != self._stop.asked:
                asked, moved = self._stop.asked, now
            signalled = signalled or (number and now)
            if not warned and now - moved > WARN_SECONDS:
                warned = True
                self._warn(f"Nothing has moved for {WARN_SECONDS:g} seconds. The run is at {self._place()}.")
            # After Ctrl-C a person is there, who can press it again.
            if (
                number
                and number != signal.SIGINT
                and signalled
                and now - max(moved, signalled) > STOP_SECONDS
            ):
                self._warn(f"The call at {self._place()} does not return, so the run ends without saving.")
                self._give_up()
                os._exit(128 + number)

    def _place(self) -> str:
        frame = sys._current_frames()[self._watched]
        return f"{frame.f_code.co_filename}, line {frame.f_lineno}"
