"""What a sweep's command line and file ask for: fixed overrides, varied ones, and how to vary them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hydra.core.override_parser.types import Glob, IntervalSweep, Override

from orchestrator.base.errors import UserError, suggest
from orchestrator.config.checking import build
from orchestrator.config.layers import command_line_layer, load_plugin_files
from orchestrator.config.overrides import GROUPS, lists_paths, parse, parse_sweep
from orchestrator.config.schema import Choice
from orchestrator.config.tuning import config_files
from orchestrator.config.yaml_files import merge, nest, read_yaml
from orchestrator.contracts.options import option
from orchestrator.contracts.plugin import WorkflowPlugin
from orchestrator.discovery.registry import CONF_DIR, registry

MAX_JOBS = 10_000
MULTIRUN_FLAGS = ("-m", "--multirun")


@dataclass(frozen=True)
class SweepSettings:
    method: Literal["grid", "random", "tpe"] = option("grid", "Every combination, or a search")
    seeds: int = option(1, "Seeds for each combination or trial, counted up from seed", min=1, max=MAX_JOBS)
    trials: int = option(20, "Trials in a search", min=1, max=MAX_JOBS)
    prune: bool = option(True, "Stop a search's trials that fall behind the median")
    final_seeds: int = option(5, "Fresh seeds on which a search's winner runs again", min=0, max=MAX_JOBS)
    jobs: int | None = option(None, "Runs at once, also as jobs=N; null: as many as fit", min=1)
    timeout: float | None = option(None, "Seconds after which a run counts as hung and is killed", above=0)
    keep_replay: bool = option(False, "Finished runs keep their replay, so that extending them is exact")


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low < high, and a log range needs low > 0.")


Values = list[str] | Range
"""Choices as they would be typed after `key=`, or a range."""


@dataclass
class Request:
    settings: dict[str, Any] = field(default_factory=dict)
    """Only those of `SweepSettings` that were given."""
    fixed: list[str] = field(default_factory=list)
    varied: dict[str, Values] = field(default_factory=dict)
    launcher: list[str] = field(default_factory=list)
    run_dir: str | None = None
    name: str = "sweep"
    workflow: dict[str, Any] = field(default_factory=dict)
    """Its `name`, and those of its options that were given."""

    def workflow_over(self, tuned: Mapping[str, Any]) -> dict[str, Any]:
        """The checked workflow: what was given, over what the tuning or the preset has for it."""
        options = merge(tuned.get(self.workflow.get("name", ""), {}), self.workflow)
        return Choice.from_dict(WorkflowPlugin, options, "workflow").to_dict()


def is_sweep(overrides: Sequence[str]) -> bool:
    return any(
        text in MULTIRUN_FLAGS or text.lstrip("+").startswith(("sweep=", "workflow=")) for text in overrides
    )


def read_request(overrides: Sequence[str]) -> Request:
    """The command line goes on top of the file: it can pin a parameter of the file, or vary another."""
    request = Request()
    typed = [text for text in overrides if text not in MULTIRUN_FLAGS]
    files = [text for text in typed if text.lstrip("+").startswith("sweep=")]
    load_plugin_files(typed)
    if files:
        _read_file(request, _find_file(str(parse(files[-1]).value())))
    for text in typed:
        if text not in files:
            _read_override(request, text)
    build(SweepSettings, request.settings, "sweep")
    return request


def shipped_sweeps() -> dict[str, Path]:
    # A wheel holds them in conf/sweeps; a checkout, beside conf/.
    return {
        file.stem: file for file in [*config_files("sweeps"), *(CONF_DIR.parent / "sweeps").glob("*.yaml")]
    }


def _find_file(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if name not in shipped_sweeps():
        raise UserError(f"There is no sweep or file {name!r}. {suggest(name, shipped_sweeps(), 'sweep=')}")
    return shipped_sweeps()[name]


def _read_file(request: Request, path: Path) -> None:
    data = read_yaml(path)
    if not isinstance(data, dict):
        raise UserError(f"{path} must hold settings by name, such as `method: tpe`.")
    if "program" in data or "command" in data:
        raise UserError(f"{path} is a W&B sweep. Start it with: wandb sweep {path}")
    fixed, parameters = data.pop("overrides", None) or [], data.pop("parameters", None) or {}
    if isinstance(fixed, dict):
        fixed = [f"{key}={as_typed(value)}" for key, value in fixed.items()]
    if not isinstance(fixed, list) or not isinstance(parameters, dict):
        raise UserError(f"In {path}, `overrides` must be a list, and `parameters` must hold values by name.")
    request.name, request.settings = path.stem, data
    for text in fixed:
        _read_override(request, str(text))
    for key, values in parameters.items():
        if isinstance(values, Mapping):
            request.varied[str(key)] = build(Range, values, f"parameters.{key}")
        elif isinstance(values, list) and values:
            request.varied[str(key)] = [as_typed(value) for value in values]
        else:
            raise UserError(
                f"In {path}, {key} needs a list of values or {{low: ..., high: ...}}, not {values!r}."
            )


def _read_override(request: Request, text: str) -> None:
    key = text.partition("=")[0].lstrip("+")
    if key.startswith(("hydra/launcher", "hydra.launcher.")):
        request.launcher.append(text)
    elif key == "jobs" or key.startswith("sweep."):
        request.settings[key.removeprefix("sweep.")] = _single(text).value()
    elif key == "workflow":
        request.name = request.workflow["name"] = str(_single(text).value())
    elif key.startswith("workflow."):
        request.workflow = merge(request.workflow, nest({key: _single(text).value()})["workflow"])
    elif key == "run_dir":
        request.run_dir = command_line_layer([text])["run_dir"]
    elif not lists_paths(key) and (sweep := parse_sweep(text)):
        request.varied[key] = _values(sweep)
    else:
        request.varied.pop(key, None)
        request.fixed.append(text)


def _single(text: str) -> Override:
    if parse_sweep(text):
        raise UserError(f"{text}: the sweep's own settings cannot be swept.")
    return parse(text)


def _values(sweep: Override) -> Values:
    value = sweep.value()
    if isinstance(value, IntervalSweep):
        return build(
            Range, {"low": value.start, "high": value.end, "log": "log" in value.tags}, sweep.key_or_group
        )
    if isinstance(value, Glob):
        kind = GROUPS.get(sweep.key_or_group)
        values = value.filter([plugin.name for plugin in registry().all(kind)] if kind else [])
    else:
        values = [text for _, text in zip(range(MAX_JOBS + 1), sweep.sweep_string_iterator(), strict=False)]
    if not values:
        raise UserError(f"{sweep.input_line} gives no values.")
    return values


def as_typed(value: Any) -> str:
    """A value from a file, as it would stand in an override."""
    if isinstance(value, list):
        return f"[{','.join(as_typed(item) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{as_typed(item)}' for key, item in value.items())}}}"
    return value if isinstance(value, str) else json.dumps(value)


def as_overrides(parameters: Mapping[str, Any]) -> list[str]:
    return [f"{key}={as_typed(value)}" for key, value in parameters.items()]
