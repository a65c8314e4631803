"""Double Q-learning. With ' marking targets and next observations:

a'_i = argmax over the allowed a of Q_i(o'_i, a)
y    = r + gamma (1 - terminated) mix'(Q'_1(o'_1, a'_1), ..., Q'_n(o'_n, a'_n), s')
minimise (mix(Q_1(o_1, a_1), ..., Q_n(o_n, a_n), s) - y)^2

For VDN, mix is the sum; for QMIX, a monotonic network. Both learn from the team's mean reward, count an
absent agent's Q_i as 0, and terminate when no agent goes on. IQL has no mixer, and one y for each agent.
With several branches, Q_i is the sum of one value from each.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from orchestrator import Actions, Learner, LearnerContext, Transition, Tree, View
from orchestrator.blocks import (
    EpisodeBatch,
    EpisodeReplay,
    ObservationBatch,
    Optimiser,
    Target,
    TransitionBatch,
    TransitionReplay,
    UpdateSchedule,
    joined,
    linear_schedule,
    load_weights,
    masked_mean,
    team_alone,
)
from orchestrator_plugins.algorithms.qlearning.networks import Networks
from orchestrator_plugins.algorithms.qlearning.plugin import IqlOptions, QmixOptions, QOptions
from orchestrator_plugins.algorithms.qlearning.policy import GreedyPolicy

ByGroup = Mapping[str, Tensor]


@dataclass(slots=True)
class Appraisal:
    """Transitions, and what the agents' networks make of them: `[row, agent, choices]` by group."""

    batch: TransitionBatch
    values: ByGroup
    next_values: ByGroup
    next_target_values: ByGroup


