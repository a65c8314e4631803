"""What an adapter tells the user, each text once."""

from collections.abc import Callable
from functools import cache

MAX_DROPPED = 20
"""So that ever new keys cannot flood the console."""


class Remarks:
    def __init__(self, warn: Callable[[str], None], note: Callable[[str], None]) -> None:
        self.warn, self.note = cache(warn), cache(note)
        self._dropped: dict[str, set[str]] = {}

    def drop(self, text: str, kind: str = "keys") -> None:
        """Warns of something that the environment gave and that is not used."""
        named = self._dropped.setdefault(kind, set())
        if text in named or len(named) < MAX_DROPPED:
            named.add(text)
            self.warn(text)
        else:
            self.warn(f"More {kind} go unused than the {MAX_DROPPED} that are named above.")
