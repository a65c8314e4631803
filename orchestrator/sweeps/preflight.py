"""Builds what each run would build, so that a sweep is refused before its first run and not in its last."""

import json
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace

from orchestrator.base.errors import UserError
from orchestrator.base.machine import MemoryBudget, require_device
from orchestrator.config.schema import RunConfig
from orchestrator.discovery.registry import REGISTERED, registry
from orchestrator.play.assembly import build_env, build_learners, require_playable
from orchestrator.play.episodes import deciding_metric
from orchestrator.play.randomness import seeded_global_streams
from orchestrator.training.goal import Goal
from orchestrator.training.warm_start import warm_start


@dataclass
class Needs:
    """The most that any one run asks for."""

    memory: int = 0
    threads: int = 1
    gpu: bool = False
    metric: str | None = None
    """What decides the best policy in the last run that was checked."""


def preflight(configs: Iterable[tuple[str, RunConfig]], here: bool) -> Needs:
    """Each config comes with a label for errors. `here` says that the runs will use this machine."""
    needs, seen = Needs(), set()
    for label, config in configs:
        if (key := json.dumps({**config.to_dict(), "seed": 0, "logger": {}})) not in seen:
            seen.add(key)
            try:
                _check(config, here, needs)
            except UserError as error:
                raise UserError(f"With {label}: {error}" if label else str(error)) from error
    return needs


def _check(config: RunConfig, here: bool, needs: Needs) -> None:
    for plugin in config.chosen_plugins():
        if registry().origin(plugin).version == REGISTERED:
            raise UserError(
                f"{plugin.kind}={plugin.name} is registered in this process alone, and each run has its own. "
                "Put it into a file, and name that with plugins=[FILE]."
            )
    if here:
        require_device(config.device)
    needs.threads, needs.gpu = max(needs.threads, config.threads), needs.gpu or config.device != "cpu"
    on_cpu = replace(config, device="cpu")
    with seeded_global_streams(0, "cpu"), closing(build_env(on_cpu, "train", None)) as env:
        require_playable(config, env.spec)
        needs.metric = deciding_metric(config, env.spec)
        Goal(config, env.spec)
        if here and config.device == "cpu":
            memory = MemoryBudget("cpu")
            warm_start(config, env.spec, build_learners(config, env, 1, memory), warn=lambda text: None)
            needs.memory = max(needs.memory, memory.reserved)
