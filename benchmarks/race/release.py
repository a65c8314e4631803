"""The default runs against those of the first release, whose source is taken from the git history.

Both sides train whole runs on the same seeds, in turns. Steps a second leave out the start-up and the end.
"""

import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path
from statistics import mean, median

from runs import Run

RELEASE, ROOT = "6e4be29", Path(__file__).absolute().parents[2]
SEEDS = range(20, 25)
LEAST_SPEED = 0.9
MOST_WORSE = 0.2  # in return; seeds alone differ by about this much


def train(source: Path, algo: str, seed: int) -> tuple[float, float]:
    """Steps a second, and the last return."""
    paths = os.pathsep.join(map(str, (source, source / "plugins")))
    with Run(
        f"algo={algo}",
        f"seed={seed}",
        "eval.every=1e9",
        "eval.episodes=1000",
        PYTHONPATH=paths,
        PYTHONSAFEPATH="1",
    ) as run:
        first, *_, last = run.rows()
    return (last["step"] - first["step"]) / (last["time"] - first["time"]), last["eval/return"]


def measure() -> bool:
    met = True
    with tempfile.TemporaryDirectory() as folder:
        packed = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        tarfile.open(fileobj=io.BytesIO(packed)).extractall(folder, filter="data")  # noqa: SIM115 - in memory
        for algo in ("maddpg", "mappo"):
            rounds = [[train(source, algo, seed) for source in (ROOT, Path(folder))] for seed in SEEDS]
            ratios = [ours[0] / theirs[0] for ours, theirs in rounds]
            ours, theirs = (mean(each[side][1] for each in rounds) for side in range(2))
            print(
                f"  {algo}: {median(ratios):.2f} times the steps a second ({min(ratios):.2f} to "
                f"{max(ratios):.2f}; target: {LEAST_SPEED}), and a return of {ours:.2f} against {theirs:.2f}"
            )
            met &= median(ratios) >= LEAST_SPEED and ours >= theirs - MOST_WORSE
    return met
