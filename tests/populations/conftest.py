import pytest

import orchestrator
from helpers import SMALL_ATTENTION


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives the folder of a tiny grassland run with these overrides, which is trained only once."""
    folder, runs = tmp_path_factory.mktemp("trained"), {}

    def run(name, *overrides):
        if name not in runs:
            options = [o for o in SMALL_ATTENTION if "algo=maddpg" not in overrides or "embedding" not in o]
            orchestrator.run(
                ["env=grassland", *options, "train.steps=60", *overrides, f"run_dir={folder / name}"]
            )
            runs[name] = overrides
        assert runs[name] == overrides
        return str(folder / name)

    return run
