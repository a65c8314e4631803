"""Starts and resumes runs."""

import json
import secrets
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from orchestrator.base.errors import UserError, describe, ignore
from orchestrator.base.machine import require_device
from orchestrator.base.signals import StopRequest, stop_on_signals
from orchestrator.base.text import file_name, redact, short_path
from orchestrator.config.admission import Authors, admit_named_runs
from orchestrator.config.amendment import amend_for_resume
from orchestrator.config.composition import Composed
from orchestrator.config.data_sources import NO_ENVIRONMENT
from orchestrator.config.deriving import Surveyed, SurveyFailed
from orchestrator.config.named_code import named_code
from orchestrator.config.named_runs import named_runs
from orchestrator.config.schema import RunConfig
from orchestrator.config.tracker_addresses import only_named_addresses
from orchestrator.contracts.workflow import RunResult
from orchestrator.discovery.trust import record_trust
from orchestrator.store.health import open_run
from orchestrator.store.locks import locked
from orchestrator.store.provenance import new_record
from orchestrator.store.run_dir import RunDir
from orchestrator.store.source_changes import accept_sources
from orchestrator.store.stored_plugins import explaining_missing_plugins
from orchestrator.training.watchdog import Watchdog


class Surveyor:
    """The `survey` of `compose_run`. It plays each task once, however many runs of a sweep ask.

    Args:
        forecasts: Whether the config's notes are to say how long the run will take.
    """

    def __init__(self, forecasts: bool = False) -> None:
        self.forecasts = forecasts
        self._known: dict[str, Surveyed | SurveyFailed] = {}

    def __call__(self, config: RunConfig) -> Surveyed | None:
        stored = config.to_dict()
        data = config.env.name == NO_ENVIRONMENT and (config.train.data or config.init.imitate)
        task = [stored[name] for name in ("env", "wrapper", "plugins")]
        key = json.dumps([config.train.seconds, data, *task])
        if key not in self._known and config.env.plugin.surveyed:
            from orchestrator.collect import survey  # imports torch; mistakes need not wait for it

            stop = StopRequest()
            try:
                with Watchdog(stop):
                    self._known[key] = survey.DataSurvey(config) if data else survey.TaskSurvey(config, stop)
            except (Exception, SystemExit) as error:
                self._known[key] = SurveyFailed(redact(describe(error)))
        if isinstance(surveyed := self._known.get(key), SurveyFailed):
            raise surveyed
        return surveyed


def start_run(composed: Composed, overrides: Sequence[str], started: float) -> RunResult:
    """`started` is the `time.monotonic()` from which the run's time counts."""
    config = composed.config
    folder = RunDir(Path(config.run_dir) if config.run_dir else new_path(config.task, config.algo.name))
    with stop_on_signals() as stop:
        return create_run(folder, composed, overrides, stop, started)


def resume_run(path: str | Path, overrides: Sequence[str], started: float) -> RunResult:
    folder = RunDir.open(path)
    with explaining_missing_plugins(folder):
        config = amend_for_resume(folder.config(), overrides, short_path(folder.path))
    if not folder.has_started():
        admit_named_runs(config.to_dict(), Authors(short_path(folder.path)))
    with stop_on_signals() as stop, only_named_addresses(overrides):
        return continue_run(folder, config, stop, started)


def create_run(
    folder: RunDir,
    composed: Composed,
    overrides: Sequence[str],
    stop: StopRequest,
    started: float,
    group: str | None = None,
) -> RunResult:
    config = composed.config
    require_device(config.device)
    with folder.created(config.to_dict(), {**new_record(config, overrides), "group": group}):
        record_trust([*named_code(stored := folder.config()), *named_runs(stored)])
        return _execute(composed, folder, stop, started)


def continue_run(folder: RunDir, config: RunConfig, stop: StopRequest, started: float) -> RunResult:
    """`config` is the stored one, with any of the changes that `amend_for_resume` allows."""
    require_device(config.device)
    open_run(folder.path, "metrics", warn=ignore)  # it writes the rest again, or says why it cannot
    with locked(folder.path):
        folder.upgrade()
        before = {
            key: folder.record().get(key, empty) for key, empty in (("sources", {}), ("code_changes", []))
        }
        notes = [f"It goes on with the changed {file}" for file in accept_sources(folder, config.to_dict())]
        try:
            return _execute(Composed(config, notes), folder, stop, started)
        except UserError:  # refused before its first step, so it has not trained with the changed code
            if notes:
                folder.update_record(**before)
            raise


def _execute(composed: Composed, folder: RunDir, stop: StopRequest, started: float) -> RunResult:
    from orchestrator.training.lifecycle import Lifecycle  # imports torch, which mistakes need not wait for

    Lifecycle(composed.config, folder, stop, started).execute(
        composed.notes, composed.warnings, composed.user_keys
    )
    return RunResult(folder.path, folder.record()["metrics"])


def new_path(*words: str) -> Path:
    return Path("runs") / file_name(
        f"{'-'.join(words)}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    )
