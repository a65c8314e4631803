"""How nested observations and actions of an outside environment map onto flat arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
    | `mask` | nothing: it is the action mask | |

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

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", tuple(self.path))
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "start", tuple(int(first) for first in self.start))

    @property
    def size(self) -> int:
        """How many flat entries it takes."""
        return 0 if self.kind == "mask" else math.prod(self.shape)

    def pick(self, nested: Any) -> Any:
        try:
            for key in self.path:
                nested = nested[key]
        except (KeyError, IndexError, TypeError) as error:
            raise ValueError(f"it lacks {list(self.path)}") from error
        return nested


def flatten_observation(parts: Sequence[Part], nested: Any, out: Array) -> Array | None:
    """Fills the flat `out`, and gives the action mask if there is one. Raises ValueError on a misfit."""
    mask, at = None, 0
    for part in parts:
        given = part.pick(nested)
        if part.kind == "mask":
            mask = np.hstack(given) if isinstance(given, tuple | list) else np.asarray(given)
            continue
        leaf = np.asarray(given)
        where = f"its part {list(part.path)}" if part.path else "it"
        if part.kind == "choice":
            if leaf.size != 1 or (index := leaf.item() - part.start[0]) not in range(part.size):
                raise ValueError(f"{where} is {leaf}, which is not among its {part.size} choices")
            out[at : at + part.size] = 0
            out[at + int(index)] = 1
        elif leaf.size != part.size or (leaf.ndim > 1 and len(part.shape) > 1 and leaf.shape != part.shape):
            raise ValueError(f"{where} has the shape {leaf.shape}, not {part.shape}")
        else:
            out[at : at + part.size] = leaf.ravel() if part.scale == 1 else leaf.ravel() / part.scale
        at += part.size
    return mask


def nest_observation(parts: Sequence[Part], flat: Array, mask: Any) -> Any:
    """The inverse of `flatten_observation`. Numbers come back as float32."""
    leaves, at = [], 0
    for part in parts:
        own, at = flat[at : at + part.size], at + part.size
        if part.kind == "mask":
            leaves.append((part.path, mask))
        elif part.kind == "choice":
            leaves.append((part.path, int(own.argmax()) + part.start[0]))
        else:
            leaves.append((part.path, (own * np.float32(part.scale)).reshape(part.shape)))
    return nest(leaves)


def nest_action(parts: Sequence[Part], discrete: Array, continuous: Array) -> Any:
    leaves: list[tuple[tuple[str | int, ...], Any]] = []
    used = {"choice": 0, "values": 0}
    for part in parts:
        taken = slice(used[part.kind], used[part.kind] + part.size)
        used[part.kind] += part.size
        if part.kind == "choice" and not part.shape:
            leaves.append((part.path, int(discrete[taken.start]) + part.start[0]))
        elif part.kind == "choice":
            leaves.append(
                (part.path, (discrete[taken] + part.start).astype(part.dtype or "int64").reshape(part.shape))
            )
        else:
            leaves.append((part.path, continuous[taken].astype(part.dtype or "float32").reshape(part.shape)))
    return nest(leaves)


def nest(
    leaves: Sequence[tuple[tuple[str | int, ...], Any]],
    as_tuple: Callable[[Any], Any] = tuple,
    as_dict: Callable[[Any], Any] = dict,
) -> Any:
    """Puts each leaf at the end of its path."""
    if not leaves[0][0]:
        return leaves[0][1]
    keys = dict.fromkeys(path[0] for path, _ in leaves)
    children = {
        key: nest([(path[1:], leaf) for path, leaf in leaves if path[0] == key], as_tuple, as_dict)
        for key in keys
    }
    return as_tuple(children.values()) if list(keys) == list(range(len(keys))) else as_dict(children)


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
        """Entities that follow each other, `width` values each."""
        return cls(name, count, tuple(range(start, start + width)), (width,) * width, flag, relative)

    def columns(self) -> Array:
        """int64 `[entity, feature]`: where each value stands in the observation."""
        return np.array(self.starts, np.int64) + np.arange(self.count)[:, None] * np.array(
            self.strides, np.int64
        )
