"""The DDPG family. For each value Q_i, with ' marking targets and next observations:

y_i    = r_i + gamma (1 - terminated_i) Q'_i(s', a'),  each a'_j sampled from agent j's target actor
critic : minimise (Q_i(s, a) - y_i)^2
actor  : minimise -Q_i(s, a with a_i sampled afresh from the actor) + logit_penalty mean(outputs_i^2)

With `signalling`, an actor also gains H(its choices over the batch) - H(its choice given o) / 2.
What Q sees of s and a is in common/critics.py. TD3 takes the lower of two Q', adds clipped noise to a', and
updates the actors and the targets less often.
"""

from typing import Any

import torch
from torch import Tensor, nn

from orchestrator import LearnerContext
from orchestrator.blocks import (
    Optimiser,
    ReplayBatch,
    Target,
    joined,
    linear_schedule,
    other_teams_next_actions,
    team_alone,
)
from orchestrator_plugins.algorithms.common.critics import (
    AttentionCritic,
    Critic,
    JointCritic,
    OwnCritic,
    PooledCritic,
    has_team_value,
)
from orchestrator_plugins.algorithms.common.dpg import DpgLearner, DpgPolicy
from orchestrator_plugins.algorithms.common.off_policy import Metrics, mean_weights
from orchestrator_plugins.algorithms.ddpg.plugin import DdpgOptions, JointOptions, MeanFieldOptions


def new_critic(options: DdpgOptions, context: LearnerContext) -> Critic:
    if isinstance(options, MeanFieldOptions):
        return OwnCritic(options, context, "mean", options.global_state)
    if options.critic == "local":
        return OwnCritic(options, context)
    if isinstance(options, JointOptions) and options.pooled_critic:
        if (options.critic_hidden or options.hidden) and has_team_value(options):
            return PooledCritic(options, context)
        context.warn(
            "The critic is not pooled: algo.pooled_critic needs algo.share_weights=true, algo.reward=team "
            "and a hidden layer."
        )
    return (AttentionCritic if options.attention else JointCritic)(options, context)


class Ddpg(DpgLearner):
    def __init__(self, options: DdpgOptions, context: LearnerContext) -> None:
        super().__init__(
            options, context, team_alone(context, False) if options.critic == "local" else context
        )
        self.policy = DpgPolicy(options, context)
        self.critics = self._new_critics()
        self.networks = {"critic": self.critics}
        self.connect()

    def _new_critics(self) -> nn.ModuleList:
        critics = [new_critic(self.options, self.context) for _ in range(1 + self.options.twin_critics)]
        self._values = critics[0].values
        return nn.ModuleList(critics).to(self.context.device)

    def build_optimisers(self) -> None:
        options, actors, critics = self.options, self.policy.actors, self.networks["critic"]
        clipping = options.clip_norm, options.clip_per_tensor
        separate = [part for critic in critics for part in critic.separate()]
        self.optimisers = {
            "actor": Optimiser(actors, options.lr, *clipping, actors.children()),
            "critic": Optimiser(critics, options.critic_lr or options.lr, *clipping, separate),
        }
        twins: tuple[Any, Any] = None, None
        if not options.copy_targets:
            twins = self.policy.new_actors().to(self.context.device), self._new_critics()
        self.targets = {
            "actor": Target(actors, self.optimisers["actor"], twins[0]),
            "critic": Target(critics, self.optimisers["critic"], twins[1]),
        }

    def update(self, batch: ReplayBatch, number: int = 0) -> Metrics:
        """Each value's loss is summed, as separate networks' would be; the metrics are means."""
        weights = mean_weights(batch.acted, self._values)
        critic_loss = self.critic_loss(batch, weights)
        self.optimisers["critic"].step(critic_loss)
        metrics = {"critic_loss": critic_loss.detach() / (self._values * len(self.critics))}
        if number % self.options.policy_delay:
            return metrics

        actor_loss, q = self.actor_loss(batch, weights)
        self.optimisers["actor"].step(actor_loss)
        self.update_targets(number // self.options.policy_delay)
        return {**metrics, "actor_loss": actor_loss.detach() / self._values, "q": q.detach() / self._values}

    @torch.no_grad()
    def td_targets(self, batch: ReplayBatch) -> Tensor:
        outputs = self.target_actors(batch.after)
        next_actions = self.actions_of(outputs, batch.after, self.options.target_noise)
        if self.options.critic != "local":
            next_actions |= other_teams_next_actions(self.context, batch)
        first, *twin = (critic(batch.after, next_actions) for critic in self.targets["critic"].network)
        return self.bootstrapped(batch, torch.minimum(first, twin[0]) if twin else first)

    def critic_loss(self, batch: ReplayBatch, weights: Tensor) -> Tensor:
        targets = self.td_targets(batch)
        first, *twin = (
            self.td_errors(critic(batch.before, batch.actions), targets) for critic in self.critics
        )
        return (sum(twin, first) * weights).sum()

    def actor_loss(self, batch: ReplayBatch, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the sum of the values in it."""
        options, seen = self.options, batch.before
        outputs = self.policy.actors(seen)
        q = (self.critics[0](seen, batch.actions, self.actions_of(outputs, seen)) * weights).sum()
        sizes = joined((own * own).mean(2) for own in outputs.values()) * mean_weights(
            batch.acted, self.team_size
        )
        loss = sizes.sum() * (options.logit_penalty * self._values / self.team_size) - q
        if bonus := linear_schedule(options.signalling, 0, 4 * self.schedule.steps, self.context.horizon):
            told = [
                codec.expressiveness(outputs[name], seen[name]) for name, codec in self.policy.codecs.items()
            ]
            loss = loss - bonus * self._values * torch.cat(told).mean()
        return loss, q
