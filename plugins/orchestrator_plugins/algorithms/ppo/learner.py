"""IPPO and MAPPO. After each rollout, with V the critic and ' marking what followed a decision:

delta_t = r_t + gamma (1 - terminated_t) V(s'_t) - V(s_t)
A_t     = delta_t + gamma lambda (1 - ended_t) A_(t+1),   R_t = A_t + V(s_t)
ratio   = pi(a_t | o_t) / pi_old(a_t | o_t)
actor   : maximise min(ratio A_t, clip(ratio, 1 - clip_ratio, 1 + clip_ratio) A_t) + entropy H(pi)
critic  : minimise (V(s_t) - R_t)^2

A is standardised over the rollout, and V and R by the running statistics of R. Means are over the decisions
that were really made. Under the team's reward, a return ends only with the last agent's. What V sees of s is
in critics.py.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from orchestrator import Actions, LearnerContext, Transition, Tree, UserError, View
from orchestrator.blocks import (
    ObservationBatch,
    Optimiser,
    Rollout,
    RolloutBatch,
    generalised_advantages,
    joined,
)
from orchestrator_plugins.algorithms.common.learner import NetworkLearner, with_team_mean
from orchestrator_plugins.algorithms.ppo.critics import ValueFunction
from orchestrator_plugins.algorithms.ppo.plugin import PpoOptions
from orchestrator_plugins.algorithms.ppo.policy import PpoPolicy

_METRICS = ("actor_loss", "entropy", "kl", "clipped", "critic_loss")


class Ppo(NetworkLearner):
    def __init__(self, options: PpoOptions, context: LearnerContext) -> None:
        if options.reward == "team" and not context.spec.synchronous:
            raise UserError("algo.reward=team needs agents that all decide at once. Use algo.reward=own.")
        super().__init__(options, context)
        self.policy = PpoPolicy(options, context)
        states = {name: {"memory": (size,)} for name, size in self.policy.state_sizes.items()}
        decisions = {
            g.name: {"log_probs": (), "draws": (len(g.actions.branches) + g.actions.continuous,)}
            | states.get(g.name, {})
            for g in context.groups
        }
        sequence = options.sequence_steps if options.recurrent else 1
        self.rollout = Rollout(
            context, options.rollout_steps, decisions, sequence, options.central_critic, options.last_action
        )
        self.critics = {group.name: ValueFunction(options, context.spec, group) for group in context.groups}
        self.networks = {"critic": nn.ModuleList(self.critics.values()).to(context.device)}
        self._critic_states: dict[str, Tensor] = {}
        self.connect()

    def build_optimisers(self) -> None:
        options, actors, critics = self.options, self.policy.actors, self.networks["critic"]
        self.optimisers = {
            "actor": Optimiser(actors, options.lr, options.clip_norm, parts=actors.children()),
            "critic": Optimiser(critics, options.critic_lr or options.lr, options.clip_norm, parts=critics),
        }

    def act(self, view: View) -> Mapping[str, Actions]:
        states = self.policy.state_at(view)

        def sample(group: str, outputs: Tensor, seen: ObservationBatch) -> Tensor:
            distribution = self.policy.actors.of[group].distribution(outputs, seen)
            draws = distribution.sample()
            decision = {
                "draws": draws,
                "log_probs": distribution.log_prob(draws),
                "memory": states.get(group),
            }
            arrays = {field: tensor.cpu().numpy() for field, tensor in decision.items() if tensor is not None}
            self.rollout.hold(group, view.groups[group].acts, arrays)
            return distribution.encoded(draws)

        return self.policy.play(view, sample)

    def learn(self, transition: Transition) -> Mapping[str, float]:
        self.rollout.add(transition)
        if self.policy.state_sizes:
            self.policy.forget(transition.ended)
        if not self.rollout.full:
            return {}
        options = self.options
        rollouts = transition.steps // (options.rollout_steps * self.context.worlds)
        self.schedule_learning_rates(transition.steps, rollouts * options.epochs * options.minibatches)
        return self.update(self.rollout.take())

    def update(self, batch: RolloutBatch) -> dict[str, float]:
        value = self.add_targets(batch)
        measured: list[Tensor] = []
        for _ in range(self.options.epochs):
            measured += map(self.gradient_step, self.rollout.minibatches(batch, self.options.minibatches))
        self.statistics.update(batch.before)  # only now, so that the update saw what the actors saw in play
        return {
            **dict(zip(_METRICS, torch.cat(measured).mean(0).tolist(), strict=True)),
            "value": value.item(),
        }

    def gradient_step(self, batch: RolloutBatch) -> Tensor:
        """Gives each group's `_METRICS`. Actors and critics share no weights, and step apart."""
        actor_losses, measured = zip(*(self.actor_loss(name, batch) for name in self.critics), strict=True)
        self.optimisers["actor"].step(sum(actor_losses[1:], actor_losses[0]))
        critic_losses = [self.critic_loss(name, batch) for name in self.critics]
        self.optimisers["critic"].step(sum(critic_losses[1:], critic_losses[0]))
        with torch.no_grad():
            return torch.cat([torch.stack(measured), torch.stack(critic_losses).unsqueeze(1)], dim=1)

    def actor_loss(self, name: str, batch: RolloutBatch) -> tuple[Tensor, Tensor]:
        """One group's, and the first four `_METRICS`."""
        actor, seen, limit = self.policy.actors.of[name], batch.before[name], self.options.clip_ratio
        acted, advantages = batch.fields[name, "acted"], batch.fields[name, "advantages"]
        distribution = actor.distribution(actor(seen, _first(batch, name, "hidden"))[0], seen)
        log_ratio = (
            distribution.log_prob(batch.fields[name, "draws"]) - batch.fields[name, "log_probs"]
        ) * acted
        ratio, entropy = log_ratio.exp(), distribution.entropy()
        clipped_ratio = ratio.clamp(1 - limit, 1 + limit)
        surrogate = torch.minimum(ratio * advantages, clipped_ratio * advantages)
        with torch.no_grad():
            measured = torch.stack([-surrogate, entropy, ratio - 1 - log_ratio, ratio != clipped_ratio])
        return -_mean(surrogate.add(entropy, alpha=self.options.entropy), acted), _mean(measured, acted)

    def critic_loss(self, name: str, batch: RolloutBatch) -> Tensor:
        values, _ = self.critics[name](batch.before, _first(batch, name, "critic_hidden"))
        return _mean((values - batch.fields[name, "targets"]).square(), batch.fields[name, "acted"])

    @torch.no_grad()
    def add_targets(self, batch: RolloutBatch) -> Tensor:
        """Adds each group's standardised `advantages` and `targets` to the batch. Gives the mean value."""
        options, fields, means = self.options, batch.fields, []
        states = {name: fields.pop((name, "memory")) for name in self.policy.state_sizes}
        fields |= {
            (name, "hidden"): own for name, own in self.policy.unpack_state(batch.before, states).items()
        }
        values, next_values = map(
            joined, zip(*(self._values(name, batch) for name in self.critics), strict=True)
        )
        acted, earned, terminated, ended, joins = (
            joined(fields.pop((name, key)) if key != "acted" else fields[name, key] for name in self.critics)
            for key in ("acted", "rewards", "terminated", "ended", "joins")
        )
        rewards, counted = self.rewards(earned, acted), acted
        if self.returns_outlive_agents:
            survives, goes_on = acted * (1 - terminated) + joins, acted * (1 - ended) + joins
            values, next_values = with_team_mean(values, acted), with_team_mean(next_values, survives)
            counted, terminated, ended = (own.amax(1, keepdim=True) for own in (acted, survives, goes_on))
            terminated, ended = 1 - terminated, 1 - ended
        rewards, now, later, counted, terminated, ended = (
            own.unflatten(0, (-1, self.context.worlds))
            for own in (rewards, values, next_values, counted, terminated, ended)
        )
        advantages = generalised_advantages(
            rewards, now, later, acted=counted, terminated=terminated, ended=ended,
            gamma=options.gamma, gae_lambda=options.gae_lambda,
        ).flatten(0, 1)  # fmt: skip

        sizes = [group.size for group in self.context.groups]
        by_group = zip(self.critics.items(), advantages.split(sizes, 1), values.split(sizes, 1), strict=True)
        for (name, critic), advantage, value in by_group:
            acted, returns = fields[name, "acted"], advantage + value
            if options.normalise_values:
                critic.returns.update(returns.unsqueeze(2), acted)
            fields[name, "targets"], centred = critic.returns(returns), advantage - _mean(advantage, acted)
            fields[name, "advantages"] = centred / (_mean(centred.square(), acted).sqrt() + 1e-8)
            means.append(_mean(value, acted))
        return torch.stack(means).mean()

    def _values(self, name: str, batch: RolloutBatch) -> tuple[Tensor, Tensor]:
        """V before and after each step. A recurrent critic goes on from where the last rollout left it."""
        critic, worlds = self.critics[name], self.context.worlds
        acted, goes_on = batch.fields[name, "acted"], 1 - batch.fields[name, "ended"]
        start = self._critic_states.get(name)
        values, states = critic(batch.before, start)
        if states is None:
            # Mostly the value after a step is the value before the next, and needs no second look.
            linked, next_values = acted.roll(-worlds, 0) * goes_on, values.roll(-worlds, 0)
            linked[-worlds:] = 0
            if len(rows := (acted + batch.fields[name, "joins"] > linked).any(1).nonzero().flatten()):
                next_values[rows] = critic(batch.after.rows(rows))[0]
        else:
            next_values, _ = critic(batch.after, states)
            start = torch.zeros_like(states[:worlds]) if start is None else start
            carried = torch.cat([start, states * goes_on.unsqueeze(2)])
            batch.fields[name, "critic_hidden"], self._critic_states[name] = (
                carried[:-worlds],
                carried[-worlds:],
            )
        return critic.returns.restore(values), critic.returns.restore(next_values)

    def first_update_step(self) -> int:
        return self.options.rollout_steps * self.context.worlds

    def abandon_episodes(self) -> None:
        self.policy.reset(0)
        self.rollout.abandon_episodes()
        if not len(self.rollout):
            self._critic_states = {}

    def state_dict(self) -> Tree:
        own = {"rollout": self.rollout.state_dict(), "critic_memory": dict(self._critic_states)}
        return super().state_dict() | own

    def load_state_dict(self, state: Tree) -> None:
        super().load_state_dict(state)
        self.rollout.load_state_dict(state["rollout"])
        self._critic_states = {
            name: torch.as_tensor(own).to(self.context.device, copy=True)
            for name, own in state["critic_memory"].items()
        }


def _first(batch: RolloutBatch, group: str, field: str) -> Tensor | None:
    """The hidden state with which each sequence starts, if there is one."""
    states = batch.fields.get((group, field))
    return None if states is None else states[: batch.before[group].sequences]


def _mean(values: Tensor, acted: Tensor) -> Tensor:
    """Of `[..., row, agent]`, over the decisions that were made; 0 if there is none."""
    return (values * acted).sum((-2, -1)) / acted.sum().clamp(min=1)
