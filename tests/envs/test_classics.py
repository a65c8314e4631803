"""mpe2's scenarios against mpe2 itself. simple_spread has further tests of its own."""

import importlib

import numpy as np
import pytest
from scipy.stats import ks_2samp

from orchestrator import EnvContext, UserError, parallel_env
from orchestrator_plugins.envs.particles import Worlds, classics
from orchestrator_plugins.envs.particles.engine import ParticleEnv
from orchestrator_plugins.envs.particles.worlds import GREEN

PLUGINS = {plugin.name: plugin for plugin in classics.PLUGINS}
VERSIONS = {name: 3 for name in PLUGINS if name != "love_chase"}
VERSIONS |= {"simple_speaker_listener": 4, "simple_spread": 4, "simple_tag": 4}
CASES = [
    *((name, {}) for name in VERSIONS),
    ("simple_adversary", {"num_agents": 1}),
    ("simple_adversary", {"num_agents": 4}),
    ("simple_reference", {"local_ratio": 0.2, "max_cycles": 9}),
    ("simple_tag", {"num_good": 3, "num_adversaries": 2, "num_obstacles": 0}),
    ("simple_world_comm", {"num_good": 1, "num_adversaries": 1, "num_obstacles": 0, "num_forests": 0}),
    ("simple_world_comm", {"num_good": 3, "num_adversaries": 2, "num_food": 3, "num_forests": 3}),
]


def oracle(name, **options):
    module = importlib.import_module(f"mpe2.{name}_v{VERSIONS[name]}")
    return module.parallel_env(**{"N" if key == "num_agents" else key: v for key, v in options.items()})


def batch(name, worlds=1, **options):
    return ParticleEnv(PLUGINS[name].options(**options), EnvContext(worlds=worlds))


def random_action(space, rng):
    # These strengths are multiples of 2**-24, so mpe2's float32 subtraction of opposite ones is exact.
    return rng.random(space.shape, np.float32) if space.shape else rng.integers(space.n)


def state_of(name, world):
    agents, marks = world.agents, np.zeros(len(world.entities))
    if name in ("simple_adversary", "simple_push"):
        marks[1] = world.landmarks.index(agents[1].goal_a)
    elif name == "simple_crypto":
        marks[1:3] = agents[2].key.argmax(), world.landmarks.index(agents[2].goal_a)
    elif name == "simple_reference":
        marks[:2] = [world.landmarks.index(agent.goal_b) for agent in agents]
    elif name == "simple_speaker_listener":
        marks[0] = world.landmarks.index(agents[0].goal_b)
    return {
        "positions": [agent.state.p_pos for agent in agents],
        "velocities": [agent.state.p_vel for agent in agents],
        "landmarks": [landmark.state.p_pos for landmark in world.landmarks],
        "marks": marks,
    }


