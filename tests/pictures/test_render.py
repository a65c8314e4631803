"""The verbs `render` and `eval --record`."""

import json
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from PIL import Image, ImageSequence

import orchestrator
from helpers import TINY, record
from orchestrator.cli import main
from orchestrator.pictures.screens import Window
from toys.envs import Counter

COUNTER = ["env=counter", "algo=spy", "train.steps=8", "run_dir=counter"]


def frames(path):
    with Image.open(path) as gif:
        return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(gif)])


def film(*arguments):
    assert main(["render", *arguments, "--out", "out.gif"]) == 0
    return frames("out.gif")


@pytest.mark.slow
def test_without_a_display_a_tag_episode_has_colours_and_motion():
    orchestrator.run([*TINY, "env=simple_tag", "train.steps=8", "run_dir=tag"])
    assert main(["render", "tag", "--episodes", "1"]) == 0
    shown = frames("tag.gif")
    assert len(shown) == 26 and (shown[0] != shown[-1]).any()
    assert all(len(Image.fromarray(frame).getcolors(2**24)) > 1 for frame in shown)


def test_episodes_seed_frame_rate_and_overrides(spread):
    shown = film(spread, "--episodes", "2", "env.max_cycles=2", "--fps", "25", "--checkpoint", "best")
    with Image.open("out.gif") as gif:
        assert len(shown) == 6 and gif.info["duration"] == 40
    assert (shown[0] != shown[3]).any()
    short = [spread, "--episodes", "1", "env.max_cycles=1"]
    assert (film(*short)[0] == shown[0]).all() and (film(*short, "--seed", "1")[0] != shown[0]).any()


def test_only_a_file_that_was_named_is_replaced_and_only_by_a_whole_one(spread):
    Path("spread.gif").write_text("mine")
    assert main(["render", spread, "--episodes", "1"]) == 0
    assert main(["render", spread, "env.num_agents=4", "--out", "spread.gif"]) == 2
    assert Path("spread.gif").read_text() == "mine" and len(frames("spread-2.gif")) == 6
    assert main(["render", spread, "--episodes", "1", "--out", "spread.gif"]) == 0
    assert len(frames("spread.gif")) == 6 and len(list(Path().iterdir())) == 2


