"""Tennis against answers worked out from the measures of Unity's scene."""

import math

import numpy as np
import pytest

import orchestrator
from helpers import TINY, assert_same_run, record
from orchestrator import Actions, EnvContext, UserError
from orchestrator.cli import main
from orchestrator.config.composition import compose_run
from orchestrator_plugins.envs.tennis.environment import Tennis
from orchestrator_plugins.envs.tennis.plugin import TennisOptions

RESTING, GRAVITY_IN_A_TICK = -1.852, 9.81 * 0.02
NORMAL = np.array([math.cos(math.radians(55)), math.sin(math.radians(55))])
HIGH_BALL = [-5, 100, 0, 0]


class Court:
    """One world, told as the agent `me` sees it: from the left. Pairs are (me, the other)."""

    def __init__(self, me, ball=HIGH_BALL, racket=(-10, RESTING, 0, 0), hitter=None):
        self.env, self.order = orchestrator.parallel_env("tennis"), [f"agent_{me}", f"agent_{1 - me}"]
        mirror = np.array([1 - 2 * me, 1] * 2)
        rackets = [mirror * racket, mirror * [10, RESTING, 0, 0]]
        state = {"ball": mirror * ball, "rackets": rackets[:: 1 - 2 * me]}
        state["last_hitter"] = {"me": self.order[0], "other": self.order[1], None: None}[hitter]
        self.env.reset(seed=0, options={"state": state})

    def step(self, move=0.0, jump=0.0):
        actions = dict(zip(self.order, np.float32([[move, jump], [0, 0]]), strict=True))
        seen, rewards, self.terminated, _, infos = self.env.step(actions)
        self.seen, self.info = seen[self.order[0]], infos[self.order[0]]
        self.racket, self.ball = self.seen[16:20], self.seen[20:]
        return np.array([rewards[agent] for agent in self.order])

    def play_out(self):
        returns = np.zeros(2)
        while self.env.agents:
            returns += self.step()
        assert all(self.terminated.values())
        return returns


@pytest.fixture(params=[0, 1], ids=["left", "right"])
def me(request):
    return request.param


def courts(worlds, **options):
    env = Tennis(TennisOptions(**options), EnvContext(worlds))
    return env, env.reset(0)


def first_episodes(player, worlds, **options):
    """Each world's first score and length, and whether it was cut off."""
    env, view = courts(worlds, **options)
    results, playing, length = np.zeros((3, worlds)), np.ones(worlds, dtype=bool), 0
    while playing.any():
        controls = player(view.groups["agent"].values).astype(np.float32)
        step = env.step({"agent": Actions(np.zeros((worlds, 2, 0), dtype=np.int64), controls)})
        view, length, done = step.view, length + 1, playing & step.episode_over
        outcome = np.stack(np.broadcast_arrays(step.stats["score"], length, step.truncated["agent"][:, 0]))
        results[:, done] = outcome[:, done]
        playing &= ~done
    return results


def test_a_serve_has_the_layout_of_the_published_first_observation():
    seen = courts(2000)[1].groups["agent"].values
    assert seen.shape == (2000, 2, 24) and not seen[..., :16].any()
    assert (seen[..., [17, 18, 19, 21, 22, 23]] == [-1.5, 0, 0, 6, 0, 0]).all()
    for distances in (-seen[..., 16], abs(seen[..., 20])):
        assert (distances.min(), distances.max()) == pytest.approx((6, 8), abs=0.01)
    assert (seen[:, 0, 20] == -seen[:, 1, 20]).all()
    assert (seen[:, 0, 20] > 0).mean() == pytest.approx(0.5, abs=0.04)


def test_frames_are_stacked_oldest_first(me):
    court = Court(me)
    court.step(move=0.1)
    before = court.seen
    court.step(move=0.2)
    assert not before[:8].any() and (court.seen[:16] == before[8:]).all()
    assert court.seen[[2, 10, 18]] == pytest.approx([0, 3, 6])


