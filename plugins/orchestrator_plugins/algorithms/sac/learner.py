"""Soft actor-critic. For agent i, with ' marking targets and next observations, and H its entropy:

V_i(s)      = min over the twins of Q_i(s, a) + alpha H_i,  each a_j drawn afresh from agent j's actor
y_i         = r_i + gamma (1 - terminated_i) V'_i(s')
critics     : minimise (Q_i(s, a) - y_i)^2
actor       : maximise V_i(s)
temperature : minimise log(alpha) (H_i - the aim)

What Q sees of s and a is in critics.py. One Q for the team takes the means of r_i and of alpha H_i, and
terminates when no agent goes on.
"""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from orchestrator import Actions, Learner, LearnerContext, Transition, Tree, View
from orchestrator.blocks import (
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
    other_teams_next_actions,
    team_alone,
)
from orchestrator_plugins.algorithms.sac.critics import Critics, Situation
from orchestrator_plugins.algorithms.sac.plugin import SacOptions
from orchestrator_plugins.algorithms.sac.policy import Draw, SacPolicy
from orchestrator_plugins.algorithms.sac.temperatures import Temperatures


class Sac(Learner):
    policy: SacPolicy

    def __init__(self, options: SacOptions, context: LearnerContext) -> None:
        self.options, self.context = options, context
        stored = context if options.central_critic else team_alone(context, with_state=False)
        self.replay = TransitionReplay(stored, options.replay_size)
        self.policy = SacPolicy(options, context)
        self.critics = Critics(options, context).to(context.device)
        self.temperatures = Temperatures(options, context.groups).to(context.device)

        actors, lr, clip_norm = self.policy.networks, options.lr, options.clip_norm
        self.actor_optimiser = Optimiser(actors, lr, clip_norm, parts=actors)
        self.critic_optimiser = Optimiser(self.critics, lr, clip_norm, parts=self.critics.separate)
        self.temperature_optimiser = Optimiser(self.temperatures, options.temperature_lr)
        self.target = Target(self.critics, self.critic_optimiser)
        self._schedule = UpdateSchedule(options.warmup, options.update_every, random_warmup=True)

    @torch.no_grad()
    def act(self, view: View) -> Mapping[str, Actions]:
        actions = {}
        for name, seen in self.policy.observe(view).items():
            actor, at_random = self.policy.actors[name], self._schedule.acts_at_random
            drawn = actor.codec.uniform(seen.values, seen.masks) if at_random else actor(seen).action
            actions[name] = actor.codec.decode(drawn)
        return actions

    def learn(self, transition: Transition) -> Mapping[str, float]:
        options = self.options
        self.replay.add(transition)
        due = self._schedule.advance(transition.steps, self.replay.rows)
        if not due:
            return {}
        self.actor_optimiser.lr = self.critic_optimiser.lr = linear_schedule(
            options.lr, options.lr * options.lr_final, transition.steps, self.context.horizon
        )
        metrics = [self.update(self.replay.sample(options.batch_size)) for _ in due]
        means = {name: fmean(each[name] for each in metrics) for name in metrics[0]}
        return means | {"temperature": self.temperatures.mean()}

    def update(self, batch: TransitionBatch) -> dict[str, float]:
        """Each value's loss is summed, as separate networks' would be; the metrics are means."""
        played, counts = Situation(batch.before, batch.state, batch.actions), self._by_value(batch.acted)
        errors = self.critics(played) - self.td_targets(batch)
        critic_loss = masked_mean(errors.square().sum(0), counts)
        self.critic_optimiser.step(critic_loss.sum())

        draws = self.policy.draw(batch.before)
        q, bonus = self._soft_value(self.critics, played, draws)
        actor_loss = -masked_mean(q + bonus, counts)
        self.actor_optimiser.step(actor_loss.sum())

        self.temperature_optimiser.step(self.temperatures.loss(draws, batch.before))
        self.temperatures.keep_finite()
        self.target.follow(self.options.tau)

        entropy = joined(draw.entropy.detach().sum(2) for draw in draws.values())
        return {
            "critic_loss": critic_loss.mean().item() / 2,
            "actor_loss": actor_loss.mean().item(),
            "q": masked_mean(q.detach().flatten(), counts.flatten()).item(),
            "entropy": masked_mean(entropy.flatten(), batch.acted.flatten()).item(),
        }

    @torch.no_grad()
    def td_targets(self, batch: TransitionBatch) -> Tensor:
        options = self.options
        rewards = _team_mean(batch.rewards, batch.acted) if options.reward == "team" else batch.rewards
        others = other_teams_next_actions(self.context, batch) if options.central_critic else {}
        after = Situation(batch.after, batch.next_state, others)
        q, bonus = self._soft_value(self.target.network, after, self.policy.draw(batch.after))
        return options.reward_scale * rewards + options.gamma * self._by_value(batch.continues) * (q + bonus)

    def _soft_value(
        self, critics: Critics, now: Situation, draws: Mapping[str, Draw]
    ) -> tuple[Tensor, Tensor]:
        """V's two terms, `[row, value]`, when the team acts by its draws and other teams as in `now`."""
        actions = {**now.actions, **{name: draw.action for name, draw in draws.items()}}
        bonus = self.temperatures.bonus(draws)
        if critics.as_a_team:
            bonus = _team_mean(bonus, joined(now.seen[name].acts for name in draws))
        return torch.minimum(*critics(replace(now, actions=actions))), bonus

    def _by_value(self, flags: Tensor) -> Tensor:
        return flags.amax(1, keepdim=True) if self.critics.as_a_team else flags

    @torch.no_grad()
    def target_actions(self, batch: Mapping[str, ObservationBatch]) -> Mapping[str, Tensor]:
        """Soft actor-critic has no target actors."""
        return {name: draw.action for name, draw in self.policy.draw(batch).items()}

    def start_from(self, policy: Tree, state: Tree | None) -> None:
        self.policy.load_state_dict(policy)
        if state is not None:
            load_weights(self.critics, state["critics"])
            if self.options.temperature_lr:  # a fixed one is the user's choice
                load_weights(self.temperatures, state["temperatures"])
        self.target.follow(1.0)
        self._schedule.random_until = 0

    def abandon_episodes(self) -> None:
        self.replay.abandon_episodes()

    def _parts(self) -> dict[str, Any]:
        return {
            "actor_optimiser": self.actor_optimiser,
            "critic_optimiser": self.critic_optimiser,
            "temperature_optimiser": self.temperature_optimiser,
            "target": self.target,
            "schedule": self._schedule,
            "replay": self.replay,
        }

    def state_dict(self) -> Tree:
        """The optimisers hold all weights. Those that `start_from` takes are given by name too."""
        named = {"critics": self.critics, "temperatures": self.temperatures}
        return {name: dict(part.state_dict()) for name, part in (self._parts() | named).items()}

    def load_state_dict(self, state: Tree) -> None:
        for name, part in self._parts().items():
            if name != "replay" or name in state:
                part.load_state_dict(state[name])


def _team_mean(values: Tensor, acts: Tensor) -> Tensor:
    return masked_mean(values.T, acts.T).unsqueeze(1)
