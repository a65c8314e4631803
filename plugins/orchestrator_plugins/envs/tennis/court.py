"""The court's measures, those of ML-Agents v0.4's Tennis scene. The net is at x = 0, and y points up."""

import math

LEFT, RIGHT, BALL = range(3)
"""The bodies. The first two are the rackets, in the order of the agents."""
X, Y, VX, VY = range(4)
"""What is known of each."""
NO_ONE = -1

FLOOR, WALL = -3.25, 12.27
NET_TOP, NET_HALF_WIDTH = -1.0, 0.05
BALL_RADIUS = 0.5

# The left racket is a box around its position, and the right one is its mirror image.
NORMAL_X, NORMAL_Y = math.cos(math.radians(55)), math.sin(math.radians(55))
"""Where its face points."""
FACE, BACK, HALF_LENGTH = 0.05, -1.05, 0.9375
"""Its extent along that normal, and across it."""

RESTING_HEIGHT = FLOOR - BACK * NORMAL_Y + HALF_LENGTH * NORMAL_X
NEAREST, FURTHEST = 1.0, WALL + BACK * NORMAL_X - HALF_LENGTH * NORMAL_Y
"""A racket's distances from the net."""

SERVE_HEIGHT, START_HEIGHT = 6.0, -1.5
START_DISTANCES = 6.0, 8.0
