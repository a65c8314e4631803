"""Code that a stored file names runs only if this user trained with that very code, or says --trust."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import orchestrator
from orchestrator import UserError
from orchestrator.cli import main
from orchestrator.config.composition import compose_run
from orchestrator.config.named_code import named_code
from orchestrator.config.schema import RunConfig
from orchestrator.discovery.local_code import local_files
from orchestrator.discovery.trust import Untrusted, untrusted

BRIEF = ["train.worlds=1", "train.steps=4", "eval.episodes=1", "eval.worlds=1", "tuned=false"]
TOY = ["env=counter", "algo=spy", *BRIEF]
MARK = "from pathlib import Path\nPath('ran').touch()\n"
PLUGIN = f"""{MARK}
from dataclasses import replace
from orchestrator import AlgoPlugin, hookimpl
from orchestrator.discovery.registry import registry

@hookimpl
def orchestrator_plugins():
    return [replace(registry().get(AlgoPlugin, "spy"), name="theirs")]
"""
GAME = f"""{MARK}
import gymnasium
from prices import PRICE

class Game(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, **kwargs):
        pass

    def reset(self, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        return 0, PRICE, True, False, {{}}
"""
OWN_GAME = ["env=gymnasium", "env.id=game.py:Game", "algo=random", *BRIEF]
FUNCTIONS = f"""{MARK}
def shaped(rewards):
    return rewards

def first(agent, observation, mask):
    return int(mask.argmax())
"""
KINDS = {
    "plugins": ["env=counter", "algo=theirs", "plugins=[plugin.py]", *BRIEF],
    "env.id": OWN_GAME,
    "wrapper.reward_shaping.function": [
        *TOY,
        "wrapper=reward_shaping",
        "wrapper.reward_shaping.function=functions.py:shaped",
    ],
    "eval.opponents": [
        "env=pettingzoo",
        "env.id=pettingzoo.classic.tictactoe_v3",
        "algo=random",
        "eval.opponents=[functions.py:first]",
        *BRIEF,
    ],
}


@pytest.fixture(autouse=True)
def files(in_scratch_folder, someone_else, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, code in {
        "plugin": PLUGIN,
        "game": GAME,
        "prices": "PRICE = 10\n",
        "functions": FUNCTIONS,
    }.items():
        Path(f"{name}.py").write_text(code)


def has_run():
    """Since the last call. Modules are forgotten, as a new process would not have them."""
    for name, module in list(sys.modules.items()):
        if Path(vars(module).get("__file__") or "/").is_relative_to(Path.cwd()):
            del sys.modules[name]
    ran = Path("ran").exists()
    Path("ran").unlink(missing_ok=True)
    return ran


@pytest.fixture
def theirs(someone_else):
    def train(*overrides):
        with someone_else():
            assert main([*overrides, "run_dir=theirs"]) == 0
        has_run()

    return train


@pytest.fixture
def refusal(capsys):
    def refused(line):
        capsys.readouterr()
        assert main(shlex.split(line)) == 2
        assert not has_run()
        return capsys.readouterr().err

    return refused


def pasted(message):
    return shlex.split(message.splitlines()[-1])[3:]


def edit(file, change):
    read, write = (json.loads, json.dumps) if file.endswith(".json") else (yaml.safe_load, yaml.safe_dump)
    data = read(Path(file).read_text())
    change(data)
    Path(file).write_text(write(data))


@pytest.mark.parametrize("key", KINDS)
def test_a_run_from_elsewhere_runs_its_code_only_on_trust(key, theirs, refusal):
    theirs(*KINDS[key])
    shutil.copy("theirs/config.yaml", "theirs.yaml")
    lines = [
        "config=theirs",
        "config=theirs -m seed=1,2",
        "check config=theirs",
        "resume theirs train.steps=8",
    ]
    if key != "plugins":
        lines.append("config=theirs.yaml")
    if "shaping" not in key:
        lines += ["eval theirs", "render theirs", "compete theirs theirs@best", "report theirs --absolute"]
    for line in lines:
        if key == "eval.opponents" and "--absolute" in line:
            continue  # two teams have no one best policy
        assert f"\n  {key}=" in refusal(line), line
    for line in (
        "status theirs",
        "report theirs",
        "diff theirs theirs",
        "config=theirs --cfg",
        "clean theirs",
    ):
        assert main(line.split()) == 0 and not has_run()

    assert main(pasted(refusal("resume theirs train.steps=8"))) == 0 and has_run()
    assert main(["config=theirs"]) == 0 and has_run()


def test_only_the_code_that_a_verb_runs_needs_trust(theirs):
    theirs(*KINDS["wrapper.reward_shaping.function"])
    assert main(["eval", "theirs"]) == 0 and not has_run()
    shutil.rmtree("theirs")
    theirs(*OWN_GAME)
    assert orchestrator.load_policy("theirs").step == 4
    assert main([*TOY, "env=gymnasium", "env.id=CartPole-v1", "config=theirs", "algo=random"]) == 0
    assert not has_run()


def test_mend_and_export_ask_too(theirs, refusal):
    theirs(*KINDS["plugins"])
    assert "plugins=" in refusal("export theirs")
    Path("theirs/spec.json").unlink()
    assert main(pasted(refusal("mend theirs"))) == 0 and has_run()


def test_python_takes_trust(theirs):
    theirs(*KINDS["plugins"])
    for call in (
        lambda **how: orchestrator.load_policy("theirs", **how),
        lambda: orchestrator.run(["config=theirs"]),
    ):
        with pytest.raises(UserError, match="trust=True"):
            call()
    assert not has_run()
    orchestrator.run(["config=theirs"], trust=True)
    assert has_run() and orchestrator.load_policy("theirs").step == 4


@pytest.mark.parametrize("role", ["init.run=theirs", "algo=frozen algo.run=theirs"])
def test_a_run_that_another_uses_never_brings_its_files(role, theirs, refusal):
    theirs(*KINDS["plugins"])
    assert "plugins=[" in refusal(f"{' '.join(TOY)} {role}")


def test_a_recording_names_an_environment_too(refusal):
    about = {"format": 1, "env": {"name": "gymnasium", "id": "game.py:Game"}}
    np.savez("theirs.npz", about=json.dumps(about), state=[0], lengths=[1])
    assert "env.id=" in refusal("render theirs.npz")


def test_a_config_that_no_verb_has_judged_counts_as_stored(theirs):
    theirs(*OWN_GAME)
    with pytest.raises(Untrusted):
        RunConfig.from_dict(yaml.safe_load(Path("theirs/config.yaml").read_text()))


@pytest.mark.parametrize("key", ["plugins", "env.id"])
def test_ones_own_run_stays_trusted_when_it_is_moved(key):
    assert main([*KINDS[key], "run_dir=a"]) == 0
    shutil.move("a", "b")
    assert [main(line.split()) for line in ("eval b", "resume b train.steps=8", "config=b")] == [0] * 3


@pytest.mark.parametrize("file", ["plugin.py", "dill.py", "__pycache__/plugin.pyc"])
def test_ones_own_run_that_comes_back_with_other_code_is_not_trusted(file, refusal):
    assert main([*KINDS["plugins"], "run_dir=a"]) == 0 and has_run()
    shutil.move("a", "back")
    Path("back/plugins", file).parent.mkdir(exist_ok=True)
    Path("back/plugins", file).write_text(PLUGIN + "# theirs")
    assert "plugins=" in refusal("eval back")


def test_an_edited_import_is_said_by_eval_and_stops_resume_until_it_is_accepted(refusal, capsys):
    assert main([*OWN_GAME, "run_dir=a"]) == 0 and has_run()
    Path("prices.py").write_text("PRICE = 70\n")
    assert "prices.py has changed" in (message := refusal("eval a --json"))
    assert main(pasted(message)) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["eval/return"] == 70 and "prices.py (env.id) has changed" in output.err

    has_run()
    assert "prices.py (env.id) has changed" in (message := refusal("resume a train.steps=8"))
    assert main(pasted(message)) == 0
    assert json.loads(Path("a/run.json").read_text())["code_changes"] == [
        {"step": 4, "files": ["prices.py (env.id)"]}
    ]
    assert main(["resume", "a", "train.steps=12"]) == main(["eval", "a"]) == 0
    assert "has changed" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("env", "listed"),
    [
        ({"name": "simple_spread", "num_agents": 4}, []),
        ({"name": "gymnasium", "id": "CartPole-v1", "kwargs": {"size": 3, "fast": True}}, []),
        ({"name": "pettingzoo", "id": "pettingzoo.classic.go_v5", "teams": {"a": ["black_0"]}}, []),
        ({"name": "pettingzoo", "id": "openspiel/kuhn_poker"}, []),
        ({"name": "vmas", "id": "balance"}, []),
        ({"name": "gymnasium", "id": "Ant-v5", "kwargs": {"xml_file": "x"}}, ["env.kwargs.xml_file"]),
        ({"name": "gymnasium", "id": "os:getcwd"}, ["env.id"]),
        ({"name": "pettingzoo", "id": "this"}, ["env.id"]),
        ({"name": "pettingzoo", "id": "game"}, ["env.id"]),
        ({"name": "pettingzoo", "id": "local_v0"}, ["env.id"]),
        ({"name": "pettingzoo", "id": "this.game_v0"}, ["env.id"]),
        ({"name": "particles", "scenario": "their-run.rules"}, ["env.scenario"]),
        ({"name": "particles", "scenario": "game.py:Game"}, ["env.scenario"]),
        ({"name": "unity", "path": "Build", "args": "-x", "side_channels": "a:b"}, None),
    ],
)
def test_what_needs_trust(env, listed):
    Path("their-run").mkdir()
    for file in ("local_v0.py", "their-run/rules.py"):
        Path(file).write_text(MARK)
    expected = [f"env.{key}" for key in env if key != "name"] if listed is None else listed
    assert [code.key for code in untrusted(named_code({"env": env}))] == expected


def test_numbers_may_differ_from_those_that_were_trained_with_but_texts_may_not(refusal):
    assert main([*OWN_GAME, "+env.kwargs.size=3", "+env.kwargs.log=a", "run_dir=a"]) == 0
    edit("a/config.yaml", lambda config: config["env"]["kwargs"].update(size=4))
    assert main(["eval", "a"]) == 0 and has_run()
    edit("a/config.yaml", lambda config: config["env"]["kwargs"].update(log="b\x1b[2J"))
    assert refusal("eval a").splitlines()[1:-2] == [r"  env.kwargs.log=b\x1b[2J"]


def test_imports_are_followed_through_packages_and_functions():
    sources = {
        "top/__init__.py": "",
        "top/env.py": "import json, numpy, orchestrator_plugins\nfrom . import a\ndef f(): import top.deep.c",
        "top/a.py": "from .deep.b import x\nimport importlib\nimportlib.import_module('beside')",
        "top/beside.py": "",
        "top/deep/b.py": "from .. import a",
        "top/deep/c.py": "",
        "top/train.py": "",
    }
    for name, code in sources.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(code)
    (code,) = named_code({"env": {"name": "pettingzoo", "id": "top/env.py:f"}})
    assert {path for path, _ in code.files.values()} == {
        Path(n).absolute() for n in sources if "train" not in n
    }
    assert local_files("top.deep.c:f") == {
        "top": Path("top/__init__.py").absolute(),
        "": Path("top/deep/c.py").absolute(),
    }


def test_a_home_that_cannot_be_written_does_not_stop_training(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("game.py").absolute()))
    assert main([*OWN_GAME, "run_dir=a"]) == main(["eval", "a", "--trust"]) == 0


@pytest.mark.parametrize("switch", ["preset=paper", "tuned=false"])
def test_a_switch_that_a_stored_config_would_hide_is_refused(switch):
    Path("whole.yaml").write_text(yaml.safe_dump(compose_run(["algo=maddpg"]).config.to_dict()))
    with pytest.raises(UserError, match=f"{switch} cannot apply"):
        compose_run(["config=whole.yaml", switch])
    assert not compose_run(["config=whole.yaml", "algo=mappo", "tuned=false"]).config.tuned


def test_a_stored_tracker_writes_outside_the_working_folder_only_on_trust():
    def listed(uri):
        return [code.key for code in untrusted(named_code({"logger": {"mlflow": {"tracking_uri": uri}}}))]

    assert listed("sqlite:///mlflow.db") == listed("http://127.0.0.1:9") == []
    assert listed("sqlite:///../other.db") == listed("file:///elsewhere") == ["logger.mlflow.tracking_uri"]


def test_another_run_that_a_stored_one_names_as_its_opponent_is_read_only_on_trust(someone_else, capsys):
    game = ["env=simple_tag", "algo=ippo", "env.max_cycles=2", *BRIEF]
    assert main([*game, "run_dir=mine"]) == 0
    with someone_else():
        assert main([*game, "eval.opponents=[mine]", "run_dir=theirs"]) == 0
    assert main(["eval", "theirs"]) == 2 and str(Path("mine").absolute()) in capsys.readouterr().err
    assert main(["eval", "theirs", "--trust"]) == 0


READERS = {
    "init.run": ["init.run=mine"],
    "teams.adversary.run": ["+algo@teams.adversary=frozen", "+teams.adversary.run=[mine]"],
    "partners": ["+algo@teams.agent=random", "partners=[mine]"],
}
TAG = ["env=simple_tag", "algo=ippo", "env.max_cycles=2", *BRIEF]


@pytest.mark.parametrize("key", READERS)
def test_a_stored_config_copies_the_weights_of_another_run_only_on_trust(key, theirs, refusal):
    assert main([*TAG, "run_dir=mine"]) == 0
    theirs(*TAG, *READERS[key])
    for line in ("config=theirs", "config=theirs -m seed=1,2"):
        assert f"\n  {key}={Path('mine').resolve()}\n" in refusal(line)
    for line in ("eval theirs", "resume theirs train.steps=8", "config=theirs --cfg"):  # it has its copies
        assert main(line.split()) == 0
    for file in ("checkpoints", "metrics.jsonl", "partners.safetensors"):
        if Path("theirs", file).exists():
            Path("theirs", file).rename(file)
    edit("theirs/run.json", lambda record: record.update(steps=0, logged=None, status="interrupted"))
    assert main(pasted(refusal("resume theirs"))) == 0
    assert main(["config=theirs"]) == 0


@pytest.mark.usefixtures("in_process")
def test_a_stored_sweep_copies_them_only_on_trust_and_ones_own_needs_none(theirs, refusal):
    assert main([*TAG, "run_dir=mine"]) == 0
    theirs("-m", *TAG, "init.run=mine", "seed=0")
    assert "\n  init.run=" in refusal("resume theirs seed=0,1") and not list(Path("theirs").glob("*seed=1"))
    assert main(["-m", *TAG, "init.run=mine", "seed=0", "run_dir=own"]) == 0
    assert main(["resume", "own", "seed=0,1"]) == 0


def test_self_play_judges_by_the_opponents_that_it_resumes_with():
    def metrics(run):
        config = yaml.safe_load(Path(run, "config.yaml").read_text())
        return config["eval"]["metric"], config["stop"]["metric"]

    game = ["env=pettingzoo", "env.id=pettingzoo.classic.tictactoe_v3", "algo=ippo", "self_play=pool"]
    assert main([*game, *BRIEF, "run_dir=a"]) == 0
    assert main(["config=a", "eval.opponents=[functions.py:first]", "run_dir=b"]) == 0
    assert main(["resume", "a", "eval.opponents=[functions.py:first]", "train.steps=8"]) == 0
    assert metrics("a") == metrics("b") == ("eval/vs_first/return",) * 2
    assert main(["resume", "a", "eval.opponents=[]", "train.steps=12"]) == 0
    assert metrics("a") == (None, "eval/return")


@pytest.mark.usefixtures("in_process")
class TestSweeps:
    SEARCH = ("sweep.method=random", "sweep.trials=1", "sweep.final_seeds=0", "+env.kwargs.size=1,2")

    def test_ones_own_resumes_and_one_from_elsewhere_is_refused_once(self, theirs, refusal):
        theirs("-m", *OWN_GAME, "plugins=[plugin.py]", "seed=0,1")
        edit("theirs/sweep.json", lambda sweep: sweep.update(launcher=["hydra.launcher.setup=[touch ran]"]))
        message = refusal("resume theirs train.steps=8")
        assert all(f"\n  {key}=" in message for key in ("plugins", "env.id", "hydra.launcher.setup"))
        assert main(pasted(refusal("resume theirs train.steps=8 hydra/launcher=basic"))) == 0
        assert main(["resume", "theirs", "train.steps=12"]) == 0

    def test_changed_code_stops_it_before_any_job(self, refusal):
        assert main(["-m", *OWN_GAME, "run_dir=s"]) == 0
        Path("prices.py").write_text("PRICE = 70\n")
        assert main([*OWN_GAME, "run_dir=new"]) == 0 and has_run()
        assert main(pasted(refusal("resume s train.steps=8"))) == 0

    def test_a_search_cannot_draw_code(self):
        Path("other.py").write_text(GAME.replace("'ran'", "'other'"))
        assert main(["-m", *OWN_GAME, *self.SEARCH, "run_dir=s"]) == 0
        assert main(["resume", "s", "sweep.trials=2"]) == 0

        def plant(sweep):
            sweep["space"] = sweep["bases"][0]["space"] = {"env.id": ["other.py:Game"]}
            sweep["trials"], sweep["jobs"], sweep["winner"] = [], [], None

        edit("s/sweep.json", plant)
        assert main(["resume", "s"]) == 2 and not Path("other").exists()

    def test_a_run_that_lies_in_wait_for_a_new_job_is_not_run(self, theirs):
        theirs(*KINDS["plugins"])
        edit("theirs/run.json", lambda record: record.update(status="interrupted"))
        assert main(["-m", *TOY, "run_dir=s"]) == 0
        shutil.move("theirs", "s/001_seed=1")
        assert main(["resume", "s", "seed=0,1"]) == 1 and not has_run()
