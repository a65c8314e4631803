"""Each check catches an environment with its fault, and lets pass what the contract allows."""

from dataclasses import replace

import numpy as np
import pytest

import orchestrator
from orchestrator import (
    ActionSpace,
    Entities,
    Environment,
    EnvPlugin,
    EnvSpec,
    Group,
    Observation,
    Step,
    Trait,
    View,
)
from orchestrator.discovery.registry import registry
from orchestrator.testing import random_play
from orchestrator.testing.suite import outcomes

TRAITS = {Trait.DISCRETE, Trait.MASKS, Trait.ENTITIES}


class Walk(Environment):
    """Has every optional part. Two agents drift for four steps, and see their place and the clock."""

    fault = None

    def __init__(self, options, context):
        self.worlds = None if self.fault == "no worlds" else context.worlds
        layout = [Entities.rows("self", 1, 1 if self.fault == "layout outside" else 0, 2)]
        group = Group("g", ["a", "b"], 2, ActionSpace([3]), masked=True, entities=layout)
        limit = {"too long": 3, "endless": None}.get(self.fault, 4)
        self.spec = EnvSpec([group], limit, self.fault != "asynchronous", 3, {"far": "last"})
        self.rng, self.resets = np.random.default_rng(context.seed), 0
        self.buffer = np.zeros((context.worlds, 2), np.float32)

    def observe(self, compact):
        values = np.stack([compact[:, :2], compact[:, [2, 2]]], axis=2)
        present = np.ones(values.shape[:2], bool)
        acts = present & [True, self.fault not in ("idle", "asynchronous")]
        masks = present[..., None] & [self.fault != "all masked", False, False]
        return {"g": Observation(values, present, acts, masks)}

    def view(self):
        state = np.column_stack([self.place, self.clock]).astype(np.float32)
        seen = self.observe(state)
        if self.fault == "float64":
            seen["g"].values = seen["g"].values.astype(float)
        compact = state * np.float32([1, 1, self.fault != "thin compact"])
        return View(seen, None if self.fault == "no global state" else state, compact)

    def reset(self, seed):
        self.resets += 1
        if self.fault != "seed at start-up":
            extra = self.resets * (self.fault == "leftovers")
            self.rng = np.random.default_rng(None if self.fault == "unseeded" else seed + extra)
        self.place, self.clock = self.rng.random((self.worlds, 2)), np.zeros(self.worlds)
        return self.view()

    def step(self, actions):
        if self.fault == "writes actions":
            actions["g"].discrete += 1
        if self.fault == "raises":
            raise KeyError("wall")
        self.place, self.clock = self.place + self.rng.random(self.place.shape), self.clock + 1
        self.buffer[:] = self.place
        final, over = self.view(), (self.clock >= 4) & (self.fault != "endless")
        if self.fault != "no restart":
            self.clock = np.where(over, 0, self.clock)
        cut = over[:, None] & [True, self.fault != "no flag"]
        rewards = {
            "reused buffer": self.buffer,
            "flat rewards": self.buffer[:, 0],
            "nan": self.buffer * np.nan,
        }.get(self.fault, self.buffer.copy())
        final = {"late final": self.view(), "no final": None}.get(self.fault, final)
        stats = {"stat misspelt": {"afar": self.place}, "stat shape": {"far": self.place.T}}
        stats = stats.get(self.fault, {"far": self.place})
        return Step(self.view(), {"g": rewards}, {"g": cut & False}, {"g": cut}, over, final, stats)

    def state_dict(self):
        rng = self.rng if self.fault == "needs pickle" else self.rng.bit_generator.state
        return None if self.fault == "no state" else {"place": self.place, "clock": self.clock, "rng": rng}

    def load_state_dict(self, state):
        self.place, self.clock = state["place"], state["clock"]
        if self.fault != "forgets generator":
            self.rng.bit_generator.state = state["rng"]

    def render(self, compact=None):
        return np.zeros((4, 4, 3), float if self.fault == "float picture" else np.uint8)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry(), "registered", {})
    monkeypatch.setattr(random_play, "MAX_STEPS", 40)


def reasons(fault, status, *overrides):
    traits = {"wrong traits": {Trait.CONTINUOUS}, "asynchronous": {*TRAITS, Trait.ASYNCHRONOUS}}
    plugin = EnvPlugin("walk", type("Walk", (Walk,), {"fault": fault}))
    orchestrator.register(replace(plugin, traits=traits.get(fault, TRAITS)))
    return {each.check: each.reason for each in outcomes(["env=walk", *overrides]) if each.status == status}


def test_a_sound_environment_passes_every_check():
    assert len(reasons(None, "passed")) == 13


@pytest.mark.parametrize(
    ("fault", "check", "advice"),
    [
        ("no worlds", "spec", "Set self.worlds"),
        ("float64", "shapes and dtypes", ".astype(np.float32)"),
        ("flat rewards", "shapes and dtypes", "Make it (5, 2): [world, agent]"),
        ("nan", "shapes and dtypes", "rewards['g'] holds NaN"),
        ("no global state", "shapes and dtypes", "state_size=3"),
        ("raises", "shapes and dtypes", "test_faulty_environments.py:"),
        ("idle", "who acts", "synchronous=False"),
        ("all masked", "masks", "Always allow one"),
        ("too long", "episode ends", "past max_steps=3"),
        ("no flag", "episode ends", "truncated for a time limit"),
        ("no restart", "episode ends", "Restart it"),
        ("late final", "episode ends", "before the world restarts"),
        ("reused buffer", "array ownership", "step().rewards['g'] was written to"),
        ("writes actions", "array ownership", "actions['g'].discrete was written to"),
        ("unseeded", "seeding", "a generator that reset makes"),
        ("leftovers", "seeding", "clear all state"),
        ("needs pickle", "saving and loading", "'rng' is a Generator"),
        ("forgets generator", "saving and loading", "differs after load_state_dict"),
        ("thin compact", "compact states", "values is not what the views showed"),
        ("layout outside", "entity layout", "outside the 2 observed values"),
        ("wrong traits", "declared traits", "traits={Trait.DISCRETE, Trait.ENTITIES, Trait.MASKS}"),
        ("stat misspelt", "statistics", "'far' is declared but never reported"),
        ("stat shape", "statistics", "has the shape (2, 5)"),
        ("float picture", "pictures", "uint8"),
    ],
)
def test_a_fault_fails_its_own_check_and_no_other(fault, check, advice):
    failed = reasons(fault, "failed")
    assert list(failed) == [check]
    assert advice in failed[check]


@pytest.mark.parametrize(
    ("habit", "skipped"),
    [
        ("no final", []),
        ("asynchronous", []),
        ("no state", ["saving and loading"]),
        ("endless", ["episode ends"]),
        ("seed at start-up", ["seeding"]),
    ],
)
def test_what_the_contract_allows_fails_nothing(habit, skipped):
    assert not reasons(habit, "failed", "train.worlds=1")
    assert list(reasons(habit, "skipped", "train.worlds=1")) == skipped


def test_a_slow_environment_is_played_only_as_long_as_time_allows(monkeypatch):
    monkeypatch.setattr(random_play, "MAX_SECONDS", 0)
    assert not reasons(None, "failed")
    assert "no episode ended in 1 steps" in reasons(None, "skipped")["episode ends"]
