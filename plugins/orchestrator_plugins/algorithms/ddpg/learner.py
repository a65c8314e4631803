"""The DDPG family. For each value Q_i, with ' marking targets and next observations:

y_i    = r_i + gamma (1 - terminated_i) Q'_i(s', a'),  each a'_j drawn from agent j's target actor
critic : minimise (Q_i(s, a) - y_i)^2
actor  : minimise -Q_i(s, a with a_i drawn afresh from the actor) + logit_penalty mean(outputs_i^2)

With `signalling`, an actor also gains H(its choices over the batch) - H(its choice given o) / 2.
What Q sees of s and a is in critics.py. TD3 takes the lower of two Q', adds clipped noise to a', and
updates the actors and the targets less often.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, mse_loss

from orchestrator import Actions, Learner, LearnerContext, Parent, Transition, Tree, View
from orchestrator.blocks import (
    ActionNoise,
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
)
from orchestrator_plugins.algorithms.ddpg.critics import Situation, build_critic, value_count
from orchestrator_plugins.algorithms.ddpg.lineage import Origin, line_up, take_sets
from orchestrator_plugins.algorithms.ddpg.plugin import DdpgOptions
from orchestrator_plugins.algorithms.ddpg.policy import ActorPolicy

_TARGET_NOISE_LIMIT = 2.5  # standard deviations
_EASING_UPDATES = 200  # Adam's first steps are full-sized whatever the gradient, and would undo good weights


def _sized(options: DdpgOptions, agents: int) -> DdpgOptions:
    """An update then costs about the same, and sees as many agents' steps, in a larger population."""
    if options.sized_for is None or agents <= options.sized_for:
        return options
    share = options.sized_for / agents
    return replace(
        options,
        batch_size=max(1, round(options.batch_size * share)),
        update_every=options.update_every * share,
        warmup=round(options.warmup * share),
        replay_size=options.replay_size and max(1, round(options.replay_size * share)),
    )


def _shares(counted: Tensor) -> Tensor:
    """Weights that make a sum over the batch the mean of the entries that count."""
    return counted / counted.sum(0).clamp_(min=1)


