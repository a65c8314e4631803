"""Train a population; then, stage by stage, select the fittest sets, pair them up and fine-tune the pairs."""

from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString

from orchestrator import RunResult, WorkflowContext
from orchestrator_plugins.workflows.epc.plugin import EpcOptions
from orchestrator_plugins.workflows.epc.stages import Stage, evolving_teams, pairings, plan

Games = dict[str, list[str]]


def curriculum(
    options: EpcOptions, context: WorkflowContext
) -> Generator[Games, Mapping[str, RunResult], str]:
    teams = evolving_teams(context)
    stages = plan(options, context, len(teams))
    context.check(stages[-1].overrides)
    total = sum(stage.games for stage in stages)
    context.say("\n".join([f"The plan, {total} in all:", *(f"  {stage}" for stage in stages)]))

    parents: list[list[str]] = [[] for _ in range(options.population)]
    for stage in stages:
        games = _games(stage, parents, context.config["seed"])
        results = yield games
        ranking = context.compete(f"stage{stage.number}", list(games), options.test_episodes)
        context.say(_standings(stage, {team: ranking[team] for team in teams}))
        if stage is not stages[-1]:
            fittest = {team: [results[name].dir for name in ranking[team]] for team in teams}
            parents = [
                [
                    _mix(team, [fittest[team][rank] for rank in pair])
                    for team, pair in zip(teams, game, strict=True)
                ]
                for game in pairings(options, len(teams))
            ]
    return "\n".join(f"The winner as {team}: {results[next(iter(ranking[team]))].dir}" for team in teams)


def _games(stage: Stage, parents: Sequence[Sequence[str]], seed: int) -> Games:
    """Seeds are drawn, not counted up, so that curricula with neighbouring seeds share no game."""
    seeds = np.random.SeedSequence([seed, stage.number]).generate_state(len(parents))
    return {
        f"stage{stage.number}-game{index}": [*stage.overrides, *own, f"seed={seeds[index]}"]
        for index, own in enumerate(parents)
    }


def _mix(team: str, runs: Sequence[Path]) -> str:
    return f"init.mix.{team}=[{','.join(QuotedString(str(run), Quote.single).with_quotes() for run in runs)}]"


def _standings(stage: Stage, ranking: Mapping[str, Mapping[str, float]]) -> str:
    lines = [f"Fitness after stage {stage.number}:"]
    for team, ranked in ranking.items():
        listed = (f"{name.partition('-')[2]} {fitness:.4g}" for name, fitness in ranked.items())
        lines.append(f"  {team}: {', '.join(listed)}")
    return "\n".join(lines)
