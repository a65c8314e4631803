"""Runs in a simulator's environment: its steps a second. Each imports for itself: the rest are absent."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

EPISODE = 25
ROUNDS, ROUND_SECONDS = 5, 0.1


class Speed(NamedTuple):
    cpu: float
    wall: float

    def __str__(self) -> str:
        return f"{self.cpu:>11,.0f} (wall {self.wall:>10,.0f})"


def best_speed(play: Callable[[], object], steps: int) -> Speed:
    play()
    best = Speed(0, 0)
    for _ in range(ROUNDS):
        cpu, wall, done = time.process_time(), time.perf_counter(), 0
        while (spent := time.process_time() - cpu) < ROUND_SECONDS:
            play()
            done += steps
        best = Speed(max(best.cpu, done / spent), max(best.wall, done / (time.perf_counter() - wall)))
    return best


def mpe2(module: str) -> Speed:
    env = importlib.import_module(f"mpe2.{module}").parallel_env(max_cycles=EPISODE)
    script = [{a: int(env.action_space(a).sample()) for a in env.possible_agents} for _ in range(EPISODE)]

    def play() -> None:
        env.reset()
        for actions in script:
            env.step(actions)

    return best_speed(play, EPISODE)


def vmas(worlds: int) -> Speed:
    import torch
    from vmas import make_env

    torch.set_num_threads(1)
    env = make_env("simple_spread", worlds, continuous_actions=False, max_steps=EPISODE, seed=0)
    script = [env.get_random_actions() for _ in range(EPISODE)]

    @torch.no_grad()
    def play() -> None:
        env.reset()
        for actions in script:
            env.step(actions)

    return best_speed(play, EPISODE * worlds)


def jaxmarl(worlds: int) -> Speed:
    import jax
    from jaxmarl import make

    env = make("MPE_simple_spread_v3")
    keys = jax.random.split(jax.random.PRNGKey(0), (EPISODE, worlds))
    moves = jax.random.randint(jax.random.PRNGKey(1), (len(env.agents), EPISODE, worlds), 0, 5)
    script = dict(zip(env.agents, moves, strict=True))

    # Its usual `step` computes a reset at every step. One reset for each episode is faster.
    def step(state, given):
        observations, state, rewards, dones, _ = jax.vmap(env.step_env)(given[0], state, given[1])
        return state, (observations, rewards, dones)  # or the compiler would leave them out

    @jax.jit
    def play(keys, script):
        _, start = jax.vmap(env.reset)(keys[0])
        return jax.lax.scan(step, start, (keys, script))

    return best_speed(lambda: jax.block_until_ready(play(keys, script)), EPISODE * worlds)


if __name__ == "__main__":
    peer, cases = json.loads(sys.argv[1])
    print(json.dumps([{"mpe2": mpe2, "vmas": vmas, "jaxmarl": jaxmarl}[peer](case) for case in cases]))
