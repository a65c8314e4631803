"""Tiny tasks in which a team's value is known."""

from dataclasses import dataclass

import numpy as np

from orchestrator import (
    ActionSpace,
    Environment,
    EnvPlugin,
    EnvSpec,
    Group,
    Observation,
    Step,
    View,
    hookimpl,
)

START, SAFE, RISKY = range(3)
PAYOFFS = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])


class TwoStep(Environment):
    """The game of Rashid et al., 2018. Agent 0's first action picks the matrix that both then play.

    Under random play, the best sum of one value for each agent rates the risky matrix's 8 at 6.5.
    """

    def __init__(self, options, context):
        self.worlds = context.worlds
        self.spec = EnvSpec([Group("agent", ["agent_0", "agent_1"], 6, ActionSpace([2]))], max_steps=2)

    def view(self):
        return View.of({"agent": np.eye(6)[2 * self.stage[:, None] + [0, 1]]})

    def reset(self, seed):
        self.stage = np.full(self.worlds, START)
        return self.view()

    def step(self, actions):
        first, second = actions["agent"].discrete[..., 0].T
        rewards, over = PAYOFFS[self.stage, first, second], self.stage != START
        self.stage = np.where(over, START, SAFE + first)
        return Step.of(self.view(), {"agent": np.stack([rewards, rewards], 1)}, terminated=over)


@dataclass
class LeaversOptions:
    junk: float = 0.0
    """What the absent agent observes and earns."""
    late_rewards: bool = False


class Leavers(Environment):
    """Two unequal agents see the clock, one-hot. `brief` earns 3 a step for 2 steps, and `long` 1 for 4."""

    def __init__(self, options, context):
        self.junk, self.worlds = options.junk, context.worlds
        self.spec = EnvSpec(
            [
                Group("brief", ["brief_0"], 4, ActionSpace([3])),
                Group("long", ["long_0"], 5, ActionSpace([2])),
            ],
            late_rewards=options.late_rewards,
        )

    def everywhere(self, value, dtype=np.float32):
        return np.full((self.worlds, 1, *np.shape(value)), value, dtype)

    def view(self):
        clock, here, always = (
            np.eye(5)[self.clock],
            self.everywhere(self.clock < 2, bool),
            self.everywhere(1, bool),
        )
        brief = self.everywhere(np.where(self.clock < 2, clock[:4], self.junk))
        long = Observation(self.everywhere(clock), always, always)
        return View({"brief": Observation(brief, here, here), "long": long})

    def reset(self, seed):
        self.clock = 0
        return self.view()

    def step(self, actions):
        rewards = {"brief": self.everywhere(3 if self.clock < 2 else self.junk), "long": self.everywhere(1)}
        ended = {
            "brief": self.everywhere(self.clock == 1, bool),
            "long": self.everywhere(self.clock == 3, bool),
        }
        self.clock = (self.clock + 1) % 4
        never = {name: self.everywhere(False, bool) for name in ended}
        return Step(self.view(), rewards, ended, never, np.full(self.worlds, self.clock == 0))


class Pension(Environment):
    """`worker` may leave at the first of 16 steps, by one of two doors, or earn 1 and leave at the second.

    The good door pays 0.5 and then 0.25 a step, and the bad one 2 and then -0.25. `clock` stays to the end.
    """

    def __init__(self, options, context):
        self.worlds = context.worlds
        self.spec = EnvSpec([Group("agent", ["worker", "clock"], 2, ActionSpace([3]))], late_rewards=True)

    def view(self):
        here = np.stack([self.is_here, np.ones(self.worlds, bool)], 1)
        values = np.tile(np.eye(2, dtype=np.float32)[min(self.time, 1)], (self.worlds, 2, 1))
        return View({"agent": Observation(values, here, here)})

    def reset(self, seed):
        self.time, self.is_here, self.pension = 0, np.ones(self.worlds, bool), np.zeros(self.worlds)
        return self.view()

    def step(self, actions):
        rewards, ended = np.zeros((self.worlds, 2), np.float32), np.zeros((self.worlds, 2), bool)
        if self.time == 0:
            choice = actions["agent"].discrete[:, 0, 0]
            rewards[:, 0], self.pension = np.array([[1, 0.5, 2], [0, 0.25, -0.25]])[:, choice]
            ended[:, 0] = choice > 0
        else:
            rewards[:, 0], ended[:, 0] = self.pension, self.is_here
        self.time, self.is_here = self.time + 1, self.is_here & ~ended[:, 0]
        ended[:, 1] = is_over = self.time == 16
        view = self.reset(0) if is_over else self.view()
        never = np.zeros_like(ended)
        return Step(
            view, {"agent": rewards}, {"agent": ended}, {"agent": never}, np.full(self.worlds, is_over)
        )


