"""Tells when a finished run has learnt nothing or has collapsed, with the likeliest cause in its metrics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from orchestrator.base.text import command, short_path
from orchestrator.collect.episodes import Episodes
from orchestrator.config.grammar import literal
from orchestrator.config.overrides import key_of
from orchestrator.config.schema import BUDGETS, RunConfig
from orchestrator.config.search_path import is_flag
from orchestrator.contracts.constraint import Constraint
from orchestrator.contracts.spec import Array, Group
from orchestrator.training.curve import Rows

_CLEAR = 2  # standard errors
_LOST_SHARE = 0.5
_DIVERGED = 20  # times the largest value that the returns could explain
_LARGE_KL, _COLLAPSED_ENTROPY = 0.1, 0.05
_USUAL_RATES, _USUAL_RETURNS = (5e-5, 3e-2), (0.05, 1000)
_FEW_STEPS = 30_000

Advice = tuple[str, str]
"""A cause, and the command to try."""


@dataclass(frozen=True)
class Outcome:
    """Of a run's first team that learns. The arrays hold the metric for the same episodes."""

    config: RunConfig
    team: str
    groups: Sequence[Group]
    path: Path
    rows: Rows
    best: Mapping[str, Any]
    last: Array
    random: Array
    constant: Array
    """The best constant action's; NaN for episodes that it did not play."""
    typed: Sequence[str]
    """The overrides that started it."""

    @property
    def sign(self) -> int:
        return 1 if self.config.eval.mode == "max" else -1

    @property
    def margin(self) -> float:
        """What a difference from random play must exceed."""
        return _margin(self.last - self.random)

    def gain(self, score: float) -> float:
        return self.sign * (score - float(self.random.mean()))

    def series(self, name: str) -> list[float]:
        """The team's own, where the run keeps one for each."""
        of_team, common = (
            [row[key] for row in self.rows if key in row] for key in (f"{name}/{self.team}", name)
        )
        return of_team or common

    def option(self, name: str) -> Any:
        return getattr(self.config.algo_of(self.team).options, name, None)

    def again(self, *overrides: str, **options: Any) -> str:
        """The command that repeats the run with these changes."""
        section = f"teams.{self.team}" if self.team in self.config.teams else "algo"
        changes = [f"{section}.{name}={value}" for name, value in options.items()]
        return command(f"config={short_path(self.path)}", *overrides, *changes)

    def afresh(self, without: Sequence[str], *overrides: str) -> str:
        """The command that started it, so that settings are derived anew for these changes."""
        dropped = tuple(f"{key}." for key in ("run_dir", *without))
        kept = [text for text in self.typed if not f"{key_of(text)}.".startswith(dropped)]
        # A file may name the folder, which this run has now taken.
        files = [text for text in kept if is_flag(text) or key_of(text) in ("config", "experiment")]
        names_folder = files or (self.config.run_dir and "run_dir" not in map(key_of, self.typed))
        return command(*kept, *["run_dir=null"] * bool(names_folder), *overrides)

    def takes(self, **options: Any) -> bool:
        """Whether a repeat of the run may change these, which also decide the shape of its weights."""
        if self.config.init.run or self.config.init.mix:
            return False
        try:
            replace(self.config.algo_of(self.team).options, **options)
        except ValueError:
            return False
        return True


def _margin(gaps: Array) -> float:
    return _CLEAR * float(np.std(gaps, ddof=1)) / math.sqrt(len(gaps))