def test_the_ball_flies_under_gravity_and_shows_its_own_velocity(me):
    court = Court(me, ball=[-5, 4, 3, 2])
    court.step(move=-0.1)
    fall = GRAVITY_IN_A_TICK * 0.02 * (1 + 2 + 3 + 4 + 5)
    assert court.ball == pytest.approx([-4.7, 4.2 - fall, 3, 2 - 0.981])
    assert court.racket == pytest.approx([-10.3, RESTING, -3, 0], abs=1e-3)


def test_each_part_of_the_balls_velocity_is_limited(me):
    court = Court(me, ball=[-8, 6, 20, -20])
    court.step()
    assert court.ball[2:].tolist() == [9, -9]


def test_a_racket_stays_between_the_net_and_its_wall(me):
    court = Court(me)
    for _ in range(6):
        court.step(move=1)
    assert court.racket[0] == pytest.approx(-1 + 30 * 0.02)  # put back at 1, and then one tick's run
    for _ in range(6):
        court.step(move=-1)
    rear_corner = 1.05 * NORMAL[0] + 0.9375 * NORMAL[1]
    assert court.racket[[0, 2]] == pytest.approx([-12.27 + rear_corner, 0])


def test_a_jump_needs_more_than_a_half_and_a_low_racket(me):
    court = Court(me)
    court.step(jump=0.5)
    assert court.racket[1] == pytest.approx(RESTING, abs=1e-3)
    for _ in range(8):
        court.step(jump=0.51)
    speeds = 7 - GRAVITY_IN_A_TICK * np.array([1, 1, *range(1, 39)])  # it is below -1.5 for three ticks
    assert court.racket[[1, 3]] == pytest.approx([RESTING + 0.02 * speeds.sum(), speeds[-1]], abs=1e-3)


def struck(me, speed):
    """The velocities of a racket and a ball that meet face on in mid-air, less what gravity adds."""
    court = Court(me, ball=[*([-6, 3] + 0.549 * NORMAL), *(-speed * NORMAL)], racket=[-6, 3, 0, 0])
    court.step()
    free_fall = np.array([0, -5 * GRAVITY_IN_A_TICK])
    return court.racket[2:] - free_fall, court.ball[2:] - free_fall


def test_a_hit_is_an_elastic_collision_of_the_two_masses(me):
    racket, ball = struck(me, speed=6)
    assert ball == pytest.approx(6 * (4 - 0.75) / 4.75 * NORMAL, abs=1e-4)
    assert racket[1] == pytest.approx(-6 * 2 * 0.75 / 4.75 * NORMAL[1], abs=1e-4)


def test_a_slow_ball_does_not_bounce(me):
    assert struck(me, speed=1.9)[1] @ NORMAL == pytest.approx(-1.9 * 0.75 / 4.75, abs=0.1)


@pytest.mark.parametrize(
    ("ball", "hitter", "returns"),
    [
        pytest.param([-4, 0, 0, 0], None, [-0.01, 0], id="a serve lands"),
        pytest.param([-4, 0, 0, 0], "me", [-0.01, 0], id="a shot falls short"),
        pytest.param([-2, 2, 5, 0], "me", [0.1, -0.01], id="a shot is not returned"),
        pytest.param([-2, -1.5, 8, 0], "me", [-0.01, 0], id="into the net"),
        pytest.param([-0.6, -2, 70, 0], "me", [-0.01, 0], id="a smash cannot tunnel through the net"),
        pytest.param([-2, 6, 9, 8], "me", [0.09, 0], id="a long shot is charged to its hitter"),
        pytest.param([-9, 4, -9, 0], "me", [-0.01, 0], id="into the hitter's own wall"),
        pytest.param([-2, 2, 5, 0], None, [0, -0.01], id="an untouched ball earns nothing"),
        pytest.param([-2, 2, 5, 0], "other", [0, -0.01], id="nor does one that comes back by itself"),
        pytest.param([-0.2, 2, -5, 0], "me", [-0.01, 0], id="nor one that leaves the net backwards"),
    ],
)
def test_both_sides_are_scored_alike(me, ball, hitter, returns):
    court = Court(me, ball=ball, hitter=hitter)
    assert court.play_out() == pytest.approx(returns)
    assert court.info["score"] == pytest.approx(max(returns))


