"""Reads YAML as people save it: any line ends, a byte-order mark, UTF-16, `1e-3`."""

import codecs
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from orchestrator.base.errors import UserError
from orchestrator.base.text import byte_size

MAX_BYTES = 1_000_000


def read_yaml(path: Path) -> Any:
    """The file as plain data. `${...}` is left as it stands, and nothing is instantiated."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over the limit of {byte_size(MAX_BYTES)} for a config file.")
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
        if not text.strip():  # as a failed export leaves it; training on the defaults would hide that
            raise UserError(f"{path} is empty.")
        return OmegaConf.to_container(OmegaConf.create(text), resolve=False)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError, RecursionError) as error:
        reason = str(error).replace('in "<unicode string>", ', "at ") or "it holds no settings"
        raise UserError(f"{path} is not a valid config: {reason}") from error


def nest(flat: dict[Any, Any]) -> dict[str, Any]:
    """Spells out dotted keys at the top level: `algo.lr: 1` becomes `algo: {lr: 1}`."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if key in ("env", "algo") and isinstance(value, str):
            value = {"name": value}
        first, *rest = str(key).split(".")
        for part in reversed(rest):
            value = {part: value}
        nested = merge(nested, {first: value})
    return nested


def merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """`upper` laid over `lower`, section by section. Neither is changed."""
    merged = dict(lower)
    for key, value in upper.items():
        both_sections = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_sections else value
    return merged
