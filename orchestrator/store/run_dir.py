"""A run's folder: making it, locking it, and its config, spec and record."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from orchestrator.base.containment import NotContained, require_contained
from orchestrator.base.errors import UserError
from orchestrator.base.file_names import CHECKPOINTS, CONFIG, MANIFEST, PARTIAL, RECORD, SPEC
from orchestrator.base.text import command, redact, short_path
from orchestrator.config.departures import departures
from orchestrator.config.yaml_files import as_yaml, require_small_yaml
from orchestrator.contracts.spec import EnvSpec
from orchestrator.store.atomic import write_text
from orchestrator.store.checkpoints import Checkpoints
from orchestrator.store.episode_table import EPISODES_FILE
from orchestrator.store.locks import LOCK, is_locked, locked
from orchestrator.store.migrations.configs import FORMAT, is_whole, migrate_config
from orchestrator.store.migrations.runs import FORMER, RunMigration
from orchestrator.store.old_logs import convert_log, converted_copy

_METRICS = "metrics.jsonl"
_ID = re.compile(r"[\w-]+")  # trackers put it in the names of folders, and in queries
# config.yaml makes a folder a run. A process killed before it wrote that leaves no more than these.
_BEFORE_A_RUN = {LOCK, "plugins", RECORD, RECORD + PARTIAL, CONFIG + PARTIAL, MANIFEST + PARTIAL}


# Ten times as fast as the Python one, which would take most of a large report's time.
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Damaged(UserError):
    def __init__(self, run: Path, reason: str, remedy: str = "Restore that file from a copy.") -> None:
        super().__init__(f"{short_path(run)} is damaged: {reason}. {remedy}")
        self.reason, self.remedy = reason, remedy


class RunDir:
    """Nothing is read through it before the folder is known to hold no link that leads out of it."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.log_file = self.path / "train.log"
        self.curve_file = self.path / "curve.png"
        self.plugins_dir = self.path / "plugins"
        self.videos_dir = self.path / "videos"
        self.error_file = self.path / "error.txt"

    @cached_property
    def _checked_path(self) -> Path:
        try:
            require_contained(self.path)
        except NotContained as error:
            raise Damaged(self.path, error.reason, error.remedy) from error
        return self.path

    @cached_property
    def _migration(self) -> RunMigration:
        return RunMigration(self._checked_path, lambda: self._read(CONFIG))

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self._checked_path / CHECKPOINTS, self._migration)

    @property
    def evals_dir(self) -> Path:
        return self._checked_path / "evals"

    @property
    def metrics_file(self) -> Path:
        """In today's format. Call `upgrade` before writing to it, or it may be a converted copy."""
        return self._log(_METRICS)

    @property
    def episodes_file(self) -> Path:
        """As `metrics_file`."""
        return self._log(EPISODES_FILE)

    def _log(self, name: str) -> Path:
        file = self._checked_path / name
        return converted_copy(file, self._migration) if self._has_old_logs() else file

    def _has_old_logs(self) -> bool:
        return self._migration.changes_logs and self.stored_format() < FORMAT

    def stored_format(self) -> int:
        return int(self._read(RECORD)["format"])

    def upgrade(self) -> None:
        """Rewrites what is appended to in today's format, if that differs. The caller holds the lock."""
        if self._has_old_logs():
            for name in (_METRICS, EPISODES_FILE):
                convert_log(self.path / name, self._migration)
            self._write_json(RECORD, self.record())

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """An existing run, in a format that this version can read."""
        run = cls(Path(path))
        if not run.exists() and run.has_traces():
            raise Damaged(run.path, f"it lacks {RECORD if (run.path / CONFIG).exists() else CONFIG}")
        if not run.exists():
            below = sorted(record.parent.name for record in run.path.glob(f"*/{RECORD}"))
            hint = f" It holds the runs {', '.join(below[-5:])}." if below else ""
            if (before := cls(Path(str(path).rpartition("@")[0] or path))).exists():
                hint = f" For a checkpoint of {before.path}, use --checkpoint."
            why = f"it lacks {CONFIG} or {RECORD}" if run.path.is_dir() else "there is no such folder"
            raise UserError(f"{path} is not a run: {why}.{hint}")
        run.record()
        return run

    def exists(self) -> bool:
        return all(os.path.isfile(self.path / name) for name in (CONFIG, RECORD))  # noqa: PTH113 - never raises

    def has_started(self) -> bool:
        """Whether it has taken a step and saved, and so holds its copies of other runs' weights."""
        with suppress(UserError):
            return self.exists() and bool(self.record().get("steps") and self.checkpoints.steps())
        return False

    def has_traces(self) -> bool:
        """Whether a run has trained here, whatever is missing now."""
        named = any(os.path.isfile(self.path / name) for name in (CONFIG, RECORD))  # noqa: PTH113
        return named and any(os.path.lexists(self.path / name) for name in (_METRICS, CHECKPOINTS))

    @contextmanager
    def created(self, config: Mapping[str, Any], record: Mapping[str, Any]) -> Iterator[None]:
        """Makes the run and holds its lock. If it is refused before its first step, nothing stays behind."""
        new_folders = self.make()
        refusal = None
        with locked(self.path):
            self.require_unused()  # again, as another process may have been first to the lock
            try:
                self._write_first_files(config, record)
                yield
            except UserError as error:
                refusal = error
        if refusal:
            self._remove(new_folders)
            raise refusal

    def _write_first_files(self, config: Mapping[str, Any], record: Mapping[str, Any]) -> None:
        try:
            self._write_json(RECORD, {"format": FORMAT, **record})
            self.write_config(config)
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error

    def make(self) -> list[Path]:
        """Makes the folder, unless it is there and empty, and gives the folders that are new."""
        self.require_unused()
        try:
            new_folders = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot make the folder {self.path}: {error.strerror}.") from error
        return new_folders

    def in_use(self) -> bool:
        return is_locked(self.path)

    def config(self) -> dict[str, Any]:
        """Its `plugins` are the run's own copies, wherever the run has been moved."""
        config = self._read(CONFIG)
        if not is_whole(config):
            raise Damaged(self.path, f"{CONFIG} is cut short, or lacks a section")
        config = migrate_config(config, self.path)
        copies = [str(self.plugins_dir / Path(str(file)).name) for file in config.get("plugins") or []]
        return {**config, "plugins": copies}

    def write_config(self, config: Mapping[str, Any]) -> None:
        if self.exists() and self._migration.algorithms["format"] < FORMAT:
            self.update_record(**{FORMER: self._migration.algorithms})
        files = [Path(file) for file in config.get("plugins", [])]
        for file in files if not self.exists() else []:
            self.plugins_dir.mkdir(exist_ok=True)
            shutil.copyfile(file, self.plugins_dir / file.name)
        stored = redact({**config, "plugins": [f"{self.plugins_dir.name}/{file.name}" for file in files]})
        write_text(self.path / CONFIG, as_yaml(stored))

    def record(self) -> dict[str, Any]:
        record = self._migration.record(self._read(RECORD))
        if not record.keys() >= {"id", "status"}:
            raise Damaged(self.path, f"{RECORD} lacks its id or its status")
        if not _ID.fullmatch(str(record["id"])):
            raise Damaged(self.path, f"the id in {RECORD} is more than letters, digits and dashes")
        return record

    def update_record(self, **changes: Any) -> None:
        self.upgrade()
        self._write_json(RECORD, self.record() | changes)

    def spec(self) -> EnvSpec:
        try:
            return EnvSpec.from_json(self._read(SPEC))
        except (KeyError, TypeError) as error:
            raise Damaged(self.path, f"{SPEC} is no spec ({error!r})") from error

    def teams(self) -> tuple[str, ...]:
        try:
            return tuple(dict.fromkeys(str(group["team"]) for group in self._read(SPEC)["groups"]))
        except (KeyError, TypeError) as error:
            raise Damaged(self.path, f"{SPEC} lists no teams") from error

    def departures(self) -> list[str]:
        """From the published algorithms. For a run that did not record them, it takes its plugins."""
        with suppress(UserError, KeyError, TypeError):
            recorded = self.record().get("departures")
            return departures(self.config(), self.teams()) if recorded is None else [*map(str, recorded)]
        return []

    def has_spec(self) -> bool:
        return (self.path / SPEC).exists()

    def write_spec(self, spec: EnvSpec) -> None:
        self._write_json(SPEC, spec.to_json())

    def _read(self, name: str) -> dict[str, Any]:
        file = self._checked_path / name
        try:
            text = file.read_bytes()
            if name == CONFIG:
                require_small_yaml(text, file)
            data = yaml.load(text, _YAML_LOADER) if name == CONFIG else json.loads(text)
        except OSError as error:
            raise Damaged(self.path, f"{name} cannot be read ({error.strerror})") from error
        except UserError as error:
            raise Damaged(self.path, str(error).rstrip(".")) from error
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            raise Damaged(self.path, f"{name} is cut short or garbled") from error
        if not isinstance(data, dict):
            raise Damaged(self.path, f"{name} holds no named values")
        return data

    def _write_json(self, name: str, data: Mapping[str, Any]) -> None:
        write_text(self.path / name, json.dumps(redact(dict(data)), indent=2, allow_nan=False) + "\n")

    def require_unused(self) -> None:
        if self.exists() or os.path.exists(self.path / MANIFEST):  # noqa: PTH110 - never raises
            raise UserError(
                f"{self.path} already holds a run or a sweep. Choose another run_dir, or continue that one:\n"
                f"  {command('resume', self.path)}"
            )
        try:
            names = {entry.name for entry in self.path.iterdir()} if self.path.exists() else set()
        except OSError as error:
            raise UserError(f"Cannot use {self.path} as run_dir: {error.strerror}.") from error
        if names and not (LOCK in names and names <= _BEFORE_A_RUN):
            raise UserError(f"{self.path} is not empty. Choose a new or empty folder as run_dir.")

    def _remove(self, new_folders: list[Path]) -> None:
        for entry in self.path.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        with suppress(OSError):  # another run may have moved into a parent meanwhile
            for folder in new_folders:
                folder.rmdir()
