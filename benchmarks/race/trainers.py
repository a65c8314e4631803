"""Training steps a second against BenchMARL, which is given our tuned settings.

Both are timed on two cores, over the same steps after a warm-up, without evaluations or checkpoints. They
take turns, and each keeps its best round. BenchMARL tries both one thread and two. It has no SOAP, whose
steps are dearer and fewer, so ours is also timed with its Adam.
"""

from dataclasses import asdict

from peers import Peers
from runs import Run, on_cores

LEAST_TIMES = 3
WARM_UP, STEPS = 12_800, 64_000
THREADS = (1, 2, 1, 2)  # by round


def ours(algo: str, *overrides: str) -> float:
    with Run(f"algo={algo}", "eval.episodes=0", "checkpoint.every=1e9", *overrides) as run:
        rows = run.rows()
        first = next(row for row in rows if row["step"] >= WARM_UP)
        last = next(row for row in rows if row["step"] >= first["step"] + STEPS)
    return (last["step"] - first["step"]) / (last["time"] - first["time"])


def benchmarl(peers: Peers, algo: str, threads: int) -> float:
    from orchestrator.config.composition import compose_run

    config = compose_run([f"algo={algo}"]).config
    question = {"algo": algo, "worlds": config.train.worlds, "threads": threads}
    question |= {"options": asdict(config.algo.options), "warm_up": WARM_UP, "steps": STEPS}
    return peers.ask("benchmarl", "in_benchmarl.py", question)


def measure(peers: Peers) -> bool:
    met = True
    with on_cores(2):
        for algo in ("maddpg", "mappo"):
            rounds = [
                (ours(algo), ours(algo, "algo.optimiser=adam"), benchmarl(peers, algo, threads))
                for threads in THREADS
            ]
            own, with_adam, other = map(max, zip(*rounds, strict=True))
            print("  rounds:", "; ".join(f"{one:,.0f} against {two:,.0f}" for one, _, two in rounds))
            print(f"  {algo} with Adam: {with_adam:,.0f}: {with_adam / other:.1f} times")
            print(
                f"  {algo}: {own:,.0f} against {other:,.0f}: {own / other:.1f} times (target: {LEAST_TIMES})"
            )
            met &= own >= LEAST_TIMES * other
    return met
