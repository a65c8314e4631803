"""Particle worlds: one batched engine, and a short file of rules for each scenario.

The names below are public, for users' own scenarios. None of them imports numba.
"""

from orchestrator_plugins.envs.particles.declaring import scenario_plugin
from orchestrator_plugins.envs.particles.options import ParticleOptions
from orchestrator_plugins.envs.particles.scenario import Scenario
from orchestrator_plugins.envs.particles.worlds import Agent, Body, Worlds

__all__ = ["Agent", "Body", "ParticleOptions", "Scenario", "Worlds", "scenario_plugin"]
