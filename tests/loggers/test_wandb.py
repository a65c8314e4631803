"""The real W&B client: offline, and online against the stand-in."""

import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from wandb.proto.wandb_internal_pb2 import Record

import orchestrator
from helpers import ROOT, TINY, record, rows, run_process
from orchestrator.cli import main

BLOCK, HEADER = 32768, 7


def offline_records(run_dir):
    """W&B's file is a LevelDB log: records cut into pieces that never cross a block."""
    (file,) = Path(run_dir).glob("wandb/offline-run-*/*.wandb")
    data, at, pieces, found = file.read_bytes(), HEADER, [], {}
    while at + HEADER <= len(data):
        length, kind = struct.unpack_from("<HB", data, at + 4)
        pieces.append(data[at + HEADER : at + HEADER + length])
        at += HEADER + length
        if -at % BLOCK < HEADER:
            at += -at % BLOCK
        if kind in (1, 4):  # a whole record, or its last piece
            whole, pieces = Record.FromString(b"".join(pieces)), []
            name = whole.WhichOneof("record_type")
            found.setdefault(name, []).append(getattr(whole, name))
    return found


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def as_rows(history):
    """The history as metrics.jsonl has it."""
    kept = [row for row in history if not any(name.startswith("curve") for name in row)]
    return [{"step": row["env_steps"], **{k: v for k, v in row.items() if "/" in k}} for row in kept]


@pytest.mark.slow
@pytest.mark.draws_curves
def test_without_a_key_the_whole_run_is_logged_offline(capsys, monkeypatch, request):
    for name, value in {"PROJECT": "theirs", "NAME": "loses", "TAGS": "a,b", "RUN_GROUP": "g"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    result = orchestrator.run([*TINY, "logger=wandb", "logger.wandb.name=wins", "logger.wandb.notes=n"])
    advice = re.search(r"wandb sync .*", capsys.readouterr().out)[0]
    found = offline_records(result.dir)
    run = found["run"][0]
    assert (run.project, run.display_name, list(run.tags)) == ("theirs", "wins", ["a", "b"])
    assert (run.run_id, run.run_group, run.notes) == (record(result.dir)["id"], "g", "n")
    assert values(run.config.update)["algo"]["hidden"] == [8]
    history = [values(row.item) for row in found["history"]]
    assert as_rows(history) == rows(result.dir) and "image-file" in history[-1].values()
    assert ("*", "env_steps") in [(metric.glob_name, metric.step_metric) for metric in found["metric"]]
    summary = values(item for change in found["summary"] for item in change.update)
    assert summary.items() >= {**result.metrics, "status": "finished"}.items()
    assert found["artifact"][0].type == "model" and found["exit"][0].exit_code == 0

    refusal = run_process("sync", result.dir, "logger=wandb", stdin=subprocess.DEVNULL)
    assert refusal.returncode == 1 and "wandb login" in refusal.stderr
    server = request.getfixturevalue("wandb_server")
    subprocess.run([sys.executable, "-m", *shlex.split(advice)], check=True, timeout=120)
    assert as_rows(server.runs[run.run_id]["history"]) == rows(result.dir)


@pytest.mark.slow
def test_three_seeds_in_one_process_are_three_runs_and_one_is_failed(wandb_server, crash_at):
    orchestrator.run([*TINY, "logger=wandb", "seed=0", "run_dir=0"])
    crash_at(100)
    with pytest.raises(orchestrator.RunFailed):
        orchestrator.run([*TINY, "logger=wandb", "seed=1", "run_dir=1"])
    orchestrator.run([*TINY, "logger=wandb", "seed=2", "run_dir=2"])
    assert list(wandb_server.runs) == [record(seed)["id"] for seed in "012"]
    ends = [(run["exitcode"], run["summary"]["status"]) for run in wandb_server.runs.values()]
    assert ends == [(0, "finished"), (1, "failed"), (0, "finished")]
    secret = wandb_server.key.encode()
    assert not [file for file in Path().rglob("*") if file.is_file() and secret in file.read_bytes()]

    for name, data in wandb_server.uploads.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)
    assert orchestrator.load_policy("policy").step == 400


