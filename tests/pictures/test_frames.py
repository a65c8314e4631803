"""What a frame of a particle world shows, and that a GIF keeps it."""

import tracemalloc
from contextlib import closing
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from orchestrator import EnvContext, EnvPlugin, UserError
from orchestrator.config.schema import Choice
from orchestrator.discovery.registry import load_factory
from orchestrator.pictures.screens import Gif
from orchestrator_plugins.envs.particles.drawing import SIDE
from orchestrator_plugins.envs.particles.worlds import ALIVE, BLUE, MESSAGE


def world(name, **options):
    choice = Choice.named(EnvPlugin, name, options, "env")
    env = load_factory(choice.plugin, choice.plugin.factory)(choice.options, EnvContext(1))
    return env, env.reset(0).compact[0].copy()


def blue_pixels(frame):
    return np.argwhere((frame[:SIDE] == np.round(255 * np.array(BLUE))).all(axis=2))


def assert_all_differ(pictures):
    for one, other in combinations(pictures, 2):
        assert (np.abs(one.astype(int) - other).max(axis=2) > 60).sum() > 20


def test_teams_the_dead_and_food_differ_without_colour():
    env, state = world("adversarial", num_good=1, num_adversaries=1, num_food=1)
    env.scenario.colours = lambda worlds: [(0.4, 0.4, 0.4)] * 3
    pictures = []
    for body, alive in ((0, 1), (1, 1), (1, 0), (2, 1)):
        state[:, :2] = 0.9
        state[body, :2], state[body, ALIVE] = 0, alive
        pictures.append(env.render(state)[200:280, 200:280])
    assert_all_differ(pictures)


def test_silence_each_word_and_a_mix_differ():
    env, state = world("simple_speaker_listener")
    pictures = []
    for message in ([0, 0, 0], *np.eye(3), [0.9, 0.2, 0], [0.2, 0.9, 0]):
        state[0, MESSAGE:] = message
        pictures.append(env.render(state))
    assert_all_differ(pictures)


def test_the_camera_stands_still_until_a_body_would_leave():
    env, state = world("simple_spread", num_agents=1)
    state[1, :2], pictures = (-0.8, -0.8), []
    for place in (0.3, 1, 3, 500):
        state[0, :2] = place
        pictures.append(env.render(state))
        pixels = blue_pixels(pictures[-1])
        rows, columns = pixels.T
        assert 0 < rows.min() <= rows.max() < SIDE / 2 < columns.min() <= columns.max() < SIDE - 1
    assert (pictures[0][:, : SIDE // 2] == pictures[1][:, : SIDE // 2]).all()


def test_a_gif_keeps_its_frames_and_their_timing():
    rng = np.random.default_rng(0)
    palette = rng.integers(256, size=(200, 3), dtype=np.uint8)
    pictures = palette[rng.integers(200, size=(3, 21, 34))].repeat(2, axis=0)
    pictures[1, 5:9, 7:20] = 255
    with closing(Gif(Path("a.gif"), fps=30)) as gif:
        for picture in pictures:
            gif.show(picture)
        with pytest.raises(UserError, match="float64"):
            gif.show(pictures[0] / 255)
    with Image.open("a.gif") as read:
        found = [(np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(read)]
        assert read.info["loop"] == 0
    np.testing.assert_equal([picture for picture, _ in found], pictures)
    assert sum(duration for _, duration in found) == 200


def test_a_long_gif_holds_no_frames_in_memory():
    noise = np.random.default_rng(0).integers(4, size=(2, 64, 64, 3), dtype=np.uint8)
    tracemalloc.start()
    with closing(Gif(Path("a.gif"), fps=10)) as gif:
        for index in range(200):
            gif.show(noise[index % 2])
            if index == 1:
                start = tracemalloc.get_traced_memory()[0]
        grown = tracemalloc.get_traced_memory()[0] - start
    tracemalloc.stop()
    assert grown < Path("a.gif").stat().st_size / 2
