"""Keeps a tracker's secrets out of messages, and finds again those that a stored config lacks."""

import os
import re
from dataclasses import fields, replace
from typing import Any

from orchestrator.base.errors import UserError
from orchestrator.base.text import REDACTED, redact
from orchestrator.config.schema import Choice
from orchestrator.contracts.plugin import LoggerPlugin

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|PASSWORD|SECRET)$")
_SHORTEST_SECRET = 6  # shorter values, such as "true", would match ordinary words


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, REDACTED)
    return redact(text)


def unmasked_options(choice: Choice[LoggerPlugin]) -> Any:
    """The options, with each masked URL taken from an environment variable that holds the same URL whole."""
    found = {}
    for item in fields(choice.options):
        value = getattr(choice.options, item.name)
        if isinstance(value, str) and "://" in value and REDACTED in value:
            whole = [text for text in os.environ.values() if text != value and redact(text) == value]
            if not whole:
                raise UserError(
                    f"Passwords are not stored, so give logger.{choice.name}.{item.name}={value} again "
                    f"with the password in place of {REDACTED}."
                )
            found[item.name] = whole[0]
    return replace(choice.options, **found) if found else choice.options
