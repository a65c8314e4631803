"""The built package, away from the checkout. Its dependencies are borrowed from this environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from helpers import ROOT, TINY, record

pytestmark = pytest.mark.slow


def build_wheel(folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def install(source, target):
    options = [
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-compile",
        "--target",
        target,
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)


def run_installed(target, *arguments, status=0, **variables):
    # -S skips the .pth files, through which an editable install would lead back to the checkout.
    path = os.pathsep.join([str(target), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", "-m", "orchestrator", *arguments]
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    answer = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert answer.returncode == status, answer.stderr
    return answer.stderr if status else answer.stdout


def test_a_wheel_trains_and_caches_its_kernels_though_its_folder_is_read_only(tmp_path):
    install(build_wheel(tmp_path), tmp_path / "site")
    # Root can write anywhere, but no one can make a folder where a file stands.
    for folder in {file.parent for file in Path("site").rglob("*.py")}:
        (folder / "__pycache__").touch()
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home/cache")}
    assert "maddpg: tuned settings" in run_installed(tmp_path / "site", *TINY, "run_dir=a", **home)
    assert record("a")["status"] == "finished"
    trace = run_installed(tmp_path / "site", "eval", "a", NUMBA_DEBUG_CACHE="1", **home)
    assert "data loaded from" in trace and "data saved to" not in trace


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout")
def test_an_install_from_a_git_url_brings_its_plugins_and_presets(tmp_path):
    install(f"git+{ROOT.as_uri()}", tmp_path / "site")
    listed = json.loads(run_installed(tmp_path / "site", "list", "--json"))
    assert {"name": "paper"} in listed["preset"] and listed["broken"] == []
