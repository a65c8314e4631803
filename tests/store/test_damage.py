"""Damaged runs: one verdict in every verb, and nothing that is left gets worse."""

import csv
import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import orchestrator
from helpers import TINY, assert_same_run, record, rows
from orchestrator.cli import main

RUN = [*TINY, "env.max_cycles=5", "train.horizon=440", "checkpoint.every=200", "checkpoint.policies=true"]
CHECKPOINTS = [f"{kind}-000000000{step}" for kind in ("state", "replay", "policy") for step in (200, 400)]
FILES = ["config.yaml", "run.json", "spec.json", "metrics.jsonl", "train.log"]
FILES += [f"checkpoints/{name}.safetensors" for name in (*CHECKPOINTS, "policy-last", "policy-best")]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return orchestrator.run([*RUN, f"run_dir={tmp_path_factory.mktemp('whole') / 'a'}"]).dir


@pytest.fixture(scope="module")
def longer(whole, tmp_path_factory):
    copy = shutil.copytree(whole, tmp_path_factory.mktemp("longer") / "a")
    assert main(["resume", str(copy), "train.steps=440"]) == 0
    return copy


@pytest.fixture
def run(whole):
    return Path(shutil.copytree(whole, "a"))


@pytest.fixture
def command(capsys, monkeypatch):
    """Gives the exit status, standard output and standard error."""
    monkeypatch.setattr("orchestrator.report.figures.draw", lambda *_: [])

    def call(line):
        capsys.readouterr()
        return main(line.split()), *capsys.readouterr()

    return call


def cut(file, share):
    """None removes it."""
    file.unlink() if share is None else file.write_bytes(
        file.read_bytes()[: int(share * file.stat().st_size)]
    )


def contents(folder, pattern="**/*"):
    return {file.relative_to(folder): file.read_bytes() for file in folder.glob(pattern) if file.is_file()}


@pytest.mark.slow
@settings(max_examples=14, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(
        st.sampled_from(FILES), st.sampled_from([None, 0]) | st.floats(0.01, 0.99), min_size=1, max_size=3
    )
)
@example({"metrics.jsonl": 0.5})
@example({"config.yaml": 0.9})
@example({"run.json": None})
@example({"spec.json": 0, FILES[-2]: 0.5})
@example({FILES[6]: 0.5})
@example({FILES[6]: None, FILES[7]: None})
def test_every_verb_gives_a_right_answer_or_a_clear_refusal(whole, longer, command, damage):
    score = rows(whole)[-1]["eval/return"]

    def answers(line):
        """What it printed, or None if it refused."""
        status, out, err = command(line)
        assert "Traceback" not in err
        assert status == 0 or (
            status in (1, 2) and err.startswith(("Error: ", "Warning: ")) and "Error: " in err
        ), err
        assert contents(run, "checkpoints/policy-*").items() >= intact.items(), line
        return None if status else out

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        run = Path(shutil.copytree(whole, "a"))
        for name, share in damage.items():
            cut(run / name, share)
        intact = {
            name: data
            for name, data in contents(whole, "checkpoints/policy-*").items()
            if str(name) not in damage
        }

        for mended in (False, True):
            (row,) = json.loads(answers("status a --json") or '[{"status": "damaged"}]')
            assert row["status"] == "damaged" or (row["status"], row["steps"], row["score"]) == (
                "finished",
                400,
                score,
            )
            needed = {"config.yaml", "run.json", "spec.json", "metrics.jsonl", *FILES[-2:]}
            assert mended or not damage.keys() & needed or row["status"] == "damaged"
            found = {"eval": answers("eval a --json"), "report": answers(f"report a --out report-{mended}")}
            assert found["eval"] is None or json.loads(found["eval"])["eval/return"] == score
            if found["report"]:
                with Path(f"report-{mended}/scores.csv").open() as table:
                    assert [float(each["mean"]) for each in csv.DictReader(table) if each["mean"]] in (
                        [pytest.approx(score)],
                        [],
                    )
            if answers("sync a logger=journal"):
                assert (
                    json.loads((run / "journal.jsonl").read_text().splitlines()[-1])[2]["eval/return"]
                    == score
                )
            assert row["status"] == "damaged" or None not in found.values()
            if mended:
                break
            answers("render a --episodes 1")
            answers("compete a random --episodes 2")
            for name, overrides in {"b": "init.run=a", "c": "algo=frozen algo.run=a"}.items():
                if answers(f"config={whole} {overrides} train.steps=4 run_dir={name}"):
                    assert rows(name)[0]["eval/return"] == score
            if answers("resume a"):
                assert rows(run)[-1]["eval/return"] == score
            answers("mend a")

        status, _, _ = command("resume a train.steps=440")
        assert status in (0, 2)
        if status == 0:
            assert rows(run)[-1] == rows(longer)[-1]


