"""Declares masac and isac."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from orchestrator import AlgoPlugin, NetworkPlugin, Trait, hookimpl, option


@dataclass(frozen=True)
class SacOptions:
    central_critic: ClassVar[bool] = False

    hidden: list[int] = option([64, 64], "Widths of the hidden layers of actors and critics", min=1, max=8192)
    network: str | None = option(None, "A plugin's network, in front of each actor", plugin=NetworkPlugin)
    network_options: dict[str, Any] = option({}, "That network's options")
    sort_entities: bool = option(False, "Perceptrons see entities nearest first, with distance and direction")
    share_weights: bool = option(
        True, "Agents of a group share an actor and critics, and have none of their own"
    )
    reward: Literal["own", "team"] = option("own", "Learn from each agent's own reward or the team's mean")
    reward_scale: float = option(1.0, "Rewards are multiplied by this for learning, not in metrics", above=0)
    gamma: float = option(0.99, "Discount per step", min=0, max=1)
    lr: float = option(1e-3, "Adam's step size for actors and critics", above=0, max=1e6)
    lr_final: float = option(1.0, "The share of lr that is left at the horizon", min=0, max=1)
    tau: float = option(0.01, "How far the targets follow at each update", above=0, max=1)
    batch_size: int = option(256, "Transitions in an update", min=1, max=1_000_000)
    update_every: float = option(16.0, "Steps, over all worlds, for each update", min=0.01)
    warmup: int = option(2_000, "Steps of random play before the first update", min=0)
    replay_size: int | None = option(
        None, "Transitions kept; null: a million, or as many as fit in 1 GB", min=1
    )
    temperature: float = option(0.1, "What a nat of entropy is worth in reward, at the start", above=0)
    temperature_lr: float = option(3e-3, "Adam's step size for its logarithm; 0 keeps it fixed", min=0, max=1)
    discrete_entropy: float = option(
        0.5, "The entropy to aim at, as a share of that of a uniform choice among those allowed", min=0, max=1
    )
    continuous_entropy: float = option(
        -1.0, "The entropy to aim at for each continuous value, whose range counts as 2", max=0.69
    )
    clip_norm: float | None = option(None, "Largest gradient norm of one actor or critic", above=0)


@dataclass(frozen=True)
class MasacOptions(SacOptions):
    central_critic = True


_FAMILY = {
    "masac": (MasacOptions, "Soft actor-critic with centralised critics (after Haarnoja et al., 2018)"),
    "isac": (SacOptions, "Independent soft actor-critic, whose critics see only their own agent"),
}


@hookimpl
def orchestrator_plugins() -> list[AlgoPlugin]:
    return [
        AlgoPlugin(
            name,
            f"{__package__}.learner:Sac",
            options,
            summary,
            policy=f"{__package__}.policy:SacPolicy",
            handles=set(Trait) - {Trait.ASYNCHRONOUS},
        )
        for name, (options, summary) in _FAMILY.items()
    ]
