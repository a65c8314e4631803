"""Programs that were written against the first release keep working."""

import json
import os
from dataclasses import fields

import pytest
import yaml

from compatibility import public_api
from helpers import rows, run_process
from orchestrator import AlgoPlugin, UserError
from orchestrator.config.composition import compose_run
from orchestrator.config.schema import Choice
from orchestrator.report.runs import flatten

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def test_every_public_name_takes_the_calls_that_it_took(expected):
    today = public_api.names()
    assert expected["names"].keys() - today.keys() == set()
    for name, then in expected["names"].items():
        if then is None:
            continue
        now = {parameter: (kind, required) for parameter, kind, required in today[name]}
        in_order = [parameter for parameter, kind, _ in then if kind in POSITIONAL]
        assert [p for p, (kind, _) in now.items() if kind in POSITIONAL][: len(in_order)] == in_order, name
        assert now.keys() >= {parameter for parameter, _, _ in then}, name
        assert {p for p, (_, required) in now.items() if required} <= {p for p, _, r in then if r}, name


def test_no_base_class_asks_for_more_methods(expected):
    today = public_api.abstract_methods()
    for name, methods in expected["abstract"].items():
        assert set(today.get(name, ())) <= set(methods), name


def test_every_plugin_takes_the_options_that_it_took(expected):
    today = public_api.option_defaults()
    for choice, options in expected["options"].items():
        kind, name = choice.split("=")
        if kind == "algo":
            built = Choice.named(AlgoPlugin, name, options, "algo").options
            kept = [item.name for item in fields(built) if item.name in options]
            assert {key: getattr(built, key) for key in kept} == {key: options[key] for key in kept}
        else:
            assert today[choice].keys() >= options.keys(), choice


def test_every_setting_of_a_run_is_still_there(release):
    then = flatten(yaml.safe_load((release / "maddpg/config.yaml").read_text()))
    assert flatten(compose_run([]).config.to_dict()).keys() >= then.keys()


@pytest.mark.parametrize(
    ("overrides", "hidden", "gumbel"),
    [
        ("algo.width=8 algo.discrete=softmax", [8], "none"),
        ("config=old.yaml", [6], "hard"),
        ("config=old.yaml algo.hidden=[10]", [10], "hard"),
        ("config=new.yaml algo.width=12", [12], "soft"),
        ("config=new.yaml teams.agent.width=14", [14], "soft"),
    ],
)
def test_an_old_name_works_in_any_layer(overrides, hidden, gumbel, tmp_path):
    (tmp_path / "old.yaml").write_text("algo: {name: bicnet, width: 6, discrete: gumbel}")
    (tmp_path / "new.yaml").write_text("algo: {name: bicnet, hidden: [4], gumbel: soft}")
    options = compose_run(["algo=bicnet", *overrides.split()]).config.algo_of("agent").options
    assert (options.hidden, options.gumbel) == (hidden, gumbel)


def test_an_option_under_both_its_names_is_refused():
    with pytest.raises(UserError, match=r"algo.width is an old name of algo.hidden"):
        compose_run(["algo=bicnet", "algo.width=8", "algo.hidden=[8]"])


@pytest.mark.slow
def test_the_example_package_as_it_was_released_resumes_its_run(stored, expected):
    variables = {
        **os.environ,
        "PYTHONPATH": f"{stored('site').absolute()}{os.pathsep}{os.environ['PYTHONPATH']}",
    }
    logged = rows(stored("fishery"))
    scored = run_process("eval", "fishery", "--json", env=variables)
    assert json.loads(scored.stdout)["eval/return"] == pytest.approx(logged[-1]["eval/return"])
    assert run_process("resume", "fishery", "train.steps=96", env=variables).returncode == 0
    theirs = {key: value for key, value in expected["resumed"]["fishery"][-1].items() if key != "time"}
    assert rows("fishery")[-1] == pytest.approx(theirs, rel=1e-4)
