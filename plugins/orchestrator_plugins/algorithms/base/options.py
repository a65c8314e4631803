"""Options that mean the same in several learners, declared once. It imports no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self, TypeVar

from orchestrator import EncoderOptions, EnvSpec, Group, TaskProfile, UserError, option

_RECURRENT_COST = 3
_SCARCE_STEPS, _MANY_STEPS = 250_000, 1_000_000
_SMALLEST_REPLAY, _VALUES_IN_A_REPLAY = 100_000, 200_000_000
_FEWEST_ROLLOUTS, _FEWEST_SAMPLES, _MOST_EPOCHS = 100, 64, 10
_SMALL_TEAM = 4
_ORDINARY_TEAM = 12  # agents: in a larger one, each step is worth several
_FEWEST_ROWS = 8
_FEWEST_IN_A_HERD = 8  # fewer agents learn to differ by their ids
_SMALL_VIEW = 15 * 15
_STEPS_TO_NARROW_NOISE = 5_000  # for each agent that shares the reward
_CROWD_READS = 200_000  # values in a step, if each agent's critic read all observations
SQUARES_IN_A_CELL = 6  # a GRU, or an LSTM in both directions, has this many times its width squared

T = TypeVar("T")
Role = Literal["critic", "joint"]
"""What reads observations besides the actors: a critic of one agent's, or a network of every agent's."""
_ROLE_INPUTS = {
    "sort_entities": (True, False),
    "normalise_observations": (True, False, None),
    "network": (None,),
}


def inherited(owner: type, name: str, default: T) -> T:
    """Declares an option of a base class again, with its help and limits, and another default.

    Args:
        owner: The options class that has it.
        name: The option.
        default: Its default from here on.
    """
    return redeclared(owner, name, default=default)


def redeclared(owner: type, name: str, **changes: Any) -> Any:
    """That option of `owner`, with other arguments of `option`, such as a `departure`."""
    item: Any = next(item for item in fields(owner) if item.name == name)
    return option(**{"default": item.default_factory(), **item.metadata, **changes})


def weights_between(widths: Sequence[int]) -> int:
    return sum(before * after for before, after in pairwise(widths))


def ramp(value: float, start: float, end: float) -> float:
    """0 up to `start`, 1 from `end` on, and linear in log(value) between them."""
    return math.log(min(max(value, start), end) / start) / math.log(end / start)


def blend(first: float, second: float, weight: float) -> float:
    """Geometrically, from `first` at a weight of 0 to `second` at 1, in two digits."""
    return float(f"{first ** (1 - weight) * second**weight:.2g}")


def abundance(task: TaskProfile) -> float:
    """From 0, where each step must be learnt from several times, to 1, where fresh ones serve better.

    Continuous control goes on gaining from further passes.
    """
    return 0 if task.continuous else ramp(task.steps, _SCARCE_STEPS, _MANY_STEPS)


def is_crowd(task: TaskProfile) -> bool:
    """Whether a critic of all observations side by side would cost far more than it could learn from them."""
    return task.agents > _ORDINARY_TEAM and task.agents * task.observed_values > _CROWD_READS


def is_herd(task: TaskProfile) -> bool:
    """Whether many agents decide, each as a rule on the very same observation as another."""
    return task.agents >= _FEWEST_IN_A_HERD and task.look_alikes >= 1


def _share_of_steps(task: TaskProfile) -> float:
    """Of an ordinary team's steps, the share that holds as many samples for a larger team."""
    return min(1, _ORDINARY_TEAM / task.agents)


def playing_by_samples(task: TaskProfile) -> dict[str, bool]:
    """For a stochastic policy. A herd spreads out by chance, and would move as one if it acted greedily.

    Where many agents share one reward, a short run hardly narrows their Gaussians, and the team learns to
    rely on that noise.
    """
    if task.continuous:
        is_short = task.steps < _STEPS_TO_NARROW_NOISE * task.agents
        needs_noise = task.shared_reward and task.agents >= _FEWEST_IN_A_HERD and is_short
    else:
        needs_noise = is_herd(task)
    return {"eval.deterministic": False} if needs_noise else {}


def unused_unless(condition: object, names: str, reason: str) -> dict[str, str]:
    """For an options class's `unused`: the options `names`, which only count under that condition."""
    return {} if condition else dict.fromkeys(names.split(), reason)


