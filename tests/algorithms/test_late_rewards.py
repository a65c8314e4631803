"""In env=leavers, `long` earns 1 four times. `brief` earns 3 twice, leaves, and here then gets 8 twice."""

import numpy as np
import pytest

from learner_helpers import NO_UPDATES, after_turns, interaction_after, score
from orchestrator_plugins.algorithms.base.reward_forecast import RewardForecast

GAME = "env=leavers env.junk=8 env.late_rewards=true algo.gamma=0.5 train.worlds=2"
# By the clock, what `brief` learns from. The team's reward is the mean of the two agents'.
EXPECTED = {"own": [3, 3 + 8 / 2 + 8 / 4, 0, 0], "team": [2, 2, 4.5, 4.5]}


@pytest.mark.parametrize("reward", EXPECTED)
def test_a_replay_has_what_was_paid_to_an_agent_that_had_left(reward):
    batch = after_turns(8, "algo=iql", GAME, f"algo.reward={reward}", NO_UPDATES).replay.sample(200)
    clocks = batch.before["long"].values[:, 0].argmax(1).tolist()
    assert set(zip(clocks, batch.rewards[:, 0].tolist(), strict=True)) == set(enumerate(EXPECTED[reward]))


@pytest.mark.parametrize("reward", EXPECTED)
def test_a_rollout_has_it_too(reward):
    learner = after_turns(8, "algo=ippo algo.rollout_steps=9", GAME, f"algo.reward={reward}")
    learner.prepare(batch := learner.collector.take())
    assert batch.rewards[:16:2, 0].tolist() == EXPECTED[reward] * 2


@pytest.mark.parametrize(("reward", "expected"), [("own", 8 / 2 + 8 / 4), ("team", 0)])
def test_a_rollout_that_ends_before_the_payments_expects_those_that_no_critic_counts(reward, expected):
    interaction = interaction_after(
        600, "algo=ippo algo.rollout_steps=2 algo.epochs=1", GAME, f"algo.reward={reward}"
    )
    learner, batches = interaction.learners["agent"], []
    learner.update = lambda batch: batches.append(batch.rewards[::2, 0].tolist()) or {}
    interaction.step()
    interaction.step()
    assert batches == [pytest.approx([3, 3 + expected], rel=0.01)]


@pytest.mark.parametrize("algo", ["ippo", "pqn"])
def test_rollouts_of_a_quarter_of_an_episode_find_the_way_out_that_pays_most_in_the_end(algo):
    earned = score(480, f"algo={algo}", "env=pension algo.reward=own algo.gamma=0.99 algo.agent_id=true")
    assert earned == pytest.approx((0.5 + 15 * 0.25) / 2)


def test_a_forecast_goes_on_from_its_state_as_if_unbroken():
    random, whole = np.random.default_rng(0), RewardForecast(3, 2, 0.9)
    for step in range(60):
        if step == 31:
            (resumed := RewardForecast(3, 2, 0.9)).load_state_dict(whole.state_dict())
        over = random.random(3) < 0.2
        outcome = random.normal(size=(3, 2)), (random.random((3, 2)) < 0.8) & ~over[:, None], over
        for forecast in [whole, resumed] if step >= 31 else [whole]:
            forecast.add(*outcome)
    assert whole.values().any() and (whole.values() == resumed.values()).all()
