"""Declares iql, vdn and qmix."""

from dataclasses import dataclass
from typing import Any, Literal

from orchestrator import AlgoPlugin, NetworkPlugin, Trait, hookimpl, option


@dataclass(frozen=True)
class QOptions:
    hidden: list[int] = option(
        [64, 64], "Widths of the hidden layers of the agents' networks", min=1, max=8192
    )
    network: str | None = option(None, "A plugin's network, in front of each agent's", plugin=NetworkPlugin)
    network_options: dict[str, Any] = option({}, "That network's options")
    sort_entities: bool = option(False, "Perceptrons see entities nearest first, with distance and direction")
    share_weights: bool = option(True, "One network for each group, not one per agent")
    recurrent: bool = option(False, "Give agents a memory, a GRU after the first hidden layer")
    dueling: float | None = option(
        None, "Learn a state's value plus this times each action's advantage; null: values directly", above=0
    )
    normalise_observations: bool = option(False, "Standardise what the agents' networks see")
    reward_scale: float = option(1.0, "Rewards are multiplied by this for learning, not in metrics", above=0)
    gamma: float = option(0.99, "Discount per step", min=0, max=1)
    lr: float = option(1e-3, "Adam's step size", above=0, max=1e6)
    lr_final: float = option(1.0, "The share of lr that is left at the horizon", min=0, max=1)
    tau: float = option(0.01, "How far the targets follow at each update", above=0, max=1)
    batch_size: int = option(
        256,
        "Transitions in an update; if recurrent, whole episodes that hold about as many",
        min=1,
        max=1_000_000,
    )
    update_every: float = option(16.0, "Steps, over all worlds, for each update", min=0.01)
    warmup: int = option(2_000, "Steps before the first update", min=0)
    replay_size: int | None = option(
        None, "Transitions kept; null: a million, or as many as fit in 1 GB", min=1
    )
    epsilon: float = option(1.0, "The chance that an agent acts at random, at the start", min=0, max=1)
    epsilon_final: float = option(0.05, "The share of epsilon that is left after its decay", min=0, max=1)
    epsilon_decay: float = option(0.2, "The share of the horizon over which epsilon falls", min=0, max=1)
    clip_norm: float | None = option(None, "Largest gradient norm", above=0)

    def __post_init__(self) -> None:
        if self.recurrent and not self.hidden:
            raise ValueError("algo.recurrent=true needs at least one hidden layer, as in 'algo.hidden=[64]'.")


@dataclass(frozen=True)
class IqlOptions(QOptions):
    reward: Literal["own", "team"] = option("own", "Learn from each agent's own reward or the team's mean")


@dataclass(frozen=True)
class QmixOptions(QOptions):
    mixer_width: int = option(32, "Units in the mixer's hidden layer", min=1, max=1024)
    mixer_hidden: list[int] = option(
        [64], "Widths of the hidden layers of the network that makes the mixer's weights", min=1, max=8192
    )


_FAMILY = {
    "iql": (IqlOptions, "Independent double Q-learning"),
    "vdn": (QOptions, "Q-learning for a team, whose value is the sum of its agents' (Sunehag et al., 2017)"),
    "qmix": (QmixOptions, "The same with a monotonic mixer that sees the state (Rashid et al., 2018)"),
}


@hookimpl
def orchestrator_plugins() -> list[AlgoPlugin]:
    return [
        AlgoPlugin(
            name,
            f"{__package__}.learner:QLearner",
            options,
            summary,
            policy=f"{__package__}.policy:GreedyPolicy",
            handles={Trait.DISCRETE, Trait.BRANCHES, Trait.MASKS, Trait.UNEQUAL},
        )
        for name, (options, summary) in _FAMILY.items()
    ]
