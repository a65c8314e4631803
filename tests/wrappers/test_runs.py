"""Wrappers in whole runs: their config, and everything that opens such a run later."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import orchestrator
from helpers import ROOT, TINY, assert_same_run, record, rows
from orchestrator import PolicyContext, UserError
from orchestrator.blocks import SavedPolicy
from orchestrator.cli import main
from orchestrator.cli.completion import candidates
from orchestrator.collect.assembly import build_env
from orchestrator.collect.evaluation import play
from orchestrator.config.composition import compose_run
from orchestrator.report.grouping import assign
from orchestrator.report.runs import find_runs
from orchestrator.store.run_dir import RunDir
from orchestrator.testing import check

SHORT = [*TINY, "env.max_cycles=7", "train.steps=120", "train.horizon=120", "eval.every=120"]
ALL = [
    "wrapper=[action_repeat,frame_stack,observation_noise,reward_shaping]",
    "wrapper.action_repeat.steps=2",
    "wrapper.frame_stack.frames=3",
]
TEMPLATE = (ROOT / "orchestrator/scaffold/templates/wrapper/__init__.py.in").read_text()


def train(name, *overrides):
    return orchestrator.run([*SHORT, *overrides, f"run_dir={name}"]).dir


def shaping(folder):
    (file := Path(folder) / "shaping.py").write_text("def shaped(rewards): return rewards + 100")
    return f"wrapper.reward_shaping.function={file}:shaped"


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def score(capsys, run, *overrides):
    return json.loads(printed(capsys, "eval", run, "--json", *overrides))["eval/return"]


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    """Its shaping function can no longer be run."""
    folder = tmp_path_factory.mktemp("wrapped")
    run = train(folder / "wrapped", *ALL, shaping(folder))
    (folder / "shaping.py").write_text("raise SystemExit('it was run')")
    return run


def chosen(*overrides):
    return list(compose_run(overrides).config.to_dict()["wrapper"].items())


def test_the_order_is_the_users_on_the_command_line_and_in_files():
    stack, repeat = ("frame_stack", {"frames": 2}), ("action_repeat", {"steps": 4})
    Path("a.yaml").write_text("wrapper.frame_stack.frames: 2\nwrapper: [action_repeat, frame_stack]")
    assert chosen("wrapper.frame_stack.frames=2", "wrapper=[action_repeat,frame_stack]") == [repeat, stack]
    assert chosen("config=a.yaml") == [repeat, stack]
    assert chosen("config=a.yaml", "wrapper=[frame_stack,action_repeat]") == [stack, repeat]
    assert chosen("config=a.yaml", "wrapper=[]") == chosen() == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["wrapper=framestack"], "Did you mean wrapper=frame_stack"),
        (["wrapper.frame_stack.frames=2"], "not chosen. Add wrapper=frame_stack"),
        (["wrapper=[frame_stack,frame_stack]"], "chosen twice"),
        (["wrapper=frame_stack", "wrapper.frame_stack.frames=0"], "at least 1"),
        (["wrapper=reward_shaping"], "needs your function"),
    ],
)
def test_mistakes_are_refused_before_the_first_step(overrides, message):
    with pytest.raises(UserError, match=message):
        train("a", *overrides)
    assert not Path("a").exists()


def test_help_list_and_completion_know_wrappers(capsys):
    assert "wrapper.frame_stack.frames=4" in printed(capsys, "--help", "wrapper=frame_stack")
    listed = json.loads(printed(capsys, "list", "--json"))["wrapper"]
    assert [own["name"] for own in listed if own["carried"]] == [
        "action_repeat",
        "entities",
        "frame_stack",
        "resize",
    ]
    assert candidates("orchestrator wrapper=fr") == ["wrapper=frame_stack "]


@pytest.mark.slow
def test_eval_repeats_the_logged_score_without_the_shaping_file_and_only_the_task_can_change(wrapped, capsys):
    last = rows(wrapped)[-1]
    assert (last["eval/length"], last["train/length"]) == (7, 7)
    assert last["train/return"] < 0
    assert score(capsys, wrapped) == last["eval/return"]
    quiet = score(capsys, wrapped, "wrapper.observation_noise.std=0")
    assert quiet == score(capsys, wrapped, "wrapper=[]") != last["eval/return"]
    assert main(["eval", str(wrapped), "wrapper.frame_stack.frames=2"]) == 2
    assert main(["resume", str(wrapped), "wrapper=frame_stack"]) == 2
    assert "wrapper cannot change on resume" in capsys.readouterr().err


@pytest.mark.slow
def test_a_loaded_policy_plays_raw_observations_as_evaluation_does(wrapped, capsys):
    policy = orchestrator.load_policy(wrapped)
    printed(capsys, "eval", wrapped, "wrapper=[]", "--record", "played.npz")
    recorded, env = np.load("played.npz"), build_env(compose_run([]).config, "eval", None)
    observations = env.observe(recorded["state"])["agent"].values
    assert len(np.unique(recorded["actions/agent/discrete"])) > 2
    for step, values, then in zip(
        recorded["step"], observations, recorded["actions/agent/discrete"], strict=True
    ):
        if step == 0:
            policy.reset()
        seen = dict(zip(policy.agents, values, strict=True))
        likeliest = [own.argmax() for own in policy.probabilities(seen).values()]
        assert list(policy.act(seen).values()) == likeliest == then[:, 0].tolist()


@pytest.mark.slow
def test_runs_with_other_wrappers_compete_on_one_task(wrapped, capsys):
    plain = train("plain")
    assert main(["compete", str(wrapped), "plain"]) == 2
    assert "'wrapper=[observation_noise]' wrapper.observation_noise.std=0.1" in capsys.readouterr().err
    table = printed(capsys, "compete", wrapped, "plain", "random", "wrapper=[]", "--episodes", 4)
    for run in (wrapped, plain):
        assert f"{score(capsys, run, 'wrapper=[]'):.2f}" in table


@pytest.mark.slow
def test_mend_and_init_take_a_wrapped_run(wrapped, capsys):
    shutil.copytree(wrapped, "copy")
    Path("copy/checkpoints/policy-last.safetensors").unlink()
    printed(capsys, "mend", "copy")
    with pytest.raises(UserError, match=r"frame_stack\(frames=3\), and this run has no wrapper"):
        train("a", "init.run=copy")
    child = train(
        "a", "config=copy", "wrapper=[action_repeat,frame_stack,observation_noise]", "init.run=copy"
    )
    assert rows(child)[0]["eval/return"] == rows(wrapped)[-1]["eval/return"]


@pytest.mark.slow
def test_a_frozen_team_keeps_its_own_wrappers_and_the_run_resumes_exactly():
    tag = ["env=simple_tag", "env.max_cycles=7"]
    old = train("old", *tag, "wrapper=[frame_stack,action_repeat]", "wrapper.action_repeat.steps=3")
    new = [*tag, *ALL, shaping("."), "+algo@teams.agent=frozen", "teams.agent.run=old"]
    train("whole", *new, "eval.every=60", "train.log_every=20")
    train("broken", *new, "eval.every=60", "train.log_every=20", "train.steps=60")
    shutil.move(old, "moved")
    assert main(["resume", "broken", "train.steps=120"]) == 0
    assert_same_run("whole", "broken")

    config = compose_run(tag).config
    scores = []
    for source in ("moved", "whole"):
        env = build_env(config, "eval", None)
        policies = {team: SavedPolicy(None, PolicyContext(env.spec, team)) for team in env.spec.teams}
        for team, policy in policies.items():
            policy.load_run(source if team == "agent" else "moved")
        scores.append(play(env, policies, config.eval, 0, "cpu"))
    np.testing.assert_equal(*scores)


@pytest.mark.slow
def test_a_grid_compares_orders_and_options_and_the_report_tells_them_apart(in_process, capsys):
    grid = ["-m", *SHORT, "train.steps=8", "wrapper.frame_stack.frames=2", "wrapper.action_repeat.steps=2,3"]
    grid.append("wrapper=[],[frame_stack,action_repeat],[action_repeat,frame_stack]")
    assert yaml.safe_load(printed(capsys, *grid, "--cfg"))["wrapper"] == {}
    orchestrator.run([*grid, "run_dir=grid"])
    groups = {group: run for run, (_, group) in assign(find_runs(["grid"]), []).items()}
    assert len(groups) == 5
    run = groups["maddpg wrapper=[action_repeat,frame_stack] action_repeat.steps=3"]
    assert list(RunDir(run.path).config()["wrapper"]) == ["action_repeat", "frame_stack"]
    assert "maddpg wrapper=[]" in groups


@pytest.mark.slow
def test_a_wrapper_from_a_file_is_copied_and_runs_only_on_trust(capsys, someone_else):
    Path("mine.py").write_text(TEMPLATE.replace("$name", "smooth"))
    with someone_else():
        run = train("a", "plugins=[mine.py]", "wrapper=smooth")
    Path("mine.py").unlink()
    compose_run([])  # drops the file's plugins
    assert record(run)["plugins"]["wrapper=smooth"]["distribution"] == "mine.py"
    with pytest.raises(UserError, match="trust=True"):
        orchestrator.load_policy(run)
    assert orchestrator.load_policy(run, trust=True).step == 120
    assert score(capsys, run) == rows(run)[-1]["eval/return"]


@pytest.mark.slow
def test_the_built_ins_and_the_template_keep_the_contract():
    Path("mine.py").write_text(TEMPLATE.replace("$name", "smooth"))
    check(["plugins=[mine.py]", ALL[0].replace("]", ",smooth]"), shaping(".")])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("seen.values += 1", "writes to no argument"),
        ("seen = replace(seen, values=seen.values[..., 1:])", r"gave values of the shape \(5, 2, 5\)"),
        ("seen = replace(seen, values=seen.values + np.random.rand())", "Draw only from context.rng"),
        ("self.n = getattr(self, 'n', 0) + 1; seen = replace(seen, values=seen.values + self.n)", "resumed"),
    ],
)
def test_check_finds_a_faulty_wrapper(body, message):
    first_line = "        mean, begun ="
    code = TEMPLATE.replace("$name", "faulty").replace(
        first_line, f"        {body}; return seen, memory\n{first_line}"
    )
    Path("mine.py").write_text(code)
    with pytest.raises(AssertionError, match=message):
        check(["plugins=[mine.py]", "wrapper=faulty"])
