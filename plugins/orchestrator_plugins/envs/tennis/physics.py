"""Motion and scoring. Each tick goes in Unity's order: controls, gravity, contacts, then movement."""

import math

import numpy as np

from orchestrator import kernel
from orchestrator_plugins.envs.particles.worlds import Array
from orchestrator_plugins.envs.tennis.court import (
    BACK,
    BALL,
    BALL_RADIUS,
    FACE,
    FLOOR,
    FURTHEST,
    HALF_LENGTH,
    LEFT,
    NEAREST,
    NET_HALF_WIDTH,
    NET_TOP,
    NO_ONE,
    NORMAL_X,
    NORMAL_Y,
    RESTING_HEIGHT,
    RIGHT,
    START_HEIGHT,
    VX,
    VY,
    WALL,
    X,
    Y,
)

TICK, TICKS_IN_A_STEP = 0.02, 5
GRAVITY = 9.81
RUN_SPEED, JUMP_SPEED, JUMP_THRESHOLD = 30.0, 7.0, 0.5
BALL_SPEED_LIMIT, LEAST_BOUNCE_SPEED = 9.0, 2.0
BALL_MASS, RACKET_MASS = 0.75, 4.0
OVER_THE_NET, FAULT = 0.1, -0.01


@kernel
def advance(bodies: Array, hitters: Array, actions: Array) -> tuple[Array, Array]:
    """Plays one step in place, and gives the rewards `[world, agent]` and the worlds that saw a fault.

    `bodies` is `[world, body, value]`, and `hitters` is who last touched each world's ball.
    """
    rewards, faults = np.zeros((len(bodies), 2)), np.zeros(len(bodies), dtype=np.bool_)
    for world in range(len(bodies)):
        ball = bodies[world, BALL]
        for _ in range(TICKS_IN_A_STEP):
            from_x, from_y = ball[X], ball[Y]
            ball[VY] -= GRAVITY * TICK
            for agent in range(2):
                racket, forward = bodies[world, agent], _forward(agent)
                _control(racket, forward, actions[world, agent, 0], actions[world, agent, 1])
                if _strike(racket, forward, ball):
                    hitters[world] = agent
                _move_racket(racket, forward)
            _move_ball(ball)

            hitter = hitters[world]
            culprit = _culprit(ball, from_x, from_y, hitter)
            if culprit != NO_ONE:
                rewards[world, culprit], rewards[world, 1 - culprit], faults[world] = FAULT, 0.0, True
                break
            if hitter != NO_ONE and _forward(hitter) * from_x < BALL_RADIUS <= _forward(hitter) * ball[X]:
                rewards[world, hitter] += OVER_THE_NET
    return rewards, faults


@kernel
def _forward(agent: int) -> float:
    """The direction in which the net lies."""
    return 1.0 if agent == LEFT else -1.0


@kernel
def _clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@kernel
def _control(racket: Array, forward: float, move: float, jump: float) -> None:
    if jump > JUMP_THRESHOLD and racket[Y] < START_HEIGHT:
        racket[VY] = JUMP_SPEED
    racket[VY] -= GRAVITY * TICK
    racket[VX] = RUN_SPEED * forward * _clamp(float(move), -1.0, 1.0)
    if forward * racket[X] > -NEAREST:
        racket[X] = -forward * NEAREST
    _stop_at_bounds(racket, forward)


@kernel
def _move_racket(racket: Array, forward: float) -> None:
    racket[X] += racket[VX] * TICK
    racket[Y] += racket[VY] * TICK
    _stop_at_bounds(racket, forward)


@kernel
def _stop_at_bounds(racket: Array, forward: float) -> None:
    if racket[Y] <= RESTING_HEIGHT and racket[VY] <= 0:
        racket[Y], racket[VY] = RESTING_HEIGHT, 0.0
    if forward * racket[X] <= -FURTHEST and forward * racket[VX] <= 0:
        racket[X], racket[VX] = -forward * FURTHEST, 0.0


@kernel
def _move_ball(ball: Array) -> None:
    """The limit comes after the move, so a struck ball gets one tick in which to clear a faster racket."""
    ball[X] += ball[VX] * TICK
    ball[Y] += ball[VY] * TICK
    ball[VX] = _clamp(ball[VX], -BALL_SPEED_LIMIT, BALL_SPEED_LIMIT)
    ball[VY] = _clamp(ball[VY], -BALL_SPEED_LIMIT, BALL_SPEED_LIMIT)


@kernel
def _strike(racket: Array, forward: float, ball: Array) -> bool:
    """Whether the two touch. If so, they part and exchange an impulse, without friction."""
    depth, normal_x, normal_y = _overlap(forward * (ball[X] - racket[X]), ball[Y] - racket[Y])
    if depth < 0:
        return False
    normal_x *= forward
    ball[X] += depth * normal_x
    ball[Y] += depth * normal_y
    closing = (racket[VX] - ball[VX]) * normal_x + (racket[VY] - ball[VY]) * normal_y
    if closing > 0:
        # The floor takes the downward part of the blow from a racket that stands on it.
        recoil_y = 0.0 if racket[Y] <= RESTING_HEIGHT and racket[VY] <= 0 < normal_y else normal_y
        restitution = 1.0 if closing >= LEAST_BOUNCE_SPEED else 0.0
        give = 1 / BALL_MASS + (normal_x * normal_x + recoil_y * recoil_y) / RACKET_MASS
        impulse = (1 + restitution) * closing / give
        ball[VX] += impulse * normal_x / BALL_MASS
        ball[VY] += impulse * normal_y / BALL_MASS
        racket[VX] -= impulse * normal_x / RACKET_MASS
        racket[VY] -= impulse * recoil_y / RACKET_MASS
    return True


@kernel
def _overlap(x: float, y: float) -> tuple[float, float, float]:
    """How deep a ball at this offset is in the left racket (negative: apart), and the shortest way out."""
    along, across = x * NORMAL_X + y * NORMAL_Y - (FACE + BACK) / 2, x * NORMAL_Y - y * NORMAL_X
    past_face, past_end = abs(along) - (FACE - BACK) / 2, abs(across) - HALF_LENGTH
    if past_face > 0 and past_end > 0:  # a corner is nearest
        distance = math.hypot(past_face, past_end)
        out_along, out_across = past_face / distance, past_end / distance
    elif past_face > past_end:
        distance, out_along, out_across = past_face, 1.0, 0.0
    else:
        distance, out_along, out_across = past_end, 0.0, 1.0
    out_along, out_across = math.copysign(out_along, along), math.copysign(out_across, across)
    return (
        BALL_RADIUS - distance,
        out_along * NORMAL_X + out_across * NORMAL_Y,
        out_along * NORMAL_Y - out_across * NORMAL_X,
    )


@kernel
def _culprit(ball: Array, from_x: float, from_y: float, hitter: int) -> int:
    """Who is at fault for where the ball has just gone, if anyone is."""
    x, y = ball[X], ball[Y]
    in_net = math.hypot(max(abs(x) - NET_HALF_WIDTH, 0.0), max(y - NET_TOP, 0.0)) <= BALL_RADIUS
    if from_x * x < 0:  # a smash could pass through the net within one tick
        in_net |= from_y + (y - from_y) * from_x / (from_x - x) <= NET_TOP + BALL_RADIUS
    out = in_net or abs(x) >= WALL - BALL_RADIUS
    if out and hitter != NO_ONE:
        return hitter
    if out or y <= FLOOR + BALL_RADIUS:
        return LEFT if from_x < 0 else RIGHT
    return NO_ONE
