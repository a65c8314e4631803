"""Runs in BenchMARL's environment: its training steps a second on VMAS's simple_spread, at our settings.

It has no sorted entities and no pooled critic, so its networks do less arithmetic than ours. Its MADDPG takes
only continuous actions.
"""

import json
import sys
import tempfile
import time
from contextlib import redirect_stderr
from io import StringIO

import torch
from benchmarl.algorithms import MaddpgConfig, MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig

EPISODE = 25


class Stopwatch(Callback):
    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[int, float]] = []

    def on_train_end(self, training_td, group) -> None:
        self.marks.append((self.experiment.total_frames, time.perf_counter()))


def steps_per_second(algo: str, options: dict, worlds: int, threads: int, warm_up: int, steps: int) -> float:
    torch.set_num_threads(threads)
    config, task = ExperimentConfig.get_from_yaml(), VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = EPISODE
    config.gamma, config.lr, config.max_n_frames = options["gamma"], options["lr"], warm_up + steps
    config.evaluation, config.render, config.create_json, config.loggers = False, False, False, []
    config.clip_grad_val, config.prefer_continuous_actions = options["clip_norm"], False
    if algo == "maddpg":
        algorithm, frames = MaddpgConfig.get_from_yaml(), EPISODE * worlds
        config.off_policy_n_envs_per_worker, config.off_policy_collected_frames_per_batch = worlds, frames
        config.off_policy_n_optimizer_steps = round(frames / options["update_every"])
        config.off_policy_train_batch_size, config.polyak_tau = options["batch_size"], options["tau"]
        config.off_policy_memory_size = options["replay_size"]
    else:
        algorithm, frames = MappoConfig.get_from_yaml(), options["rollout_steps"] * worlds
        algorithm.entropy_coef, algorithm.lmbda = options["entropy"], options["gae_lambda"]
        config.on_policy_n_envs_per_worker, config.on_policy_collected_frames_per_batch = worlds, frames
        config.on_policy_n_minibatch_iters = options["epochs"]
        config.on_policy_minibatch_size = frames // options["minibatches"]
    model = MlpConfig(
        num_cells=options["hidden"], layer_class=torch.nn.Linear, activation_class=torch.nn.ReLU
    )
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as config.save_folder, redirect_stderr(StringIO()):  # its progress bar
        Experiment(task, algorithm, model, seed=0, config=config, callbacks=[stopwatch]).run()
    (first, started), *_, (last, ended) = (mark for mark in stopwatch.marks if mark[0] >= warm_up)
    return (last - first) / (ended - started)


if __name__ == "__main__":
    print(json.dumps(steps_per_second(**json.loads(sys.argv[1]))))
