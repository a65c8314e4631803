"""How nested observations and actions of an outside environment map onto flat arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Part:
    """One leaf of an observation or an action, in the environment's own format.

    | kind | In an observation | In an action |
    |---|---|---|
    | `values` | its numbers, divided by `scale` | the next continuous values |
    | `image` | the same, of shape (height, width, channels), or (channels, height, width) | |
    | `choice` | a whole number from `start` on, one-hot in `shape[0]` | the next branches, plus `start` |
    | `mask` | nothing: it is the action mask or, with a shape, the next piece of it | |

    An image with the scale 255 holds bytes, and a replay buffer keeps it so.
    """

    path: tuple[str | int, ...] = ()
    """The dict keys and tuple indices that lead to it."""
    shape: tuple[int, ...] = ()
    kind: Literal["values", "image", "choice", "mask"] = "values"
    scale: float = 1.0
    start: tuple[int, ...] = (0,)
    channels_first: bool = False
    dtype: str | None = None
    """Of an action, if neither float32 nor int64."""
    dict_levels: tuple[int, ...] = field(default=(), compare=False)
    """The places in `path` that are keys of a dict, though that dict's keys are 0, 1 and so on.
    They change no flat value, so a policy fits either way."""
    varying: tuple[int, ...] = ()
    """Of an observation's `values`: the only flat entries that ever change, if known. The built-in networks
    read no others."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", tuple(self.path))
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "start", tuple(int(first) for first in self.start))
        object.__setattr__(self, "dict_levels", tuple(self.dict_levels))
        object.__setattr__(self, "varying", tuple(int(entry) for entry in self.varying))
        if self.varying and not (
            self.kind == "values" and 0 <= min(self.varying) <= max(self.varying) < self.size
        ):
            raise ValueError(f"`varying` must list entries of `values`, from 0 to {self.size - 1}")

    @property
    def size(self) -> int:
        """How many flat entries it takes."""
        return 0 if self.kind == "mask" else math.prod(self.shape)

    @property
    def is_table(self) -> bool:
        """Whether it holds numbers in several rows and several columns."""
        return self.kind == "values" and len(self.shape) == 2 and min(self.shape) > 1

    def pick(self, nested: Any) -> Any:
        """Its value in a whole observation or action. Raises ValueError if that lacks it."""
        try:
            for key in self.path:
                nested = nested[key]
        except (KeyError, IndexError, TypeError) as error:
            has = f", and has the keys {list(nested)}" if isinstance(nested, Mapping) else ""
            raise ValueError(f"it lacks {list(self.path)}{has}") from error
        return nested


def flatten_observation(parts: Sequence[Part], nested: Any, out: Array) -> None:
    """Fills the flat `out` with all but the action mask. Raises ValueError on a misfit."""
    at = 0
    for part in parts:
        if part.kind == "mask":
            continue
        value, size = part.pick(nested), part.size
        leaf = np.asarray(value)
        if leaf.shape == part.shape and leaf.dtype == out.dtype and part.scale == 1 and part.kind != "choice":
            out[at : at + size], at = leaf.ravel(), at + size  # the usual case, for each agent at each step
            continue
        where = f"its part {list(part.path)}" if part.path else "it"
        if leaf.dtype == object and isinstance(value, Mapping):
            raise ValueError(f"{where} is a dict with the keys {list(value)}, but its space is not a Dict")
        if part.kind == "choice":
            if leaf.size != 1 or (index := leaf.item() - part.start[0]) not in range(part.size):
                raise ValueError(f"{where} is {leaf}, which is not among its {part.size} choices")
            out[at : at + part.size] = 0
            out[at + int(index)] = 1
        elif leaf.size != part.size or (leaf.ndim > 1 and len(part.shape) > 1 and leaf.shape != part.shape):
            raise ValueError(f"{where} has the shape {leaf.shape}, not {part.shape}")
        elif part.scale == 1:
            out[at : at + part.size] = leaf.ravel()
        elif leaf.dtype == np.uint8:  # the same values, without a large array of float64 on the way
            np.divide(leaf.ravel(), out.dtype.type(part.scale), out=out[at : at + part.size])
        else:
            out[at : at + part.size] = leaf.ravel() / part.scale
        at += part.size


