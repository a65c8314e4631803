"""What each simulator must reach, and how that is measured."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import catalogue
from catalogue import Simulator
from last_release import released_source
from sandbox import Sandbox, Training

CLEARLY = 2
"""Standard errors of the difference, on the same seeds."""
MOST_SECONDS = 600
_AT_THE_ENDS = "eval.every=1e9", "eval.episodes=2"


@dataclass
class Settings:
    envs: Path
    seed: int
    seconds: float | None

    def train(self, simulator: Simulator, seconds: float) -> tuple[Sandbox, Training]:
        sandbox = Sandbox(simulator, self.envs)
        return sandbox, sandbox.train("train", *self.overrides(seconds))

    def overrides(self, seconds: float) -> list[str]:
        return [f"seed={self.seed}", f"train.seconds={self.seconds or seconds:g}"]


@dataclass
class Line:
    name: str
    result: str
    bar: str
    met: bool
    speed: float
    wall: float


def line(name: str, result: str, bar: str, met: bool, run: Training, most: float = MOST_SECONDS) -> Line:
    if run.wall > most:
        bar, met = f"{bar}, in {most:g} s", False
    return Line(name, result, bar, met, run.speed(), run.wall)


def fresh(episodes: int) -> range:
    """The same for every run, so that baselines can be kept. Training draws its own from 2**31 seeds."""
    return range(1_000_000, 1_000_000 + episodes)


def policy_of(run: Training) -> dict[str, str]:
    return {"run": str(run.folder)}


def standard_error(values: Sequence[float]) -> float:
    return stdev(values) / math.sqrt(len(values))


def described(values: Sequence[float]) -> str:
    return f"{fmean(values):.2f} +- {standard_error(values):.2f}"


def is_clearly_above(higher: Sequence[float], lower: Sequence[float]) -> bool:
    gains = [high - low for high, low in zip(higher, lower, strict=True)]
    return fmean(gains) > CLEARLY * standard_error(gains)


def compared(ours: Sequence[float], theirs: Sequence[float], baseline: str) -> tuple[str, str, bool]:
    return (
        f"return {described(ours)}",
        f"over {baseline}, {described(theirs)}",
        is_clearly_above(ours, theirs),
    )


def above_random(simulator: Simulator, seconds: float, episodes: int, settings: Settings) -> Iterator[Line]:
    sandbox, run = settings.train(simulator, seconds)
    ours, theirs = (sandbox.scores(player, fresh(episodes)) for player in (policy_of(run), "random"))
    yield line(simulator.name, *compared(ours, theirs, "random play"), run)


def sumo(settings: Settings) -> Iterator[Line]:
    sandbox, run = settings.train(catalogue.SUMO, 120)
    ours = sandbox.scores(policy_of(run), fresh(8))
    plan = sandbox.scores("random", fresh(8), {**catalogue.SUMO.kwargs, "fixed_ts": True})  # ignores actions
    bar = f"under the fixed-time plan, {described(plan)}"
    yield line("sumo", f"stopped cars {described(ours)}", bar, is_clearly_above(plan, ours), run)


def best_constant(sandbox: Sandbox, seeds: range) -> list[float]:
    """All nine pairs of actions play a few of the seeds, and the best three play them all."""
    pairs = [{"constant": pair} for pair in product(range(3), repeat=2)]
    pairs.sort(key=lambda pair: -fmean(sandbox.scores(pair, seeds[:12])))
    return max((sandbox.scores(pair, seeds) for pair in pairs[:3]), key=fmean)


def highway(settings: Settings) -> Iterator[Line]:
    sandbox, run = settings.train(catalogue.HIGHWAY, 1700)
    ours, theirs = sandbox.scores(policy_of(run), fresh(300)), best_constant(sandbox, fresh(300))
    yield line("highway", *compared(ours, theirs, "the best constant action"), run, most=1800)


def battle(settings: Settings) -> Iterator[Line]:
    sandbox, run = settings.train(catalogue.BATTLE, 240)
    wins = sandbox.scores(policy_of(run), fresh(50))
    result = f"wins {sum(wins):.0f} of {len(wins)}"
    yield line("battle", result, "kills the random team in 90%", fmean(wins) >= 0.9, run)


def battle_speed(settings: Settings) -> Iterator[Line]:
    sandbox = Sandbox(catalogue.FULL_BATTLE, settings.envs)
    overrides = [*settings.overrides(60), "eval.episodes=0"]
    ours = sandbox.train("full_map", *overrides)
    with released_source() as source:
        theirs = sandbox.train("full_map_release", *overrides, source=source)
    ratio, bar = ours.speed() / theirs.speed(), f"4 times the last release's {theirs.speed():,.0f} steps/s"
    yield line("battle_speed", f"{ratio:.1f} times", bar, ratio >= 4 and bool(ours.updates()), ours)


def pogema(settings: Settings) -> Iterator[Line]:
    sandbox, run = settings.train(catalogue.POGEMA, 60)
    ours, theirs = (sandbox.scores(player, fresh(100)) for player in (policy_of(run), "random"))
    yield line("pogema", *compared(ours, theirs, "random play"), run)
    doubled = {"grid_config": {**catalogue.POGEMA.kwargs["grid_config"], "num_agents": 8}}
    players = policy_of(run) | {"by_eval": True}, "random"
    ours, theirs = (sandbox.scores(player, fresh(100), doubled) for player in players)
    yield line("pogema, 8 agents", *compared(ours, theirs, "random play"), run)


def cheetah(settings: Settings) -> Iterator[Line]:
    """Random play wastes force, so an untrained policy beats it. Doing nothing is the harder baseline."""
    sandbox, run = settings.train(catalogue.CHEETAH, 60)
    players = policy_of(run), {"constant": [[0.0] * 3] * 2}
    ours, theirs = (sandbox.scores(player, fresh(8)) for player in players)
    yield line("cheetah", *compared(ours, theirs, "doing nothing"), run)


def cheetah_in_steps(
    algos: Sequence[str], steps: int, seeds: int, least: float, settings: Settings
) -> Iterator[Line]:
    sandbox = Sandbox(catalogue.CHEETAH, settings.envs)
    for algo in algos:
        returns = []
        for seed in range(settings.seed, settings.seed + seeds):
            run = sandbox.train(
                "steps", f"algo={algo}", f"train.steps={steps}", f"seed={seed}", *_AT_THE_ENDS
            )
            returns.append(fmean(sandbox.scores(policy_of(run), fresh(4))))
        result = f"{fmean(returns):.0f} ({' '.join(f'{value:.0f}' for value in returns)})"
        bar = f"{least} in {steps:,} steps"
        yield Line(f"cheetah, {algo}", result, bar, fmean(returns) >= least, run.speed(), run.wall)


def overcooked(settings: Settings) -> Iterator[Line]:
    sandbox, run = settings.train(catalogue.OVERCOOKED, 110)
    ours = sandbox.scores(policy_of(run) | {"by_eval": True}, fresh(32))
    yield line("overcooked", f"return {described(ours)}", "220", fmean(ours) >= 220, run, most=120)


def slow(settings: Settings) -> Iterator[Line]:
    _, run = settings.train(catalogue.SLOW, 20)
    most, has_updated = (settings.seconds or 20) + 10, bool(run.updates())
    result = f"{run.wall:.0f} s, {'updated' if has_updated else 'no update'}"
    yield line("slow", result, f"updates, and ends within {most:g} s", has_updated and run.wall <= most, run)


def two_cores(settings: Settings) -> Iterator[Line]:
    """The same steps, so the same updates, with the default workers and with none."""
    sandbox, kwargs = Sandbox(catalogue.SLOW, settings.envs), {"computes": True}
    overrides = [f"seed={settings.seed}", "train.steps=3000", "eval.episodes=0"]
    ours = sandbox.train("default_workers", *overrides, kwargs=kwargs)
    alone = sandbox.train("no_workers", *overrides, "env.workers=0", kwargs=kwargs)
    ratio, bar = ours.speed() / alone.speed(), f"1.7 times one process's {alone.speed():,.0f} steps/s"
    yield line("two_cores", f"{ratio:.2f} times", bar, ratio >= 1.7, ours)


MEASURES: dict[str, Callable[[Settings], Iterator[Line]]] = {
    **{measure.__name__: measure for measure in (slow, two_cores, overcooked, cheetah, pogema, sumo)},
    "mobile": partial(above_random, catalogue.MOBILE, 60, 20),
    "zombies": partial(above_random, catalogue.ZOMBIES, 120, 40),
    "pistonball": partial(above_random, catalogue.PISTONBALL, 570, 40),
    **{measure.__name__: measure for measure in (battle, battle_speed, highway)},
    "cheetah_200k": partial(cheetah_in_steps, ("mappo", "masac", "maddpg"), 200_000, 3, 4000),
    "cheetah_2m": partial(cheetah_in_steps, ("maddpg",), 2_000_000, 1, 8200),
}
