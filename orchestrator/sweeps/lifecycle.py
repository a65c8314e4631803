"""Starts and resumes sweeps and workflows."""

import traceback
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.base.errors import RunFailed, RunInterrupted, UserError, describe
from orchestrator.base.machine import cpu_allowance, free_memory, visible_gpus
from orchestrator.base.signals import stop_on_signals
from orchestrator.base.text import command, redact, short_path
from orchestrator.config.amendment import amend_for_resume
from orchestrator.config.checking import build
from orchestrator.config.composition import compose_run
from orchestrator.config.schema import BUDGETS, RunConfig, Settings
from orchestrator.config.tracker_addresses import only_named_addresses
from orchestrator.contracts.workflow import RunResult
from orchestrator.discovery.registry import registry
from orchestrator.store.atomic import write_text
from orchestrator.store.locks import locked
from orchestrator.store.manifest import Manifest
from orchestrator.store.run_dir import RunDir
from orchestrator.sweeps.coordinator import Coordinator
from orchestrator.sweeps.grid import add_seeds, grid_jobs, plain_value, require_job_count
from orchestrator.sweeps.launcher import Launcher
from orchestrator.sweeps.local import LocalLauncher
from orchestrator.sweeps.plan import Plan
from orchestrator.sweeps.request import Request, SweepSettings, as_overrides, read_request
from orchestrator.sweeps.stored_launcher import merged_launcher
from orchestrator.sweeps.table import LiveTable, failure_lines, sweep_rows, table_text
from orchestrator.sweeps.workflow import Stages
from orchestrator.tracking.loggers import warn_of_unnamed_trackers
from orchestrator.training.launch import new_path

if TYPE_CHECKING:
    from orchestrator.sweeps.preflight import Needs

# What a worker takes before it allocates anything: Python, torch and numba.
_WORKER_BYTES = 500 * 10**6
_FIXED_ON_RESUME = ("method", "seeds")


def start_sweep(overrides: Sequence[str]) -> RunResult:
    request = read_request(overrides)
    settings = build(SweepSettings, request.settings, "sweep")
    folder = RunDir(Path(request.run_dir) if request.run_dir else new_path(request.name))
    folder.require_unused()
    manifest = Manifest(asdict(settings), list(overrides), request.launcher, request.fixed)
    manifest.group = f"{folder.path.name}-{manifest.id[:6]}" if request.run_dir else folder.path.name
    if request.workflow:
        _plan_workflow(manifest, request, settings)
    elif settings.method == "grid":
        manifest.jobs = grid_jobs(request, settings.seeds)
    else:
        _plan_search(manifest, request, settings)
    plan, launcher = _checked(folder.path, manifest)
    folder.make()
    with locked(folder.path):
        folder.require_unused()
        manifest.save(folder.path)
        return _carry_out(plan, launcher)


def resume_sweep(path: Path, overrides: Sequence[str]) -> RunResult:
    folder = path.expanduser().absolute()
    with locked(folder), only_named_addresses(overrides):
        manifest = Manifest.load(folder)
        _amend(manifest, read_request(overrides))
        # Failed runs get another try, except in a search that has already learnt from their failure.
        decided = {trial.number for trial in manifest.trials if trial.status != "running"}
        for job in manifest.jobs:
            if job.final or job.trial not in decided:
                job.error = None
        plan, launcher = _checked(folder, manifest)
        warn_of_unnamed_trackers(folder, [job.config for job in manifest.jobs] or [manifest.base])
        manifest.save(folder)
        return _carry_out(plan, launcher)


def _plan_workflow(manifest: Manifest, request: Request, settings: SweepSettings) -> None:
    if request.varied or settings.method != "grid" or settings.seeds > 1:
        raise UserError("A workflow cannot be swept. Start it once for each setting or seed.")
    composed = compose_run(request.fixed)
    manifest.base, manifest.workflow = composed.config.to_dict(), request.workflow_over(composed.workflows)


def _plan_search(manifest: Manifest, request: Request, settings: SweepSettings) -> None:
    from orchestrator.sweeps.search import search_space  # imports Optuna

    require_job_count(settings.trials * settings.seeds + settings.final_seeds)
    base = compose_run(request.fixed).config
    if not base.eval.episodes:
        raise UserError("A search needs evaluations to compare, but eval.episodes is 0.")
    manifest.base, manifest.mode = base.to_dict(), base.eval.mode
    manifest.space = search_space(manifest.base, request.varied)