class QLearner(Learner):
    policy: GreedyPolicy

    def __init__(self, options: QOptions, context: LearnerContext) -> None:
        self.options, self.context = options, context
        alone = team_alone(context, with_state=isinstance(options, QmixOptions))
        self.replay = (EpisodeReplay if options.recurrent else TransitionReplay)(alone, options.replay_size)
        self.policy = GreedyPolicy(options, context)
        self.networks = Networks(options, context, self.policy.values).to(context.device)
        # Under a mixer there is one loss, and so one gradient to clip. Agents on their own each have theirs.
        parts = self.policy.values.networks if self.networks.mixer is None else None
        self.optimiser = Optimiser(self.networks, options.lr, options.clip_norm, parts=parts)
        self.target = Target(self.networks, self.optimiser)
        for name, normaliser in self.policy.values.normalisers.items():
            self.target.network.agents.groups[name].normaliser = normaliser  # a target follows only weights
        self._schedule = UpdateSchedule(options.warmup, options.update_every, random_warmup=False)

    @property
    def epsilon(self) -> float:
        options, steps = self.options, self._schedule.steps
        until = max(1, round(options.epsilon_decay * self.context.horizon))
        return linear_schedule(options.epsilon, options.epsilon * options.epsilon_final, steps, until)

    def act(self, view: View) -> Mapping[str, Actions]:
        (seen, best), actions = self.policy.advance(view), {}
        for name, codec in self.policy.codecs.items():
            own = seen[name]
            explores = torch.rand_like(own.acts).unsqueeze(2) < self.epsilon
            actions[name] = codec.decode(
                torch.where(explores, codec.uniform(own.values, own.masks), best[name])
            )
        return actions

    def learn(self, transition: Transition) -> Mapping[str, float]:
        options = self.options
        self.replay.add(transition)
        if options.recurrent:
            self.policy.forget(transition.ended)
        for name, normaliser in self.policy.values.normalisers.items():
            seen = ObservationBatch.of(transition.before.groups[name], self.context.device)
            normaliser.update(self.policy.values.groups[name].sort(seen), seen.acts)
        due = self._schedule.advance(transition.steps, self.replay.rows)
        if not due or (isinstance(self.replay, EpisodeReplay) and not self.replay.episodes):
            return {}
        self.optimiser.lr = linear_schedule(
            options.lr, options.lr * options.lr_final, transition.steps, self.context.horizon
        )
        metrics = [self.update(self.replay.sample(options.batch_size)) for _ in due]
        return {name: fmean(each[name] for each in metrics) for name in metrics[0]} | {
            "epsilon": self.epsilon
        }

    def update(self, sample: TransitionBatch | EpisodeBatch) -> dict[str, float]:
        """Independent agents' losses are summed, as separate networks' would be; the metrics are means."""
        appraisal = self.appraise(sample)
        batch, mixer = appraisal.batch, self.networks.mixer
        q, counts = _value_of(batch.actions, appraisal.values), batch.acted  # absent agents' actions are 0
        if mixer is not None:
            q, counts = mixer(q, batch.before, batch.state), counts.amax(1, keepdim=True)
        loss = masked_mean((q - self.td_targets(appraisal)).square(), counts).sum()
        self.optimiser.step(loss)
        self.target.follow(self.options.tau)
        return {
            "q_loss": loss.item() / q.shape[1],
            "q": masked_mean(q.detach().flatten(), counts.flatten()).item(),
        }

    def appraise(self, sample: TransitionBatch | EpisodeBatch) -> Appraisal:
        agents, targets = self.networks.agents, self.target.network.agents
        if isinstance(sample, TransitionBatch):
            with torch.no_grad():
                next_values = agents(sample.after), targets(sample.after)
            return Appraisal(sample, agents(sample.before), *next_values)
        values, target_values = agents.over_episodes(sample), targets.over_episodes(sample)
        return Appraisal(
            sample.as_transitions(),
            {name: own[:-1].flatten(0, 1) for name, own in values.items()},
            {name: own[1:].flatten(0, 1) for name, own in values.items()},
            {name: own[1:].flatten(0, 1) for name, own in target_values.items()},
        )

    @torch.no_grad()
    def td_targets(self, appraisal: Appraisal) -> Tensor:
        options, batch, mixer = self.options, appraisal.batch, self.target.network.mixer
        rewards, continues = batch.rewards, batch.continues
        if not isinstance(options, IqlOptions) or options.reward == "team":
            rewards = masked_mean(rewards.T, batch.acted.T).unsqueeze(1)
        next_q = _value_of(self.policy.best(appraisal.next_values, batch.after), appraisal.next_target_values)
        if mixer is not None:
            newcomers = joined(own.acts for own in batch.after.values()) * (1 - batch.acted)
            next_q = mixer(next_q * (continues + newcomers), batch.after, batch.next_state)
            continues = continues.amax(1, keepdim=True)
        return options.reward_scale * rewards + options.gamma * continues * next_q

    @torch.no_grad()
    def target_actions(self, batch: Mapping[str, ObservationBatch]) -> ByGroup | None:
        return None if self.options.recurrent else self.policy.best(self.target.network.agents(batch), batch)

    def start_from(self, policy: Tree, state: Tree | None) -> None:
        self.policy.load_state_dict(policy)
        if state is not None and self.networks.mixer is not None:
            load_weights(self.networks.mixer, state["mixer"])
        self.target.follow(1.0)

    def abandon_episodes(self) -> None:
        self.replay.abandon_episodes()
        self.policy.reset(self.context.seed)

    def _parts(self) -> dict[str, Any]:
        return {
            "optimiser": self.optimiser,
            "target": self.target,
            "schedule": self._schedule,
            "replay": self.replay,
        }

    def state_dict(self) -> Tree:
        """The optimiser holds all weights. The policy adds its normalisers; `start_from` takes the mixer."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        mixer = {} if self.networks.mixer is None else dict(self.networks.mixer.state_dict())
        return {**parts, "memory": self.policy.memory(), "mixer": mixer, "policy": self.policy.state_dict()}

    def load_state_dict(self, state: Tree) -> None:
        self.policy.load_state_dict(state["policy"])
        self.policy.load_memory(state["memory"])
        for name, part in self._parts().items():
            if name != "replay" or name in state:
                part.load_state_dict(state[name])


def _value_of(actions: ByGroup, values: ByGroup) -> Tensor:
    """`[row, agent]` over the team, for encoded actions."""
    return joined((own * actions[name]).sum(2) for name, own in values.items())
