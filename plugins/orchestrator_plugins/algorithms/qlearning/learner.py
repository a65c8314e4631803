"""Double Q-learning. With ' marking targets and next observations:

a'_i = argmax over the allowed a of Q_i(o'_i, a)
y    = r + gamma (1 - terminated) mix'(Q'_1(o'_1, a'_1), ..., Q'_n(o'_n, a'_n), s')
minimise (mix(Q_1(o_1, a_1), ..., Q_n(o_n, a_n), s) - y)^2

For VDN, mix is the sum; for QMIX, a monotonic network. Both learn from the team's reward, count an absent
agent's Q_i as 0, and terminate when no agent goes on. IQL has no mixer, and one y for each agent.
With several branches, Q_i is the sum of one value from each.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from orchestrator import LearnerContext, Transition
from orchestrator.blocks import (
    ObservationBatch,
    Optimiser,
    ReplayBatch,
    Target,
    joined,
    linear_schedule,
    masked_mean,
    team_alone,
)
from orchestrator_plugins.algorithms.common.off_policy import Metrics, OffPolicyLearner, Seen, mean_weights
from orchestrator_plugins.algorithms.qlearning.mixers import MonotonicMixer, SumMixer
from orchestrator_plugins.algorithms.qlearning.plugin import IqlOptions, QmixOptions, VdnOptions
from orchestrator_plugins.algorithms.qlearning.policy import GreedyPolicy


class QLearner(OffPolicyLearner):
    policy: GreedyPolicy

    def __init__(self, options: IqlOptions, context: LearnerContext) -> None:
        super().__init__(options, context, team_alone(context, with_state=isinstance(options, QmixOptions)))
        self.policy, self.networks = GreedyPolicy(options, context), {}
        if isinstance(options, VdnOptions):
            mixer = MonotonicMixer(options, context) if isinstance(options, QmixOptions) else SumMixer()
            self.networks["mixer"] = mixer.to(context.device)
        self.connect()

    def build_optimisers(self) -> None:
        learnt = nn.ModuleDict({"agents": self.policy.actors, **self.networks})
        # Under a mixer there is one loss, and so one gradient to clip. Agents on their own each have theirs.
        parts = None if self.networks else self.policy.actors.children()
        self.optimisers = {"q": Optimiser(learnt, self.options.lr, self.options.clip_norm, parts=parts)}
        self.targets = {"q": Target(learnt, self.optimisers["q"])}

    @property
    def epsilon(self) -> float:
        until = max(1, round(self.options.epsilon_decay * self.context.horizon))
        return linear_schedule(self.options.epsilon, self.policy.final_epsilon, self.schedule.steps, until)

    def explore(self, group: str, outputs: Tensor, seen: ObservationBatch) -> Tensor:
        return self.policy.epsilon_greedy(group, outputs, seen, self.epsilon)

    def learn(self, transition: Transition) -> Mapping[str, float]:
        metrics = super().learn(transition)
        return {**metrics, "epsilon": self.epsilon} if metrics else {}

    def update(self, batch: ReplayBatch, number: int = 0) -> Metrics:
        """Independent agents' losses are summed, as separate networks' would be; the metrics are means."""
        q = self.values(batch)
        weights = mean_weights(batch.acted, q.shape[1])
        loss = ((q - self.td_targets(batch)).square() * weights).sum()
        self.optimisers["q"].step(loss)
        self.update_targets(number)
        mean = masked_mean(q.detach().flatten(), weights.flatten().sign())
        return {"q_loss": loss.detach() / q.shape[1], "q": mean}

    def values(self, batch: ReplayBatch) -> Tensor:
        """Of the actions taken: the team's, or each agent's if there is no mixer."""
        q = _value_of(batch.actions, self.policy.actors(batch.before))  # absent agents' actions are 0
        return self.networks["mixer"](q, batch.before) if self.networks else q

    @torch.no_grad()
    def td_targets(self, batch: ReplayBatch) -> Tensor:
        target, after = self.targets["q"].network, batch.after
        next_q = _value_of(self._greedy(self.policy.actors(after), after), target["agents"](after))
        if self.networks:
            next_q = target["mixer"](next_q * batch.continues, after)
        return self.bootstrapped(batch, next_q)

    def _greedy(self, values: Mapping[str, Tensor], seen: Seen) -> dict[str, Tensor]:
        return {name: self.policy.choose(name, own, seen[name], True) for name, own in values.items()}

    def next_actions(self, seen: Seen) -> dict[str, Tensor]:
        return self._greedy(self.targets["q"].network["agents"](seen), seen)


def _value_of(actions: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> Tensor:
    """`[row, agent]` over the team, for encoded actions."""
    return joined((own * actions[name]).sum(2) for name, own in values.items())
