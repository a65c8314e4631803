"""What `--cfg` and `--help` show of a stored config whose plugin files they must not run."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.layers import Layer, command_line_layer, file_layer, lay
from orchestrator.config.spelling import plain


def unchecked_config(overrides: Sequence[str]) -> Layer:
    """The overrides over their `config=`. A stored config sets every option, so it needs no defaults."""
    typed = command_line_layer(overrides)
    file = typed.pop("config", None)
    return plain(lay(lay({}, file_layer(Path(file)) if file else {}), typed))


def withheld_note(files: Sequence[str]) -> str:
    return (
        "The plugin files of a stored config were not run, so what they declare is not shown or checked. "
        f"If you trust them, add 'plugins=[{','.join(files)}]'."
    )


def is_withheld(files: Sequence[str], overrides: Sequence[str]) -> bool:
    """A `plugins=` of the user's takes their place."""
    return bool(files) and not any(text.lstrip("+").startswith("plugins=") for text in overrides)
