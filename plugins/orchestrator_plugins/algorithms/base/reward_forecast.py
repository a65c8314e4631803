"""A value function for agents that have left, whom no critic sees."""

import numpy as np
from numpy.typing import NDArray

from orchestrator import Tree

_MEMORY = 1000  # episodes


class RewardForecast:
    """The discounted rewards that each agent is still to get, as a line in its latest reward.

    Each agent's line is a least-squares fit to the steps that it spent out of play in finished episodes.
    The latest reward tells apart the ways to leave, such as a crash and an arrival.
    """

    def __init__(self, worlds: int, agents: int, gamma: float) -> None:
        self._gamma = gamma
        self._features = np.zeros((worlds, agents, 2))
        """1 and the latest reward, or zeros for an agent in play."""
        self._traces = np.zeros((worlds, agents, 2))
        self._running = np.zeros((worlds, agents, 2, 3))
        """The running episodes' sums of the features times (1, the latest reward, the rewards to come)."""
        self._finished = np.zeros((agents, 2, 3))

    def add(
        self, rewards: NDArray[np.floating], has_left: NDArray[np.bool_], episode_over: NDArray[np.bool_]
    ) -> None:
        """`has_left` is `[world, agent]`, after this step, and false where the episode is over."""
        self._traces *= self._gamma
        self._running[..., 2] += self._traces * rewards[..., None]
        self._features = np.stack([has_left, has_left * rewards], axis=2, dtype=np.float64)
        self._traces = self._traces * has_left[..., None] + self._features
        self._running[..., :2] += self._features[..., None] * self._features[..., None, :]
        self._finished *= (1 - 1 / _MEMORY) ** np.count_nonzero(episode_over)
        self._finished += self._running[episode_over].sum(0)
        self._running[episode_over] = 0

    def values(self) -> NDArray[np.float64]:
        """`[world, agent]`, and 0 for an agent in play."""
        count = np.maximum(self._finished[:, 0, 0], 1e-12)
        (_, reward, value), (_, square, product) = self._finished.transpose(1, 2, 0) / count
        # The ridge keeps the line flat while there are few steps, or the rewards hardly differ.
        spread = square - reward**2 + square / count
        slope = np.divide(product - reward * value, spread, out=np.zeros_like(spread), where=spread > 0)
        has_left, latest = self._features.transpose(2, 0, 1)
        return np.asarray(has_left * (value + slope * (latest - reward)))

    def abandon_episodes(self) -> None:
        self._features[:], self._traces[:], self._running[:] = 0, 0, 0

    def state_dict(self) -> Tree:
        return {
            "features": self._features,
            "traces": self._traces,
            "running": self._running,
            "finished": self._finished,
        }

    def load_state_dict(self, state: Tree) -> None:
        self._features, self._traces, self._running, self._finished = (
            np.array(state[name]) for name in ("features", "traces", "running", "finished")
        )
