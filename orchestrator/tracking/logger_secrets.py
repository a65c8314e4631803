"""Keeps a tracker's secrets out of messages and other trackers, and gives each logger only its own."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from orchestrator.base.text import REDACTED, redact
from orchestrator.config.schema import Choice
from orchestrator.config.tracker_addresses import LABELS, named_addresses, only_named_addresses
from orchestrator.contracts.plugin import LoggerPlugin

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|PASSWORD|SECRET)$")
_SHORTEST_SECRET = 6  # shorter values, such as "true", would match ordinary words


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, REDACTED)
    return redact(text)


def unmasked_options(choice: Choice[LoggerPlugin]) -> Any:
    """The options to build a logger with: its addresses whole, and no secret in what it will publish."""
    labels = {i.name: getattr(choice.options, i.name) for i in fields(choice.options) if i.name in LABELS}
    changes = {key: redact(value) for key, value in labels.items() if redact(str(value)) != str(value)}
    changes |= named_addresses(choice)
    return replace(choice.options, **changes) if changes else choice.options


@contextmanager
def guarding_secrets(overrides: Sequence[str]) -> Iterator[None]:
    """For loggers that work on stored runs in the command's own process. W&B records `sys.argv`."""
    typed, sys.argv = sys.argv, redact(sys.argv)
    try:
        with only_named_addresses(overrides):
            yield
    finally:
        sys.argv = typed
