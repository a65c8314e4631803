"""Lists the other runs whose weights a run copies as it starts.

A stranger's config could name a private run of the user's, so these need trust. Unlike code, they need none
once the run has saved its copies.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.config.named_code import sections
from orchestrator.config.opponents import names_run
from orchestrator.config.variables import key_at, leaves
from orchestrator.contracts.plugin import AlgoPlugin
from orchestrator.discovery.trust import Code


def named_runs(config: Mapping[str, Any], sweep: Path | None = None) -> list[Code]:
    """Without those in the folder of `sweep`, whose runs may read each other."""
    named = []
    for key, text in _paths(config):
        path = Path(os.path.realpath(os.path.expanduser(text)))  # noqa: PTH111 - these never raise
        if not (sweep and path.is_relative_to(sweep.resolve())):
            named.append(Code(key, str(path)))
    return named


def _paths(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for place, path in leaves(config.get("init"), ("init",)):
        if path and place[1:2] in (("run",), ("mix",)):
            yield key_at(place), str(path)
    for _, entry in leaves(config.get("partners")):
        if entry and names_run(str(entry)):
            yield "partners", str(entry)
    for section in (section for section in sections(config) if isinstance(section.plugin, AlgoPlugin)):
        for place, path in leaves(dict(section.options)):  # such as frozen's `run`
            marks = section.marks(place[0])
            if path and marks.get("path") and not marks["source"]:
                yield key_at((*section.place, *place)), str(path)