def constrained_diagnosis(
    run: Outcome, constraint: Constraint, last: Episodes, at_random: Episodes, at_constant: Episodes
) -> dict[str, str] | None:
    """A policy must keep the constraint, and need not beat a baseline that breaks it."""

    def measured(episodes: Episodes) -> Array:
        values = episodes.get(constraint.metric.removeprefix("eval/"), np.empty(0))
        return values[~np.isnan(values)]

    def excess(episodes: Episodes) -> float:
        return constraint.excess(float(values.mean()) if len(values := measured(episodes)) else None)

    values, play_best = measured(last), command("eval", run.path, "--checkpoint", "best")
    if not len(values):
        finding = f"Nothing shows that this run keeps {constraint}."
        return {"finding": finding, "cause": "Its last evaluation had no such metric.", "next": play_best}
    if excess(last) <= (_margin(values) if len(values) > 1 else 0):
        if excess(at_constant):
            run = replace(run, constant=np.full_like(run.constant, np.nan))
        return diagnosis(run, must_beat_random=not excess(at_random))

    finding = f"This run breaks its constraint, {constraint}: it ends at {values.mean():.4g}."
    if not constraint.excess(run.best.get("constrained")):
        finding += f" The policy of step {run.best['step']:,} kept it: `{play_best}` plays that."
    if not isinstance(run.option("constraint"), Constraint):
        cause = "Its algorithm learns from the reward alone. Choose one with a limit, or shape the reward."
        return {"finding": finding, "cause": cause, "next": command("list")}
    trained = run.series(constraint.metric.replace("eval/", "train/", 1))[-10:]
    if run.config.eval.deterministic and trained and constraint.excess(fmean(trained)) < excess(last) / 2:
        cause = f"It has {fmean(trained):.4g} in training, by sampled actions. Its likeliest ones go further."
        advice = command("eval", run.path, "eval.deterministic=false")
    else:
        cause, advice = "It may need more steps, if any policy can keep it.", _longer(run)
    return {"finding": finding, "cause": cause, "next": advice}


def diagnosis(run: Outcome, must_beat_random: bool = True) -> dict[str, str] | None:
    """The `finding`, its `cause` and the `next` command; None if the run did well."""
    metric, best, last = run.best["metric"], run.best["score"], float(run.last.mean())
    lost = run.gain(best) - run.gain(last)
    both = ~np.isnan(run.constant)
    leads = run.sign * (run.last - run.constant)[both]
    # The best of many evaluations is partly luck, hence the double margin.
    if collapsed := run.gain(best) > 2 * run.margin and lost > max(
        _LOST_SHARE * run.gain(best), 2 * run.margin
    ):
        finding = (
            f"This run collapsed: {metric} fell from {best:.4g} at step {run.best['step']:,} to {last:.4g}. "
            f"The earlier policy is kept: `{command('eval', run.path, '--checkpoint', 'best')}` plays it."
        )
    elif must_beat_random and run.gain(last) <= run.margin:
        finding = (
            "This run is not clearly better than random play: "
            f"{metric} is {last:.4g}, against {run.random.mean():.4g}."
        )
    elif len(leads) > 1 and leads.mean() <= _margin(leads):
        finding = (
            "This run is not clearly better than always taking the same action: "
            f"{metric} is {run.last[both].mean():.4g}, against {run.constant[both].mean():.4g}."
        )
    else:
        return None
    cause, advice = next(_causes(run, collapsed))
    return {"finding": finding, "cause": cause, "next": advice}


def _longer(run: Outcome) -> str:
    seconds = None if run.config.train.steps else run.config.train.seconds
    budget = f"train.seconds={5 * seconds:g}" if seconds else f"train.steps={10 * int(run.rows[-1]['step'])}"
    return run.afresh([f"train.{key}" for key in (*BUDGETS, "horizon")], budget)


def _causes(run: Outcome, collapsed: bool) -> Iterator[Advice]:
    """The likeliest first."""
    steps, returns = int(run.rows[-1]["step"]), run.series("train/return")
    longer = _longer(run)
    if len(set(returns)) == 1 and len(returns) > 1:
        yield from _constant_returns(run, returns[0], longer)
    trained = run.series(run.best["metric"].replace("eval/", "train/", 1))[-10:]
    # The last row counts too: after a late collapse, the mean is still that of the better policy.
    sampled = min(run.gain(fmean(trained)), run.gain(trained[-1])) if trained else 0
    lead = sampled - max(0, run.gain(float(run.last.mean())))
    if (
        run.config.eval.deterministic
        and lead > 2 * run.margin
        and lead > abs(run.gain(float(run.last.mean()))) / 4
    ):
        yield (
            f"It scores {fmean(trained):.4g} in training, by sampled actions. Its likeliest ones get stuck.",
            command("eval", run.path, "eval.deterministic=false"),
        )
    yield from _unstable_updates(run, returns)
    yield from _raw_units(run, returns)
    if collapsed and (rate := run.option("lr")):
        yield "Later updates undid what it had learnt.", run.again(lr=f"{rate / 3:.2g}")
    if steps < _FEW_STEPS:
        yield f"{steps:,} steps are few.", longer
    sound = "Its metrics show no fault"
    is_flat = run.option("attention") is False and not run.config.wrappers
    if is_flat and all(g.has_tables and not g.entities for g in run.groups) and run.takes(attention=True):
        yield (
            f"{sound}. If each row of its observation is one thing, such as a vehicle, attend to the rows.",
            run.again("wrapper=entities", attention="true"),
        )
    if run.option("recurrent") is False and run.takes(recurrent=True):
        yield (
            f"{sound}. If one observation does not tell an agent what to do, give it a memory.",
            run.again(recurrent="true"),
        )
    options = fields(run.config.algo.options)
    if run.team not in run.config.teams and any(item.metadata.get("search") for item in options):
        yield f"{sound}, so other settings may be needed.", run.again("sweep=tune")
    yield f"{sound}, so it may need more steps.", longer


