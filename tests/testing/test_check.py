"""The verb, the function, and the checks of loggers."""

import threading
from pathlib import Path

import pytest

from orchestrator import Logger, LoggerPlugin, UserError
from orchestrator.cli import main
from orchestrator.config.schema import Choice
from orchestrator.discovery.registry import registry
from orchestrator.testing import check
from orchestrator.testing.loggers import LoggerChecks, sample_run
from orchestrator.testing.verdicts import run_checks

LOCAL = """
from orchestrator import EnvPlugin, Logger, LoggerPlugin, hookimpl
from toys.envs import Counter, CounterOptions

class Forgetful(Counter):
    def load_state_dict(self, state):
        pass

class Last(Logger):
    def __init__(self, options, run):
        pass

    def end(self, status, summary):
        summary["eval/return"]

@hookimpl
def orchestrator_plugins():
    return [EnvPlugin("forgetful", Forgetful, CounterOptions), LoggerPlugin("last", Last)]
"""


@pytest.fixture
def local_file(monkeypatch):
    monkeypatch.setattr(registry(), "files", [])
    Path("mine.py").write_text(LOCAL)
    return "plugins=[mine.py]"


def test_the_verb_shows_each_check_of_the_named_plugin_only(capsys):
    assert main(["check", "env=counter"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["env=counter", "  passed  spec"]
    assert "  skipped masks: no group is masked" in lines
    assert lines[-1] == "9 passed, 0 failed, 4 skipped"


def test_the_verb_exits_with_1_on_a_failure_and_uses_the_options(local_file, capsys):
    assert main(["check", local_file, "env=forgetful"]) == 1
    assert "  failed  saving and loading: " in capsys.readouterr().out
    assert main(["check", local_file, "env=forgetful", "env.can_save=false"]) == 0


def test_the_function_lists_every_failure_and_leaves_no_files(local_file):
    with pytest.raises(AssertionError) as raised:
        check([local_file, "env=forgetful", "logger=last"])
    first, second = str(raised.value).splitlines()
    assert first.startswith("env=forgetful, saving and loading: ")
    assert second.startswith("logger=last, a failed run: mend end (mine.py:14)")
    assert {file.name for file in Path().iterdir()} <= {"mine.py", "__pycache__"}


def test_a_config_file_names_plugins_too(local_file):
    Path("mine.yaml").write_text("plugins: [mine.py]\nenv: forgetful\n")
    with pytest.raises(AssertionError, match="env=forgetful"):
        check(["config=mine.yaml"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "Name what to check"),
        (["env=countr"], "Did you mean env=counter"),
        (["env=counter", "env.limt=3"], "Did you mean env.limit"),
        (["env=gymnasium"], "env.id"),
    ],
)
def test_bad_overrides_are_the_users_error(overrides, message):
    with pytest.raises(UserError, match=message):
        check(overrides)


class Notebook(Logger):
    fault = None

    def __init__(self, options, run):
        self.run = run
        if self.fault == "no resume" and run.step:
            raise FileExistsError("notes")
        if self.fault == "no sync" and run.syncing:
            raise FileExistsError("notes")

    def metrics(self, step, values):
        if self.fault == "expects evaluations":
            values["eval/return"]

    def media(self, step, name, path):
        if self.fault == "removes pictures":
            path.unlink(missing_ok=True)

    def end(self, status, summary):
        if self.fault == "expects a policy":
            self.run.policy_files()[0]


class Misspelt(Logger):
    def __init__(self, options, run):
        pass

    def metric(self, step, values):
        pass


def faulty(fault, **attributes):
    return type("Faulty", (Notebook,), {"fault": fault, **attributes})


@pytest.fixture(scope="module")
def run():
    with sample_run() as folder:
        yield folder


@pytest.mark.parametrize(
    ("logger", "failing"),
    [
        (faulty(None), []),
        (Misspelt, ["a whole run"]),
        (faulty("expects evaluations"), ["a whole run"]),
        (faulty("no resume"), ["a resumed run"]),
        (faulty("no sync"), ["sync"]),
        (faulty("expects a policy"), ["a failed run"]),
        (faulty(None, lock=threading.Lock()), ["a process of its own"]),
        (faulty("removes pictures"), ["the run's files"]),
    ],
)
def test_a_loggers_fault_fails_its_own_check(logger, failing, run):
    run.curve_file.touch()
    plugin = LoggerPlugin("notebook", logger)
    checks = LoggerChecks(Choice(plugin, plugin.options()), run)
    assert [each.check for each in run_checks("", checks.all()) if each.status == "failed"] == failing
