from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from orchestrator import AlgoPlugin, NetworkPlugin, Trait, hookimpl, option


@dataclass(frozen=True)
class DdpgOptions:
    critic: ClassVar[str]

    hidden: list[int] = option([64, 64], "Widths of the hidden layers of actors and critics", min=1, max=8192)
    leak: float = option(0.0, "Slope of their ReLUs below zero, which keeps units from dying", min=0, max=1)
    network: str | None = option(None, "A plugin's network, in front of each actor", plugin=NetworkPlugin)
    network_options: dict[str, Any] = option({}, "That network's options")
    share_weights: bool = option(True, "One actor for each group and one critic, not one of each per agent")
    sort_entities: bool = option(False, "Perceptrons see entities nearest first, with distance and direction")
    reward: Literal["own", "team"] = option("own", "Learn from each agent's own reward or the team's mean")
    reward_scale: float = option(1.0, "Rewards are multiplied by this for learning, not in metrics", above=0)
    gamma: float = option(0.99, "Discount per step", min=0, max=1)
    lr: float = option(1e-3, "Adam's step size for actors and critics", above=0, max=1e6)
    lr_final: float = option(1.0, "The share of lr that is left at the horizon", min=0, max=1)
    fine_tune: float = option(
        1.0,
        "The share of lr for a run that starts from others' weights; below 1, it is eased in",
        above=0,
        max=1,
    )
    tau: float = option(0.01, "How far the targets follow at each update", above=0, max=1)
    batch_size: int = option(256, "Transitions in an update", min=1, max=1_000_000)
    update_every: float = option(16.0, "Steps, over all worlds, for each update", min=0.01)
    warmup: int = option(2_000, "Steps before the first update", min=0)
    random_warmup: bool = option(True, "Act uniformly at random in the warm-up, not by the untrained actors")
    replay_size: int | None = option(
        None, "Transitions kept; null: a million, or as many as fit in 1 GB", min=1
    )
    sized_for: int | None = option(
        None, "With n times this many agents, batch_size, update_every, warmup and replay_size are 1/n", min=1
    )
    gumbel: Literal["hard", "soft"] = option(
        "hard", "Critics see discrete actions one-hot, or as relaxed samples"
    )
    noise: float = option(0.2, "Exploration noise on continuous actions, whose range counts as 2", min=0)
    noise_final: float = option(1.0, "The share of that noise that is left at the horizon", min=0, max=1)
    noise_kind: Literal["gaussian", "ou"] = option(
        "gaussian", "Independent draws, or an Ornstein-Uhlenbeck process"
    )
    ou_theta: float = option(0.15, "How far that process returns towards zero at each step", above=0, max=1)
    logit_penalty: float = option(1e-3, "Weight of the actors' mean squared outputs in their loss", min=0)
    signalling: float = option(
        0.0,
        "Bonus for discrete actions that tell of the observation, in the first quarter of the horizon",
        min=0,
    )
    huber: float | None = option(None, "Critic errors beyond this count linearly, not squared", above=0)
    clip_norm: float | None = option(None, "Largest gradient norm of one agent's network", above=0)
    clip_per_tensor: bool = option(False, "Apply clip_norm to each weight tensor by itself")
    copy_targets: bool = option(True, "Targets start as copies, not with random weights of their own")
    twin_critics: bool = option(False, "Two critics, of which the lower gives the target")
    policy_delay: int = option(1, "Critic updates for each update of the actors and the targets", min=1)
    target_noise: float = option(
        0.0, "Noise on the targets' continuous actions, cut off at 2.5 times this", min=0
    )


@dataclass(frozen=True)
class JointOptions(DdpgOptions):
    critic = "joint"

    pooled_critic: bool = option(
        False, "With shared weights and the team's reward, the critic averages over each group's agents"
    )


@dataclass(frozen=True)
class LocalOptions(DdpgOptions):
    critic = "local"


@dataclass(frozen=True)
class Td3Options(JointOptions):
    twin_critics: bool = option(True, "Two critics, of which the lower gives the target")
    policy_delay: int = option(2, "Critic updates for each update of the actors and the targets", min=1)
    target_noise: float = option(
        0.2, "Noise on the targets' continuous actions, cut off at 2.5 times this", min=0
    )


@dataclass(frozen=True)
class MeanFieldOptions(DdpgOptions):
    critic = "mean_field"

    global_state: bool = option(False, "Critics also see the global state, or all observations")


@dataclass(frozen=True)
class AttentionOptions(DdpgOptions):
    critic = "attention"

    hidden: list[int] = option([64], "Widths of the hidden layers that follow the attention", min=1, max=8192)
    embedding: int = option(32, "Width of each entity's embedding", min=1, max=8192)
    nearest: int | None = option(6, "Attend to only this many of each kind of entity; null: all", min=1)
    spacing: bool = option(True, "Tell how near each entity is to the others, as against the observer")

    def __post_init__(self) -> None:
        if self.network or self.sort_entities:
            chosen = "network" if self.network else "sort_entities"
            raise ValueError(f"att_maddpg has a network of its own. Use maddpg with algo.{chosen}.")


_FAMILY = {
    "maddpg": (JointOptions, "Decentralised actors with centralised critics (Lowe et al., 2017)"),
    "ddpg": (LocalOptions, "Independent learners, whose critics see only their own agent"),
    "matd3": (Td3Options, "MADDPG with twin critics, delayed actors and smoothed targets"),
    "mean_field": (MeanFieldOptions, "MADDPG whose critics see only the mean of the others' actions"),
    "att_maddpg": (AttentionOptions, "MADDPG with attention, whose weights play at any number of agents"),
}


@hookimpl
def orchestrator_plugins() -> list[AlgoPlugin]:
    return [
        AlgoPlugin(
            name,
            f"{__package__}.learner:Ddpg",
            options,
            summary,
            policy=f"{__package__}.policy:ActorPolicy",
            handles=set(Trait) - {Trait.ASYNCHRONOUS},
            needs={Trait.ENTITIES} if options is AttentionOptions else (),
            resizable=options is AttentionOptions,
        )
        for name, (options, summary) in _FAMILY.items()
    ]
