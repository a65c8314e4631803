import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from orchestrator.discovery.registry import registry

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# Tests run side by side, and small networks are fastest on one thread.
os.environ["OMP_NUM_THREADS"] = "1"

# Or each of the hundreds of processes that the tests start would compile the sources anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Processes that the tests start find the toy plugins too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent / "site"), os.environ.get("PYTHONPATH")])
)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def only_installed_plugins(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading a file adds its folder
    yield
    registry().registered.clear()
    registry().use_files([])
