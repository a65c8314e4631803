"""Who is in an environment: agents, their groups and teams, and their spaces."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from orchestrator.contracts.masks import discrete_parts, flat_mask, has_gaps_or_keys, joined_pieces
from orchestrator.contracts.parts import Array as Array
from orchestrator.contracts.parts import Entities, Part, flatten_action, flatten_observation, nest_action

Reduction = Literal["sum", "mean", "last"]


@dataclass(frozen=True)
class ActionSpace:
    """Discrete branches plus a bounded continuous vector. Either part may be empty."""

    branches: tuple[int, ...] = ()
    """The number of choices in each discrete branch."""
    low: tuple[float, ...] = ()
    """With `high`, the finite bounds of each continuous value."""
    high: tuple[float, ...] = ()
    parts: tuple[Part, ...] = ()
    """The environment's own format, if it is not the plain one of `to_native`."""

    def __post_init__(self) -> None:
        # Plain tuples, so that spaces made from lists or arrays compare equal and can be saved as JSON.
        object.__setattr__(self, "branches", tuple(int(size) for size in self.branches))
        object.__setattr__(self, "low", tuple(float(bound) for bound in self.low))
        object.__setattr__(self, "high", tuple(float(bound) for bound in self.high))
        object.__setattr__(self, "parts", tuple(self.parts))
        if not self.branches and not self.low:
            raise ValueError("an action space needs a discrete branch or a continuous value")
        if any(size < 1 for size in self.branches):
            raise ValueError(f"each discrete branch needs at least one choice, not {self.branches}")
        if len(self.low) != len(self.high):
            raise ValueError(f"low has {len(self.low)} values but high has {len(self.high)}")
        if not np.isfinite([self.low, self.high]).all() or np.greater(self.low, self.high).any():
            raise ValueError(f"bounds must be finite with low <= high, not {self.low} and {self.high}")

    @property
    def continuous(self) -> int:
        """The number of continuous values."""
        return len(self.low)

    @property
    def choices(self) -> int:
        """The width of an action mask: all branches' choices side by side."""
        return sum(self.branches)

    def to_native(self, discrete: Array, continuous: Array) -> Any:
        """One agent's action as Gymnasium takes it: an int, an array, or a pair of arrays if hybrid.

        `discrete` is int `[branch]`, and `continuous` is float `[value]`. With `parts`, it nests as they say.
        """
        if self.parts:
            return nest_action(self.parts, discrete, continuous)
        if not self.branches:
            return continuous.astype(np.float32)
        if self.continuous:
            return discrete.astype(np.int64), continuous.astype(np.float32)
        return int(discrete[0]) if len(self.branches) == 1 else discrete.astype(np.int64)

    def from_native(self, action: Any) -> tuple[Array, Array]:
        """The inverse of `to_native`. Raises ValueError for an action that is not of this space."""
        discrete: Any
        continuous: Any
        if self.parts:
            discrete, continuous = flatten_action(self.parts, action)
        elif self.branches and self.continuous:
            discrete, continuous = action
        else:
            discrete, continuous = (action, ()) if self.branches else ((), action)
        choices, values = np.ravel(discrete), np.ravel(continuous).astype(np.float32)
        if len(choices) != len(self.branches) or len(values) != self.continuous:
            raise ValueError(f"{action!r} does not have the size of {self}")
        if ((choices < 0) | (choices >= self.branches) | (choices % 1 != 0)).any():
            raise ValueError(f"{action!r} is not among the choices of {self}")
        if not np.isfinite(values).all():
            raise ValueError(f"{action!r} is not finite")
        return choices.astype(np.int64), np.clip(values, self.low, self.high).astype(np.float32)

    def flat_mask(self, mask: Any) -> Array:
        """One agent's mask as `[choices]`, not 0 where a choice is allowed. Raises ValueError on a misfit.

        `mask` is flat already, one array for each branch, or nested like the action, with None for a part
        that is free. A MultiBinary bit may have Gymnasium's one value: 0 or 1 forces it, and 2 frees it.
        """
        return flat_mask(mask, self.branches, self.parts)

    def mask_parts(self, key: str, example: Any) -> tuple[Part, ...]:
        """The parts of an observation that holds, under `key`, a mask in the form of `example`."""
        if not (self.parts and has_gaps_or_keys(example)):
            return (Part((key,), kind="mask"),)
        return tuple(
            Part((key, *part.path), (choices,), "mask", dict_levels=tuple(n + 1 for n in part.dict_levels))
            for part, choices in discrete_parts(self.branches, self.parts)
        )

    def __str__(self) -> str:
        discrete = f"discrete {list(self.branches)}" if self.branches else ""
        continuous = f"{self.continuous} continuous" if self.continuous else ""
        return " + ".join(part for part in (discrete, continuous) if part)