def test_an_mp4_and_a_window_show_what_the_gif_does(spread, monkeypatch):
    wanted = film(spread, "--episodes", "1").astype(int)
    assert main(["render", spread, "--episodes", "1", "--fps", "20", "--out", "new folder/é.mp4"]) == 0
    about, *decoded = imageio_ffmpeg.read_frames("new folder/é.mp4")
    decoded = np.array([np.frombuffer(frame, np.uint8) for frame in decoded]).reshape(wanted.shape)
    assert about["fps"] == 20 and np.abs(decoded - wanted).mean() < 3

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    seen = []

    def flip():
        seen.append(pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1))
        if len(seen) == 6:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_ESCAPE))

    monkeypatch.setattr(pygame.display, "flip", flip)
    assert main(["render", spread, "--display", "--fps", "50"]) == 0
    assert len(seen) == 6 and np.abs(seen - wanted).mean() < 0.1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_a_window_needs_a_display():
    with pytest.raises(orchestrator.UserError, match="no display"):
        Window("title", 10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["render", "--out", "a.mp4"], "pip install imageio-ffmpeg"),
        (["render", "--display"], "pip install pygame-ce"),
        (["render", "--out", "a.avi"], ".gif or .mp4"),
        (["render", "--out", "."], "is a folder"),
        (["render", "--out", "a.gif", "--display"], "not allowed with"),
        (["render", "--fps", "nan"], "--fps must be from"),
        (["render", "--episodes", "0"], "at least 1"),
        (["render", "--checkpoint", "7"], "7"),
        (["render", "algo.lr=1"], "cannot change"),
        (["eval", "--record", "a.txt"], ".npz"),
    ],
)
def test_mistakes_are_explained_and_leave_nothing(spread, capsys, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert main([arguments[0], spread, *arguments[1:]]) == 2
    assert message in capsys.readouterr().err and not list(Path().iterdir())


def test_render_is_suggested_only_where_there_are_pictures(spread, capsys):
    assert "orchestrator render" in Path(spread, "train.log").read_text(encoding="utf-8")
    orchestrator.run(COUNTER)
    assert "orchestrator render" not in capsys.readouterr().out
    assert main(["render", "counter"]) == 2 and "no pictures" in capsys.readouterr().err


def test_without_a_compact_state_no_frame_comes_from_the_next_episode(monkeypatch):
    orchestrator.run(COUNTER)
    monkeypatch.setattr(Counter, "render", lambda self, _: np.full((3, 5, 3), self.clock[0], np.uint8))
    assert film("counter", "--episodes", "2")[:, 1, 1, 0].tolist() == [0, 1, 2, 0, 1, 2]


def test_a_recording_holds_the_logged_evaluation_and_its_actions_explain_its_states(spread):
    assert main(["eval", spread, "--record", "steps.npz"]) == 0
    logged = record(spread)["metrics"]
    with np.load("steps.npz", allow_pickle=False) as saved:
        assert saved["lengths"].tolist() == [5] * 4 and saved["step"].tolist() == [0, 1, 2, 3, 4] * 4
        returns = saved["rewards"].sum(0) / 4
        assert returns == pytest.approx([logged[f"eval/agent_return/{name}"] for name in saved["agents"]])
        assert saved["stats/collisions"].shape == (20, 3)
        assert json.loads(saved["about"].item())["policy_step"] == 400
        state, following, actions = saved["state"], saved["next_state"], saved["actions/agent/discrete"]
    env = orchestrator.parallel_env("simple_spread")
    for before, after, chosen in zip(state, following, actions, strict=True):
        start = {"positions": before[:3, :2], "velocities": before[:3, 2:4], "landmarks": before[3:, :2]}
        env.reset(options={"state": start})
        seen = env.step(dict(zip(env.agents, chosen[:, 0], strict=True)))[0]
        np.testing.assert_allclose(seen["agent_1"][:4], after[1, [2, 3, 0, 1]], atol=1e-6)


def test_a_replay_equals_the_live_film_and_a_damaged_one_is_refused(spread, capsys):
    assert main(["eval", spread, "eval.worlds=1", "--record", "steps.npz"]) == 0
    np.testing.assert_equal(film("steps.npz", "--episodes", "2"), film(spread, "--episodes", "2"))
    assert main(["render", "steps.npz", "--seed", "1"]) == 2
    Path("cut.npz").write_bytes(Path("steps.npz").read_bytes()[:900])
    np.savez("other.npz", x=[1])
    for name in ("cut.npz", "other.npz", "missing.npz", "out.gif"):
        assert main(["render", name]) == 2 and "not a whole recording" in capsys.readouterr().err


def test_episodes_of_unequal_length_are_recorded_in_order_as_observations(capsys, monkeypatch):
    orchestrator.run([*COUNTER, "env.limit=1", "env.staggered=true"])
    step = Counter.step

    def with_a_passing_statistic(self, actions):
        result = step(self, actions)
        result.stats |= {"second": np.ones(self.worlds)} if result.stats["clock"][-1] == 2 else {}
        return result

    monkeypatch.setattr(Counter, "step", with_a_passing_statistic)
    assert main(["eval", "counter", "--episodes", "4", "eval.worlds=3", "--record", "steps.npz"]) == 0
    with np.load("steps.npz") as saved:
        assert saved["episode"].tolist() == [0, 1, 1, 2, 2, 2, 3]
        assert saved["observations/agent"].ravel().tolist() == [0, 0, 1, 0, 1, 2, 0]
        assert saved["next_observations/agent"].ravel().tolist() == [1, 1, 2, 1, 2, 3, 1]
        assert saved["truncated"].ravel().tolist() == [1, 0, 1, 0, 0, 1, 1]
        assert np.isnan(saved["stats/second"]).tolist() == [1, 1, 0, 1, 0, 1, 1]
    assert main(["render", "steps.npz"]) == 2 and "the run instead" in capsys.readouterr().err
