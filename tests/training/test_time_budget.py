"""Slow simulators, on a clock that their steps put forward, so that no test waits."""

import re
import time
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import orchestrator
from helpers import record, rows
from orchestrator import ActionSpace, Environment, EnvPlugin, EnvSpec, Group, Step, View
from orchestrator.config.composition import compose_run
from orchestrator.training.launch import Surveyor, resume_run

TIMING = ("collect.survey", "collect.timing", "collect.collector", "training.loop", "training.evaluator")
SIMULATED = SimpleNamespace(seconds=0.0, workers=[])


@dataclass
class FurnaceOptions:
    step_seconds: float = 0.05
    length: int = 10
    agents: int = 1
    workers: int = 0


class Furnace(Environment):
    """An agent earns 1 for naming the sign that it sees."""

    def __init__(self, options, context):
        self.worlds, self.options = context.worlds, options
        names = [f"valve_{index}" for index in range(options.agents)]
        self.spec = EnvSpec([Group("valve", names, 1, ActionSpace([2]))])
        SIMULATED.workers.append(options.workers)

    def reset(self, seed):
        self.random, self.clock = np.random.default_rng(seed), 0
        return self.deal()

    def deal(self):
        self.signs = self.random.integers(2, size=(self.worlds, self.options.agents, 1))
        return View.of({"valve": self.signs})

    def step(self, actions):
        SIMULATED.seconds += self.worlds * self.options.step_seconds
        earned, self.clock = (actions["valve"].discrete == self.signs)[..., 0], self.clock + 1
        return Step.of(self.deal(), {"valve": earned}, terminated=self.clock % self.options.length == 0)


def now():
    return time.process_time() + SIMULATED.seconds


@pytest.fixture(autouse=True)
def furnace(monkeypatch):
    SIMULATED.seconds, SIMULATED.workers = 0.0, []
    for module in (*TIMING, "training.constant_baseline", "api.dispatch"):
        monkeypatch.setattr(f"orchestrator.{module}.time", SimpleNamespace(monotonic=now, perf_counter=now))
    defaults = {"train": {"steps": 200_000}, "eval": {"episodes": 10, "worlds": 5}}
    orchestrator.register(EnvPlugin("furnace", Furnace, FurnaceOptions, defaults=defaults, most_worlds=32))


def composed(*overrides):
    return compose_run(["env=furnace", "algo=ippo", *overrides], survey=Surveyor(forecasts=True))


def test_without_a_budget_in_seconds_the_speed_changes_only_what_is_said(capsys):
    quick = composed("env.step_seconds=0")
    assert not capsys.readouterr().err
    slow = composed("env.step_seconds=0.1")
    assert "A step takes 100 ms" in capsys.readouterr().err
    assert slow.derived == quick.derived and slow.config.train.steps == 200_000
    # 200,000 steps, and 24 times 64 episodes of 10 steps
    assert re.match(r"time: about 5:59:\d\d .* simulator 93% \(100 ms a step.* evaluation 7%", slow.notes[-1])
    assert "train.seconds=600" in slow.notes[-1]
    assert not any("train.seconds" in note for note in quick.notes)


def test_the_survey_keeps_the_workers_that_were_asked_for():
    composed("env.workers=3")
    assert set(SIMULATED.workers) == {3}


def test_evaluations_of_a_short_run_are_rarer_and_not_shorter():
    settings = composed("train.steps=2000").config.eval
    assert (settings.episodes, settings.every) == (10, 400)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "seconds", "step_seconds"), [("ippo", 100, 0.05), ("iql", 60, 0.1), ("ippo", 30, 0.005)]
)
def test_the_command_ends_about_then_and_has_learnt(algo, seconds, step_seconds):
    started = now()
    settings = [f"algo={algo}", f"train.seconds={seconds}", f"env.step_seconds={step_seconds}"]
    orchestrator.run(["env=furnace", *settings, "run_dir=a"])
    assert 0.9 * seconds < now() - started < 1.05 * seconds
    saved = record("a")
    assert saved["metrics"]["eval/return"] == 10 and saved["diagnosis"] is None
    assert saved["random_baseline"] and saved["constant_baseline"]
    assert saved["steps"] * step_seconds > 0.5 * seconds and rows("a")[-1]["eval/length"] == 10
    resume_run("a", [], now())
    assert record("a")["steps"] == saved["steps"]


@pytest.mark.slow
def test_episodes_that_fill_the_budget_leave_a_third_of_it_for_training(capsys):
    slow = ["env=furnace", "algo=ippo", "env.length=300", "env.step_seconds=0.01"]
    orchestrator.run([*slow, "train.seconds=12", "run_dir=a"])
    saved = record("a")
    assert not saved["untrained"] and saved["steps"] > 250 and saved["metrics"]["eval/length"] == 300
    assert [row["step"] for row in rows("a") if "eval/return" in row] == [saved["steps"]]
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_slower_simulator_leaves_time_to_learn_more_from_each_step():
    def options(algo, step_seconds):
        timed = composed(f"algo={algo}", f"env.step_seconds={step_seconds}", "train.seconds=300")
        return timed.config.algo.options

    slow, quick = options("ippo", 0.05), options("ippo", 0)
    assert slow.epochs == 10 > quick.epochs and slow.rollout_steps < 32
    slow, quick = options("ddpg", 0.05), options("ddpg", 0)
    assert slow.update_every == 1 < quick.update_every and slow.warmup < 500 < quick.warmup
    slow, quick = options("iql", 0.05), options("iql", 0)
    assert slow.warmup < 500 < quick.warmup


@pytest.mark.slow
def test_seconds_that_only_cap_a_budget_in_steps_change_no_setting():
    assert composed("train.steps=2000", "train.seconds=1e5").derived == composed("train.steps=2000").derived


def test_a_repeated_run_says_where_its_time_goes_from_its_own_steps(capsys):
    orchestrator.run(
        ["env=furnace", "algo=random", "train.steps=1200", "env.step_seconds=1", "eval.episodes=0"]
    )
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "time:" in line]
    assert re.search(r"about 19:5\d for 1,200 steps; the simulator 100% \(1,000 ms a step\)", line)


def test_a_run_goes_on_to_a_first_update_that_is_near():
    rollout = ["train.worlds=2", "algo.rollout_steps=16", "env.step_seconds=1", "eval.episodes=0"]
    orchestrator.run(["env=furnace", "algo=ippo", *rollout, "train.seconds=30", "run_dir=a"])
    assert (record("a")["steps"], record("a")["untrained"]) == (32, [])
