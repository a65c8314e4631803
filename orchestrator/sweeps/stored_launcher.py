"""What a sweep's stored launcher overrides may not do unless the user gives them again."""

import os
import re
from collections.abc import Sequence

from orchestrator.base.errors import UserError
from orchestrator.config.overrides import parse

_RAY_ADDRESS = "hydra.launcher.ray.init.address"


def merged_launcher(stored: Sequence[str], given: Sequence[str]) -> list[str]:
    """Choosing a launcher drops all the stored overrides, and giving an option again drops its own."""
    keys = {_key(text) for text in given}
    chooses = any(key.startswith("hydra/launcher") for key in keys)
    kept = [] if chooses else [text for text in stored if _key(text) not in keys]
    own_rays = (None, "auto", "local", os.environ.get("RAY_ADDRESS"))
    for text in kept:
        value = parse(text).value()
        if "${" in repr(value):
            raise UserError(_advice(text, "could read your environment"))
        for part in re.findall(r"\w+", _RAY_ADDRESS.removeprefix(_key(text))):
            value = value.get(part) if isinstance(value, dict) else None
        if _RAY_ADDRESS.startswith(_key(text)) and value not in own_rays:
            raise UserError(_advice(text, "names a cluster, which would get your credentials"))
    return [*kept, *given]


def _key(text: str) -> str:
    return text.partition("=")[0].lstrip("+")


def _advice(text: str, danger: str) -> str:
    return f"The sweep's stored {text} {danger}. If you trust it, give it again; or add hydra/launcher=basic."
