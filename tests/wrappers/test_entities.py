"""wrapper=entities: attention over the rows of an outside environment's observation."""

import json
from pathlib import Path

import numpy as np
import pytest

import orchestrator
from helpers import record
from orchestrator import ActionSpace, EnvSpec, Group, Part, UserError, WrapperContext
from orchestrator.cli import main
from orchestrator_plugins.wrappers.entities import RowsAsEntities

GAME = '''
import gymnasium
import numpy as np


class Auction(gymnasium.Env):
    """Each row is a bid and a colour, -1 or 1. It pays to name the colour of the one bid that is high."""

    def __init__(self, rows=4, columns=2):
        self.observation_space = gymnasium.spaces.Box(-9, 9, (rows, columns))
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        table = np.zeros(self.observation_space.shape, np.float32)
        table[:, 0] = self.np_random.random(len(table))
        table[:, 1] = self.np_random.choice([-1, 1], len(table))
        table[winner := self.np_random.integers(len(table)), 0] += 3
        self.table, self.colour = table, table[winner, 1] > 0
        return table, {}

    def step(self, action):
        return self.table, float(action == self.colour), True, False, {}
'''
AUCTION = ["env=gymnasium", "env.id=auction.py:Auction", "env.workers=0", "algo=iql", "eval.every=1e9"]
ATTENDING = [*AUCTION, "wrapper=entities", "algo.attention=true"]


@pytest.fixture(autouse=True)
def game(in_scratch_folder):
    Path("auction.py").write_text(GAME)


def described(*parts):
    group = Group("agent", ["a"], sum(part.size for part in parts), ActionSpace([2]), parts=parts)
    return RowsAsEntities(None, WrapperContext(EnvSpec([group]), np.random.default_rng(0))).describe(group)


def test_each_table_is_a_kind_and_the_observer_is_the_rest_with_their_first_rows():
    group = described(
        Part(("cars",), (3, 2)),
        Part(("mask",), kind="mask"),
        Part(("fuel",), (1,)),
        Part(("signs", 0), (2, 3)),
    )
    assert {kind.name: kind.columns().tolist() for kind in group.entities} == {
        "observer": [[0, 1, 6, 7, 8, 9]],
        "cars": [[0, 1], [2, 3], [4, 5]],
        "signs.0": [[7, 8, 9], [10, 11, 12]],
    }


def test_it_is_refused_where_it_could_do_nothing_and_named_where_it_is_missing():
    with pytest.raises(UserError, match="two axes"):
        described(Part(("a",), (5,)), Part(("b",), (1, 4)))
    with pytest.raises(UserError, match="images"):
        described(Part(("a",), (5, 2)), Part(("b",), (4, 4, 3), "image"))
    with pytest.raises(UserError, match="lists its entities itself"):
        orchestrator.run(["env=simple_spread", "wrapper=entities"])
    with pytest.raises(UserError, match="wrapper=entities"):
        orchestrator.run([*AUCTION, "algo.attention=true", "tuned=false"])


@pytest.mark.slow
def test_a_policy_learns_on_few_rows_plays_on_many_and_is_exported(capsys):
    run = orchestrator.run([*ATTENDING, "train.steps=6000", "eval.episodes=100"])
    assert run.metrics["eval/return"] > 0.95
    capsys.readouterr()
    assert main(["eval", str(run.dir), "+env.kwargs.rows=12", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["eval/return"] > 0.95
    assert main(["eval", str(run.dir), "+env.kwargs.columns=3"]) == 2
    assert "can only play the kinds" in capsys.readouterr().err
    assert main(["export", str(run.dir)]) == 0  # which holds the model to the policy


@pytest.mark.slow
def test_it_works_beneath_a_frame_stack():
    run = orchestrator.run(
        [*ATTENDING, "wrapper=[entities,frame_stack]", "train.steps=6000", "eval.episodes=100"]
    )
    assert run.metrics["eval/return"] > 0.95


@pytest.mark.slow
def test_a_run_that_learns_nothing_from_a_table_is_told_of_it():
    stuck = ["+env.kwargs.rows=400", "train.steps=30000", "algo.update_every=3000", "eval.episodes=50"]
    advice = record(orchestrator.run([*AUCTION, *stuck]).dir)["diagnosis"]["next"]
    assert advice.endswith("wrapper=entities algo.attention=true")
    assert main([*advice.split()[3:], "train.steps=32"]) == 0
