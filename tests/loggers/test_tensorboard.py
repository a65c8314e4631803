"""Event files, read back by TensorBoard itself."""

import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import orchestrator
from helpers import TINY, rows
from orchestrator.cli import main


def assert_shows_the_run(folder):
    events = EventAccumulator(f"{folder}/tensorboard").Reload()
    shown = {key: [(e.step, e.value) for e in events.Scalars(key)] for key in events.Tags()["scalars"]}
    local = rows(folder)
    names = {name for row in local for name in row} - {"step"}
    assert shown == {n: [(row["step"], pytest.approx(row[n])) for row in local if n in row] for n in names}
    assert events.Images("curve")[-1].encoded_image_string == Path(folder, "curve.png").read_bytes()
    assert b"name: maddpg" in events.Tensors("config")[-1].tensor_proto.string_val[0]
    assert b"status: finished" in events.Tensors("summary")[-1].tensor_proto.string_val[0]


@pytest.mark.draws_curves
def test_each_step_shows_once_after_a_resume_and_after_a_sync(crash_at):
    crash_at(250)
    with pytest.raises(orchestrator.RunFailed):
        orchestrator.run([*TINY, "logger=tensorboard", "checkpoint.every=200", "run_dir=a"])
    assert main(["resume", "a"]) == 0
    assert_shows_the_run("a")
    assert main(["sync", "a", "logger=tensorboard"]) == 0
    assert_shows_the_run("a")


def test_without_the_extra_the_run_is_refused_with_the_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert main([*TINY, "logger=tensorboard", "run_dir=a"]) == 2
    assert "pip install tensorboard" in capsys.readouterr().err and not Path("a").exists()