def for_continuous(groups: Sequence[Group], names: str) -> dict[str, str]:
    return unused_unless(any(g.actions.continuous for g in groups), names, "the actions are all discrete")


def for_discrete(groups: Sequence[Group], names: str) -> dict[str, str]:
    return unused_unless(any(g.actions.branches for g in groups), names, "the actions are all continuous")


@dataclass(frozen=True)
class LearnerOptions(EncoderOptions):
    """The options of every built-in learner. A subclass may add to the class variables."""

    help_topic: ClassVar[str] = "rewards and optimiser"
    schedules: ClassVar[tuple[str, ...]] = ("lr",)
    """The options that fall over a run, each to the fraction NAME_final."""
    mixes_teams: ClassVar[bool] = True
    """Whether agents from different runs can each keep their weights in one team."""
    after_cloning: ClassVar[dict[str, Any]] = {
        "normalise_rewards": True,
        "reward_scale": 1.0,
        "fine_tune": 0.5,
    }
    """What a class changes, over any tuned settings, under `init.imitate`. The anchor needs values near 1."""
    input_options = (*EncoderOptions.input_options, "role_inputs", "normalise_rewards")

    share_weights: bool = option(True, "Parameter sharing among the agents of a group")
    reward: Literal["own", "team"] = option("own", "Learn from each agent's own reward, or the team's mean")
    reward_scale: float = option(
        1.0, "Rewards are multiplied by this for learning, not in metrics", above=0, max=1e12
    )
    normalise_rewards: bool = option(
        False, "Standardise value targets by running statistics, before reward_scale"
    )
    gamma: float = option(0.99, "Discount factor", min=0, max=1, search=(0.8, 0.995))
    lr: float = option(1e-3, "Learning rate", above=0, max=1e6, search=(1e-4, 1e-2))
    optimiser: str = option(
        "adam",
        "The optimiser: soap, muon, adam, or any class of torch.optim, such as adamw",
        departure="the {} optimiser",
        published=("adam", "radam", "rmsprop"),
    )
    optimiser_options: dict[str, Any] = option({}, "The optimiser's keyword arguments, such as betas")
    optimiser_epsilon: float = option(
        1e-8, "What the optimiser adds to its denominator", above=0, max=1, advanced=True
    )
    lr_final: float = option(1.0, "Final learning rate, as a fraction of lr; it falls linearly", min=0, max=1)
    fine_tune: float = option(
        1.0, "Multiplies lr in a run with init; below 1, lr is also warmed up", above=0, max=1
    )
    clip_norm: float | None = option(None, "Maximum gradient norm of each agent's network", above=0, max=1e12)
    ignore_inputs: dict[str, list[int]] = option(
        {}, "By group, or state, the places of inputs that the networks do not read, such as time stamps"
    )
    role_inputs: dict[str, dict[str, Any]] = option(
        {},
        "Where a critic of one agent (critic) or of all (joint) has another sort_entities or "
        "normalise_observations than the actors, or no network",
        advanced=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for role, changes in self.role_inputs.items():
            is_known = all(value in _ROLE_INPUTS.get(name, ()) for name, value in changes.items())
            if role not in ("critic", "joint") or not is_known:
                raise ValueError(
                    "role_inputs takes critic and joint, each with any of sort_entities: true or false, "
                    "normalise_observations: true or false, and network: null."
                )

    def suited_to(self, task: TaskProfile) -> dict[str, Any]:
        length = task.episode_steps or math.inf
        # A reward that drifts shows an action's effect soon. Others may pay for what was done long before,
        # and where there are costs on the way, a short horizon would change which policy is best.
        horizon = {"smooth": max(length / 4, 5), "sparse": max(length, 10), "dense": 3 * length}[task.rewards]
        if task.rewards == "dense":  # in a crowd, the others' choices soon drown what one action did
            horizon = max(horizon * min(1, _SMALL_TEAM / task.agents), length / 3, min(horizon, 30))
        if task.in_turns and task.rewards != "smooth":  # in a game, a late win is as good as an early one
            horizon = math.inf
        derived: dict[str, Any] = {"gamma": round(1 - 1 / min(horizon, 100), 3), "lr": 3e-3, "lr_final": 0.05}
        derived["optimiser"] = "soap"
        derived["normalise_rewards"] = self.reward_scale == 1  # whoever scales them has chosen their units
        derived["sort_entities"] = task.entities and not (self.attention or self.network)
        if task.clocks and self._normalises:
            derived["ignore_inputs"] = task.clocks
        if 0 < task.pixels <= _SMALL_VIEW and not task.in_turns:
            derived["cnn"] = False  # in a view of the cells around an agent, each cell has its own meaning
        return derived | ({"reward": "team"} if task.shared_reward else {})

    def unused(self, groups: Sequence[Group]) -> dict[str, str]:
        """The options that have no effect on a team of these groups, each with the reason."""
        unused = unused_unless(self.attention, "embedding nearest spacing", "algo.attention is off")
        unused |= unused_unless(self.recurrent, "gru_after", "algo.recurrent is off")
        unused |= unused_unless(self.network, "network_options", "no algo.network is chosen")
        unused |= unused_unless(self._normalises, "ignore_inputs", "algo.normalise_observations is off")
        if self.attention and self.sort_entities:
            unused["sort_entities"] = "attention reads the entities in no order"
        if self.share_weights and all(group.size == 1 for group in groups):
            unused["share_weights"] = "no two agents are alike"
        return unused

    @property
    def _normalises(self) -> bool:
        return not self.network if self.normalise_observations is None else self.normalise_observations

    def check_ignored_inputs(self, spec: EnvSpec) -> None:
        sizes = {group.name: group.observation_size for group in spec.groups}
        sizes |= {"state": spec.state_size} if spec.state_size else {}
        for name, places in self.ignore_inputs.items():
            if name not in sizes or not all(0 <= place < sizes[name] for place in places):
                known = ", ".join(f"{key} (0 to {size - 1})" for key, size in sizes.items())
                raise UserError(f"algo.ignore_inputs has {name}: {places}, but the inputs are {known}.")

    def encoder_options(self, role: Role) -> Self:
        """The options for the encoders of that role."""
        return replace(self, **self.role_inputs.get(role, {}))

    @property
    def any_team_size(self) -> bool:
        """Whether the policy plays for any number of agents that have the spaces it was trained on."""
        normalises_ids = self.input_norm and self.agent_id is not False  # as they grow, so would its divisor
        return self.share_weights and not normalises_ids

    @property
    def fixed_networks(self) -> tuple[str, ...]:
        """The names of the networks that are settings, and so are not taken from another run."""
        return ()

    def size_beside_mlps(self, groups: Sequence[Group]) -> tuple[int, int]:
        """Roughly the weights besides the actors' hidden layers, and their activations for one step."""
        return self.recurrent and SQUARES_IN_A_CELL * self.hidden[0] ** 2 * len(groups), 0

    def rows_in_an_update(self, worlds: int) -> tuple[int, str]:
        """The steps in one gradient step, and the keys that decide them."""
        raise NotImplementedError


@dataclass(frozen=True)
class CriticOptions(LearnerOptions):
    """The options of a learner with critics, to mix with `RolloutOptions` or `ReplayOptions`."""

    help_topic: ClassVar[str] = "critics"
    critic_hidden: list[int] | None = option(
        None, "Sizes of the critics' hidden layers; null: as hidden", min=1, max=8192
    )
    critic_lr: float | None = option(None, "The critics' learning rate; null: as lr", above=0, max=1e6)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.critic_hidden == []:
            raise ValueError("critic_hidden needs at least one layer, as in 'algo.critic_hidden=[64]'.")

    def encoder_options(self, role: Role) -> Self:
        return replace(super().encoder_options(role), hidden=self.critic_hidden or self.hidden)

    @property
    def critic_count(self) -> int:
        return 1

    def size_beside_mlps(self, groups: Sequence[Group]) -> tuple[int, int]:
        weights, activations = super().size_beside_mlps(groups)
        widths, agents = self.critic_hidden or self.hidden, sum(group.size for group in groups)
        sets = 1 if self.share_weights else agents
        values = 1 if self.share_weights and self.reward == "team" else agents
        count = self.critic_count
        return weights + count * sets * weights_between(widths), activations + count * values * sum(widths)


@dataclass(frozen=True)
class RolloutOptions(LearnerOptions):
    """The options of an `OnPolicyLearner`."""

    help_topic: ClassVar[str] = "on-policy updates"
    rollout_steps: int = option(128, "Steps of each world in a rollout", min=1, max=1_000_000)
    sequence_steps: int = option(
        16, "If recurrent, the steps of truncated backpropagation through time", min=1, max=1_000_000
    )
    epochs: int = option(4, "Epochs over each rollout", min=1, max=10_000, search=(1, 10))
    minibatches: int = option(4, "Minibatches in each epoch", min=1, max=1_000_000, on_resume=True)

    def suited_to(self, task: TaskProfile) -> dict[str, Any]:
        """Where steps or agents are many, fresh samples are worth more than further passes."""
        share = _share_of_steps(task) if self.share_weights else 1
        epochs = max(1, round(blend(4, 1, abundance(task)) * share))
        length = blend(32, 16, ramp(task.worlds, 128, 256))
        derived = {
            "rollout_steps": max(_FEWEST_ROWS, round(length * math.sqrt(share))),
            "epochs": epochs,
            "minibatches": min(8, 16 // epochs),
        }
        if task.balanced_ratio:
            # Passes that add a quarter to the time of collecting are nearly free.
            derived["epochs"] = max(epochs, min(round(task.balanced_ratio / 4), _MOST_EPOCHS))
            rows = max(task.steps / _FEWEST_ROLLOUTS, _FEWEST_SAMPLES / task.agents)
            derived["rollout_steps"] = min(derived["rollout_steps"], max(8, round(rows / task.worlds)))
        if self.recurrent and (length := task.episode_steps or math.inf) > 12:
            # A gradient must be able to reach from an episode's end back to its start.
            derived["rollout_steps"] = derived["sequence_steps"] = 32 if length <= 28 else 64
        return derived

    def unused(self, groups: Sequence[Group]) -> dict[str, str]:
        return super().unused(groups) | unused_unless(
            self.recurrent, "sequence_steps", "algo.recurrent is off"
        )

    @property
    def replay_ratio(self) -> float:
        """How often each step is learnt from."""
        return self.epochs

    def rows_in_an_update(self, worlds: int) -> tuple[int, str]:
        return (
            self.rollout_steps * worlds // self.minibatches,
            "algo.rollout_steps, train.worlds, algo.minibatches",
        )

    def suited_steps(self, usual: int) -> int:
        """Where the environment's steps are cheap, the learner's decide, and these are cheap too."""
        return round(usual * blend(1, 2.2, ramp(usual, _MANY_STEPS / 2, 0.8 * _MANY_STEPS)))


@dataclass(frozen=True)
class ReplayOptions(LearnerOptions):
    """The options of an `OffPolicyLearner`."""

    help_topic: ClassVar[str] = "off-policy updates"
    update_cost: ClassVar[float] = 1.0
    """Against an actor and a critic of two layers each. Dearer updates are derived to be rarer."""
    most_replay_ratio: ClassVar[float] = math.inf
    """The time that a slow simulator leaves adds no updates beyond this `replay_ratio`."""
    for_playing: ClassVar[tuple[str, ...]] = ("update_every", "warmup", "random_warmup", "replay_size")
    """The options of collecting and exploring, which have no effect under `train.data`."""

    batch_size: int = option(
        256,
        "Steps in a batch; if recurrent, whole episodes that hold about as many",
        min=1,
        max=1_000_000,
        on_resume=True,
    )
    update_every: float = option(16.0, "Environment steps per gradient step", min=0.01)
    warmup: int = option(2_000, "Environment steps before learning starts", min=0)
    random_warmup: bool = option(True, "Act uniformly at random during the warm-up")
    replay_size: int | None = option(None, "Steps in the replay buffer; null: a million, or 1 GB", min=1)
    counted_in: Literal["steps", "episodes"] = option(
        "steps",
        "The unit of batch_size, update_every, warmup and replay_size; episodes: finished ones",
        advanced=True,
    )
    compact_replay: bool = option(
        True,
        "Store the environment's compact states in place of observations, if they are much smaller",
        advanced=True,
    )
    n_step: int = option(
        1,
        "Steps of reward in a TD target, before it bootstraps",
        min=1,
        max=1000,
        departure="{}-step returns",
    )
    prioritised_replay: bool = option(
        False,
        "Replay steps with large TD errors more often (Schaul et al., 2016)",
        departure="prioritised replay",
    )
    priority_exponent: float = option(
        0.6, "Alpha of prioritised replay; 0: all steps are equally likely", min=0, max=1, advanced=True
    )
    importance_exponent: float = option(
        0.4,
        "The first beta of prioritised replay, which rises to 1 at the horizon; 1: weights undo all bias",
        min=0,
        max=1,
        advanced=True,
    )
    tau: float = option(
        0.01,
        "Soft update coefficient of the target networks; 1: hard updates",
        above=0,
        max=1,
        search=(0.003, 0.2),
    )
    target_update_interval: int = option(1, "Gradient steps per update of the target networks", min=1)
    sized_for: int | None = option(
        None,
        "With n times this many agents, divide batch_size, update_every, warmup and replay_size by n",
        min=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.counted_in == "episodes" and self.batch_size > (self.replay_size or self.batch_size):
            raise ValueError("A batch's episodes all differ, so batch_size cannot be above replay_size.")

    def suited_to(self, task: TaskProfile) -> dict[str, Any]:
        """The number of updates grows as the root of the steps, so scarce steps are each learnt from more."""
        derived: dict[str, Any] = {"lr": 5e-3, "tau": 0.1} if task.rewards == "smooth" else {"tau": 0.05}
        if self.target_update_interval > 1:
            del derived["tau"]
        if task.rewards != "smooth" and not (self.recurrent or task.in_turns):
            # What pays late reaches the action that earned it in fewer updates.
            reach = 1 if task.rewards == "sparse" else ramp(task.episode_steps or math.inf, 20, 60)
            derived["n_step"] = round(blend(1, 3, reach))
        if self.counted_in == "episodes" or self.sized_for:  # the rest would be in other units
            return derived
        # Each agent of a large team brings a sample for the shared weights, so a batch needs fewer steps.
        share = _share_of_steps(task) if self.share_weights and not self.recurrent else 1
        cost = self.update_cost * (_RECURRENT_COST if self.recurrent else 1)
        cost *= max(1, share * task.agents / 2) ** 0.5
        usual_interval = interval = max(4, round(cost * math.sqrt(task.steps) / 11))
        if task.continuous:  # steering through a long episode needs a more exact critic
            more = blend(1, 3.5, ramp(task.episode_steps or math.inf, 20, 200))
            interval = max(4, round(interval / more))
        derived["batch_size"] = 256 if self.recurrent else max(_FEWEST_ROWS, round(128 * share))
        derived["warmup"] = round(share * max(self.warmup, min(task.steps // 40, 10_000)))
        if (room := task.observed_values and _VALUES_IN_A_REPLAY // task.observed_values) > _SMALLEST_REPLAY:
            # A large team that forgets how it once crowded into one choice does so again.
            kept = 6 ** (ramp(task.agents, _ORDINARY_TEAM, 2 * _ORDINARY_TEAM) - 1)
            derived["replay_size"] = min(room, max(_SMALLEST_REPLAY, round(task.steps * kept)))
        if task.balanced_ratio:
            derived["warmup"] = min(derived["warmup"], task.steps // 10)
            # A slow simulator leaves time for more updates: as much as it takes itself, up to one a step.
            ratio = min(task.balanced_ratio, self.most_replay_ratio)
            interval = min(interval, max(1, round(derived["batch_size"] / ratio)))
        derived["update_every"] = interval
        if (more := usual_interval / interval) > 1:
            for name, rate in (("lr", derived.get("lr", 3e-3)), ("tau", derived.get("tau"))):
                if rate:  # many steps may each be smaller
                    derived[name] = float(f"{rate / min(math.sqrt(more), 5):.2g}")
        return derived

    def unused(self, groups: Sequence[Group]) -> dict[str, str]:
        return super().unused(groups) | unused_unless(
            self.prioritised_replay, "priority_exponent importance_exponent", "algo.prioritised_replay is off"
        )

    @property
    def replay_ratio(self) -> float:
        """How often each step is learnt from."""
        return self.batch_size / self.update_every

    def rows_in_an_update(self, worlds: int) -> tuple[int, str]:
        return self.batch_size, "algo.batch_size"

    def at_size(self, agents: int) -> Self:
        """An update then costs about the same, and sees as many agents' steps, in a larger population."""
        if self.sized_for is None or agents <= self.sized_for:
            return self
        share = self.sized_for / agents
        return replace(
            self,
            batch_size=max(1, round(self.batch_size * share)),
            update_every=self.update_every * share,
            warmup=round(self.warmup * share),
            replay_size=self.replay_size and max(1, round(self.replay_size * share)),
        )


def signalling_option() -> Any:
    words = "Weight of an early bonus for discrete actions that depend on the observation"
    return option(0.0, words, min=0, max=1e12, departure="a signalling bonus")