def test_a_run_without_its_states_is_not_trained_over(run, command):
    for file in [*run.glob("checkpoints/state-*"), *run.glob("checkpoints/replay-*")]:
        file.unlink()
    before = contents(run)
    status, _, err = command("resume a train.steps=800")
    assert status == 2 and "no checkpoint left" in err and "config=a init.run=a" in err
    assert contents(run) == before
    assert "finished" in command("status a")[1]
    status, out, _ = command("config=a init.run=a train.steps=4")
    assert status == 0 and "critics start afresh" in out


@pytest.mark.parametrize(("also_lost", "budget"), [("replay-*200.*", ""), ("nothing", "train.steps=300")])
def test_it_goes_back_to_an_older_checkpoint_only_if_it_will_come_to_the_same_place(
    run, command, also_lost, budget
):
    for file in [*run.glob("checkpoints/state-*400.*"), *run.glob(f"checkpoints/{also_lost}")]:
        file.unlink()
    before = contents(run)
    status, _, err = command(f"resume a {budget}")
    assert status == 2 and "its newest checkpoint is of step 200" in err
    assert contents(run) == before


def test_cut_metrics_have_one_verdict_and_a_way_to_mend_them(run, whole, command):
    cut(run / "metrics.jsonl", 0.5)
    left = (run / "metrics.jsonl").read_text().splitlines()[:-1]
    last = json.loads(left[-1])["step"]
    for line in ("status a", "sync a logger=journal", "resume a", "report a", "eval a"):
        status, *printed = command(line)
        assert f"has rows up to step {last}, and the run logged up to 400" in "".join(printed), line
        assert (status == 0) == (line in ("status a", "eval a")), line
    assert (
        "eval, render, compete and init.run" in command("status a")[1] and "mend a" in command("status a")[1]
    )
    assert command("mend a")[0] == 0
    assert (run / "metrics.jsonl").read_text().splitlines()[:-1] == left
    assert rows(run)[-1]["eval/return"] == rows(whole)[-1]["eval/return"]
    assert f"between steps {last} and 400 are lost" in command("report a")[1]
    assert command("sync a logger=journal")[0] == command("resume a train.steps=440")[0] == 0


def test_a_garbled_line_among_the_metrics_is_named_by_all_that_read_them(run, command):
    steps, lines = [row["step"] for row in rows(run)], (run / "metrics.jsonl").read_text().splitlines()
    (run / "metrics.jsonl").write_text("\n\n".join(lines) + "\n")  # blank lines lose nothing
    assert "lost" not in "".join(command("report a")[1:])
    lines[1] = lines[1][:20] + "\0\0\0"
    (run / "metrics.jsonl").write_text("\n".join(lines) + "\n")
    loss = f"between steps {steps[0]} and {steps[2]} are lost"
    for line in ("report a", "sync a logger=journal"):
        status, *printed = command(line)
        assert status == 0 and loss in "".join(printed), line
    with pytest.warns(UserWarning, match=loss):
        orchestrator.load_runs(run)


def test_mend_writes_lost_policies_and_the_spec_again_and_removes_nothing(run, whole, command):
    cut(run / "spec.json", None)
    cut(run / "checkpoints/policy-last.safetensors", 0.5)
    cut(run / "checkpoints/policy-best.safetensors", None)
    remains = (run / "checkpoints/policy-last.safetensors").read_bytes()
    assert command("mend a")[0] == 0
    assert_same_run(run, whole)
    assert (run / "spec.json").read_text() == (whole / "spec.json").read_text()
    assert (run / "checkpoints/policy-last.safetensors.damaged").read_bytes() == remains


@pytest.mark.slow
@pytest.mark.parametrize("line", ["resume a", "eval a", "status a", "report a", "config=a", "mend a"])
def test_a_config_that_is_cut_off_is_called_damaged(run, command, line):
    text = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(text[: text.index("train:")])
    status, *printed = command(line)
    assert "config.yaml is cut short" in "".join(printed) and (status == 0) == (line == "status a")


def test_a_copy_of_half_a_folder_is_damaged_in_a_listing_too(whole, command):
    shutil.copytree(whole, "runs/a", ignore=shutil.ignore_patterns("checkpoints", "run.json"))
    shutil.copytree(whole, "runs/b", ignore=shutil.ignore_patterns("checkpoints"))
    assert [row["status"] for row in json.loads(command("status runs --json")[1])] == ["damaged"] * 2
    assert "b is damaged, yet counts" in command("report runs")[1]
    assert record("runs/b")["status"] == "finished"


def test_a_stored_config_of_nested_anchors_is_damage_and_is_never_built(run, command):
    levels = ["a0: &a0 [x, x]", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12))]
    (run / "config.yaml").write_text("\n".join(levels))
    assert "damaged" in command("status a")[1] and command("report a")[0] == command("eval a")[0] == 2


def test_a_finished_run_stays_finished_if_its_resume_cannot_start(run, command, monkeypatch):
    monkeypatch.setattr("orchestrator.training.lifecycle.build_env", lambda *_, **__: 1 / 0)
    assert command("resume a train.steps=800")[0] == 1
    assert record(run)["status"] == "finished"