def test_a_touch_makes_the_last_hitter(me):
    court = Court(me, ball=[-3, 2.5, 0, -6], racket=[-3.3, 1, 0, 7], hitter="other")
    assert court.play_out()[0] >= 0.09


def test_random_play_scores_next_to_nothing():
    rng = np.random.default_rng(0)
    scores, *_ = first_episodes(lambda seen: rng.uniform(-1, 1, (len(seen), 2, 2)), worlds=2000)
    assert 0.005 < scores.mean() < 0.05


def test_a_steady_rally_is_cut_off_at_the_limit():
    def player(seen):
        x, _, _, _, ball_x, ball_y, ball_vx, ball_vy = np.moveaxis(seen[..., 16:], -1, 0)
        move = np.clip((np.minimum(ball_x + 0.1 * ball_vx, -2) - 0.6 - x) / 3, -1, 1)
        return np.stack([move, (ball_x < 0) & (ball_y < 1) & (ball_vy < 0)], axis=-1)

    scores, lengths, cut_off = first_episodes(player, worlds=20)
    assert (lengths == 1000).all() and cut_off.all() and (scores > 1.5).all()
    assert (first_episodes(player, worlds=2, max_steps=30)[1] == 30).all()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"bal": HIGH_BALL}, "It takes ball, rackets"),
        ({"ball": [0, 1]}, r"of shape \(4,\)"),
        ({"ball": "high"}, "must be finite"),
        ({"ball": [0, math.nan, 0, 0]}, "must be finite"),
        ({"ball": [13, 0, 0, 0]}, "on the court"),
        ({"rackets": [[5, 0, 0, 0], [-5, 0, 0, 0]]}, "first racket"),
        ({"last_hitter": 0}, "agent_0, agent_1 or None"),
    ],
)
def test_a_wrong_state_is_refused(state, message):
    with pytest.raises(UserError, match=message):
        orchestrator.parallel_env("tennis").reset(options={"state": state})


def test_a_picture_shows_each_body_in_its_place():
    env, _ = courts(1)
    env.place({"ball": [4, 3, 0, 0], "rackets": [[-8, 0, 0, 0], [2, 1, 0, 0]]})
    picture, behind = env.render(), 0.5 * NORMAL
    places = {
        (230, 210, 30): (4, 3),
        (0, 114, 178): (-8, 0) - behind,
        (213, 94, 0): (2, 1) + behind * (1, -1),
    }
    for colour, place in places.items():
        row, column = np.argwhere((picture == colour).all(axis=2)).mean(axis=0)
        assert ((column - 320) / 25, (304 - row) / 25 - 4) == pytest.approx(tuple(place), abs=0.1)


def test_the_preset_resumes_exactly_and_keeps_the_best_by_score():
    run = ["env=tennis", "preset=tennis", *TINY, "train.horizon=400", "eval.every=200", "stop.window=5"]
    orchestrator.run([*run, "run_dir=whole"])
    orchestrator.run([*run, "train.steps=200", "run_dir=parts"])
    assert main(["resume", "parts", "train.steps=400"]) == 0
    assert_same_run("whole", "parts")
    assert record("whole")["best"]["metric"] == "eval/score"


@pytest.mark.parametrize("env", ["tennis", "unity"])
@pytest.mark.parametrize("algo", ["maddpg", "mappo"])
def test_the_preset_stops_when_the_task_counts_as_solved(env, algo):
    config = compose_run([f"env={env}", f"algo={algo}", "preset=tennis"]).config
    assert (config.stop.metric, config.stop.threshold, config.stop.window) == ("train/score", 0.5, 100)
    assert config.eval.metric == "eval/score" and config.eval.episodes


def test_the_preset_trains_as_the_tuned_settings_do():
    tuned, preset = (compose_run(["env=tennis", *more]).config for more in ([], ["preset=tennis"]))
    assert (preset.algo, preset.train, preset.eval) == (tuned.algo, tuned.train, tuned.eval)
