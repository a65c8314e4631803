"""One stretch of a run in this process: set up, train, and leave a true record however it ends."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import numpy as np

from orchestrator.base import start_up
from orchestrator.base.errors import RunFailed, RunInterrupted, Stopped, UserError, describe
from orchestrator.base.machine import keep_freed_memory
from orchestrator.base.signals import StopRequest
from orchestrator.base.text import command, redact, short_path
from orchestrator.collect.assembly import build_env, require_room_to_evaluate
from orchestrator.collect.episodes import Episodes
from orchestrator.collect.evaluation import summarise
from orchestrator.collect.other_tasks import other_tasks
from orchestrator.collect.partners import Partners
from orchestrator.collect.randomness import derive_seed, seeded_global_streams, torch_threads
from orchestrator.config.departures import departures
from orchestrator.config.pacing import TIME_NOTE
from orchestrator.config.schema import RunConfig
from orchestrator.config.unused_options import require_used
from orchestrator.contracts.logger import RunInfo
from orchestrator.store.atomic import write_text
from orchestrator.store.metrics import thinned_metrics
from orchestrator.store.provenance import COMMAND
from orchestrator.store.run_dir import Damaged, RunDir
from orchestrator.store.source_changes import warn_of_changed_sources
from orchestrator.tracking.loggers import Loggers
from orchestrator.training.announcing import not_yet_updated, task_lines
from orchestrator.training.console import RunConsole
from orchestrator.training.curve import Rows, save_curve
from orchestrator.training.diagnosis import Outcome, constrained_diagnosis, diagnosis
from orchestrator.training.evaluator import EndlessEpisodes
from orchestrator.training.events import Events
from orchestrator.training.forking import fork
from orchestrator.training.loop import Clock, Trainer
from orchestrator.training.summary import finished_text
from orchestrator.training.watchdog import Watchdog


def _has_intact_spec(run: RunDir) -> bool:
    """Without one, loading the weights shows whether the environment still fits them."""
    with suppress(Damaged):
        return bool(run.spec())
    return False


class Lifecycle:
    """The caller holds the run's lock."""

    def __init__(self, config: RunConfig, run: RunDir, stop: StopRequest, started: float) -> None:
        self._config, self._run, self._stop = config, run, stop
        self._clock = Clock(started)
        self._console = RunConsole(run.log_file)
        self._loggers: Loggers | None = None
        self._events: Events | None = None
        self._notes: list[str] = []

    def execute(
        self, notes: Sequence[str] = (), warnings: Sequence[str] = (), user_keys: Iterable[str] = ()
    ) -> None:
        """`user_keys` are the options that the user set, which must each have an effect."""
        config = self._config
        try:
            with ExitStack() as stack:
                stack.enter_context(torch_threads(config.threads))
                stack.enter_context(seeded_global_streams(derive_seed(config.seed, "global"), config.device))
                stack.callback(self._console.end_progress)
                watchdog = stack.enter_context(Watchdog(self._stop, self._console.warn, self._give_up))
                with start_up.setting_up_run():
                    trainer = self._set_up(stack, user_keys)
                self._announce(trainer, notes, warnings)
                record = self._run.record()
                stored = redact(config.to_dict())
                info = RunInfo(record["id"], self._run.path, stored, trainer.steps, record.get("group"))
                self._loggers = Loggers(config.loggers, info, self._console.say, self._console.warn)
                self._events = Events(info, self._console.warn)
                self._events.fire("orchestrator_run_start")
                finished = trainer.train(self._loggers, self._events, self._stop, watchdog)
                with watchdog.paused():
                    self._conclude(trainer, self._loggers, finished)
        except KeyboardInterrupt:
            self._break_off("interrupted", wait_for_loggers=False)
            raise
        except EndlessEpisodes:
            self._break_off("failed", wait_for_loggers=True)
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, UserError) and self._loggers is None:
                raise  # refused before the first step, with nothing changed
            raise self._failure(error) from error
        if not finished and not self._stop.pruned:
            raise RunInterrupted(self._stop.signal_number or 0, self._run.path)

    def _set_up(self, stack: ExitStack, user_keys: Iterable[str]) -> Trainer:
        config, run, warn = self._config, self._run, cache(self._console.warn)
        keep_freed_memory()
        build = partial(build_env, run_dir=run.path, warn=warn, restarted=self._record_restart)
        env = stack.enter_context(closing(build(config, "train", note=self._note)))
        warn_of_changed_sources(run, config, warn)
        if _has_intact_spec(run) and run.spec().groups != env.spec.groups:
            raise UserError(f"{config.task} no longer has the agents and spaces that {run.path} trained on.")
        eval_env = None
        if config.eval.episodes and env.alone:
            why = f"no second {config.task} can run beside this one"
            if config.eval.metric and not config.self_play.name:
                raise UserError(f"eval.metric needs evaluations, but {why}. Set eval.metric=null.")
            self._notes.append(f"Evaluation is off, as {why}.")
            config = replace(config, eval=replace(config.eval, episodes=0))
        elif config.eval.episodes:
            require_room_to_evaluate(config, env.spec)
            eval_env = stack.enter_context(closing(build(config, "eval")))
            if eval_env.spec.groups != env.spec.groups:
                raise UserError(
                    f"The {config.task} for evaluations has other agents or spaces than the one for "
                    "training. Fix them by its options, or turn evaluation off with eval.episodes=0."
                )
        partners = Partners(config, run)
        env, eval_env = partners.join(env, training=True), eval_env and partners.join(eval_env)
        partners.keep()
        if config.eval.constraint and eval_env is None:
            raise UserError(
                "eval.constraint needs evaluations, and this run has none. Remove it and its limit."
            )
        others = stack.enter_context(other_tasks(config, env.spec, warn, run))
        if config.init.state and not run.checkpoints.steps() and not run.record().get("steps"):
            self._notes.append(fork(config, run, env, warn))
        trainer = Trainer(config, run, env, eval_env, self._console, self._clock, self._note, others)
        unused = {team: learner.unused_options() for team, learner in trainer.collector.learners.items()}
        require_used(user_keys, [(config, unused)])
        trainer.restore()
        run.write_spec(env.spec)
        run.update_record(
            status="running",
            steps=trainer.steps,
            logged=trainer.logged,
            horizon=trainer.schedule.horizon,
            error=None,
            departures=departures(config.to_dict(), env.spec.teams, unused),
        )
        run.write_config(self._config.to_dict())
        run.error_file.unlink(missing_ok=True)
        return trainer

    def _record_restart(self, text: str) -> None:
        self._console.warn(text)
        self._run.update_record(restarts=[*self._run.record().get("restarts", []), redact(text)])

    def _note(self, text: str) -> None:
        """Each is said once: among the run's first lines, or as it happens."""
        if text not in self._notes:
            self._notes.append(text)
            if self._loggers is not None:
                self._console.say(f"  {text}")

    def _announce(self, trainer: Trainer, notes: Sequence[str], warnings: Sequence[str]) -> None:
        verb = f"Resuming at step {trainer.steps:,}:" if trainer.steps else "Training"
        self._console.say(f"{verb} {self._title(trainer)}, in {short_path(self._run.path)}")
        for note in dict.fromkeys([*task_lines(self._config, trainer.learners_spec), *notes, *self._notes]):
            self._console.say(f"  {note}")
        is_timed = any(note.startswith(TIME_NOTE) for note in notes)
        trainer.forecast.is_due = not (is_timed or self._config.train.data)
        for warning in warnings:
            self._console.warn(warning)

    def _title(self, trainer: Trainer) -> str:
        algorithms = dict.fromkeys(self._config.algo_of(team).name for team in trainer.spec.teams)
        return f"{' and '.join(algorithms)} on {self._config.task}, seed {self._config.seed}"

    def _conclude(self, trainer: Trainer, loggers: Loggers, finished: bool) -> None:
        run, status = self._run, "finished" if finished else "pruned" if self._stop.pruned else "interrupted"
        self._console.end_progress()
        at_random = trainer.evaluator.random_baseline(self._stop) if finished else {}
        baseline, waiting = summarise(at_random), not_yet_updated(trainer.collector)
        diagnosed, constant = None, None
        has_played = bool(trainer.steps and not self._config.train.data)  # the diagnosis is of that
        waiting = waiting if has_played else {}
        learns = any(self._config.algo_of(team).plugin.learns for team in trainer.spec.teams)
        if finished and learns and has_played and not (waiting or trainer.goal.reached):
            with suppress(Stopped):
                if not trainer.evaluator.last_episodes:  # it was resumed after its last evaluation
                    trainer.evaluator.play_weights(trainer.collector.policies(), self._stop)
            constant = trainer.evaluator.constant_baseline(self._stop, trainer.time.for_constants)
        action, at_constant = constant or ({}, {})
        if finished:
            rows = thinned_metrics(run.metrics_file)
            save_curve(run.curve_file, rows, trainer.spec.teams, baseline, self._title(trainer), trainer.goal)
            loggers.media(trainer.steps, "curve", run.curve_file)
            diagnosed = None
            if has_played and not waiting:
                diagnosed = self._diagnosis(trainer, rows, at_random, at_constant)
        best = trainer.evaluator.best
        outcome: dict[str, Any] = {
            "steps": trainer.steps,
            "metrics": trainer.latest,
            "best": best
            and {key: best[key] for key in ("metric", "score", "step", "constrained") if key in best},
            "constraint": trainer.evaluator.constraint and asdict(trainer.evaluator.constraint),
            "goal": trainer.goal.reached,
            "random_baseline": baseline,
            "constant_baseline": summarise(at_constant),
            "constant_action": {group: [*choices, *values] for group, (choices, values) in action.items()},
            "diagnosis": diagnosed,
            "untrained": list(waiting),
            "only_plays": not any(
                self._config.algo_of(team).plugin.learns for team in trainer.env.spec.teams
            ),
            "seconds": round(self._clock(), 3),
            "checkpoint_seconds": round(trainer.saving_seconds, 3),
        }
        run.update_record(status=status, **outcome)
        if finished:
            for team, step in waiting.items():
                self._console.warn(
                    f"No update happened for team {team}, so this run taught it nothing. "
                    f"The first is due at step {step:,}."
                )
            self._console.say(finished_text(run, outcome, rows, trainer.env, self._config.stop, not waiting))
        elif self._stop.pruned:
            self._console.say(f"The search pruned this run at step {trainer.steps:,}.")
        else:
            self._console.say(
                f"Stopped and saved at step {trainer.steps:,}. To go on:\n  {command('resume', run.path)}"
            )
        self._end(status, trainer.latest)

    def _diagnosis(
        self, trainer: Trainer, rows: Rows, at_random: Episodes, at_constant: Episodes
    ) -> dict[str, str] | None:
        """Among several teams, only a result against a fixed opponent compares with random play's."""
        spec, best = trainer.spec, trainer.evaluator.best
        team = next(
            (candidate for candidate in spec.teams if self._config.algo_of(candidate).plugin.learns), None
        )
        if team is None or not best or trainer.goal.reached:
            return None
        name = best["metric"].removeprefix("eval/")
        comparable = len(spec.teams) == 1 or name.startswith("vs_")
        if not comparable or name not in at_random or name not in trainer.evaluator.last_episodes:
            return None
        last, random = trainer.evaluator.last_episodes[name], at_random[name]
        if (known := ~np.isnan(last - random)).sum() < 2:
            return None
        typed = self._run.record().get("command", [])[len(COMMAND) :]
        task_since = self._run.record().get("task_since", -1)
        rows = [row for row in rows if row["step"] > task_since] or rows[-1:]
        constant = np.full(len(last), np.nan)
        constant[: len(at_constant.get(name, ()))] = at_constant.get(name, ())
        scores = last[known], random[known], constant[known]
        outcome = Outcome(self._config, team, spec.teams[team], self._run.path, rows, best, *scores, typed)
        if constraint := trainer.evaluator.constraint:
            return constrained_diagnosis(
                outcome, constraint, trainer.evaluator.last_episodes, at_random, at_constant
            )
        return diagnosis(outcome)

    def _failure(self, error: BaseException) -> RunFailed:
        run = self._run
        exited = " (code of the environment or the algorithm called sys.exit)" * isinstance(error, SystemExit)
        lines = [f"The run failed: {redact(describe(error))}{exited}"]
        with suppress(OSError):
            write_text(run.error_file, redact(traceback.format_exc()))
            lines.append(f"The traceback is in {short_path(run.error_file)}")
        if saved := run.checkpoints.steps():
            lines.append(f"The checkpoint at step {saved[-1]:,} is kept. Once the cause is mended:")
            lines.append(f"  {command('resume', run.path)}")
        self._console.log("\n".join(lines))
        self._break_off("failed", wait_for_loggers=True, error=describe(error))
        return RunFailed("\n".join(lines), run.path)

    def _give_up(self) -> None:
        self._record_ending("interrupted")

    def _break_off(self, status: str, wait_for_loggers: bool, **details: str) -> None:
        self._record_ending(status, **details)
        self._end(status, {}, wait_for_loggers)

    def _record_ending(self, status: str, **details: str) -> None:
        """A finished run stays so if its resume breaks off before it has begun."""
        with suppress(OSError):  # a full disk may be the very cause
            if self._run.record()["status"] not in ("finished", "pruned"):
                self._run.update_record(status=status, **details)

    def _end(self, status: str, metrics: Mapping[str, float], wait_for_loggers: bool = True) -> None:
        if self._loggers:
            self._loggers.end(status, metrics, wait_for_loggers)
        if self._events:
            self._events.fire("orchestrator_run_end", status=status, metrics=dict(metrics))
