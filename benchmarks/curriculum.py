"""The curriculum against its rivals. Times are CPU seconds, of all processes. A missed target exits with 1.

food          food_collect from 3 agents to 24
grassland     3-2 to 12-8, in cross-play with three learners that train at 12-8 for the same CPU time
adversarial   4-4 to 8-8, against random teams
plain         the plain curriculum beside the evolutionary one, to 12 agents, on three seeds
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

LEAST_COVERAGE, MOST_CPU_SECONDS, MOST_MEGABYTES = 0.75, 2 * 30 * 60, 4000
PROBE_SECONDS = 20
UNSEEN = ["--episodes", "1000", "--seed", "1000"]
EPC = ["workflow=epc", "algo=att_maddpg"]
PLAIN = [*EPC, "workflow.population=1", "workflow.top=1"]
COMMAND = [sys.executable, "-m", "orchestrator"]


class Bench:
    def __init__(self, folder: Path, jobs: int) -> None:
        self.folder, self._jobs, self.within_limits = folder, jobs, True

    def train(self, name: str, *overrides: str, limit: float = math.inf) -> float:
        """Gives its CPU seconds, and stops it at the limit. What a kept folder holds is not trained again."""
        costs = self.folder / f"{name}.json"
        if not costs.exists():
            jobs = [f"jobs={self._jobs}"] if "workflow=epc" in overrides else []
            costs.write_text(
                json.dumps(measured([*overrides, *jobs, f"run_dir={self.folder / name}"], limit))
            )
        seconds, megabytes = json.loads(costs.read_text())
        print(f"{name}: {seconds:.0f} CPU s, {megabytes:.0f} MB a process: {' '.join(overrides)}", flush=True)
        # At most two games and their coordinator run at once.
        self.within_limits &= seconds <= MOST_CPU_SECONDS and 3 * megabytes <= MOST_MEGABYTES
        return seconds

    def train_for(self, seconds: float, name: str, *overrides: str) -> None:
        """A short run first tells how many steps that is, so that the schedules end with the time."""
        endless = [*overrides, "train.steps=1e12", "eval.episodes=0"]
        start_up = self.train(f"{name}-start", *overrides, "train.steps=1", "eval.episodes=0")
        probe = self.train(f"{name}-probe", *endless, limit=PROBE_SECONDS)
        horizon = self.read(f"{name}-probe/run.json")["steps"] * (seconds - start_up) / (probe - start_up)
        self.train(name, *endless, f"train.horizon={round(horizon)}", limit=seconds)

    def compete(self, *arguments: str) -> dict[str, dict[str, Any]]:
        """The standings, by role and run."""
        command = [*COMMAND, "compete", *arguments, *UNSEEN, "--json"]
        played = subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE)
        roles = json.loads(played.stdout)["roles"]
        return {role: {own["name"]: own for own in standings} for role, standings in roles.items()}

    def read(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text())


def measured(overrides: list[str], limit: float) -> tuple[float, float]:
    """CPU seconds, and the megabytes of the largest process."""
    process, stopped = psutil.Popen([*COMMAND, *overrides], stdout=subprocess.DEVNULL), False
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if not stopped and sum(process.cpu_times()[:2]) >= limit:
            process.send_signal(signal.SIGTERM)
            stopped = True
        time.sleep(0.2)
    _, status, usage = ended
    if status and not stopped:
        sys.exit(f"This failed: {' '.join(overrides)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def spelled(estimate: dict[str, float]) -> str:
    return f"{estimate['mean']:.3f} ± {estimate['high'] - estimate['mean']:.3f}"


def leads(standings: dict[str, dict[str, Any]], run: str) -> bool:
    """Whether the run beats all the others, in each role."""
    for role, own in standings.items():
        for name, standing in own.items():
            lead = "" if name == run else f"; {run} leads by {spelled(own[run]['lead'][name])}"
            stats = ", ".join(f"{stat} {value['mean']:.2f}" for stat, value in standing["stats"].items())
            print(f"  {name} as {role}: {spelled(standing['return'])}{lead} ({stats})")
    return all(lead["low"] > 0 for own in standings.values() for lead in own[run]["lead"].values())


def food(bench: Bench) -> bool:
    bench.train("food", *EPC, "env=food_collect", "workflow.stages=4")
    founder = next(iter(bench.read("food/sweep.json")["rankings"]["stage0"]["agent"]))
    standings = bench.compete("food", f"food/{founder}", "random")["agent"]
    for name, own in standings.items():
        print(
            f"  {name} at 24: coverage {spelled(own['stats']['coverage'])}, return {spelled(own['return'])}"
        )
    return standings["food"]["stats"]["coverage"]["mean"] >= LEAST_COVERAGE


def grassland(bench: Bench) -> bool:
    seconds, rivals = bench.train("grassland", *EPC, "env=grassland"), ["att_maddpg", "maddpg", "mean_field"]
    for algo in rivals:
        sizes = ["env.num_good=12", "env.num_adversaries=8", "train.worlds=32"]  # as in the last stage
        bench.train_for(seconds, algo, "env=grassland", f"algo={algo}", *sizes)
    return leads(bench.compete("grassland", *rivals), "grassland")


def adversarial(bench: Bench) -> bool:
    bench.train("adversarial", *EPC, "env=adversarial", "workflow.stages=2")
    return leads(bench.compete("adversarial", "random"), "adversarial")


def plain(bench: Bench) -> bool:
    """Has no target. The plain curriculum trains one line instead of three, so each game trains longer."""
    overhead = bench.train("overhead", *PLAIN, "env=food_collect", "train.steps=1")
    coverage: dict[str, list[float]] = {"epc": [], "plain": []}
    for seed in range(3):
        seconds = bench.train(f"epc-{seed}", *EPC, "env=food_collect", f"seed={seed}")
        steps = bench.read(f"epc-{seed}/sweep.json")["base"]["train"]["steps"]
        steps = round(steps * (seconds - overhead) / (seconds / 3 - overhead))
        bench.train(f"plain-{seed}", *PLAIN, "env=food_collect", f"seed={seed}", f"train.steps={steps}")
        standings = bench.compete(f"epc-{seed}", f"plain-{seed}")
        leads(standings, f"epc-{seed}")
        for arm, values in coverage.items():
            values.append(standings["agent"][f"{arm}-{seed}"]["stats"]["coverage"]["mean"])
    for arm, values in coverage.items():
        print(f"{arm}: coverage {fmean(values):.3f} ({', '.join(f'{value:.3f}' for value in values)})")
    return True


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (food, grassland, adversarial, plain)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs, and reuse those there")
    parser.add_argument("--jobs", type=int, default=2, help="games at once")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((given.keep or Path(scratch)).absolute(), given.jobs)
        bench.folder.mkdir(parents=True, exist_ok=True)
        sys.exit(0 if measures[given.measure](bench) and bench.within_limits else 1)
