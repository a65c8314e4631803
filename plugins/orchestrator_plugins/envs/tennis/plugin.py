from dataclasses import dataclass

from orchestrator import EnvPlugin, Trait, hookimpl, option


@dataclass(frozen=True)
class TennisOptions:
    max_steps: int = option(1000, "A rally is cut off after this many steps", min=1)


@hookimpl
def orchestrator_plugins() -> list[EnvPlugin]:
    return [
        EnvPlugin(
            "tennis",
            f"{__package__}.environment:Tennis",
            TennisOptions,
            "Two rackets keep a ball in play; a simulation of Unity's Tennis task",
            # An evaluation lasts as long as its longest rally, so its episodes are played all at once.
            defaults={"eval": {"episodes": 100, "worlds": 1024, "metric": "eval/score"}},
            traits={Trait.CONTINUOUS},
        )
    ]