def statistics_of(name, world, agent):
    def apart(a, b):
        return np.linalg.norm(a.state.p_pos - b.state.p_pos)

    def touches(bodies):
        return sum(apart(agent, body) < agent.size + body.size for body in bodies)

    first, *rest = world.agents
    match name:
        case "simple":
            return {"distance": apart(agent, world.landmarks[0])}
        case "simple_adversary" | "simple_push":
            nearest = min(apart(good, good.goal_a) for good in rest)
            return {"distance": nearest, "adversary_distance": apart(first, first.goal_a)}
        case "simple_crypto":
            secret = first.goal_a.color.argmax()
            eve, bob = (float(a.state.c.argmax() == secret) for a in world.agents[:2])
            return {"bob_correct": bob, "eve_correct": eve}
        case "simple_reference":
            return {"distance": apart(agent, agent.goal_a.goal_b)}
        case "simple_speaker_listener":
            return {"distance": apart(first.goal_a, first.goal_b)}
        case "simple_spread":
            nearest = np.array([min(apart(a, mark) for a in world.agents) for mark in world.landmarks])
            collisions = touches(world.agents) - 1
            return {"collisions": collisions, "distance": nearest.sum(), "occupied": (nearest < 0.1).sum()}
    if agent.adversary:
        return {"catches": touches(a for a in rest if not a.adversary)}
    return {"food_eaten": touches(world.food)} if name == "simple_world_comm" else {}


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_whole_episodes_equal_mpe2(name, options, continuous):
    options = {**options, "continuous_actions": continuous}
    ours, theirs = parallel_env(name, **options), oracle(name, **options)
    assert ours.possible_agents == theirs.possible_agents
    for agent in ours.possible_agents:
        assert ours.observation_space(agent) == theirs.observation_space(agent)
        assert ours.action_space(agent) == theirs.action_space(agent)
    world, rng, reported = theirs.unwrapped.world, np.random.default_rng(0), set()
    # As reset; far out, where straying costs most; and crowded, where bodies touch.
    for episode, scale in enumerate([1, 1, 3, 0.3, 0.1, 0.03]):
        theirs.reset(seed=episode)
        for body in world.entities:
            body.state.p_pos *= scale
            body.state.p_vel = rng.uniform(-0.3, 0.3, 2) * body.movable
        seen, _ = ours.reset(options={"state": state_of(name, world)})
        for agent in ours.agents:
            np.testing.assert_allclose(seen[agent], theirs.unwrapped.observe(agent), atol=1e-6)
        while theirs.agents:
            actions = {agent: random_action(ours.action_space(agent), rng) for agent in theirs.agents}
            got, expected = ours.step(actions), theirs.step(actions)
            assert (got[2], got[3], ours.agents) == (expected[2], expected[3], theirs.agents)
            assert got[1] == pytest.approx(expected[1], rel=1e-6, abs=1e-6)
            np.testing.assert_allclose(ours.state(), theirs.state(), rtol=1e-6, atol=1e-6)
            for agent in world.agents:
                assert got[4][agent.name] == pytest.approx(statistics_of(name, world, agent), abs=1e-6)
                reported |= {stat for stat, value in got[4][agent.name].items() if value}
    assert reported == batch(name).spec.stats.keys()


@pytest.mark.parametrize("name", VERSIONS)
def test_episodes_start_as_in_mpe2(name):
    theirs, starts = oracle(name), []
    for seed in range(600):
        theirs.unwrapped.reset(seed=seed)
        starts.append(state_of(name, theirs.unwrapped.world))
    ours = Worlds(batch(name, 5000).reset(0).compact, len(theirs.possible_agents))
    assert not ours.messages.any()
    for key in starts[0]:
        expected = np.reshape([start[key] for start in starts], (len(starts), -1))
        got = getattr(ours, key).reshape(len(ours), -1)
        np.testing.assert_allclose(got.min(axis=0), expected.min(axis=0), atol=0.04)
        np.testing.assert_allclose(got.max(axis=0), expected.max(axis=0), atol=0.04)
        assert ks_2samp(got, expected, method="asymp").pvalue.min() > 1e-4
    drawn = ours.state.reshape(len(ours), -1)
    drawn = drawn[:, drawn.std(axis=0) > 0]
    np.testing.assert_allclose(np.corrcoef(drawn.T), np.eye(drawn.shape[1]), atol=0.07)


