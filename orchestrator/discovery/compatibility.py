"""Whether an algorithm fits a team's task, judged from what both sides declare."""

from collections.abc import Collection

from orchestrator.base.errors import UserError
from orchestrator.contracts.plugin import AlgoPlugin, Trait
from orchestrator.contracts.spec import EnvSpec
from orchestrator.discovery.registry import registry


def traits_of(spec: EnvSpec, team: str) -> set[Trait]:
    groups = spec.teams[team]
    present = {
        Trait.DISCRETE: any(group.actions.branches for group in groups),
        Trait.BRANCHES: any(len(group.actions.branches) > 1 for group in groups),
        Trait.CONTINUOUS: any(group.actions.continuous for group in groups),
        Trait.MASKS: any(group.masked for group in groups),
        Trait.UNEQUAL: len(groups) > 1,
        Trait.ASYNCHRONOUS: not spec.synchronous,
        Trait.ENTITIES: all(group.entities for group in spec.groups),
    }
    return {trait for trait, holds in present.items() if holds}


def misfit(algo: AlgoPlugin, traits: Collection[Trait]) -> str | None:
    """Why the algorithm can't take on a task with these traits, or None if it can."""
    # An entity layout is an offer, which an algorithm is free to ignore.
    if beyond := [
        trait for trait in Trait if trait in traits and trait not in (*algo.handles, Trait.ENTITIES)
    ]:
        return f"it does not handle {' or '.join(beyond)}"
    if missing := [trait for trait in Trait if trait in algo.needs and trait not in traits]:
        return f"it needs {' and '.join(missing)}"
    return None


def require_fit(algo: AlgoPlugin, spec: EnvSpec, team: str, env_name: str) -> None:
    traits = traits_of(spec, team)
    if reason := misfit(algo, traits):
        spaces = ", ".join(str(group.actions) for group in spec.teams[team])
        fitting = [other.name for other in registry().all(AlgoPlugin) if not misfit(other, traits)]
        raise UserError(
            f"algo={algo.name} cannot play team {team!r} of {env_name} (actions: {spaces}): {reason}.\n"
            f"Algorithms that fit: {', '.join(fitting) or 'none that is installed'}."
        )
