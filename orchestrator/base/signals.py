"""Lets a run stop between steps when it is told to."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


@dataclass
class StopRequest:
    signal_number: int | None = None
    pruned: bool = False
    """A search has given up on the run, so it is not to be resumed."""

    asked: int = 0
    """How often it has been called, which shows that the run is moving."""

    def __call__(self) -> bool:
        self.asked += 1
        return self.pruned or self.signal_number is not None

    def handle(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """Ctrl-C, SIGTERM and SIGHUP set the request; a second Ctrl-C raises at once."""
    request = StopRequest()
    outer = {}
    if threading.current_thread() is threading.main_thread():
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            # `nohup` ignores SIGHUP so that the run outlives its terminal.
            if number and (name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN):
                outer[number] = signal.signal(number, request.handle)
    try:
        yield request
    finally:
        for number, handler in outer.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
