from dataclasses import dataclass
from typing import Literal

from orchestrator import AlgoPlugin, Trait, hookimpl, option


@dataclass(frozen=True)
class BicnetOptions:
    width: int = option(64, "Units in each layer; the two-way LSTM has half for each way", min=2, max=4096)
    reward_scale: float = option(1.0, "Rewards are multiplied by this for learning, not in metrics", above=0)
    gamma: float = option(0.99, "Discount per step", min=0, max=1)
    lr: float = option(1e-3, "Adam's step size for the actor and the critic", above=0, max=1e6)
    lr_final: float = option(1.0, "The share of lr that is left at the horizon", min=0, max=1)
    tau: float = option(0.01, "How far the targets follow at each update", above=0, max=1)
    batch_size: int = option(256, "Transitions in an update", min=1, max=1_000_000)
    update_every: float = option(16.0, "Steps, over all worlds, for each update", min=0.01)
    warmup: int = option(2_000, "Steps before the first update", min=0)
    random_warmup: bool = option(True, "Act uniformly at random in the warm-up, not by the untrained actor")
    replay_size: int | None = option(None, "Steps kept; null: a million, or as many as fit in 1 GB", min=1)
    discrete: Literal["gumbel", "softmax"] = option(
        "gumbel", "Draw one-hot actions, or play the likeliest and show the critic the probabilities"
    )
    noise: float = option(0.2, "Gaussian noise on continuous actions, whose range counts as 2", min=0)
    noise_final: float = option(1.0, "The share of that noise that is left at the horizon", min=0, max=1)
    huber: float | None = option(None, "Critic errors beyond this cost linearly, by Huber's loss", above=0)
    predict_observation: float = option(0.0, "Weight of the actor's error on its next observation", min=0)
    predict_reward: float = option(0.0, "Weight of the critic's error on the team's reward", min=0)
    logit_penalty: float = option(1e-3, "Weight of the actor's mean squared outputs in its loss", min=0)
    entropy: float = option(0.0, "Weight of the bonus for the entropy of discrete actions", min=0)
    weight_penalty: float = option(0.0, "Weight of the summed norms of the actor's tensors", min=0)
    clip_norm: float | None = option(None, "Largest gradient norm of the actor, and of the critic", above=0)


@dataclass(frozen=True)
class RecurrentOptions(BicnetOptions):
    memory: int = option(32, "Units in the LSTM over time", min=1, max=4096)
    batch_size: int = option(
        1024, "An update takes as many whole episodes as hold about this many steps", min=1, max=1_000_000
    )
    update_every: float = option(64.0, "Steps, over all worlds, for each update", min=0.01)
    tau: float = option(0.04, "How far the targets follow at each update", above=0, max=1)


_FAMILY = {
    "bicnet": (BicnetOptions, "One actor and one critic for a team, with LSTMs across its agents"),
    "bicnet_recurrent": (RecurrentOptions, "The same with an LSTM over time, trained on whole episodes"),
}


@hookimpl
def orchestrator_plugins() -> list[AlgoPlugin]:
    return [
        AlgoPlugin(
            name,
            f"{__package__}.learner:Bicnet",
            options,
            summary,
            policy=f"{__package__}.policy:TeamPolicy",
            handles=set(Trait) - {Trait.ASYNCHRONOUS},
        )
        for name, (options, summary) in _FAMILY.items()
    ]
