"""A run's folder: making it, locking it, and its config, spec and record."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import yaml

from orchestrator.base.errors import UserError
from orchestrator.base.file_names import CONFIG, MANIFEST, RECORD
from orchestrator.base.text import command, redact
from orchestrator.config.migration import FORMAT, require_readable_format, upgraded_config
from orchestrator.contracts.spec import EnvSpec
from orchestrator.store.atomic import PARTIAL, write_text
from orchestrator.store.checkpoints import Checkpoints
from orchestrator.store.locks import LOCK, is_locked, locked

_SPEC = "spec.json"
# config.yaml makes a folder a run. A process killed before it wrote that leaves no more than these.
_BEFORE_A_RUN = {LOCK, "plugins", RECORD, RECORD + PARTIAL, CONFIG + PARTIAL, MANIFEST + PARTIAL}


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.metrics_file = self.path / "metrics.jsonl"
        self.log_file = self.path / "train.log"
        self.curve_file = self.path / "curve.png"
        self.plugins_dir = self.path / "plugins"
        self.videos_dir = self.path / "videos"
        self.error_file = self.path / "error.txt"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """An existing run, in a format that this version can read."""
        run = cls(Path(path))
        if not run.exists():
            below = sorted(record.parent.name for record in run.path.glob(f"*/{RECORD}"))
            hint = f" It holds the runs {', '.join(below[-5:])}." if below else ""
            why = f"it lacks {CONFIG} or {RECORD}" if run.path.is_dir() else "there is no such folder"
            raise UserError(f"{path} is not a run: {why}.{hint}")
        require_readable_format(run.record().get("format"), path)
        return run

    def exists(self) -> bool:
        return all(os.path.isfile(self.path / name) for name in (CONFIG, RECORD))  # noqa: PTH113 - never raises

    @contextmanager
    def created(self, config: Mapping[str, Any], record: Mapping[str, Any]) -> Iterator[None]:
        """Makes the run and holds its lock. If it is refused before its first step, nothing stays behind."""
        new_folders = self.make()
        refusal = None
        with locked(self.path):
            self.require_unused()  # again, as another process may have been first to the lock
            try:
                self._write_json(RECORD, {"format": FORMAT, **record})
                self.write_config(config)
                yield
            except UserError as error:
                refusal = error
        if refusal:
            self._remove(new_folders)
            raise refusal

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
        config = upgraded_config(self._read(CONFIG))
        copies = [str(self.plugins_dir / Path(str(file)).name) for file in config.get("plugins") or []]
        return {**config, "plugins": copies}

    def write_config(self, config: Mapping[str, Any]) -> None:
        files = [Path(file) for file in config.get("plugins", [])]
        for file in files if not self.exists() else []:
            self.plugins_dir.mkdir(exist_ok=True)
            shutil.copyfile(file, self.plugins_dir / file.name)
        stored = redact({**config, "plugins": [f"{self.plugins_dir.name}/{file.name}" for file in files]})
        write_text(self.path / CONFIG, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))

    def record(self) -> dict[str, Any]:
        return self._read(RECORD)

    def update_record(self, **changes: Any) -> None:
        self._write_json(RECORD, self.record() | changes)

    def spec(self) -> EnvSpec:
        try:
            return EnvSpec.from_json(self._read(_SPEC))
        except (KeyError, TypeError) as error:
            raise UserError(f"{self.path / _SPEC} is damaged: {error!r}") from error

    def has_spec(self) -> bool:
        return (self.path / _SPEC).exists()

    def write_spec(self, spec: EnvSpec) -> None:
        self._write_json(_SPEC, spec.to_json())

    def _read(self, name: str) -> dict[str, Any]:
        file = self.path / name
        try:
            data = (yaml.safe_load if name == CONFIG else json.loads)(file.read_bytes())
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise UserError(f"Cannot read {file}: {error}") from error
        if not isinstance(data, dict):
            raise UserError(f"{file} is damaged: it holds no named values.")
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
