"""The options that all particle scenarios have."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from orchestrator import EnvContext, Environment, EnvPlugin, Trait, option

MAX_BODIES = 1_000


@dataclass(frozen=True)
class ParticleOptions:
    built_in: ClassVar[str | None] = None
    """The scenario's module in `scenarios/`, and its class."""
    traits: ClassVar[frozenset[Trait]] = frozenset({Trait.DISCRETE, Trait.ENTITIES})
    """Under the default options."""
    team_sizes: ClassVar[dict[str, str]] = {}
    supplies: ClassVar[tuple[str, ...]] = ()
    """These two are those of `EnvPlugin`."""

    max_cycles: int = option(25, "Steps in an episode", min=1)
    continuous_actions: bool = option(False, "Five strengths in [0, 1] in place of one of five moves")
    force_actions: bool = option(False, "A move is a plain 2-vector in [-1, 1]; implies continuous actions")
    scenario: str | None = option(None, "Your own rules, as FILE.py:CLASS or MODULE:CLASS", source=True)


@dataclass(frozen=True)
class OwnScenarioOptions(ParticleOptions):
    kwargs: dict[str, Any] = option({}, "Keyword arguments for your scenario's class")


def particle_plugin(name: str, options: type[ParticleOptions], summary: str) -> EnvPlugin:
    # These worlds are so cheap that a batch and an evaluation can be large.
    defaults = {"train": {"worlds": 64}, "eval": {"episodes": 200, "worlds": 1024}}
    traits = options.traits if options.built_in else None
    return EnvPlugin(
        name,
        f"{__package__}.engine:ParticleEnv",
        options,
        summary,
        defaults=defaults,
        traits=traits,
        team_sizes=options.team_sizes,
        supplies=options.supplies,
    )


def scenario_plugin(
    name: str, scenario: type, options: type[ParticleOptions] = ParticleOptions, summary: str = ""
) -> EnvPlugin:
    """Declares `env=NAME` for a subclass of `Scenario`, which is built as `scenario(options)`."""

    def build(chosen: ParticleOptions, context: EnvContext) -> Environment:
        from orchestrator_plugins.envs.particles.engine import ParticleEnv  # imports numba

        return ParticleEnv(chosen, context, scenario)

    return replace(particle_plugin(name, options, summary), factory=build)
