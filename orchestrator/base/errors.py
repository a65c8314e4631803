"""The errors that reach a user, and help with wording them."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class UserError(ValueError):
    """A mistake that the user can mend. The command line shows only the message, and exits with 2."""


class RunFailed(RuntimeError):
    """Training broke off. The traceback is in the run's `error.txt`; the command line exits with 1."""

    def __init__(self, message: str, run_dir: Path) -> None:
        super().__init__(message)
        self.dir = run_dir


class RunInterrupted(KeyboardInterrupt):
    """A signal stopped the run after it had saved. As a KeyboardInterrupt, it also ends a caller's loop."""

    def __init__(self, signal_number: int, run_dir: Path) -> None:
        super().__init__(f"stopped by signal {signal_number}; the run is saved in {run_dir}")
        self.signal_number = signal_number
        self.dir = run_dir


class Stopped(Exception):
    """An evaluation or a competition was asked to stop before its end."""


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that names the nearest known word or, failing that, all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."


def print_warning(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)


def ignore(text: str) -> None:
    """For a message that no one is there to read."""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