def _amend(manifest: Manifest, request: Request) -> None:
    is_grid = not manifest.space and not manifest.workflow
    changes = [text for text in request.fixed if not text.startswith("seed=")]
    seeds = request.varied.get("seed") or [
        text[len("seed=") :] for text in request.fixed if text not in changes
    ]
    refused = [f"sweep.{key}" for key in _FIXED_ON_RESUME if key in request.settings]
    refused += [key for key in request.varied if key != "seed"]
    refused += ["workflow"] if request.workflow else []
    refused += ["run_dir"] if request.run_dir else []
    refused += ["seed"] if seeds and not (is_grid and isinstance(seeds, list)) else []
    refused += (
        [] if is_grid else [t for t in changes if t.partition("=")[0].removeprefix("train.") in BUDGETS]
    )
    if refused:
        more = "more seeds, as in 'seed=range(10)'" if is_grid else "more trials, as in sweep.trials=50"
        instead = "" if manifest.workflow else f" It can take {more}."
        raise UserError(f"{refused[0]} cannot change when this resumes.{instead}")
    manifest.settings |= request.settings
    manifest.launcher = merged_launcher(manifest.launcher, request.launcher)
    if changes:
        manifest.fixed += changes
        manifest.base = manifest.base and amend_for_resume(manifest.base, changes).to_dict()
        for job in manifest.jobs:
            job.config = amend_for_resume(job.config, changes).to_dict()
    if isinstance(seeds, list) and seeds:
        add_seeds(manifest, [build(Settings, {"seed": plain_value("seed", text)}, "").seed for text in seeds])


def _checked(folder: Path, manifest: Manifest) -> tuple[Plan, Launcher]:
    registry().use_files(manifest.base.get("plugins", []))
    if manifest.workflow:
        plan: Plan = Stages(folder, manifest)  # first, as it adds the runs that are to be checked
        return plan, _checked_launcher(folder, manifest)
    launcher = _checked_launcher(folder, manifest)
    if not manifest.space:
        return Plan(folder, manifest), launcher

    from orchestrator.sweeps.search import Search

    return Search(folder, manifest), launcher


def _checked_launcher(folder: Path, manifest: Manifest) -> Launcher:
    """The launcher, once it and every combination have been found sound."""
    jobs, chosen = (
        manifest.settings["jobs"],
        [text for text in manifest.launcher if text != "hydra/launcher=basic"],
    )
    if not chosen:
        needs = _check_runs(manifest, here=True)
        fit = min(cpu_allowance() // needs.threads, free_memory() // (_WORKER_BYTES + needs.memory))
        return LocalLauncher(jobs or max(1, min(fit, needs.gpu_places)), visible_gpus() if needs.gpu else [])

    from orchestrator.sweeps.cluster import cluster_launcher

    launcher = cluster_launcher(manifest.launcher, folder, jobs)
    _check_runs(manifest, here=False)
    return launcher


def _check_runs(manifest: Manifest, here: bool) -> "Needs":
    from orchestrator.sweeps.preflight import preflight  # imports torch, which mistakes need not wait for

    if manifest.settings["method"] == "grid":
        configs = [
            (" ".join(as_overrides(job.parameters)), RunConfig.from_dict(job.config)) for job in manifest.jobs
        ]
        metrics = {config.eval.metric for _, config in configs}
        manifest.metric, manifest.mode = metrics.pop() if len(metrics) == 1 else None, configs[0][1].eval.mode
        left = [own for own, job in zip(configs, manifest.jobs, strict=True) if job.metrics is None]
        return preflight(left, here)

    from orchestrator.sweeps.search import extremes

    needs = preflight(extremes(manifest.base, manifest.space), here)
    if needs.metric is None:
        raise UserError(
            "These teams oppose each other, so a search cannot tell what is better. "
            "Name a metric, such as eval.metric=eval/return/TEAM."
        )
    manifest.metric = needs.metric
    return needs


def _carry_out(plan: Plan, launcher: Launcher) -> RunResult:
    folder, manifest = plan.folder, plan.manifest
    resume = f"  {command('resume', folder)}"
    with stop_on_signals() as stop, closing(LiveTable(folder, manifest)) as table:
        size = f"{plan.settings.trials} trials" if manifest.space else f"{len(manifest.jobs)} runs"
        what = f"The workflow {manifest.workflow['name']}" if manifest.workflow else f"A sweep of {size}"
        table.say(f"{what}, in {short_path(folder)}")
        try:
            finished = Coordinator(plan, launcher, table).run(stop)
        except UserError as error:
            raise UserError(f"{error}\nOnce that is mended:\n{resume}") from error
        except Exception as error:
            # A full disk, or a fault in a workflow's own code.
            with suppress(OSError):
                write_text(RunDir(folder).error_file, redact(traceback.format_exc()))
            raise RunFailed(
                f"It stopped: {redact(describe(error))}\nOnce the cause is mended:\n{resume}", folder
            ) from error
    rows = sweep_rows(folder, manifest)
    table.say(f"\n{table_text(rows, manifest.metric)}\n")
    if not finished:
        table.say(f"Stopped, and the runs are saved. To go on:\n{resume}")
        raise RunInterrupted(stop.signal_number or 0, folder)
    table.say("\n".join([*plan.conclusion(), "Next:", f"  {command('report', folder)}"]))
    if failures := failure_lines(folder, rows):
        retry = [] if manifest.space else ["To try them again:", resume]
        raise RunFailed(
            "\n".join([f"{len(failures)} of {len(rows)} runs failed.", *failures, *retry]), folder
        )
    return RunResult(folder, {})