def concatenated(mask: Any) -> Array:
    """A mask, or a row of masks, as one flat array."""
    if isinstance(mask, tuple | list) and mask and isinstance(mask[0], tuple | list | np.ndarray):
        return np.concatenate([concatenated(piece) for piece in mask])
    return np.ravel(mask)


def nest_observation(parts: Sequence[Part], flat: Array, mask: Any) -> Any:
    """The inverse of `flatten_observation`. Numbers come back as float32."""
    leaves: list[tuple[Part, Any]] = []
    at, masked = 0, 0
    for part in parts:
        values, at = flat[at : at + part.size], at + part.size
        if part.kind == "mask" and part.shape:
            leaves.append((part, concatenated(mask)[masked : masked + part.shape[0]]))
            masked += part.shape[0]
        elif part.kind == "mask":
            leaves.append((part, mask))
        elif part.kind == "choice":
            leaves.append((part, int(values.argmax()) + part.start[0]))
        else:
            leaves.append((part, (values * np.float32(part.scale)).reshape(part.shape)))
    return nest(leaves)


def nest_action(parts: Sequence[Part], discrete: Array, continuous: Array) -> Any:
    leaves: list[tuple[Part, Any]] = []
    used = {"choice": 0, "values": 0}
    for part in parts:
        taken = slice(used[part.kind], used[part.kind] + part.size)
        used[part.kind] += part.size
        if part.kind == "choice" and not part.shape:
            leaves.append((part, int(discrete[taken.start]) + part.start[0]))
        elif part.kind == "choice":
            leaves.append(
                (part, (discrete[taken] + part.start).astype(part.dtype or "int64").reshape(part.shape))
            )
        else:
            leaves.append((part, continuous[taken].astype(part.dtype or "float32").reshape(part.shape)))
    return nest(leaves)


def nest(
    leaves: Sequence[tuple[Part, Any]],
    as_tuple: Callable[[Any], Any] = tuple,
    as_dict: Callable[[Any], Any] = dict,
    level: int = 0,
) -> Any:
    """Puts each leaf at the end of its part's path."""
    first = leaves[0][0]
    if len(first.path) == level:
        return leaves[0][1]
    keys = dict.fromkeys(part.path[level] for part, _ in leaves)
    children = {
        key: nest([each for each in leaves if each[0].path[level] == key], as_tuple, as_dict, level + 1)
        for key in keys
    }
    is_tuple = list(keys) == list(range(len(keys))) and level not in first.dict_levels
    return as_tuple(children.values()) if is_tuple else as_dict(children)


def flatten_action(parts: Sequence[Part], nested: Any) -> tuple[Array, Array]:
    discrete = [np.ravel(part.pick(nested)) - part.start for part in parts if part.kind == "choice"]
    continuous = [np.ravel(part.pick(nested)) for part in parts if part.kind == "values"]
    return np.concatenate([np.zeros(0, np.int64), *discrete]), np.concatenate(
        [np.zeros(0, np.float32), *continuous]
    )


@dataclass(frozen=True)
class Entities:
    """Things of one kind in a flat observation, for networks that take any number of them.

    Feature f of entity k stands at `starts[f] + k * strides[f]`. A group's first kind is the observer itself.
    Kinds keep their names and features at every size of the environment, also where `count` is 0.
    """

    name: str
    count: int
    starts: tuple[int, ...]
    strides: tuple[int, ...]
    flag: int | None = None
    """The feature that is 0 for an entity that is dead or unseen."""
    relative: bool = False
    """Whether the first two features are its position relative to the observer."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "starts", tuple(self.starts))
        object.__setattr__(self, "strides", tuple(self.strides))

    @classmethod
    def rows(
        cls, name: str, count: int, start: int, width: int, flag: int | None = None, relative: bool = False
    ) -> "Entities":
        """Entities that follow each other, `width` values each, from the column `start` on."""
        return cls(name, count, tuple(range(start, start + width)), (width,) * width, flag, relative)

    def columns(self) -> Array:
        """int64 `[entity, feature]`: where each value stands in the observation."""
        return np.array(self.starts, np.int64) + np.arange(self.count)[:, None] * np.array(
            self.strides, np.int64
        )
