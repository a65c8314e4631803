"""The plan contract: which jobs a sweep consists of, decided as their results come in."""

from collections.abc import Callable, Collection
from pathlib import Path

from orchestrator.config.checking import build
from orchestrator.store.manifest import Job, Manifest
from orchestrator.store.run_dir import RunDir
from orchestrator.sweeps.request import SweepSettings


class Plan:
    """By itself, the plan of a grid: all of its jobs are in the manifest from the start.

    A plan keeps no state of its own that it could not rebuild from the manifest and the runs.
    """

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.settings = build(SweepSettings, manifest.settings, "sweep")
        self.news: list[str] = []
        """Lines that are yet to be shown."""
        self.stop: Callable[[], bool] = lambda: False
        """Long work in `extend` asks this, and ends with `Stopped`."""

    def run_of(self, job: Job) -> RunDir:
        return RunDir(self.folder / job.name)

    def review(self, settled: Collection[str], active: Collection[str]) -> bool:
        """Takes in the results so far, given job names, and says whether it changed the manifest."""
        return False

    def extend(self) -> bool:
        """A place is free and no job is waiting: adds jobs to the manifest, if it can yet."""
        return False

    def conclusion(self) -> list[str]:
        """Lines to show at the end."""
        return []
