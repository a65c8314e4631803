"""The memory that a learner's networks and one update need, estimated before any of it is allocated.

It leaves out the smaller parts, so that it errs low and refuses no run that would have fitted.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from orchestrator import Group, LearnerContext
from orchestrator_plugins.algorithms.common.options import CriticOptions, ReplayOptions

_FLOAT_BYTES = 4
_COPIES_OF_A_WEIGHT = 5  # itself, its gradient, Adam's two moments, and a target or Adam's scratch
_SQUARES_IN_A_CELL = 6  # a GRU, or an LSTM in both directions, has this many times its width squared


def reserve_for_training(options: Any, context: LearnerContext) -> None:
    weights, activations = _critic_or_mixer(options, sum(group.size for group in context.groups))
    for group in context.groups:
        widths = [*_input_widths(options, group), *options.hidden]
        weights += (1 if options.share_weights else group.size) * _weights(widths)
        # Each layer's outputs are kept for the backward pass, which adds the gradient of one at a time.
        activations += group.size * (sum(widths) + max(widths, default=0))
    if options.family == "bicnet":
        weights += 2 * _SQUARES_IN_A_CELL * options.hidden[-1] ** 2
    elif options.recurrent:
        weights += _SQUARES_IN_A_CELL * options.hidden[0] ** 2 * len(context.groups)

    context.reserve(
        _FLOAT_BYTES * _COPIES_OF_A_WEIGHT * weights,
        f"training {weights:,} weights (algo.hidden and the other layers' sizes)",
    )
    if isinstance(options, ReplayOptions):
        rows, keys = options.batch_size, "algo.batch_size"
    else:
        rows = options.rollout_steps * context.worlds // options.minibatches
        keys = "algo.rollout_steps, train.worlds, algo.minibatches"
    context.reserve(_FLOAT_BYTES * rows * activations, f"an update on {rows:,} steps ({keys}, algo.hidden)")


def _critic_or_mixer(options: Any, agents: int) -> tuple[int, int]:
    """Its weights, and its activations for one step."""
    if not isinstance(options, CriticOptions):
        widths = getattr(options, "mixer_hidden", [])
        return _weights(widths), sum(widths)
    widths = options.read_by("critic").hidden
    twins = 2 if options.family == "sac" or getattr(options, "twin_critics", False) else 1
    sets = 1 if options.share_weights else agents
    values = 1 if options.share_weights and options.reward == "team" else agents
    return twins * sets * _weights(widths), twins * values * sum(widths)


def _input_widths(options: Any, group: Group) -> list[int]:
    if options.attention:
        return [options.embedding] * 2
    has_cnn = options.cnn and any(part.kind == "image" for part in group.parts)
    return [] if options.network or has_cnn else [group.observation_size]  # their features are not known yet


def _weights(widths: Sequence[int]) -> int:
    return sum(before * after for before, after in pairwise(widths))
