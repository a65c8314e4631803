"""A picture of one court, from the side."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

from orchestrator_plugins.envs.particles.worlds import Array
from orchestrator_plugins.envs.tennis import court
from orchestrator_plugins.envs.tennis.court import BALL, LEFT, RIGHT, X, Y

WIDTH, HEIGHT = 640, 304
_SCALE, _BOTTOM = 25, -4.0  # pixels for one unit of the court; the height of the picture's lower edge
_FINE = 3  # Pillow draws hard edges, so it draws this many times larger and then shrinks
_SKY, _GROUND, _WALL, _INK = (255, 255, 255), (88, 140, 104), (204, 204, 209), (31, 31, 36)
_RACKETS = {LEFT: (0, 114, 178), RIGHT: (213, 94, 0)}
_BALL_BY_FRAME = (250, 247, 220), (245, 239, 180), (230, 210, 30)


def draw(frames: Array) -> Array:
    """uint8 `[height, width, 3]`. The ball's places in the earlier frames make a trail."""
    image = Image.new("RGB", (_FINE * WIDTH, _FINE * HEIGHT), _WALL)
    pen = ImageDraw.Draw(image)
    top = _BOTTOM + HEIGHT / _SCALE
    pen.rectangle(_pixels([(-court.WALL, top), (court.WALL, court.FLOOR)]), _SKY)
    pen.rectangle(_pixels([(-court.WALL, court.FLOOR), (court.WALL, _BOTTOM)]), _GROUND)
    for age, (bodies, colour) in enumerate(zip(frames, _BALL_BY_FRAME, strict=True), start=1 - len(frames)):
        if bodies.any():  # frames from before the serve are zeros
            x, y, radius = bodies[BALL, X], bodies[BALL, Y], court.BALL_RADIUS
            box = _pixels([(x - radius, y + radius), (x + radius, y - radius)])
            pen.ellipse(box, colour, None if age else _INK, _FINE)
    for agent, colour in _RACKETS.items():
        corners = _pixels(_corners(frames[-1, agent], 1 if agent == LEFT else -1))
        pen.polygon(corners, colour)
        pen.line(corners[:2], _INK, 2 * _FINE)
    pen.rectangle(
        _pixels([(-court.NET_HALF_WIDTH, court.NET_TOP), (court.NET_HALF_WIDTH, court.FLOOR)]), _INK
    )
    return np.asarray(image.reduce(_FINE))


def _corners(racket: Array, forward: int) -> list[tuple[float, float]]:
    """The first two are the ends of its face."""
    half = court.HALF_LENGTH
    return [
        (
            racket[X] + forward * (along * court.NORMAL_X + across * court.NORMAL_Y),
            racket[Y] + along * court.NORMAL_Y - across * court.NORMAL_X,
        )
        for along, across in (
            (court.FACE, -half),
            (court.FACE, half),
            (court.BACK, half),
            (court.BACK, -half),
        )
    ]


def _pixels(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    return [(_FINE * (WIDTH / 2 + _SCALE * x), _FINE * (HEIGHT - _SCALE * (y - _BOTTOM))) for x, y in points]
