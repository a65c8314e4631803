"""What the process of a sweep's run is given."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest

from cluster_helpers import SHORT, errors_of, task
from orchestrator.sweeps.cluster import cluster_launcher
from orchestrator.sweeps.local import LocalLauncher

PROBE = """
import json, os, pathlib
from orchestrator import hookimpl

@hookimpl
def orchestrator_run_start(run):
    seen = {
        "null_stdin": os.path.samestat(os.fstat(0), os.stat(os.devnull)),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }
    (run.dir / "seen.json").write_text(json.dumps(seen))
"""


def seen_under(launcher, *names):
    Path("probe.py").write_text(PROBE)
    with closing(launcher):
        launcher.start([task(name, [*SHORT, "plugins=[probe.py]"]) for name in names])
        assert errors_of(launcher, len(names)) == dict.fromkeys(names)
    return [json.loads(Path("sweep", name, "seen.json").read_text()) for name in names]


@pytest.mark.slow
def test_its_standard_input_is_not_the_pipe_that_a_thread_waits_on():
    (seen,) = seen_under(LocalLauncher(1), "a")
    assert seen["null_stdin"]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="submitit_local needs it")
def test_submitit_local_spreads_runs_over_the_users_own_gpus(monkeypatch):
    pytest.importorskip("submitit", reason="needs the slurm extra")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    options = ["hydra/launcher=submitit_local", "hydra.launcher.gpus_per_node=1"]
    seen = seen_under(cluster_launcher(options, Path("sweep"), 2), "a", "b")
    assert [own["gpus"] for own in seen] == ["5", "GPU-7"]


@pytest.mark.parametrize(("device", "gpus"), [("cuda", ["7"]), ("cuda:0", ["5", "7"]), ("cpu", None)])
def test_a_local_job_on_cuda_gets_a_gpu_without_asking(device, gpus, monkeypatch):
    pytest.importorskip("submitit", reason="needs the slurm extra")
    from orchestrator.sweeps.cluster.queues import LocalQueue

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert LocalQueue({"timeout_min": 60}).gpus_for(device, busy=["5"]) == gpus
