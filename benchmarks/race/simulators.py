"""Steps a second of the particle worlds and of their peers, on one core.

Each simulator plays whole episodes with their resets, from random discrete actions that were drawn
beforehand. A figure is the best of several short rounds, after a warm-up that includes compiling.
Targets are judged by CPU time, which other processes disturb less; wall time is shown beside it.
"""

import math
from collections.abc import Sequence

from in_simulators import EPISODE, Speed, best_speed
from peers import Peers
from runs import on_cores

OVER_PEERS, OVER_MPE2, GROWTH = 10, 300, 2
PEER_WORLDS = (64, 1024)
AGENT_COUNTS = (3, 10, 30, 100)
MPE2 = [
    "simple_v3",
    "simple_adversary_v3",
    "simple_crypto_v3",
    "simple_push_v3",
    "simple_reference_v3",
    "simple_speaker_listener_v4",
    "simple_spread_v4",
    "simple_tag_v4",
    "simple_world_comm_v3",
]


def ours(name: str, worlds: int, **options: int) -> Speed:
    from orchestrator import EnvContext, PolicyContext
    from orchestrator.blocks import RandomPolicy
    from orchestrator_plugins.envs.particles.classics import PLUGINS
    from orchestrator_plugins.envs.particles.engine import ParticleEnv

    plugin = next(plugin for plugin in PLUGINS if plugin.name == name)
    env = ParticleEnv(plugin.options(max_cycles=EPISODE, **options), EnvContext(worlds=worlds))
    view, policies = env.reset(0), [RandomPolicy(None, PolicyContext(env.spec, t)) for t in env.spec.teams]
    script = [{g: own for policy in policies for g, own in policy.act(view).items()} for _ in range(EPISODE)]

    def play() -> None:
        for actions in script:
            env.step(actions)

    return best_speed(play, EPISODE * worlds)


def ratio(label: str, own: Speed, other: Speed, target: int) -> bool:
    met = own.cpu >= target * other.cpu
    times = f"{own.cpu / other.cpu:,.1f} times (wall {own.wall / other.wall:,.1f})"
    print(f"  {label:24}{own} against {other}: {times}{'' if met else '  MISSED'}", flush=True)
    return met


def theirs(peers: Peers, peer: str, cases: Sequence[int | str]) -> list[Speed]:
    return [Speed(*speed) for speed in peers.ask(peer, "in_simulators.py", [peer, cases])]


def against_batched(peers: Peers) -> bool:
    print(f"simple_spread against VMAS and JaxMARL (target: {OVER_PEERS} times each)")
    met = [
        ratio(f"{worlds} worlds, {peer}", ours("simple_spread", worlds), other, OVER_PEERS)
        for peer in ("jaxmarl", "vmas")
        for worlds, other in zip(PEER_WORLDS, theirs(peers, peer, PEER_WORLDS), strict=True)
    ]
    return all(met)


def against_mpe2(peers: Peers) -> bool:
    print(f"1024 worlds against mpe2 (target: {OVER_MPE2} times)")
    names, others = [module.rpartition("_")[0] for module in MPE2], theirs(peers, "mpe2", MPE2)
    met = [ratio(name, ours(name, 1024), other, OVER_MPE2) for name, other in zip(names, others, strict=True)]
    return all(met)


def growth() -> bool:
    print(f"simple_spread, 64 worlds: cost as a power of the agent count (target: at most {GROWTH})")
    speeds, powers = {}, []
    for agents in AGENT_COUNTS:
        speed = ours("simple_spread", 64, num_agents=agents)
        since = {n: math.log(fewer.cpu / speed.cpu, agents / n) for n, fewer in speeds.items()}
        print(f"  {agents:3} agents {speed}", *(f" from {n}: {power:.2f}" for n, power in since.items()))
        speeds[agents] = speed
        powers += since.values()
    if max(powers) > GROWTH:
        print("  MISSED")
    return max(powers) <= GROWTH


def measure(peers: Peers) -> bool:
    with on_cores(1):
        return all([against_batched(peers), against_mpe2(peers), growth()])
