"""Stores what later code must keep opening: tiny runs, sweeps and workflows.

    python scripts/store_fixtures.py CHECKOUT tests/fixtures/release-N.tar.xz [NAME...]

CHECKOUT holds the source of a release that writes format N, and is the code that runs. NAMEs store only
those, for an archive `release-N-more.tar.xz`. For each run, `expected.json` has the metrics that this code
logs when it resumes that run. tests/store/migrations reads every archive.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).absolute().parent.parent / "tests"
_HERE = "--in-this-folder"
STOP, END = 52, 96  # the first falls inside episodes and rollouts

RUN = f"tuned=false train.worlds=2 train.steps={STOP} train.horizon={END} train.log_every=4 eval.every=48"
RUN += " eval.episodes=2 checkpoint.keep=1"
REPLAY = "algo.batch_size=8 algo.warmup=16 algo.update_every=4 algo.replay_size=400 algo.lr=1e-2"
REPLAY += " algo.tau=0.2"
OFF_POLICY = f"{REPLAY} algo.hidden=[5,4]"
LSTMS = f"{REPLAY} algo.width=4"
PPO = "algo.hidden=[5,4] algo.rollout_steps=6 algo.epochs=2 algo.minibatches=2 algo.lr=1e-2"
SPREAD, TAG = "env=simple_spread env.max_cycles=10", "env=simple_tag env.max_cycles=10"
FOOD = "env=food_collect env.max_cycles=10"
HYBRID = "env=cue env.branches=[3,4] env.continuous=true env.masked=true env.unequal=true"
EACH, SORTED, TEAM = "algo.share_weights=false", "algo.sort_entities=true", "algo.reward=team"
PLUGGED = "plugins=[network.py] algo.network=narrow"
ATTENDING = f"algo=att_maddpg {REPLAY} algo.hidden=[4] algo.embedding=3"
MEMORY = "algo.recurrent=true"
PREDICTING = "algo.predict_observation=1 algo.predict_reward=1 algo.huber=0.5 algo.entropy=0.1"

RUNS = {
    "maddpg": f"{SPREAD} algo=maddpg {OFF_POLICY} {SORTED} algo.leak=0.1 algo.signalling=0.1",
    "maddpg-each": f"{TAG} algo=maddpg {OFF_POLICY} {EACH} algo.gumbel=soft algo.clip_norm=0.1"
    " +algo@teams.agent=random",
    "maddpg-network": f"{SPREAD} algo=maddpg {OFF_POLICY} {PLUGGED} {SORTED} {TEAM} algo.pooled_critic=true",
    "maddpg-images": f"env=quiz env.image=true algo=maddpg {OFF_POLICY}",
    "maddpg-wrapped": f"{SPREAD} algo=maddpg {OFF_POLICY} algo.replay_size=31",
    "matd3": f"{HYBRID} algo=matd3 {OFF_POLICY} algo.noise_kind=ou",
    "ddpg": f"env=churn algo=ddpg {OFF_POLICY} {EACH} {TEAM}",
    "mean_field": f"{TAG} algo=mean_field {OFF_POLICY} {SORTED} algo.global_state=true",
    "att_maddpg": f"{FOOD} env.num_good=8 env.num_food=8 {ATTENDING} {TEAM}",
    "att_maddpg-each": f"env=grassland env.max_cycles=10 {ATTENDING} {EACH}",
    "mappo": f"{SPREAD} algo=mappo {PPO} {SORTED} {TEAM}",
    "mappo-each": f"{HYBRID} algo=mappo {PPO} {EACH} algo.clip_norm=null",
    "mappo-attention": f"{FOOD} algo=mappo {PPO} algo.attention=true algo.embedding=3 {SORTED}",
    "mappo-recurrent": f"env=churn algo=mappo {PPO} {MEMORY} algo.sequence_steps=3 {TEAM}",
    "mappo-network": f"env=quiz env.state=true algo=mappo {PPO} {PLUGGED}",
    "mappo-raw": f"env=churn algo=mappo {PPO} algo.normalise_observations=false",
    "ippo-images": f"env=quiz env.image=true env.decisions=3 env.synchronous=false algo=ippo {PPO} {MEMORY}",
    "iql": f"{SPREAD} algo=iql {OFF_POLICY} {EACH} algo.dueling=0.5 {SORTED} algo.clip_norm=0.1",
    "vdn": f"env=leavers algo=vdn {OFF_POLICY} {PLUGGED} algo.normalise_observations=true",
    "qmix": f"{SPREAD} algo=qmix {OFF_POLICY} {SORTED} algo.normalise_observations=true"
    " algo.mixer_width=2 algo.mixer_hidden=[3]",
    "qmix-recurrent": f"env=quiz env.decisions=3 env.state=true algo=qmix {OFF_POLICY} {MEMORY} {PLUGGED}"
    " algo.mixer_width=2 algo.mixer_hidden=[3]",
    "masac": f"{SPREAD} algo=masac {OFF_POLICY} {SORTED} {TEAM}",
    "masac-each": f"{TAG} env.continuous_actions=true algo=masac {OFF_POLICY} {EACH} {SORTED}",
    "isac": f"{HYBRID} algo=isac {OFF_POLICY} {PLUGGED}",
    "bicnet": f"{HYBRID} algo=bicnet {LSTMS} algo.clip_norm=0.1",
    "bicnet-recurrent": f"{SPREAD} algo=bicnet_recurrent {LSTMS} algo.memory=3 algo.discrete=softmax"
    f" {PREDICTING}",
    "frozen": f"{SPREAD} algo=frozen algo.run=bicnet-recurrent",
    "fishery": "env=fishery algo=hysteretic algo.hidden=[4]",
}
TURNS = "env=pettingzoo env.id=openspiel/kuhn_poker self_play=pool self_play.every=10"
PAST = "self_play=pool self_play.every=10 self_play.window=2"
RUNS_SINCE_FORMAT_2 = {
    **{name: RUNS[name] for name in ("maddpg", "mappo-recurrent", "qmix-recurrent", "masac", "att_maddpg")},
    "bicnet": f"{HYBRID} algo=bicnet {REPLAY} algo.hidden=[4] algo.n_step=2",
    "pqn": f"{SPREAD} algo=pqn {PPO} wrapper=[frame_stack,action_repeat]",
    "mat": f"{HYBRID} algo=mat {PPO}",
    "happo": f"{SPREAD} algo=happo {PPO}",
    "communication": f"env=lbf algo=ippo {PPO} algo.network=communication",
    "smax": f"env=smax env.task=3m algo=vdn {OFF_POLICY}",
    "turns": f"{TURNS} algo=mappo {PPO} {MEMORY}",
    "self-play": f"{TAG} {PAST} algo=matd3 {OFF_POLICY}",
    "frozen": f"{SPREAD} algo=frozen algo.run=[maddpg,pqn]",
    "variant": f"{SPREAD} plugins=[variant.py] algo=shy {PPO}",
    "fishery": RUNS["fishery"],
}
# A refreshed basis, or a small epsilon, would make the resumed numbers follow the processor's rounding.
SOAP = "algo.optimiser=soap +algo.optimiser_options.precondition_frequency=1000 algo.optimiser_epsilon=1e-3"
RUNS_SINCE_FORMAT_3 = {
    **RUNS_SINCE_FORMAT_2,
    "soap": f"{SPREAD} algo=mappo {PPO} {SOAP}",
    "muon": f"{SPREAD} algo=ddpg {OFF_POLICY} algo.optimiser=muon",
    "torch-optimiser": f"{SPREAD} algo=ippo {PPO} algo.optimiser=adagrad",
    "qplex": f"{SPREAD} algo=qplex {OFF_POLICY} algo.prioritised_replay=true",
    "lagrangian": f"{SPREAD} algo=mappo_lagrangian {PPO} algo.cost=collisions algo.cost_limit=0.1",
    "partners": f"{SPREAD} algo=ippo {PPO} partners=[maddpg,random]",
    "clone": f"{SPREAD} algo=ippo {PPO} init.imitate=maddpg init.teacher_steps=40 init.clone_updates=4",
    "late-rewards": f"env=pension algo=ippo {PPO} algo.reward=own",
    "replayed": f"env=gymnasium env.id=CartPole-v1 algo=ippo {PPO}",
}
# These begin in format 1, and are resumed for a few steps, so that their files are of two formats.
RESUMED = {"qmix-resumed": "qmix", "mappo-network-resumed": "mappo-network"}
SWEEPS = {
    "grid": f"-m {SPREAD} algo=bicnet {RUN} {REPLAY} algo.hidden=[4],[6]",
    "search": f"{SPREAD} algo=maddpg {RUN} {OFF_POLICY.replace(' algo.lr=1e-2', '')} -m sweep.method=tpe"
    " algo.lr=interval(1e-3,1e-2) sweep.trials=2 sweep.final_seeds=1",
}
PBT = (
    f"workflow=pbt {SPREAD} algo=mappo {PPO} {RUN.replace(f' train.horizon={END}', '')} workflow.population=2"
)
PBT += " workflow.generations=2 jobs=1"
CURRICULUM = f"workflow=epc {FOOD} env.num_good=2 env.num_food=2 {RUN} {ATTENDING} workflow.population=2"
CURRICULUM += " workflow.stages=2 workflow.test_episodes=2 jobs=1"

NETWORK = """import torch

