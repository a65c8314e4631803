"""The team LSTMs. With o and a the whole team's, r the mean reward of those that act, and ' marking targets:

y      = r + gamma [some agent goes on] Q'(next o, pi'(next o))
critic : minimise (Q(o, a) - y)^2 + predict_reward |predicted r - r|
actor  : minimise -Q(o, pi(o)) + logit_penalty mean(outputs^2) - entropy H(pi(o))
                  + weight_penalty sum |tensor| + predict_observation mean |predicted next o - next o|

For the recurrent one, o is all that each agent has observed in its episode so far. The other's transitions
pass through the same update as episodes of one step. Tensors are `[time, episode, ...]`.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss

from orchestrator import Actions, ActionSpace, EnvSpec, Learner, LearnerContext, Transition, Tree, View
from orchestrator.blocks import (
    ActionNoise,
    EpisodeBatch,
    EpisodeReplay,
    ObservationBatch,
    Optimiser,
    Target,
    TransitionReplay,
    UpdateSchedule,
    linear_schedule,
    load_weights,
    masked_mean,
)
from orchestrator_plugins.algorithms.bicnet.networks import Critic, Seen, who_acts
from orchestrator_plugins.algorithms.bicnet.plugin import BicnetOptions, RecurrentOptions
from orchestrator_plugins.algorithms.bicnet.policy import TeamPolicy

_NOW, _NEXT = slice(None, -1), slice(1, None)


class Bicnet(Learner):
    policy: TeamPolicy

    def __init__(self, options: BicnetOptions, context: LearnerContext) -> None:
        self.options, self.context = options, context
        alone = replace(context, spec=EnvSpec(context.groups))  # the networks see nothing but their team
        self._recurrent = isinstance(options, RecurrentOptions)
        self.replay = (EpisodeReplay if self._recurrent else TransitionReplay)(alone, options.replay_size)
        self.policy = TeamPolicy(options, context)
        self.actor, self.critic = self.policy.actor, Critic(options, context.groups).to(context.device)
        self.actor_optimiser = Optimiser(self.actor, options.lr, options.clip_norm)
        self.critic_optimiser = Optimiser(self.critic, options.lr, options.clip_norm)
        self.target_actor = Target(self.actor, self.actor_optimiser)
        self.target_critic = Target(self.critic, self.critic_optimiser)
        self._noise = ActionNoise(context, options.noise, options.noise_final)
        self._schedule = UpdateSchedule(options.warmup, options.update_every, options.random_warmup)

    def act(self, view: View) -> Mapping[str, Actions]:
        seen, outputs = self.policy.advance(view)
        if self._schedule.acts_at_random:
            drawn = {
                name: self.actor.codecs[name].uniform(own.values, own.masks) for name, own in seen.items()
            }
        else:
            drawn = self._choose(outputs, seen, self._noise.draw(self._schedule.steps))
        return {name: codec.decode(drawn[name]) for name, codec in self.actor.codecs.items()}

    def learn(self, transition: Transition) -> Mapping[str, float]:
        options = self.options
        self.replay.add(transition)
        self.policy.forget(transition.ended)
        due = self._schedule.advance(transition.steps, self.replay.rows)
        if not due or (isinstance(self.replay, EpisodeReplay) and not self.replay.episodes):
            return {}
        lr = linear_schedule(
            options.lr, options.lr * options.lr_final, transition.steps, self.context.horizon
        )
        self.actor_optimiser.lr = self.critic_optimiser.lr = lr
        metrics = [self.update(self.sample()) for _ in due]
        return {name: fmean(each[name] for each in metrics) for name in metrics[0]}

    def sample(self) -> EpisodeBatch:
        if isinstance(self.replay, EpisodeReplay):
            return self.replay.sample(self.options.batch_size)
        return EpisodeBatch.of_transitions(self.replay.sample(self.options.batch_size), self.context.groups)

    def update(self, batch: EpisodeBatch) -> dict[str, float]:
        metrics = self._update_critic(batch) | self._update_actor(batch)
        self.target_critic.follow(self.options.tau)
        self.target_actor.follow(self.options.tau)
        return {name: value.item() for name, value in metrics.items()}

    @torch.no_grad()
    def td_targets(self, batch: EpisodeBatch) -> Tensor:
        actor, critic, after = self.target_actor.network, self.target_critic.network, _at(batch.seen, _NEXT)
        acts = who_acts(after)
        outputs, _ = actor(actor.encoder(batch)[_NEXT], acts)
        values: Tensor = critic(critic.encoder(batch)[_NEXT], self._choose(outputs, after), acts)[0]
        return self._rewards(batch) + self.options.gamma * batch.continues.amax(2) * values

    def _rewards(self, batch: EpisodeBatch) -> Tensor:
        mean = (batch.rewards * batch.acted).sum(2) / batch.acted.sum(2).clamp(min=1)
        return self.options.reward_scale * mean

    def _update_critic(self, batch: EpisodeBatch) -> dict[str, Tensor]:
        options, played = self.options, batch.acted.amax(2)
        values, rewards = self.critic(self.critic.encoder(batch)[_NOW], batch.actions, batch.acted)
        error = mse_loss if options.huber is None else partial(huber_loss, delta=options.huber)
        loss = _mean(error(values, self.td_targets(batch), reduction="none"), played)
        metrics = {"critic_loss": loss}
        if options.predict_reward:
            metrics["reward_loss"] = _mean((rewards - self._rewards(batch)).abs(), played)
            loss = loss + options.predict_reward * metrics["reward_loss"]
        self.critic_optimiser.step(loss)
        return metrics

    def _update_actor(self, batch: EpisodeBatch) -> dict[str, Tensor]:
        options, now, acted = self.options, _at(batch.seen, _NOW), batch.acted
        outputs, informed = self.actor(self.actor.encoder(batch)[_NOW], acted)
        with torch.no_grad():
            situation = self.critic.encoder(batch)[_NOW]
        q = _mean(self.critic(situation, self._choose(outputs, now), acted)[0], acted.amax(2))

        sizes = [own.square().mean(3) for own in outputs.values()]
        loss = options.logit_penalty * _mean(torch.cat(sizes, dim=2), acted) - q
        if options.entropy:
            entropies = [_entropy(g.actions, outputs[g.name], now[g.name].masks) for g in self.context.groups]
            loss = loss - options.entropy * _mean(torch.cat(entropies, dim=2), acted)
        if options.weight_penalty:
            loss = loss + options.weight_penalty * sum(tensor.norm() for tensor in self.actor.parameters())
        metrics = {"actor_loss": loss, "q": q}
        if options.predict_observation:
            predicted, after = self.actor.next_observations(informed), _at(batch.seen, _NEXT)
            errors = [(predicted[name] - own.values).abs().mean(3) for name, own in after.items()]
            metrics["observation_loss"] = _mean(torch.cat(errors, dim=2), batch.continues)
            loss = loss + options.predict_observation * metrics["observation_loss"]
        self.actor_optimiser.step(loss)
        return metrics

    def _choose(
        self, outputs: Mapping[str, Tensor], seen: Seen, noise: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """pi(o), encoded and differentiable. What is played is each branch's largest entry."""
        chosen = {}
        for name, codec in self.actor.codecs.items():
            chosen[name] = codec.sample(outputs[name], seen[name].masks, (noise or {}).get(name))
            if self.options.discrete == "softmax":
                probabilities = _probabilities(codec.space, outputs[name], seen[name].masks)
                chosen[name] = torch.cat([probabilities, chosen[name][..., codec.space.choices :]], dim=-1)
        return chosen

    @torch.no_grad()
    def target_actions(self, batch: Mapping[str, ObservationBatch]) -> Mapping[str, Tensor] | None:
        if self._recurrent:
            return None
        actor = self.target_actor.network
        seen = {name: batch[name] for name in actor.codecs}
        outputs, _ = actor(actor.encoder.step(seen)[0], who_acts(seen))
        # Other teams store our executed actions, so they get one-hot ones whatever our own critic sees.
        return {
            name: actor.codecs[name].greedy(outputs[name], own.masks)
            if self.options.discrete == "softmax"
            else actor.codecs[name].sample(outputs[name], own.masks)
            for name, own in seen.items()
        }

    def start_from(self, policy: Tree, state: Tree | None) -> None:
        self.policy.load_state_dict(policy)
        if state is not None:
            load_weights(self.critic, state["critic"])
        self.target_actor.follow(1.0)
        self.target_critic.follow(1.0)
        self._schedule.random_until = 0

    def abandon_episodes(self) -> None:
        self.replay.abandon_episodes()
        self.policy.reset(self.context.seed)

    def _parts(self) -> dict[str, Any]:
        return {
            "actor_optimiser": self.actor_optimiser,
            "critic_optimiser": self.critic_optimiser,
            "target_actor": self.target_actor,
            "target_critic": self.target_critic,
            "noise": self._noise,
            "schedule": self._schedule,
            "replay": self.replay,
        }

    def state_dict(self) -> Tree:
        """The optimisers hold all weights. The critic's are given by name too, for `start_from`."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {**parts, "memory": self.policy.memory(), "critic": dict(self.critic.state_dict())}

    def load_state_dict(self, state: Tree) -> None:
        self.policy.load_memory(state["memory"])
        for name, part in self._parts().items():
            if name != "replay" or name in state:
                part.load_state_dict(state[name])


def _at(seen: Seen, times: slice) -> Seen:
    return {
        name: ObservationBatch(
            own.values[times], own.acts[times], None if own.masks is None else own.masks[times]
        )
        for name, own in seen.items()
    }


def _mean(values: Tensor, counts: Tensor) -> Tensor:
    return masked_mean(values.flatten(), counts.flatten())


def _probabilities(space: ActionSpace, outputs: Tensor, masks: Tensor | None) -> Tensor:
    """Each branch's softmax over its allowed choices, side by side."""
    logits = outputs[..., : space.choices]
    if not space.branches:
        return logits
    if masks is not None:
        logits = logits.masked_fill(~masks, torch.finfo(logits.dtype).min)
    return torch.cat([branch.softmax(-1) for branch in logits.split_with_sizes(space.branches, -1)], dim=-1)


def _entropy(space: ActionSpace, outputs: Tensor, masks: Tensor | None) -> Tensor:
    probabilities = _probabilities(space, outputs, masks)
    return -(probabilities * probabilities.clamp(min=1e-20).log()).sum(-1)
