"""Declares ippo and mappo."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from orchestrator import AlgoPlugin, NetworkPlugin, Trait, UserError, hookimpl, option


@dataclass(frozen=True)
class PpoOptions:
    central_critic: ClassVar[bool] = False

    hidden: list[int] = option([64, 64], "Widths of the hidden layers of actors and critics", min=1, max=8192)
    share_weights: bool = option(True, "One actor and one critic for each group, not one of each per agent")
    recurrent: bool = option(False, "Give actors and critics a memory: a GRU after the first hidden layer")
    sequence_steps: int = option(16, "Steps through which the memory's gradient flows", min=1)
    sort_entities: bool = option(False, "Perceptrons see entities nearest first, with distance and direction")
    attention: bool = option(False, "Attend to the entities in an observation; needs an entity layout")
    embedding: int = option(32, "Width of each entity's embedding, with attention", min=1, max=8192)
    network: str | None = option(
        None, "A plugin's network, in front of actors and critics", plugin=NetworkPlugin
    )
    network_options: dict[str, Any] = option({}, "That network's options")
    reward: Literal["own", "team"] = option("own", "Learn from each agent's own reward or the team's mean")
    reward_scale: float = option(1.0, "Rewards are multiplied by this for learning, not in metrics", above=0)
    gamma: float = option(0.99, "Discount per decision", min=0, max=1)
    gae_lambda: float = option(0.95, "0 trusts the critic after one step, 1 only at the end", min=0, max=1)
    lr: float = option(1e-3, "Adam's step size for actors and critics", above=0, max=1e6)
    lr_final: float = option(0.1, "The share of lr that is left at the horizon", min=0, max=1)
    rollout_steps: int = option(128, "Steps of each world between updates", min=1, max=1_000_000)
    epochs: int = option(4, "Passes over each rollout", min=1)
    minibatches: int = option(4, "Gradient steps in each pass", min=1)
    clip_ratio: float = option(0.2, "How far from 1 the ratio of new to old probability may pay", above=0)
    entropy: float = option(0.01, "Weight of the policy's entropy in its objective", min=0)
    noise: float = option(0.6, "First deviation of continuous actions, whose range counts as 2", above=0)
    clip_norm: float | None = option(0.5, "Largest gradient norm of one actor or critic", above=0)
    normalise_observations: bool = option(True, "Standardise observations, except images and entities")
    normalise_values: bool = option(True, "Critics learn standardised returns")

    def __post_init__(self) -> None:
        if self.attention and self.network:
            raise UserError("algo.attention and algo.network each read the whole observation. Choose one.")
        if not self.hidden:
            raise UserError("PPO needs at least one hidden layer, as in 'algo.hidden=[64]'.")


@dataclass(frozen=True)
class MappoOptions(PpoOptions):
    central_critic = True


@hookimpl
def orchestrator_plugins() -> list[AlgoPlugin]:
    learner, policy = f"{__package__}.learner:Ppo", f"{__package__}.policy:PpoPolicy"
    return [
        AlgoPlugin(
            "ippo",
            learner,
            PpoOptions,
            "Independent PPO, whose critics see only their own agent",
            policy=policy,
            handles=set(Trait),
        ),
        AlgoPlugin(
            "mappo",
            learner,
            MappoOptions,
            "PPO with centralised critics (Yu et al., 2022)",
            policy=policy,
            handles=set(Trait) - {Trait.ASYNCHRONOUS},
        ),
    ]
