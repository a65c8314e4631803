"""One step before training, so that a mistake in `step` stops the command with nothing started."""

import numpy as np

from orchestrator import Actions, Environment, Group, Observation, UserError
from orchestrator_plugins.envs.adapters.faults import EnvironmentFault
from orchestrator_plugins.envs.adapters.options import AdapterOptions


def try_one_step(env: Environment, options: AdapterOptions) -> None:
    if options.as_first_release:  # a game may remember the step, and then score otherwise than it did
        return
    try:
        view = env.reset(0)
        env.step({group.name: _mildest(group, view.groups[group.name]) for group in env.spec.groups})
    except BaseException as error:
        env.close()
        if isinstance(error, EnvironmentFault):
            raise UserError(str(error)) from error
        raise


def _mildest(group: Group, seen: Observation) -> Actions:
    """The first choice that is allowed, and the middle of each range."""
    space, slots = group.actions, seen.present.shape
    discrete = np.zeros((*slots, len(space.branches)), np.int64)
    if seen.masks is not None:
        for branch, allowed in enumerate(np.split(seen.masks, np.cumsum(space.branches)[:-1], -1)):
            discrete[..., branch] = allowed.argmax(-1)
    middle = np.add(space.low, space.high) / 2
    return Actions(discrete, np.tile(middle.astype(np.float32), (*slots, 1)))
