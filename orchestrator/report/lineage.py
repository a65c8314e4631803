"""Who descends from whom in a workflow that holds competitions."""

import re
from dataclasses import dataclass

from orchestrator.store.manifest import Manifest


@dataclass(frozen=True)
class Member:
    """One run's agents of one team."""

    run: str
    stage: str
    """The name of its competition."""
    rank: int
    fitness: float
    parents: tuple[str, ...]


def members(manifest: Manifest) -> dict[str, dict[str, Member]]:
    """By team and run, stage after stage."""
    inits = {job.name: job.config.get("init", {}) for job in manifest.jobs}
    found: dict[str, dict[str, Member]] = {}
    for stage, ranking in manifest.rankings.items():
        for team, ranked in ranking.items():
            earlier = found.setdefault(team, {})
            for rank, (run, fitness) in enumerate(ranked.items(), 1):
                init = inits.get(run, {})
                paths = init.get("mix", {}).get(team) or [init.get("run") or ""]
                # The folder may have come from another system, whose separator is not ours.
                names = [re.split(r"[/\\]", path)[-1] for path in paths]
                parents = tuple(name for name in names if name in earlier and name != run)
                earlier[run] = Member(run, stage, rank, float(fitness), parents)
    return found


def line_of(run: str | None, team: dict[str, Member]) -> set[str]:
    """The run and all its ancestors."""
    line = {run} if run else set()
    for member in reversed(team.values()):
        if member.run in line:
            line.update(member.parents)
    return line