class Ddpg(Learner):
    policy: ActorPolicy

    def __init__(self, options: DdpgOptions, context: LearnerContext) -> None:
        options = _sized(options, len(context.spec.agents))
        self.options, self.context = options, context
        self.replay = TransitionReplay(context, options.replay_size)
        self.policy = ActorPolicy(options, context)
        self.critics = self._new_critics()

        self._adopt_actors()
        clipping = options.clip_norm, options.clip_per_tensor
        separate = [part for critic in self.critics for part in getattr(critic, "networks", [critic])]
        self.critic_optimiser = Optimiser(self.critics, options.lr, *clipping, separate)
        critic_twin = None if options.copy_targets else self._new_critics()
        self.target_critics = Target(self.critics, self.critic_optimiser, critic_twin)

        theta = options.ou_theta if options.noise_kind == "ou" else 1.0
        self._noise = ActionNoise(context, options.noise, options.noise_final, theta)
        self._schedule = UpdateSchedule(options.warmup, options.update_every, options.random_warmup)
        self._values, self._hard = value_count(options, context), options.gumbel == "hard"
        self._drawn: dict[str, Tensor] = {}
        self._inherited = False

    def _adopt_actors(self) -> None:
        """Gives the policy's actors, which inheriting may have replaced, an optimiser and a target."""
        options, self.actors = self.options, self.policy.actors
        clipping = options.clip_norm, options.clip_per_tensor
        self.actor_optimiser = Optimiser(self.actors, options.lr, *clipping, self.actors.networks)
        twin = None if options.copy_targets else self.policy.new_actors(self.actors.sets)
        self.target_actors = Target(self.actors, self.actor_optimiser, twin)

    def _new_critics(self) -> nn.ModuleList:
        critics = [build_critic(self.options, self.context) for _ in range(1 + self.options.twin_critics)]
        return nn.ModuleList(critics).to(self.context.device)

    @torch.no_grad()
    def act(self, view: View) -> Mapping[str, Actions]:
        seen, codecs = self.policy.observe(view), self.actors.codecs
        if self._schedule.acts_at_random:
            self._drawn = {name: codecs[name].uniform(own.values, own.masks) for name, own in seen.items()}
        else:
            noise = self._noise.draw(self._schedule.steps)
            self._drawn = {
                name: codecs[name].sample(outputs, seen[name].masks, noise.get(name), self._hard)
                for name, outputs in self.actors(seen).items()
            }
        return {name: codecs[name].decode(drawn) for name, drawn in self._drawn.items()}

    def learn(self, transition: Transition) -> Mapping[str, float]:
        options = self.options
        self.replay.add(transition, {name: drawn.cpu().numpy() for name, drawn in self._drawn.items()})
        self._noise.restart(transition)
        due = self._schedule.advance(transition.steps, self.replay.rows)
        if not due:
            return {}
        lr = linear_schedule(
            options.lr, options.lr * options.lr_final, transition.steps, self.context.horizon
        )
        if self._inherited and options.fine_tune < 1:
            lr *= linear_schedule(0, options.fine_tune, due.stop, _EASING_UPDATES)
        self.actor_optimiser.lr = self.critic_optimiser.lr = lr
        losses = [
            self.update(self.replay.sample(options.batch_size), n % options.policy_delay == 0) for n in due
        ]
        return {name: fmean(each[name] for each in losses if name in each) for name in max(losses, key=len)}

    def update(self, batch: TransitionBatch, with_actors: bool = True) -> dict[str, float]:
        """Each value's loss is summed, as separate networks' would be; the metrics are means."""
        now, values = Situation(batch.before, batch.state), self._values
        of_agents = _shares(batch.acted)
        of_values = _shares(batch.acted.amax(1, keepdim=True)) if values == 1 else of_agents

        targets = self.td_targets(batch)
        first, *twin = (self._cost(critic(now, batch.actions), targets) for critic in self.critics)
        critic_loss = (sum(twin, first) * of_values).sum()
        self.critic_optimiser.step(critic_loss)
        metrics = {"critic_loss": critic_loss.item() / (values * (1 + len(twin)))}
        if not with_actors:
            return metrics

        outputs = self.actors(batch.before)
        fresh = self._draw(outputs, batch.before, self._hard)
        q = (self.critics[0](now, batch.actions, fresh) * of_values).sum()
        sizes = (joined((own * own).mean(2) for own in outputs.values()) * of_agents).sum()
        actor_loss = sizes * (self.options.logit_penalty * values / of_agents.shape[1]) - q
        if bonus := linear_schedule(
            self.options.signalling, 0, 4 * self._schedule.steps, self.context.horizon
        ):
            told = [
                codec.expressiveness(outputs[name], batch.before[name])
                for name, codec in self.actors.codecs.items()
            ]
            actor_loss = actor_loss - bonus * values * torch.cat(told).mean()
        self.actor_optimiser.step(actor_loss)

        self.target_critics.follow(self.options.tau)
        self.target_actors.follow(self.options.tau)
        return {**metrics, "actor_loss": actor_loss.item() / values, "q": q.item() / values}

    def _cost(self, values: Tensor, targets: Tensor) -> Tensor:
        if self.options.huber is None:
            return mse_loss(values, targets, reduction="none")
        return 2 * huber_loss(values, targets, reduction="none", delta=self.options.huber)

    @torch.no_grad()
    def td_targets(self, batch: TransitionBatch) -> Tensor:
        options, rewards, continues = self.options, batch.rewards, batch.continues
        if options.reward == "team":
            rewards = masked_mean(rewards.T, batch.acted.T).unsqueeze(1)
        if self._values == 1:
            continues = continues.amax(1, keepdim=True)
        outputs = self.target_actors.network(batch.after)
        next_actions = self._draw(outputs, batch.after, self._hard, options.target_noise)
        if options.critic != "local":
            next_actions |= other_teams_next_actions(self.context, batch)
        after = Situation(batch.after, batch.next_state)
        first, *twin = (critic(after, next_actions) for critic in self.target_critics.network)
        next_values = torch.minimum(first, twin[0]) if twin else first
        return options.reward_scale * rewards + options.gamma * continues * next_values

    @torch.no_grad()
    def target_actions(self, batch: Mapping[str, ObservationBatch]) -> Mapping[str, Tensor]:
        # Other teams store our executed actions, so they get one-hot ones whatever our own critic sees.
        return self._draw(self.target_actors.network(batch), batch, hard=True)

    def _draw(
        self,
        outputs: Mapping[str, Tensor],
        seen: Mapping[str, ObservationBatch],
        hard: bool,
        noise: float = 0.0,
    ) -> dict[str, Tensor]:
        """Encoded actions, which are zero for agents that do not act."""
        drawn = {}
        for name, codec in self.actors.codecs.items():
            jitter = None
            if noise and codec.space.continuous:
                normal = torch.randn_like(outputs[name][..., codec.space.choices :])
                jitter = noise * normal.clamp(-_TARGET_NOISE_LIMIT, _TARGET_NOISE_LIMIT)
            drawn[name] = codec.sample(outputs[name], seen[name].masks, jitter, hard) * seen[
                name
            ].acts.unsqueeze(2)
        return drawn

    def start_from(self, policy: Tree, state: Tree | None) -> None:
        self.policy.load_state_dict(policy)
        if state is not None:
            load_weights(self.critics, state["critics"])
        self._begin_fine_tuning()

    def inherit(self, parents: Sequence[Parent]) -> None:
        self.policy.inherit([parent.policy for parent in parents])
        givers = parents[:1] if self.options.share_weights else parents
        if len(critics := [parent.state["critics"] for parent in givers if parent.state]) == len(givers):
            take_sets(self.critics, critics, self._critic_origins(givers))
        self._begin_fine_tuning()

    def _critic_origins(self, parents: Sequence[Parent]) -> list[Origin]:
        """Critics are numbered through the whole team, group after group."""
        origins, first = [], [0] * len(parents)
        for index, group in enumerate(self.context.groups):
            places = [range(at, at + p.groups[index].size) for at, p in zip(first, parents, strict=True)]
            origins += line_up(places, group.size)
            first = [own.stop for own in places]
        return origins

    def _begin_fine_tuning(self) -> None:
        self._adopt_actors()
        self.target_actors.follow(1.0)
        self.target_critics.follow(1.0)
        self._schedule.random_until, self._inherited = 0, True

    def abandon_episodes(self) -> None:
        self.replay.abandon_episodes()

    def _parts(self) -> dict[str, Any]:
        return {
            "actor_optimiser": self.actor_optimiser,
            "critic_optimiser": self.critic_optimiser,
            "target_actors": self.target_actors,
            "target_critics": self.target_critics,
            "noise": self._noise,
            "replay": self.replay,
        }

    def state_dict(self) -> Tree:
        """The optimisers hold all weights. The critics' are given by name too, for `start_from`."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        lineage = {"sets": self.actors.sets, "inherited": self._inherited}
        return {**parts, **self._schedule.state_dict(), **lineage, "critics": dict(self.critics.state_dict())}

    def load_state_dict(self, state: Tree) -> None:
        self._schedule.load_state_dict(state)
        self._inherited = state["inherited"]
        if state["sets"] != self.actors.sets:
            self.policy.use_sets(state["sets"])
            self._adopt_actors()
        for name, part in self._parts().items():
            if name != "replay" or name in state:
                part.load_state_dict(state[name])
