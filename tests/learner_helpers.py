"""Learners to look inside, trained without a run directory."""

import torch

from orchestrator.config.composition import compose_run
from orchestrator.training.assembly import build_env, build_learners
from orchestrator.training.interaction import Interaction

NO_UPDATES = "algo.warmup=1000000"


def interaction_after(turns, *overrides, horizon=10**9):
    """Each of the overrides may hold several, with spaces between."""
    torch.manual_seed(0)
    config = compose_run(" ".join(overrides).split()).config
    env = build_env(config, "train", None)
    interaction = Interaction(env, build_learners(config, env, horizon), seed=0)
    for _ in range(turns):
        interaction.turn()
    return interaction


def after_turns(turns, *overrides, horizon=10**9):
    return interaction_after(turns, *overrides, horizon=horizon).learners["agent"]