class Handover(Environment):
    """Two agents see the clock. One plays the first two steps and the other the last two, for 1 each."""

    def __init__(self, options, context):
        self.worlds = context.worlds
        self.spec = EnvSpec([Group("agent", ["early", "late"], 4, ActionSpace([2]))])

    def both(self, early, late):
        return np.tile([early, late], (self.worlds, 1))

    def view(self):
        here = self.both(self.clock < 2, self.clock >= 2)
        values = np.tile(np.eye(4, dtype=np.float32)[self.clock], (self.worlds, 2, 1))
        return View({"agent": Observation(values, here, here)})

    def reset(self, seed):
        self.clock = 0
        return self.view()

    def step(self, actions):
        rewards = self.both(self.clock < 2, self.clock >= 2).astype(np.float32)
        ended, self.clock = self.both(self.clock == 1, self.clock == 3), (self.clock + 1) % 4
        over = np.full(self.worlds, self.clock == 0)
        return Step(self.view(), {"agent": rewards}, {"agent": ended}, {"agent": ended & False}, over)


@dataclass
class SkirmishOptions:
    state: bool = True
    deaths: float = 0.0
    """The probability that an agent, other than the first, leaves in a step."""


class Skirmish(Environment):
    """Random observations, masks and rewards. Episodes end at random, or are cut off after 6 steps."""

    def __init__(self, options, context):
        self.options, self.worlds = options, context.worlds
        group = Group("agent", ["a", "b", "c"], 5, ActionSpace([4]), masked=True)
        self.spec = EnvSpec([group], state_size=7 if options.state else None, max_steps=6)

    def view(self, numbers):
        masks = numbers[..., 5:9] >= np.minimum(numbers[..., 5:9].max(2, keepdims=True), -0.5)
        seen = Observation(numbers[..., :5], self.alive, self.alive, masks)
        return View({"agent": seen}, numbers[:, 0, 9:] if self.options.state else None)

    def numbers(self):
        return self.rng.standard_normal((self.worlds, 3, 16), dtype=np.float32)

    def reset(self, seed):
        self.rng, self.age = np.random.default_rng(seed), np.zeros(self.worlds, int)
        self.alive = np.ones((self.worlds, 3), bool)
        return self.view(self.numbers())

    def step(self, actions):
        won, self.age = self.rng.random(self.worlds) < 0.15, self.age + 1
        over, numbers = won | (self.age == 6), self.numbers()
        rewards = 4 * self.numbers()[..., 0] + actions["agent"].discrete[..., 0].astype(np.float32)
        dies = self.rng.random((self.worlds, 3)) < np.array([0, 1, 1]) * self.options.deaths
        terminated = self.alive & (dies | won[:, None])
        self.alive = self.alive & ~terminated
        final, truncated = self.view(numbers), self.alive & over[:, None]
        self.alive, self.age = self.alive | over[:, None], self.age * ~over
        view = self.view(np.where(over[:, None, None], self.numbers(), numbers))
        return Step(view, {"agent": rewards}, {"agent": terminated}, {"agent": truncated}, over, final)

    def state_dict(self):
        return {"alive": self.alive, "age": self.age, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state):
        self.alive, self.age, self.rng.bit_generator.state = state["alive"], state["age"], state["rng"]


@hookimpl
def orchestrator_plugins():
    return [
        EnvPlugin("two_step", TwoStep),
        EnvPlugin("leavers", Leavers, LeaversOptions),
        EnvPlugin("pension", Pension),
        EnvPlugin("handover", Handover),
        EnvPlugin("skirmish", Skirmish, SkirmishOptions),
    ]