@pytest.mark.parametrize(("name", "options"), [*CASES, ("love_chase", {})], ids=str)
def test_worlds_of_a_batch_play_as_they_do_alone(name, options):
    env = batch(name, 5, **options)
    state = env.reset(0).compact.copy()
    state[..., :4] = np.random.default_rng(0).uniform(-0.4, 0.4, (*state.shape[:2], 4))
    agents, scenario = len(env.spec.agents), env.scenario
    seen, (rewards, stats) = (f(Worlds(state, agents)) for f in (scenario.observations, scenario.rewards))
    for w in range(5):
        alone = Worlds(state[w : w + 1], agents)
        seen_here, stats_here = ({key: v[w : w + 1] for key, v in d.items()} for d in (seen, stats))
        np.testing.assert_equal(scenario.observations(alone), seen_here)
        np.testing.assert_equal(scenario.rewards(alone), (rewards[w : w + 1], stats_here))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *CASES,
        ("love_chase", {}),
        ("simple_spread", {"local_observation": True}),
        ("simple_world_comm", {"communication": False}),
    ],
    ids=str,
)
def test_entity_layouts_point_at_what_they_name(name, options):
    env = batch(name, **options)
    worlds = Worlds(env.reset(0).compact.copy(), len(env.spec.agents))
    worlds.state[..., :4] = np.random.default_rng(0).uniform(-0.1, 0.1, (worlds.state.shape[1], 4))
    teams = np.array([agent.team for agent in env.scenario.agents])
    for group in (group for group in env.spec.groups if group.entities):
        me, seen = env.spec.columns[group.name].start, env.observe(worlds.state)[group.name].values[0, 0]
        columns = np.concatenate([kind.columns().ravel() for kind in group.entities])
        assert sorted(columns) == list(range(len(columns) if name == "simple_spread" else len(seen)))
        landmarks = iter(worlds.state[0, worlds.num_agents :])
        for kind in group.entities[1:]:
            is_agent = kind.name in ("agent", "adversary")
            agents = (worlds.state[0, i] for i in np.flatnonzero(teams == kind.name) if i != me)
            for row in seen[kind.columns()]:
                body = next(agents if is_agent else landmarks)
                assert row[:2] == pytest.approx(body[:2] - kind.relative * worlds.positions[0, me], abs=1e-6)
                if is_agent and len(row) == 4:
                    assert row[2:] == pytest.approx(body[2:4], abs=1e-6)
                if kind.name == "forest":
                    assert row[2] == 1


@pytest.mark.parametrize(
    ("name", "teams"),
    [
        ("simple_crypto", {"adversary": ["eve"], "agent": ["bob", "alice"]}),
        ("simple_speaker_listener", {"agent": ["speaker", "listener"]}),
        ("simple_world_comm", {"adversary": ["leadadversary", "adversary"], "agent": ["agent"]}),
    ],
)
def test_teams(name, teams):
    assert {team: [g.name for g in groups] for team, groups in batch(name).spec.teams.items()} == teams


def test_a_picture_shows_goals_and_keys():
    def colours(name, marks):
        env = batch(name)
        env.reset(0)
        return env.scenario.colours(Worlds(env.place({"marks": marks}).compact, len(env.spec.agents)))

    assert [c == GREEN for c in colours("simple_push", [0, 1, 0, 0])] == [False, False, False, True]
    first, second, *landmarks = colours("simple_reference", [2, 1, 0, 0, 0])
    assert (first, second) == (landmarks[1], landmarks[2])
    _, listener, *landmarks = colours("simple_speaker_listener", [2, 0, 0, 0, 0])
    assert listener == landmarks[2]
    _, bob, alice, *landmarks = colours("simple_crypto", [0, 1, 0, 0, 0])
    assert [alice, bob] == landmarks


def test_silence_in_simple_crypto_costs_nothing_and_is_no_right_guess():
    env = parallel_env("simple_crypto", continuous_actions=True)
    env.reset(options={"state": {"marks": [0, 1, 0, 0, 0]}})
    _, rewards, _, _, infos = env.step({"eve_0": [0] * 4, "bob_0": [0.5, 0, 0, 0], "alice_0": [1] * 4})
    assert rewards == {"eve_0": 0, "bob_0": -0.25, "alice_0": -0.25}
    assert infos["bob_0"] == {"bob_correct": 1, "eve_correct": 0}


def test_simple_world_comm_without_a_channel_is_the_same_game_less_the_words():
    loud, mute = (parallel_env("simple_world_comm", communication=on) for on in (True, False))
    loud.reset(seed=0), mute.reset(seed=0)
    assert mute.action_space("leadadversary_0").n == 5
    actions = {agent: number % 4 + 1 for number, agent in enumerate(loud.agents)}
    (full, rewards, *_), (short, same, *_) = loud.step(actions), mute.step(actions)
    assert rewards == same
    for agent, seen in full.items():
        np.testing.assert_array_equal(short[agent], seen[:-4] if "adversary" in agent else seen)
        assert mute.observation_space(agent).shape == short[agent].shape


@pytest.mark.parametrize("goal", [3, -1, 0.5])
def test_a_goal_that_is_no_landmark_is_refused(goal):
    with pytest.raises(UserError, match="from 0 to 2"):
        parallel_env("simple_speaker_listener").reset(options={"state": {"marks": [goal, 0, 0, 0, 0]}})
