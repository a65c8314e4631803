"""Turns play into rollouts, for an on-policy learner."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from orchestrator import Actions, LearnerContext, Transition, View
from orchestrator.blocks import NetworkPolicy, ObservationBatch, Rollout, RolloutBatch
from orchestrator_plugins.algorithms.base.late_rewards import LateRewards
from orchestrator_plugins.algorithms.base.options import RolloutOptions

Explore = Callable[[str, Tensor, ObservationBatch], tuple[Tensor, dict[str, Tensor]]]


class RolloutCollector:
    """Acts by `explore`, keeps its results until their outcome arrives, and hands over each rollout."""

    def __init__(
        self,
        policy: NetworkPolicy,
        explore: Explore,
        kept_shapes: Callable[[str], Mapping[str, tuple[int, ...]]],
        options: RolloutOptions,
        context: LearnerContext,
        central: bool,
        info: Sequence[str],
        other_teams: bool,
    ) -> None:
        self._policy, self._explore = policy, explore
        shapes = {group.name: dict(kept_shapes(group.name)) for group in context.groups}
        for name, size in policy.state_sizes.items():
            shapes[name]["memory"] = (size,)
        self._late_rewards = LateRewards(options, context, forecasts=True)
        sequence_steps = options.sequence_steps if options.recurrent else 1
        self.rollout = Rollout(
            context,
            options.rollout_steps,
            shapes,
            sequence_steps,
            central,
            options.last_action,
            info,
            other_teams,
        )

    def act(self, view: View) -> Mapping[str, Actions]:
        kept: dict[str, dict[str, list[Tensor]]] = {name: {} for name in self._policy.codecs}
        for group, state in self._policy.state_at(view).items():
            kept[group]["memory"] = [state]

        def choose(group: str, outputs: Tensor, obs: ObservationBatch) -> Tensor:
            actions, decision = self._explore(group, outputs, obs)
            for name, tensor in decision.items():  # a policy may choose for its agents one by one
                kept[group].setdefault(name, []).append(tensor)
            return actions

        actions = self._policy.play(view, choose)
        for group, decision in kept.items():
            arrays = {
                name: (pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)).cpu().numpy()
                for name, pieces in decision.items()
            }
            self.rollout.hold(group, view.groups[group].acts, arrays)
        return actions

    def add(self, transition: Transition) -> RolloutBatch | None:
        """The whole rollout, if this step completes it."""
        self.rollout.add(transition)
        payments = self._late_rewards.payments(transition)
        if self.rollout.full:
            payments += self._late_rewards.expected_payments(transition)
        for payment in payments:
            self.rollout.add_reward(*payment)
        if self._policy.state_sizes:
            self._policy.forget(transition.ended)
        return self.take() if self.rollout.full else None

    def take(self) -> RolloutBatch:
        batch = self.rollout.take()
        states = {name: batch.fields.pop((name, "memory")) for name in self._policy.state_sizes}
        for name, hidden_state in self._policy.unpack_state(batch.before, states).items():
            batch.fields[name, "hidden"] = hidden_state
        return batch

    def abandon_episodes(self) -> None:
        self._policy.reset(0)
        self.rollout.abandon_episodes()
        self._late_rewards.abandon_episodes()

    def parts(self) -> dict[str, Any]:
        return {"rollout": self.rollout, **self._late_rewards.parts()}
