"""Motion and contacts of round bodies of unit mass, as in mpe2."""

import math
from collections.abc import Sequence

import numpy as np

from orchestrator import kernel
from orchestrator_plugins.envs.particles.worlds import ALIVE, VX, VY, Array, Body, X, Y

DT = 0.1
DAMPING = 0.25
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 0.001
# Beyond this gap the soft contact's force is under 1e-18.
_CONTACT_RANGE = 40 * CONTACT_MARGIN
# Bodies at exactly one point have no direction between them, and so no force.
_LEAST_DISTANCE = 1e-12

_RADIUS, _MOVES, _COLLIDES, _ACCEL, _MAX_SPEED = range(5)


def body_table(bodies: Sequence[Body]) -> Array:
    return np.array([[b.radius, b.moves, b.collides, b.accel, b.max_speed] for b in bodies], dtype=np.float64)


@kernel
def advance(state: Array, thrust: Array, bodies: Array, velocity_first: bool, walls: float) -> Array:
    """The worlds one step later, given each agent's `thrust` direction `[world, agent, 2]`.

    A body moves with its old velocity, as in mpe2, or with its new one. The dead stay put, as obstacles.
    """
    after = state.ravel().copy().reshape(state.shape)  # numba copies a flat array much faster
    count, agents = state.shape[1], thrust.shape[1]
    while count > agents and not (bodies[count - 1, _MOVES] or bodies[count - 1, _COLLIDES]):
        count -= 1  # scenery takes no part
    force = np.empty((count, 2))
    for w in range(len(state)):
        for i in range(count):
            force[i, 0] = thrust[w, i, 0] * bodies[i, _ACCEL] if i < agents else 0.0
            force[i, 1] = thrust[w, i, 1] * bodies[i, _ACCEL] if i < agents else 0.0
        for i in range(count):
            if not bodies[i, _COLLIDES]:
                continue
            for j in range(i + 1, count):
                if not bodies[j, _COLLIDES]:
                    continue
                dx, dy = state[w, i, X] - state[w, j, X], state[w, i, Y] - state[w, j, Y]
                reach = bodies[i, _RADIUS] + bodies[j, _RADIUS]
                if dx * dx + dy * dy > (reach + _CONTACT_RANGE) ** 2:
                    continue
                distance = max(math.sqrt(dx * dx + dy * dy), _LEAST_DISTANCE)
                overlap = (reach - distance) / CONTACT_MARGIN
                depth = CONTACT_MARGIN * (max(overlap, 0.0) + math.log1p(math.exp(-abs(overlap))))  # softplus
                push = CONTACT_FORCE * depth / distance
                force[i, 0] += push * dx
                force[i, 1] += push * dy
                force[j, 0] -= push * dx
                force[j, 1] -= push * dy
        for i in range(count):
            if not bodies[i, _MOVES] or not state[w, i, ALIVE]:
                continue
            vx = state[w, i, VX] * (1 - DAMPING) + force[i, 0] * DT
            vy = state[w, i, VY] * (1 - DAMPING) + force[i, 1] * DT
            squared_speed, limit = vx * vx + vy * vy, bodies[i, _MAX_SPEED]
            scale = limit / math.sqrt(squared_speed) if squared_speed > limit * limit else 1.0
            after[w, i, VX], after[w, i, VY] = vx * scale, vy * scale
            vx, vy = (vx * scale, vy * scale) if velocity_first else (state[w, i, VX], state[w, i, VY])
            after[w, i, X] = min(max(state[w, i, X] + vx * DT, -walls), walls)
            after[w, i, Y] = min(max(state[w, i, Y] + vy * DT, -walls), walls)
    return after