@dataclass(frozen=True)
class Group:
    """Agents of one team that have the same spaces, and so share arrays `[world, agent, ...]`."""

    name: str
    agents: tuple[str, ...]
    """Their names, in the order of the agent axis."""
    observation_size: int
    """The width of one agent's flat observation."""
    actions: ActionSpace
    team: str = "agent"
    masked: bool = False
    """Whether its observations come with action masks."""
    parts: tuple[Part, ...] = ()
    """What the flat observation is made of, in order, if it is not simply a vector."""
    entities: tuple[Entities, ...] = ()
    """The things that the observation lists, for attention networks."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        object.__setattr__(self, "entities", tuple(self.entities))
        if self.parts and sum(part.size for part in self.parts) != self.observation_size:
            raise ValueError(f"the parts of group {self.name!r} do not add up to its observation_size")
        object.__setattr__(self, "agents", tuple(self.agents))
        object.__setattr__(self, "observation_size", int(self.observation_size))
        if not self.agents:
            raise ValueError(f"group {self.name!r} has no agents")

    @property
    def size(self) -> int:
        """The number of agents."""
        return len(self.agents)

    @property
    def has_tables(self) -> bool:
        """Whether a part of its observation has rows and columns, which `wrapper=entities` can read."""
        return any(part.is_table for part in self.parts) and not any(p.kind == "image" for p in self.parts)

    def flatten(self, observation: Any, out: Array) -> Array | None:
        """Writes one agent's observation, in the environment's own format, to `out`, `[observation_size]`.

        Gives the action mask `[choices]`, if that is a part of it. Raises ValueError if it does not fit.
        """
        flatten_observation(self.parts or (Part(shape=(self.observation_size,)),), observation, out)
        actions, parts = self.actions, [part for part in self.parts if part.kind == "mask"]
        pieces = [part.pick(observation) for part in parts]
        if not parts or not parts[0].shape:
            return None if not parts or pieces[0] is None else actions.flat_mask(pieces[0])
        if len(parts) == sum(part.kind == "choice" for part in actions.parts):
            return joined_pieces(pieces, actions.branches, actions.parts)
        pairs = zip(parts, pieces, strict=True)
        return actions.flat_mask([np.ones(part.shape) if piece is None else piece for part, piece in pairs])


@dataclass(frozen=True)
class EnvSpec:
    """Everything that a learner or a policy knows of an environment. A run keeps it as `spec.json`."""

    groups: tuple[Group, ...]
    max_steps: int | None = None
    """The longest that an episode can be, if known."""
    synchronous: bool = True
    """Whether every agent that is present acts at every step."""
    state_size: int | None = None
    """The width of `View.state`. Without one, critics get all observations, joined."""
    stats: Mapping[str, Reduction] = field(default_factory=dict)
    """How each of `Step.stats` becomes one number for an episode. Undeclared ones are averaged."""
    more_stats: bool = False
    """Whether it may report statistics that it could not declare beforehand."""
    compact_shape: tuple[int, ...] | None = None
    """The shape of one world's `View.compact`, if a replay may keep it, as float32, for the observations."""
    late_rewards: bool = False
    """Whether the reward of an agent that is not present is a real one, such as its share of a win after it
    has left, which learners then credit. Metrics count it either way."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", tuple(self.groups))
        if self.compact_shape is not None:
            object.__setattr__(self, "compact_shape", tuple(int(size) for size in self.compact_shape))
        if not self.groups:
            raise ValueError("an environment needs at least one group of agents")
        for kind, names in (("group", [group.name for group in self.groups]), ("agent", self.agents)):
            if len(set(names)) < len(names):
                raise ValueError(f"{kind} names must differ, but they are {', '.join(names)}")

    @cached_property
    def agents(self) -> tuple[str, ...]:
        """Every agent, group by group."""
        return tuple(agent for group in self.groups for agent in group.agents)

    @cached_property
    def teams(self) -> dict[str, tuple[Group, ...]]:
        """Each team's groups."""
        names = dict.fromkeys(group.team for group in self.groups)
        return {name: tuple(group for group in self.groups if group.team == name) for name in names}

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each group's agents stand in `agents`."""
        starts = np.cumsum([0, *(group.size for group in self.groups)]).tolist()
        return {group.name: slice(starts[i], starts[i + 1]) for i, group in enumerate(self.groups)}

    def to_json(self) -> dict[str, Any]:
        """As plain dicts, tuples and numbers."""
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        return cls(**{**data, "groups": tuple(_group_from_json(group) for group in data["groups"])})


def _group_from_json(data: Mapping[str, Any]) -> Group:
    def with_parts(owner: Mapping[str, Any]) -> dict[str, Any]:
        return {**owner, "parts": [Part(**part) for part in owner.get("parts", ())]}

    entities = [Entities(**kind) for kind in data.get("entities", ())]
    return Group(
        **{**with_parts(data), "actions": ActionSpace(**with_parts(data["actions"])), "entities": entities}
    )
