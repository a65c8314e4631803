"""Finds the runs below some folders, and reads them as plain data."""

import math
import os
import warnings
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.base.containment import leads_out
from orchestrator.base.errors import UserError, describe
from orchestrator.base.file_names import ARTIFACT_STORES, CONFIG, MANIFEST, RECORD
from orchestrator.base.text import short_path
from orchestrator.config.schema import Settings
from orchestrator.contracts.spec import Array
from orchestrator.store.health import examine
from orchestrator.store.manifest import Job, Manifest
from orchestrator.store.metrics import lost_between, read_metrics
from orchestrator.store.run_dir import RunDir
from orchestrator.store.states import status_of

_MOST_GAPS = 3
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError)


@dataclass(eq=False)
class Sweep:
    path: Path
    manifest: Manifest
    search: str = ""
    """Under `sweep.per`, the one search that `manifest` then holds."""
    trials: list["Run"] = field(default_factory=list, repr=False)
    """The runs of its trials that were found, whatever a filter keeps."""

    @property
    def name(self) -> str:
        return f"{self.path.name} {self.search}".rstrip()


@dataclass(frozen=True)
class Absolute:
    """What a run's best policy scored on fresh episodes."""

    episodes: int
    metrics: Mapping[str, float]


@dataclass(eq=False)
class Run:
    path: Path
    source: str
    """The folder, as it was given, below which it was found."""
    status: str
    """As `status_of` gives it, or `damaged`."""
    error: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The config, by dotted key."""
    record: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Array] = field(default_factory=dict)
    """`step`, `time` and each metric, with NaN where a row has no value."""
    teams: tuple[str, ...] = ()
    job: Job | None = None
    search: Sweep | None = None
    family: Sweep | None = None
    """Its workflow, if that selects among its runs by competitions."""
    population: Sweep | None = None
    """Its workflow, if that ranks runs which go on from each other's state."""
    damage: str = ""
    """What is wrong with it that does not keep it out of a report."""
    departures: Sequence[str] = ()
    """From the published algorithms."""
    absolute: Absolute | None = None
    chain: Sweep | None = None
    """Its workflow, if the runs of that are the stages of one training."""

    @property
    def name(self) -> str:
        return short_path(self.path)

    @property
    def only_plays(self) -> bool:
        """Whether no team learns, as under `algo=scripted`. Its score then holds at any budget."""
        return bool(self.record.get("only_plays"))

    def series(self, metric: str, over: str = "step") -> tuple[Array, Array]:
        known = np.isfinite(self.columns[metric])
        return self.columns[over][known], self.columns[metric][known]

    def values_on_its_task(self, metric: str) -> Array:
        """Without those that it inherited from a parent which trained on another task."""
        steps, values = self.series(metric)
        return values[steps >= self.record.get("task_since", 0)]

    def last(self, metric: str) -> float | None:
        return float(self.series(metric)[1][-1]) if metric in self.columns else None

    @property
    def fresh(self) -> Mapping[str, float] | None:
        """What its last policy scored on new episodes, after it had won a selection."""
        played = self.record.get("fresh")
        is_current = isinstance(played, dict) and played.get("step") == self.record.get("steps")
        return played.get("metrics") if played and is_current else None

    def score(self, metric: str) -> float | None:
        """Its final value. An earlier evaluation never stands in for a last one that gave no number."""
        if not metric.startswith("eval/") or metric not in self.columns:
            return self.last(metric)
        if self.absolute or self.fresh:
            return (self.absolute.metrics if self.absolute else self.fresh or {}).get(metric)
        evaluated = [np.isfinite(column) for name, column in self.columns.items() if name.startswith("eval/")]
        value = self.columns[metric][np.any(evaluated, axis=0)][-1]
        return float(value) if np.isfinite(value) else None


def load_runs(path: str | Path, *more: str | Path, history: bool = False) -> list[dict[str, Any]]:
    """The runs at any depth below the paths as flat dicts, which `pandas.DataFrame` takes as they are.

    Args:
        path: A run, a sweep, or any folder above some.
        more: Further such folders. A run that is found twice, or was copied, counts once.
        history: Whether to give a dict for each logged row, and not one for each run.

    Returns:
        Dicts of `dir`, `status`, `error`, `trial` and `final`, the settings by dotted key, and the metrics:
        each one's last value, or those of one row. A damaged run is left out with a warning.
    """
    rows = []
    for run in find_runs([path, *more]):
        if run.status == "damaged":
            warnings.warn(f"Skipped {run.name}: {run.error}", stacklevel=2)
            continue
        if run.damage:
            warnings.warn(f"{run.name} is damaged, yet counts: {run.damage}.", stacklevel=2)
        about: dict[str, Any] = {"dir": str(run.path), "status": run.status, "error": run.error}
        about |= {"trial": run.job and run.job.trial, "final": bool(run.job and run.job.final)}
        # Tuples, unlike lists, can be grouped by.
        about |= {key: _hashable(value) for key, value in run.settings.items()}
        for values in _logged_rows(run) if history else [{name: run.last(name) for name in run.columns}]:
            rows.append(about | {k: int(v or 0) if k == "step" else v for k, v in values.items()})
    return rows


def find_runs(paths: Sequence[str | Path], base: Path = Path()) -> list[Run]:
    """Every run once, however often it was given or copied, with the jobs that have no folder yet."""
    unique: dict[Any, Run] = {}
    for path in paths:
        root = (named := base / Path(path).expanduser()).resolve()
        if not root.is_dir():
            raise UserError(f"{named} is not a folder. Name a run, a sweep, or a folder that holds some.")
        runs = list(_runs_below(root, str(path)))
        if not runs:
            raise UserError(f"There are no runs in {named}: no folder below it holds a {RECORD}.")
        for run in runs:
            identity = repr((run.record.get("id") or run.path, run.status, run.last("step"), run.settings))
            if identity not in unique or (run.job and not unique[identity].job):
                unique[identity] = run
    return list(unique.values())


