"""The door through which a config passes before anything that it names is run or read.

`RunConfig.from_dict` calls it, and takes a config for a stored one unless it is told who wrote what.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from orchestrator.base.errors import UserError
from orchestrator.base.text import REDACTED, hide_in_messages, is_masked, is_secret
from orchestrator.config.named_code import Section, option_code, plugin_code, sections
from orchestrator.config.named_runs import named_runs
from orchestrator.config.variables import (
    Place,
    filled,
    holds_secret,
    is_template,
    key_at,
    leaves,
    variables_in,
    with_texts,
)
from orchestrator.discovery.registry import registry
from orchestrator.discovery.trust import is_vouched, record_trust, require_trust

References = Mapping[Place, tuple[str, str]]
"""For each text that a variable went into: that text, and the form in which it is stored."""

_only_looking: ContextVar[bool] = ContextVar("only looking", default=False)


@contextmanager
def only_looking() -> Iterator[None]:
    """For a config that is shown and not run. It needs no trust, and its stored variables are not read."""
    token = _only_looking.set(True)
    try:
        yield
    finally:
        _only_looking.reset(token)


@dataclass(frozen=True)
class Authors:
    """Which of a config's values come from a stored file, and which from the user or from defaults."""

    subject: str
    """What a refusal calls the stored part."""
    stored_keys: Mapping[str, bool] = field(default_factory=dict)
    rest_is_stored: bool = True

    @classmethod
    def of(cls, subject: str, layers: Iterable[tuple[Mapping[str, Any], bool]]) -> Self:
        """`layers` are lowest first, each with whether it is a stored one."""
        keys = {key: is_stored for layer, is_stored in layers for key in _keys(layer)}
        return cls(subject, keys, rest_is_stored=False)

    @classmethod
    def over(cls, subject: str, changes: Mapping[str, Any]) -> Self:
        """Of a stored config beneath what the user has typed."""
        return cls(subject, dict.fromkeys(_keys(changes), False))

    @classmethod
    def unstated(cls, subject: str) -> Self:
        """Of a config whose origin is not told: a stored one, unless the command vouches for it."""
        return cls(subject, rest_is_stored=not is_vouched())

    def is_stored(self, key: str) -> bool:
        while key and key not in self.stored_keys:
            key = key.rpartition(".")[0]
        return self.stored_keys.get(key, self.rest_is_stored)

    def is_typed(self, key: str) -> bool:
        return not self.is_stored(key)


def _keys(layer: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in layer.items():
        yield from _keys(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [f"{prefix}{key}"]


def admit(config: Mapping[str, Any], authors: Authors | None = None) -> tuple[dict[str, Any], References]:
    """Runs the config's plugin files, if it has that key, and gives it with its variables filled in.

    Raises Untrusted if a stored part names code or a variable that the user has not agreed to.
    What the user typed is trusted from now on.
    """
    authors, looking = authors or Authors.unstated("This config"), _only_looking.get()
    if "plugins" in config:
        _run_plugin_files(config, authors, looking)
    if not looking:
        require_trust(option_code(config, authors.is_stored), authors.subject)
        record_trust(option_code(config, authors.is_typed))
    references: dict[Place, tuple[str, str]] = {}
    by_place: dict[Place, Section] = {section.place: section for section in sections(config)}

    def fill(place: Place, text: str) -> str:
        key = key_at(place)
        section = next((by_place[place[:end]] for end in range(len(place)) if place[:end] in by_place), None)
        if not looking:
            _require_unmasked(place, text)
        if not is_template(text):
            if is_secret(place[-1], text):
                hide_in_messages(text, REDACTED, is_secret=True)
            return text
        value = text if looking and authors.is_stored(key) else filled(text, key)
        if not variables_in(text) or _may_be_secret(section, place):
            references[place] = (str(value), text)
            _hide(place, text if value != text else "")
        return value

    return with_texts(dict(config), fill), references


def admit_named_runs(config: Mapping[str, Any], authors: Authors, sweep: Path | None = None) -> None:
    """For a run that is yet to start: the same door, for the runs whose weights it will copy."""
    if not _only_looking.get():
        named = named_runs(config, sweep)
        require_trust([run for run in named if authors.is_stored(run.key)], authors.subject)
        record_trust(named)


def _run_plugin_files(config: Mapping[str, Any], authors: Authors, looking: bool) -> None:
    paths = config["plugins"]
    if not isinstance(paths, list | tuple):
        raise UserError(f"plugins must be a list, as in 'plugins=[{paths}]', not {paths!r}.")
    if authors.is_typed("plugins"):
        record_trust([] if looking else plugin_code(paths))
    elif paths:
        require_trust(plugin_code(paths), authors.subject, later=option_code(config, authors.is_stored))
    registry().use_files([str(path) for path in paths])


def _may_be_secret(section: Section | None, place: Place) -> bool:
    return section is not None and section.may_be_secret(str(place[len(section.place)]))


def _hide(place: Place, template: str) -> None:
    for name in variables_in(template):
        secret = holds_secret(key_at(place), name)
        if secret or place[0] != "logger":  # a logger's project or entity is there to be sent
            hide_in_messages(os.environ[name], f"${{oc.env:{name}}}", secret)


def _require_unmasked(place: Place, text: str) -> None:
    """A logger's masked address is left to `tracker_addresses`, and its labels are only text."""
    if is_masked(place[-1], text) and (place[0] != "logger" or text == REDACTED):
        key = key_at(place)
        raise UserError(
            f"{key} is {text}, as secrets are not stored or sent to a cluster's queue. Give it again, "
            f"with the secret in the place of {REDACTED}. Or write ${{oc.env:NAME}}, which is kept."
        )


def with_references(data: Any, references: References) -> Any:
    """A copy in the form that is stored."""

    def stored(place: Place, text: str) -> str:
        value, template = references.get(place, (None, ""))
        return template if text == value else text

    return with_texts(data, stored) if references else data


def masked_keys(config: Mapping[str, Any]) -> set[str]:
    """Those whose value is not in a stored config: a secret, or a reference to a variable."""
    return {
        key_at(place)
        for place, text in leaves(dict(config))
        if is_masked(place[-1], text) or is_template(text)
    }
