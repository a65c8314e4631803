"""`orchestrator sync DIR logger=NAME`"""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from orchestrator.base.errors import UserError, describe, print_warning
from orchestrator.base.file_names import ARTIFACT_STORES
from orchestrator.base.streams import SafeStream
from orchestrator.base.text import command, redact, short_path
from orchestrator.cli.verbs import Parser, show
from orchestrator.config.admission import Authors, admit
from orchestrator.config.interpolation import interpolate_for_storing
from orchestrator.config.layers import CHOSEN_LOGGERS, Layer, command_line_layer, lay
from orchestrator.config.schema import Choice, read_loggers
from orchestrator.contracts.logger import RunInfo
from orchestrator.contracts.plugin import LoggerPlugin
from orchestrator.discovery.registry import load_factory
from orchestrator.store.health import open_run
from orchestrator.store.locks import locked
from orchestrator.store.metrics import read_metrics
from orchestrator.store.run_dir import RunDir
from orchestrator.tracking.logger_secrets import guarding_secrets, unmasked_options, without_secrets

# After this many failures in a row the tracker is taken to be down, as each try may wait for a timeout.
_MOST_FAILURES = 3


def main(arguments: list[str], started: float) -> int:
    parser = Parser("sync")
    parser.add_argument("dir", metavar="DIR", help="a run, or a folder with runs below it")
    parser.add_argument("overrides", nargs="*", default=[], help="logger=NAME and logger.NAME.OPTION=VALUE")
    args = parser.read(arguments)
    changes = interpolate_for_storing(command_line_layer(args.overrides), lambda _: False)
    for key in changes.keys() - {"logger", CHOSEN_LOGGERS}:
        raise UserError(f"sync cannot change {key}. It takes logger=NAME and logger.NAME.OPTION=VALUE.")
    if not changes.get(CHOSEN_LOGGERS):
        raise UserError(f"Name the tracker to send to, as in:\n  {command('sync', args.dir, 'logger=wandb')}")
    names = [choice.name for choice in _choices({}, changes)]
    runs = list(_runs_below(Path(args.dir).expanduser()))
    if not runs:
        raise UserError(f"There is no run in or below {args.dir}.")
    with guarding_secrets(args.overrides):
        return 0 if _sync_all(runs, names, changes) else 1


def _sync_all(runs: list[Path], names: list[str], changes: Layer) -> bool:
    complete, in_a_row = True, Counter[str]()
    for path in runs:
        try:
            run = open_run(path, "metrics", "spec", "policy")  # a tracker would keep what is damaged
            if run.in_use():
                show(f"{short_path(run.path)}: skipped, as it is still running")
                continue
            _require_own_files(run)
            choices = _choices(run.config(), changes, short_path(run.path))
        except UserError as error:
            complete = False
            _complain(str(error))
            continue
        for choice in (choice for choice in choices if in_a_row[choice.name] < _MOST_FAILURES):
            try:
                with locked(run.path):
                    _send(run, choice)
            except Exception as error:
                complete = False
                in_a_row[choice.name] += 1
                reason = str(error) if isinstance(error, UserError) else describe(error)
                _complain(f"{short_path(run.path)} did not reach {choice.name}: {reason}")
            else:
                in_a_row[choice.name] = 0
                show(f"{short_path(run.path)}: logged to {choice.name}")
    for name in (name for name in names if in_a_row[name] >= _MOST_FAILURES):
        _complain(f"Gave up on {name} after {_MOST_FAILURES} failures in a row. It is safe to sync again.")
    return complete


def _runs_below(top: Path) -> Iterator[Path]:
    """A run's own folders are not searched: they may hold copies of other runs."""

    def unreadable(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise UserError(f"Cannot look for runs in {error.filename}: {error.strerror}.") from error

    for folder, below, _ in os.walk(top, onerror=unreadable):
        below[:] = sorted(name for name in below if name not in ARTIFACT_STORES)
        if RunDir(Path(folder)).exists() or RunDir(Path(folder)).has_traces():
            below.clear()
            yield Path(folder)
        for link in (Path(folder, name) for name in below if Path(folder, name).is_symlink()):
            if not link.resolve().is_relative_to(top.resolve()):
                show(f"{short_path(link)}: skipped, as it is a link. Name it to send what it leads to.")


def _require_own_files(run: RunDir) -> None:
    """Nothing tells whether a hard link is a file of the run or one of the user's others."""
    sent = [
        *RunInfo("", run.path, {}).policy_files(),
        run.metrics_file,
        run.curve_file,
        *run.videos_dir.glob("*"),
    ]
    for file in (run.path / name for name in sent):
        if file.is_file() and file.stat().st_nlink > 1:
            raise UserError(
                f"{short_path(file)} is a hard link, and so may be a file from outside the run. "
                "If it is the run's own, sync a plain copy of the run."
            )


def _choices(stored: Layer, changes: Layer, subject: str = "The run") -> list[Choice[LoggerPlugin]]:
    """The chosen loggers, with the options that the run had beneath those given now."""
    loggers = lay({"logger": stored.get("logger") or {}}, changes)["logger"]
    config, references = admit({"logger": loggers}, Authors.over(subject, changes))
    return list(read_loggers(config["logger"], references))


def _send(run: RunDir, choice: Choice[LoggerPlugin]) -> None:
    record = run.record()
    info = RunInfo(record["id"], run.path, redact(run.config()), group=record.get("group"), syncing=True)
    logger = load_factory(choice.plugin, choice.plugin.factory)(unmasked_options(choice), info)
    latest: dict[str, float] = {}
    subject = short_path(run.path)
    for row in read_metrics(run.metrics_file, lambda loss: print_warning(f"{subject} is damaged: {loss}.")):
        values = {name: float(value) for name, value in row.items() if name not in ("step", "time")}
        logger.metrics(row["step"], values)
        if any(name.startswith("eval/") for name in values):  # it replaces the one before, as in training
            latest = {name: value for name, value in latest.items() if not name.startswith("eval/")}
        latest |= values
    for video in sorted(run.videos_dir.glob("step-*")):
        if (step := video.stem.removeprefix("step-")).isdecimal():
            logger.media(int(step), "episode", video)
    if record["status"] == "finished" and run.curve_file.exists():
        logger.media(int(record["steps"]), "curve", run.curve_file)
    # We hold the lock, so a run that calls itself running was killed.
    logger.end("interrupted" if record["status"] == "running" else record["status"], latest)


def _complain(text: str) -> None:
    SafeStream(sys.stderr).write(f"Error: {without_secrets(text)}\n")
