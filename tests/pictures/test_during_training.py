"""`render.every` and `train.log_episodes`."""

import csv
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import orchestrator
from helpers import TINY, assert_same_run, record, rows
from loggers.conftest import crash_at, dead_url, on_loopback  # noqa: F401 - fixtures
from loggers.test_wandb import offline_records, values
from orchestrator.cli import main
from orchestrator.store.episode_table import EpisodeTable
from orchestrator_plugins.envs.particles.engine import ParticleEnv

SHORT = [*TINY, "env.max_cycles=5"]


def videos(folder):
    return [int(file.stem.removeprefix("step-")) for file in sorted(Path(folder, "videos").iterdir())]


def table(folder):
    with Path(folder, "episodes.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.slow
def test_videos_change_nothing_and_can_be_switched_on_resume(spread, crash_at, monkeypatch):  # noqa: F811
    render = ParticleEnv.render

    def drawing_on_the_global_streams(self, compact):
        random.random(), np.random.random(), torch.rand(1)
        return render(self, compact)

    monkeypatch.setattr(ParticleEnv, "render", drawing_on_the_global_streams)
    crash_at(120)
    assert main([*SHORT, "checkpoint.every=100", "render.every=60", "render.max_steps=1", "run_dir=a"]) == 1
    crash_at(220)
    assert main(["resume", "a", "render.every=null"]) == 1
    assert main(["resume", "a", "render.every=300", "render.to=mp4"]) == 0
    assert videos("a") == [0, 60, 120, 300, 400] and not Path(spread, "videos").exists()
    assert_same_run("a", spread)


def test_a_failure_costs_one_warning(spread, monkeypatch, capsys):
    monkeypatch.setattr(ParticleEnv, "render", lambda self, compact: 1 / 0)
    assert main([*SHORT, "render.every=100", "run_dir=a"]) == 0
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1 and videos("a") == []
    assert_same_run("a", spread)


def test_a_window_opens_for_each_episode(monkeypatch):
    import pygame

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    titles = []
    monkeypatch.setattr(pygame.display, "flip", lambda: titles.append(pygame.display.get_caption()[0]))
    shown = ["render.every=100", "render.to=window", "render.fps=50", "render.max_steps=1"]
    orchestrator.run([*SHORT, *shown, "train.steps=8", "run_dir=a"])
    assert titles == ["a, step 0"] * 2 + ["a, step 8"] * 2 and not Path("a/videos").exists()


@pytest.mark.slow
def test_the_gifs_reach_every_tracker(monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    orchestrator.run(
        [*SHORT, "train.steps=8", "render.every=8", "logger=[wandb,mlflow,tensorboard]", "run_dir=a"]
    )
    assert "Warning: logger" not in capsys.readouterr().err
    wanted = {step: Path(f"a/videos/step-{step:012}.gif").read_bytes() for step in (0, 8)}

    images = EventAccumulator("a/tensorboard").Reload().Images("episode")
    assert {image.step: image.encoded_image_string for image in images} == wanted

    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    (run,) = client.search_runs([client.get_experiment_by_name("orchestrator").experiment_id])
    folder = Path(client.download_artifacts(run.info.run_id, "media/episode"))
    assert {int(file.parent.name): file.read_bytes() for file in folder.glob("*/*.gif")} == wanted

    (files,) = Path("a/wandb").glob("offline-run-*/files")
    history = [values(row.item) for row in offline_records("a")["history"]]
    sent = [row for row in history if row.get("episode._type") == "video-file"]
    assert {row["env_steps"]: (files / row["episode.path"]).read_bytes() for row in sent} == wanted


def test_the_table_has_each_episode_as_it_ended():
    options = ["env=counter", "algo=spy", "env.limit=1", "env.staggered=true", "train.worlds=2"]
    orchestrator.run([*options, "train.steps=4", "train.log_episodes=true", "run_dir=a"])
    assert table("a") == [
        ["episode", "step", "world", "length", "agent_return/agent_0"],
        ["1", "2", "0", "1", "1.0"],
        ["2", "4", "0", "1", "1.0"],
        ["3", "4", "1", "2", "2.0"],
    ]


def test_the_table_is_exact_over_a_crash_and_agrees_with_the_metrics(spread, crash_at):  # noqa: F811
    options = [*SHORT, "train.log_episodes=true", "checkpoint.every=108"]
    orchestrator.run([*options, "run_dir=a"])
    crash_at(200)
    assert main([*options, "run_dir=b"]) == 1
    with Path("b/episodes.csv").open("a") as file:
        file.write("4")
    assert main(["resume", "b"]) == 0
    assert table("a") == table("b") and not Path(spread, "episodes.csv").exists()
    numbers = np.array(table("b")[1:], dtype=float)
    assert numbers[:, 0].tolist() == list(range(1, 1 + record("b")["metrics"]["train/episodes"]))
    assert numbers[-8:, 5].mean() == pytest.approx(rows(spread)[-1]["train/agent_return/agent_1"])


def test_agent_names_stay_text_and_the_absent_have_no_return():
    names = ["=1+1", 'é,"x"']
    episodes = {
        "length": np.ones(1),
        "agent_return/=1+1": np.array([np.nan]),
        'agent_return/é,"x"': -np.ones(1),
    }
    EpisodeTable(Path("episodes.csv"), names).add(1, 1, np.array([True]), episodes)
    assert [row[4:] for row in table(".")] == [[f"agent_return/{name}" for name in names], ["", "-1.0"]]
    assert Path("episodes.csv").read_bytes().startswith(b"\xef\xbb\xbf")