def flatten(config: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """A key that is newer than a run takes its default, as on resume, and so makes no difference."""
    stored, defaults = flatten(config), flatten(asdict(Settings()))
    for name, entry in config.get("eval", {}).get("on", {}).items():
        if wrappers := entry.get("wrapper"):  # one without options has no dotted key
            stored[f"eval.on.{name}.wrapper"] = [key for key in wrappers if wrappers[key] is not None]
    return stored | {
        key: default for key, default in defaults.items() if key not in stored and key != "run_dir"
    }


def _runs_below(root: Path, source: str) -> Iterator[Run]:
    sweeps: list[Path] = []
    visited: set[Path] = set()
    runs: dict[Path, Run] = {}

    def unreadable(error: OSError) -> None:
        runs[Path(error.filename)] = Run(Path(error.filename), source, "damaged", error.strerror)

    for name, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(name).resolve()
        below = sorted(each for each in folders if each[0] != "." and each not in ARTIFACT_STORES)
        folders[:] = [] if folder in visited else [each for each in below if not leads_out(folder / each)]
        visited.add(folder)
        if RECORD in files or RunDir(folder).has_traces():
            runs[folder] = runs.get(folder) or _read(folder, source)
        if MANIFEST in files:
            sweeps.append(folder)
    # A run that is given alone still belongs to its sweep.
    for folder in dict.fromkeys([*sweeps, *(path.parent for path in runs)]):
        if not Manifest.exists(folder):
            continue
        try:
            sweep = Sweep(folder, Manifest.load(folder))
            searches = {name: Sweep(folder, each, name) for name, each in sweep.manifest.searches().items()}
            for job in sweep.manifest.jobs:
                path = folder / job.name
                if folder in sweeps and path not in runs:
                    status = "pending" if job.metrics is None else "removed"
                    runs[path] = Run(path, source, status, settings=settings_of(job.config))
                if path in runs:
                    _join(runs[path], job, searches[job.search])
        except _DAMAGE as error:
            yield Run(folder / MANIFEST, source, "damaged", str(error))
    yield from runs.values()


def _join(run: Run, job: Job, sweep: Sweep) -> None:
    run.job = job
    if job.trial is not None or job.final:
        run.search = sweep
        sweep.trials += [run] * (not job.final)
    if sweep.manifest.chain:
        run.chain = sweep
    elif sweep.manifest.rankings and sweep.manifest.jobs[-1].config["init"].get("state"):
        run.population = sweep
    elif sweep.manifest.rankings:
        run.family = sweep
    if run.status in ("finished", "pruned", "running", "damaged"):
        return
    if job.error:
        run.status, run.error = "failed", job.error
    elif not job.final and any(t.number == job.trial and t.status == "pruned" for t in sweep.manifest.trials):
        run.status = "failed" if run.status == "failed" else "pruned"


def _read(folder: Path, source: str) -> Run:
    try:
        health = examine(stored := RunDir.open(folder))
        if health.faults.keys() & {"settings", "spec", "metrics"}:
            return Run(folder, source, "damaged", f"{health.reason}.")
        status, record, settings = status_of(stored), stored.record(), settings_of(stored.config())
        if missing := [key for key in ("env.name", "algo.name") if key not in settings]:
            raise UserError(f"{CONFIG} lacks {missing[0]}.")
        settings["plugins"] = [f"plugins/{Path(file).name}" for file in settings["plugins"]]
        teams = stored.teams() if stored.has_spec() else ()
        error = str(record["error"]) if record.get("error") else None
        lost = [lost_between(start, end) for start, end in record.get("lost_metrics", [])]
        columns = _columns(read_metrics(stored.metrics_file, lost.append))
        damage = "; ".join([*health.faults.values(), *lost[:_MOST_GAPS]])
        damage += f", and in {len(lost) - _MOST_GAPS:,} more places" * (len(lost) > _MOST_GAPS)
        return Run(
            folder,
            source,
            status,
            error,
            settings,
            record,
            columns,
            teams,
            damage=damage,
            departures=stored.departures(),
        )
    except _DAMAGE as error:
        return Run(folder, source, "damaged", str(error) if isinstance(error, UserError) else describe(error))


def _columns(rows: Iterable[dict[str, Any]]) -> dict[str, Array]:
    places: dict[str, tuple[Any, Any]] = defaultdict(lambda: (array("L"), array("d")))
    count = 0
    for count, row in enumerate(rows, 1):
        for name, value in row.items():
            at, values = places[name]
            at.append(count - 1)
            values.append(math.nan if value is None else value)
    columns = {}
    for name in list(places):
        at, values = places.pop(name)
        if np.isfinite(values).any():
            columns[name] = np.full(count, np.nan)
            columns[name][at] = values
    if count and not all(name in columns and np.isfinite(columns[name]).all() for name in ("step", "time")):
        raise UserError("metrics.jsonl has a row without a step or a time.")
    if count and (np.diff(columns["step"]) < 0).any():
        order = columns["step"].argsort(kind="stable")
        return {name: column[order] for name, column in columns.items()}
    return columns


def _logged_rows(run: Run) -> Iterator[dict[str, Any]]:
    for values in zip(*(column.tolist() for column in run.columns.values()), strict=True):
        yield {name: value for name, value in zip(run.columns, values, strict=True) if math.isfinite(value)}


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