def _constant_returns(run: Outcome, value: float, longer: str) -> Iterator[Advice]:
    agents = [agent for group in run.groups for agent in group.agents]
    by_agent = {agent: run.series(f"train/agent_return/{agent}") for agent in agents}
    varying = [returns for returns in by_agent.values() if len(set(returns)) > 1]
    if not varying:
        why = "it never met a reward to learn from" if value == 0 else "no action was better than another"
        yield (
            f"Every training episode returned {value:.4g}, so {why}. "
            "Reward progress too, as wrapper=reward_shaping can, or explore for longer.",
            longer,
        )
    elif not run.config.self_play.name:
        cause = (
            f"Its agents' rewards cancel out, so the team's return is always {value:.4g}. "
            "If they are rivals, each side needs a team of its own"
        )
        if not hasattr(run.config.env.options, "teams"):
            yield f"{cause}, which the environment's groups must name.", run.afresh([], "self_play=pool")
        # An agent is on the first one's side if their returns rise and fall together.
        first = np.array(varying[0]) - fmean(varying[0])
        allies = [
            agent for agent, returns in by_agent.items() if len(returns) == len(first) and first @ returns > 0
        ]
        rivals = [agent for agent in by_agent if agent not in allies]
        sides = f"env.teams={literal({'first': allies, 'second': rivals})}"
        yield f"{cause}.", run.afresh(["env.teams"], sides, "self_play=pool")


def _unstable_updates(run: Outcome, returns: list[float]) -> Iterator[Advice]:
    if not (rate := run.option("lr")):
        return
    slower = run.again(lr=f"{min(rate / 5, 3e-3):.2g}")
    values, gamma = run.series("train/q") or run.series("train/value"), run.option("gamma") or 0
    if values and returns:
        bootstrapped = max(1, 1 / max(1 - gamma, 1e-3) / fmean(run.series("train/length")))
        largest = max(map(abs, returns)) * bootstrapped * max(1, run.option("reward_scale") or 1)
        if run.option("temperature") is not None:  # soft values also count the entropy to come
            largest += 1 / max(1 - gamma, 1e-3)
        if abs(values[-1]) > _DIVERGED * max(largest, abs(values[0])):
            yield f"Its values diverged to {values[-1]:.3g}, far beyond any return.", slower
    if (kl := run.series("train/kl")) and max(kl) > _LARGE_KL:
        yield f"Its updates were too large: train/kl reached {max(kl):.2g}.", slower
    if rate > _USUAL_RATES[1]:
        yield f"A learning rate of {rate:g} is very high.", slower
    if rate < _USUAL_RATES[0]:
        yield f"A learning rate of {rate:g} is very low.", run.again(lr="1e-3")
    entropy, bonus = run.series("train/entropy"), run.option("entropy")
    if entropy and bonus is not None and 0 <= entropy[-1] < _COLLAPSED_ENTROPY * entropy[0]:
        yield (
            f"It stopped exploring: train/entropy fell from {entropy[0]:.2g} to {entropy[-1]:.2g}.",
            run.again(entropy=f"{max(5 * bonus, 0.02):.2g}"),
        )


def _raw_units(run: Outcome, returns: list[float]) -> Iterator[Advice]:
    size = max(map(abs, returns), default=1) * (run.option("reward_scale") or 1)
    is_unusual = not _USUAL_RETURNS[0] < size < _USUAL_RETURNS[1]
    if run.option("normalise_rewards") is False and is_unusual and run.takes(normalise_rewards=True):
        yield f"It learns returns of about {size:.2g} as they are.", run.again(normalise_rewards="true")
    if run.option("normalise_observations") is False and run.takes(normalise_observations=True):
        yield "It reads its observations in their own units.", run.again(normalise_observations="true")