from orchestrator import NetworkPlugin, hookimpl


def narrow(options, group):
    return torch.nn.Sequential(torch.nn.Linear(group.observation_size, 3), torch.nn.Tanh())


@hookimpl
def orchestrator_plugins():
    return [NetworkPlugin("narrow", narrow)]
"""

VARIANT = """from orchestrator import AlgoPlugin, hookimpl
from orchestrator_plugins.algorithms import Ppo


class Shy(Ppo):
    def rewards(self, batch):
        return batch.rewards - 0.1


@hookimpl
def orchestrator_plugins():
    return [AlgoPlugin("shy", Shy, parent="mappo")]
"""


def run_command(line: str) -> None:
    from orchestrator.cli import main

    assert main(line.split()) == 0, line


def rows_of(run: str) -> list[dict[str, float]]:
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def rows_when_resumed(run: str) -> list[dict[str, float]]:
    shutil.copytree(run, "longer")
    run_command(f"resume longer train.steps={END}")
    rows = rows_of("longer")[len(rows_of(run)) :]
    shutil.rmtree("longer")
    return rows


def resume_from_format_1(name: str, old_name: str, trust: str) -> None:
    with (
        tarfile.open(TESTS / "fixtures/release-1.tar.xz") as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        archive.extractall(folder, filter="data")
        shutil.copytree(Path(folder, old_name), name)
    run_command(f"resume {name} train.steps={STOP + 8} {trust}")


def store_curriculum() -> None:
    """It is stopped with games of its last stage to come."""
    command = [sys.executable, "-m", "orchestrator", *CURRICULUM.split(), "run_dir=curriculum"]
    with subprocess.Popen(command) as curriculum:
        while curriculum.poll() is None and not Path("curriculum/stage1-game0/curve.png").exists():
            time.sleep(0.02)
        curriculum.send_signal(signal.SIGINT)


def store_in_this_folder(names: list[str]) -> None:
    import orchestrator

    def is_wanted(name: str) -> bool:
        return not names or name in names

    stored_format = (
        3 if hasattr(orchestrator, "Migration") else 2 if hasattr(orchestrator, "TaskProfile") else 1
    )
    Path("network.py").write_text(NETWORK)
    Path("variant.py").write_text(VARIANT)
    runs = {1: RUNS, 2: RUNS_SINCE_FORMAT_2 | RESUMED, 3: RUNS_SINCE_FORMAT_3 | RESUMED}[stored_format]
    for name in filter(is_wanted, runs):
        if name in RESUMED:
            resume_from_format_1(name, RESUMED[name], "--trust" * (stored_format > 2))
        else:
            run_command(f"{RUN} {runs[name]} run_dir={name}")
    resumed = {name: rows_when_resumed(name) for name in filter(is_wanted, runs)}
    Path("expected.json").write_text(json.dumps({"resumed": resumed}))
    sweeps = SWEEPS | {"pbt": PBT}
    if stored_format == 1:
        sweeps = SWEEPS | {"grid": SWEEPS["grid"].replace("hidden=[4],[6]", "width=4,6")}
    for name in filter(is_wanted, sweeps):
        run_command(f"{sweeps[name]} run_dir={name}")
    if is_wanted("curriculum"):
        store_curriculum()


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(checkout: Path, archive: Path, names: list[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="release-") as top:
        folder, site = Path(top, "runs"), Path(top, "site")
        folder.mkdir()
        shutil.copytree(checkout / "examples/fishery/fishery", site / "fishery")
        (metadata := site / "fishery-0.1.0.dist-info").mkdir()
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: fishery\nVersion: 0.1.0\n")
        (metadata / "entry_points.txt").write_text("[orchestrator]\nfishery = fishery.plugin\n")
        paths = [checkout, checkout / "plugins", TESTS / "site", site]
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
        command = [sys.executable, str(Path(__file__).absolute()), _HERE, *names]
        subprocess.run(command, cwd=folder, env=variables, check=True)
        with tarfile.open(archive, "w:xz") as packed:
            for file in sorted(folder.rglob("*")):
                if file.is_file() and file.suffix not in (".png", ".log", ".pyc"):
                    packed.add(file, file.relative_to(folder), filter=without_owner)


if __name__ == "__main__":
    if sys.argv[1:2] == [_HERE]:
        store_in_this_folder(sys.argv[2:])
    elif len(sys.argv) > 2:
        main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), sys.argv[3:])
    else:
        sys.exit(__doc__)