@pytest.mark.slow
def test_a_resume_continues_the_same_run_and_loses_no_replayed_step(wandb_server, crash_at):
    crash_at(250)
    with pytest.raises(orchestrator.RunFailed):
        orchestrator.run([*TINY, "logger=wandb", "checkpoint.every=200", "run_dir=a"])
    assert main(["resume", "a"]) == 0
    assert list(wandb_server.runs) == [record("a")["id"]]
    (run,) = wandb_server.runs.values()
    local = rows("a")
    assert len({row["step"] for row in local}) == len(local)
    before, after = [r for r in local if r["step"] <= 250], [r for r in local if r["step"] > 200]
    assert as_rows(run["history"]) == before + after and before[-1] == after[0]
    assert run["exitcode"] == 0


@pytest.mark.slow
def test_sync_adds_only_what_the_server_lacks(wandb_server):
    orchestrator.run([*TINY, "run_dir=a"])
    assert main(["resume", "a", "train.steps=480", "logger=wandb"]) == 0
    for _ in range(2):
        answer = run_process("sync", "a", "logger=wandb")
        assert answer.returncode == 0, answer.stderr
    (run,) = wandb_server.runs.values()
    assert sorted(as_rows(run["history"]), key=lambda row: row["step"]) == rows("a")
    assert len(run["history"]) <= len(rows("a")) + 2  # the curve, live and in the first sync


@pytest.mark.slow
def test_the_shipped_sweep_runs_under_a_real_agent(wandb_server, monkeypatch):
    wandb_server.sweep = (ROOT / "examples/wandb_agent.yaml").read_text()
    swept = yaml.safe_load(wandb_server.sweep)["parameters"]
    chosen = {name: own["values"][0] if "values" in own else own["min"] for name, own in swept.items()}
    chosen |= {"train.steps": 200, "train.worlds": 4, "eval.episodes": 2, "checkpoint.policies": True}
    arguments = {name: {"value": value} for name, value in chosen.items()}
    wandb_server.commands = [{"type": "run", "run_id": "agents1", "program": "", "args": arguments}]
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    command = [sys.executable, "-m", "wandb", "agent", "--count", "1", "me/searches/sweep1"]
    agent = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert list(wandb_server.runs) == ["agents1"], agent.stdout + agent.stderr
    (folder,), run = Path("runs").iterdir(), wandb_server.runs["agents1"]
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert {name: config[name.split(".")[0]][name.split(".")[1]] for name in chosen} == chosen
    assert (run["project"], run["sweep"], run["exitcode"]) == ("searches", "sweep1", 0)
    assert run["summary"]["eval/return"] == record(folder)["metrics"]["eval/return"]

    assert main(["resume", str(folder), "train.steps=240"]) == 0
    assert list(wandb_server.runs) == ["agents1"]
    assert (run["project"], run["summary"]["env_steps"]) == ("searches", 240)


@pytest.mark.slow
def test_an_offline_runs_policy_is_uploaded_from_the_run_itself_even_once_that_has_moved(request):
    orchestrator.run([*TINY, "logger=wandb", "run_dir=a[1]"])
    shutil.rmtree(os.environ["WANDB_DATA_DIR"], ignore_errors=True)
    last = "policy/checkpoints/policy-last.safetensors"
    saved = Path("a[1]/checkpoints/policy-last.safetensors").read_bytes()
    server = request.getfixturevalue("wandb_server")

    def uploads_of(folder):
        server.uploads.clear()
        (offline,) = Path(folder).glob("wandb/offline-run-*")
        command = [sys.executable, "-m", "wandb", "sync", "--include-synced", offline]
        subprocess.run(command, check=True, timeout=120)
        return server.uploads

    assert uploads_of("a[1]")[last] == saved
    Path("a[1]").rename("b")
    assert uploads_of("b")[f"files/{last}"] == saved


@pytest.mark.slow
def test_a_run_that_was_deleted_from_the_server_is_sent_under_a_new_id(wandb_server, monkeypatch):
    orchestrator.run([*TINY, "run_dir=a"])
    wandb_server.deleted.add(record("a")["id"])
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "8")  # the client takes the refusal for a passing fault
    answer = run_process("sync", "a", "logger=wandb")
    assert answer.returncode == 0 and "was deleted" in answer.stdout, answer
    ((name, run),) = wandb_server.runs.items()
    assert as_rows(run["history"]) == rows("a") and json.loads(Path("a/wandb.json").read_text())["id"] == name
