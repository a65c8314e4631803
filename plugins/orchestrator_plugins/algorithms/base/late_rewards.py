"""Rewards that an environment pays to an agent that does not act, such as one that has left."""

import numpy as np
from numpy.typing import NDArray

from orchestrator import LearnerContext, Transition, Tree
from orchestrator_plugins.algorithms.base.options import LearnerOptions
from orchestrator_plugins.algorithms.base.reward_forecast import RewardForecast

Payment = tuple[int, int, int, float]
"""How many steps back, the world, the agent's place in its team, and the amount."""


class LateRewards:
    """Credits each, discounted, to the agent's last decision, or under the team's reward to anyone's.

    With `forecasts`, it also learns what is still to come, for `expected_payments`.
    """

    def __init__(self, options: LearnerOptions, context: LearnerContext, forecasts: bool = False) -> None:
        self._forecasts = forecasts
        self._gamma, self._is_team_reward = options.gamma, options.reward == "team"
        # Where agents decide at different times, the core sums the rewards between their decisions.
        self._is_needed = context.spec.late_rewards and context.spec.synchronous
        self._groups = [group.name for group in context.groups]
        self._ages = np.full((context.worlds, sum(group.size for group in context.groups)), np.inf)
        """The steps since each agent's last decision in its episode."""
        self._forecast: RewardForecast | None = None
        """Most environments never pay late, so it starts with the first payment."""

    def payments(self, transition: Transition) -> list[Payment]:
        """Call it once for each step."""
        if not self._is_needed:
            return []
        acts = [transition.before.groups[name].acts for name in self._groups]
        if not self._forecast and sum(map(np.count_nonzero, acts)) == self._ages.size:  # the usual step
            self._ages = np.zeros(self._ages.shape)
            self._ages[transition.episode_over] = np.inf
            return []
        acted = np.concatenate(acts, axis=1)
        rewards = np.concatenate([transition.rewards[name] for name in self._groups], axis=1)
        self._ages = np.where(acted, 0, self._ages + 1)
        payments = self._credited(rewards * ~acted)
        self._ages[transition.episode_over] = np.inf
        if payments and self._forecasts and not self._forecast:
            self._forecast = self._new_forecast()
        if self._forecast:
            has_left = np.isfinite(self._ages) & ~self._in_play(transition)
            self._forecast.add(rewards, has_left, transition.episode_over)
        return payments

    def expected_payments(self, newest: Transition) -> list[Payment]:
        """Those to come after the newest step, for a learner that cannot wait for them."""
        if not self._forecast:
            return []
        values = self._forecast.values()
        if self._is_team_reward:  # while anyone plays on, the team's value has them
            values[self._in_play(newest).any(1)] = 0
        return self._credited(values)

    def _in_play(self, transition: Transition) -> NDArray[np.bool_]:
        return np.concatenate([transition.after.groups[name].acts for name in self._groups], axis=1)

    def _credited(self, amounts: NDArray[np.floating]) -> list[Payment]:
        payments = []
        for world, earner in zip(*amounts.nonzero(), strict=True):
            agent = self._ages[world].argmin() if self._is_team_reward else earner
            if np.isfinite(age := self._ages[world, agent]):
                payments.append((int(age), int(world), int(agent), self._gamma**age * amounts[world, earner]))
        return payments

    def _new_forecast(self) -> RewardForecast:
        worlds, agents = self._ages.shape
        return RewardForecast(worlds, agents, self._gamma)

    def abandon_episodes(self) -> None:
        self._ages[:] = np.inf
        if self._forecast:
            self._forecast.abandon_episodes()

    def parts(self) -> dict[str, "LateRewards"]:
        return {"late_rewards": self} if self._is_needed else {}

    def state_dict(self) -> Tree:
        return {"ages": self._ages} | ({"forecast": self._forecast.state_dict()} if self._forecast else {})

    def load_state_dict(self, state: Tree) -> None:
        self._ages = np.array(state["ages"])
        self._forecast = self._new_forecast() if "forecast" in state else None
        if self._forecast:
            self._forecast.load_state_dict(state["forecast"])
