"""Sends a request to what carries it out: one run, or a sweep or workflow."""

import time
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.composition import compose_run
from orchestrator.contracts.workflow import RunResult
from orchestrator.store.manifest import Manifest
from orchestrator.sweeps.request import is_sweep
from orchestrator.training.launch import resume_run, start_run


def run(overrides: Sequence[str] = ()) -> RunResult:
    """Train, as `python -m orchestrator OVERRIDES` does. A sweep's or a workflow's result has no metrics.

    Raises UserError for a mistake in the overrides, RunFailed if training breaks off, and RunInterrupted
    once it has saved after Ctrl-C.
    """
    if isinstance(overrides, str):
        raise TypeError(f"overrides must be a list of strings, such as {overrides.split()!r}")
    return start(overrides, time.monotonic())


def start(overrides: Sequence[str], started: float) -> RunResult:
    """`started` is the `time.monotonic()` from which a run's time counts."""
    if not is_sweep(overrides):
        return start_run(compose_run(overrides), overrides, started)

    from orchestrator.sweeps.lifecycle import start_sweep

    return start_sweep(overrides)


def resume(path: Path, overrides: Sequence[str], started: float) -> RunResult:
    if not Manifest.exists(path.expanduser()):
        return resume_run(path, overrides, started)

    from orchestrator.sweeps.lifecycle import resume_sweep

    return resume_sweep(path, overrides)
