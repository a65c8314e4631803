"""The few array operations in which the classic scenarios are written. Points are `[world, point, 2]`."""

import numpy as np

from orchestrator import UserError, kernel
from orchestrator_plugins.envs.particles.worlds import Array


@kernel
def offsets(origins: Array, points: Array) -> Array:
    """`[world, origin, point, 2]`: where each point lies, seen from each origin."""
    result = np.empty((len(points), origins.shape[1], points.shape[1], 2))
    for w in range(len(points)):
        for i in range(origins.shape[1]):
            for j in range(points.shape[1]):
                result[w, i, j, 0] = points[w, j, 0] - origins[w, i, 0]
                result[w, i, j, 1] = points[w, j, 1] - origins[w, i, 1]
    return result


def lengths(vectors: Array) -> Array:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def distances(origins: Array, points: Array) -> Array:
    """`[world, origin, point]`"""
    return lengths(offsets(origins, points))


def others(pairs: Array) -> Array:
    """`[world, agent, agent, ...]` without each agent's pair with itself."""
    worlds, agents, _, *rest = pairs.shape
    # In a flattened square, the diagonal is the first entry and every (agents + 1)th after it.
    after_first = pairs.reshape(worlds, agents * agents, *rest)[:, 1:]
    kept = after_first.reshape(worlds, agents - 1, agents + 1, *rest)[:, :, :-1]
    return kept.reshape(worlds, agents, agents - 1, *rest)


def joined(*parts: Array) -> Array:
    """An observation `[world, agent, value]` from its parts, each `[world, agent, ...]`."""
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2, dtype=np.float32)


def chosen(marks: Array, choices: int) -> Array:
    """Marks as indices. A user may have placed them, so they are checked."""
    indices = marks.astype(np.intp)
    if (indices != marks).any() or indices.min() < 0 or indices.max() >= choices:
        raise UserError(f"In marks, a goal or a key must be a landmark's number, from 0 to {choices - 1}.")
    return indices


def marked(points: Array, marks: Array) -> Array:
    """The points that marks `[world, mark]` name, as `[world, mark, 2]`."""
    return points[np.arange(len(points))[:, None], chosen(marks, points.shape[1])]


def straying(points: Array, steepness: float = 10.0) -> Array:
    """`[world, point]`: a penalty that starts at 0.9 from the centre, and is capped, along each axis."""
    away = np.abs(points)
    inside = steepness * np.maximum(away - 0.9, 0)
    outside = np.exp(np.minimum(2 * away - 2, np.log(steepness)))
    return np.where(away < 1, inside, outside).sum(axis=2)
