"""Keeps a launcher busy with a plan's jobs until none is left. The caller holds the sweep's lock."""

from contextlib import closing, suppress
from pathlib import Path

from orchestrator.base.errors import Stopped, UserError
from orchestrator.base.signals import StopRequest
from orchestrator.base.text import redact, short_path
from orchestrator.config.admission import Authors, admit_named_runs
from orchestrator.store.atomic import write_text
from orchestrator.store.manifest import Job
from orchestrator.store.states import is_complete
from orchestrator.sweeps.launcher import Ended, Launcher, Task
from orchestrator.sweeps.plan import Plan
from orchestrator.sweeps.table import LiveTable

_TICK_SECONDS = 0.1


class Coordinator:
    def __init__(self, plan: Plan, launcher: Launcher, table: LiveTable) -> None:
        self._plan, self._manifest, self._launcher, self._table = plan, plan.manifest, launcher, table
        self._settled = {job.name for job in self._manifest.jobs if job.error or job.metrics is not None}
        self._active: dict[str, Job] = {}
        self._earlier = {job.name: job for job in self._manifest.jobs if job.name not in self._settled}
        """Jobs that an earlier coordinator may have completed, or left running."""

    def run(self, stop: StopRequest) -> bool:
        """Whether every job came to its end, as against being stopped."""
        self._plan.stop = stop
        with closing(self._launcher), suppress(Stopped):
            self._tell_news()
            while not stop():
                for ended in self._launcher.ended():
                    self._settle(ended)
                self._release_earlier_jobs()
                if self._plan.review(self._settled, {*self._active, *self._earlier}):
                    self._manifest.save(self._plan.folder)
                self._fill()
                if not self._active and not self._earlier and not self._waiting():
                    return True
                self._table.refresh(self._settled, {*self._active, *self._earlier})
                self._launcher.wait(_TICK_SECONDS)
        return False

    def _tell_news(self) -> None:
        while self._plan.news:
            self._table.say(self._plan.news.pop(0))

    def _waiting(self) -> list[Job]:
        taken = self._settled | self._active.keys() | self._earlier.keys()
        return [job for job in self._manifest.jobs if job.name not in taken]

    def _release_earlier_jobs(self) -> None:
        for job in list(self._earlier.values()):
            run = self._plan.run_of(job)
            if not run.in_use() and not self._launcher.still_alive(str(run.path)):
                del self._earlier[job.name]
                if self._is_complete(job):
                    self._settled.add(job.name)

    def _fill(self) -> None:
        free = self._launcher.free()
        while len(self._waiting()) < free and self._plan.extend():
            self._manifest.save(self._plan.folder)  # before they start, so that a kill orphans no run
            self._tell_news()
        if jobs := self._waiting()[:free]:
            self._launcher.start([self._task(job) for job in jobs])
            self._active |= {job.name: job for job in jobs}

    def _task(self, job: Job) -> Task:
        settings, run, folder = self._plan.settings, self._plan.run_of(job), self._plan.folder
        if not run.has_started():
            admit_named_runs(job.config, Authors.unstated(short_path(folder)), folder)
        group = self._manifest.group
        return Task(str(run.path), job.config, job.overrides, group, settings.keep_replay, settings.timeout)

    def _is_complete(self, job: Job) -> bool:
        try:
            return is_complete(self._plan.run_of(job), job.config)
        except UserError:  # a damaged run fails in its worker, and costs only itself
            return False

    def _settle(self, ended: Ended) -> None:
        job = self._active.pop(Path(ended.dir).name)
        self._settled.add(job.name)
        if not self._is_complete(job):
            job.error = self._record_failure(job, redact(ended.error))
            self._manifest.save(self._plan.folder)
        self._table.announce(job, self._settled, {*self._active, *self._earlier})

    def _record_failure(self, job: Job, reported: str | None) -> str:
        """The run's own account if it gave one this time; else the launcher's, which the run is given."""
        run, reason = self._plan.run_of(job), reported or "it ended before its budget was spent"
        with suppress(UserError, OSError):
            if run.exists() and not run.in_use():
                record = run.record()
                if record["status"] == "failed" and (reported is None or record["error"] in reported):
                    return record["error"]
                if record["status"] == "running":
                    run.update_record(status="failed", error=reason)
                    write_text(run.error_file, reason + "\n")
        return reason
