"""The critics, which are all that tells the family's members apart, besides TD3's options.

Each maps a situation and encoded actions to `[batch, values]`: a value for each of the team's agents, or one
for the whole team. With `fresh` actions for the team's groups, each value sees those of its own agents only.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from orchestrator import EnvSpec, LearnerContext, PolicyContext
from orchestrator.blocks import (
    ActionCodec,
    EntitySorter,
    ObservationBatch,
    StackedMLP,
    attend,
    joined,
    weight_sets,
)
from orchestrator_plugins.algorithms.ddpg.plugin import (
    AttentionOptions,
    DdpgOptions,
    JointOptions,
    MeanFieldOptions,
)
from orchestrator_plugins.algorithms.ddpg.policy import entity_encoder

ByGroup = Mapping[str, Tensor]


@dataclass(slots=True)
class Situation:
    seen: Mapping[str, ObservationBatch]
    state: Tensor


def _as_a_team(options: DdpgOptions) -> bool:
    """One value is enough when the agents share their weights and their reward, and the critic sees all."""
    return options.share_weights and options.reward == "team" and options.critic in ("joint", "attention")


def value_count(options: DdpgOptions, context: PolicyContext) -> int:
    return 1 if _as_a_team(options) else sum(group.size for group in context.groups)


def build_critic(options: DdpgOptions, context: LearnerContext) -> nn.Module:
    if isinstance(options, AttentionOptions):
        return AttentionCritic(options, context)
    if not isinstance(options, JointOptions):
        return OwnCritic(options, context)
    if options.pooled_critic:
        if options.hidden and _as_a_team(options):
            return PooledCritic(options, context)
        context.warn(
            "The critic is not pooled: algo.pooled_critic needs algo.share_weights=true, algo.reward=team "
            "and a hidden layer."
        )
    return JointCritic(options, context)


def _state_size(spec: EnvSpec) -> int:
    return spec.state_size or sum(group.size * group.observation_size for group in spec.groups)


class JointCritic(nn.Module):
    """Q(state, every agent's action). A network that several values share is told whose it gives."""

    controls: Tensor
    identity: Tensor

    def __init__(self, options: DdpgOptions, context: PolicyContext) -> None:
        super().__init__()
        spec = context.spec
        team = [agent for group in context.groups for agent in group.agents]
        self._groups, self._values = [group.name for group in spec.groups], value_count(options, context)

        # Which entries of the joint action belong to the agents that each value speaks for.
        owners = [
            agent for g in spec.groups for agent in g.agents for _ in range(ActionCodec(g.actions).width)
        ]
        speaks_for = [team] if self._values == 1 else [[agent] for agent in team]
        controls = torch.tensor([[owner in agents for owner in owners] for agents in speaks_for])
        self.register_buffer("controls", controls.float(), persistent=False)
        identity_size = self._values if options.share_weights and self._values > 1 else 0
        self.register_buffer("identity", torch.eye(self._values)[:, :identity_size], persistent=False)

        inputs = _state_size(spec) + len(owners) + identity_size
        self.network = StackedMLP(
            [inputs, *options.hidden, 1], weight_sets(self._values, options.share_weights), options.leak
        )

    def forward(self, now: Situation, actions: ByGroup, fresh: ByGroup | None = None) -> Tensor:
        joint = joined(actions[name] for name in self._groups).unsqueeze(1)
        if fresh is not None:
            renewed = joined(fresh.get(name, actions[name]) for name in self._groups).unsqueeze(1)
            joint = renewed if self._values == 1 else joint.lerp(renewed, self.controls)
        parts = [now.state.unsqueeze(1), joint, *([self.identity[None]] if self.identity.numel() else [])]
        # Critics that all see the same are given one copy of it.
        rows = max(part.shape[1] for part in parts)
        inputs = torch.cat([part.expand(len(joint), rows, -1) for part in parts], dim=2)
        return self.network(inputs.expand(-1, self._values, -1)).squeeze(2)


class PooledCritic(nn.Module):
    """The team's Q(state, every agent's action), in which the order of a group's agents does not matter.

    One network for each group encodes an agent's observation and action. The head reads each group's mean.
    """

    def __init__(self, options: DdpgOptions, context: PolicyContext) -> None:
        super().__init__()
        spec, width = context.spec, options.hidden[-1]
        self._with_state = bool(spec.state_size)
        self._sorters = {
            g.name: EntitySorter(g, options.sort_entities and bool(g.entities)) for g in spec.groups
        }
        inputs = [self._sorters[g.name].outputs + ActionCodec(g.actions).width for g in spec.groups]
        self.encoders = nn.ModuleList(StackedMLP([own, *options.hidden], [0], options.leak) for own in inputs)
        self.head = StackedMLP([width * len(inputs) + (spec.state_size or 0), width, 1], [0], options.leak)

    def forward(self, now: Situation, actions: ByGroup, fresh: ByGroup | None = None) -> Tensor:
        parts = [now.state] if self._with_state else []
        for (name, sort), encoder in zip(self._sorters.items(), self.encoders, strict=True):
            seen, action = now.seen[name], (fresh or {}).get(name, actions[name])
            encoded = encoder(torch.cat([sort(seen), action], dim=2)).relu()
            shares = seen.acts.unsqueeze(2) / action.shape[1]
            parts.append((encoded * shares).sum(1))
        return self.head(joined(parts))


class OwnCritic(nn.Module):
    """Q(own observation, own action); for mean field also each group's mean action, and maybe the state."""

    def __init__(self, options: DdpgOptions, context: PolicyContext) -> None:
        super().__init__()
        spec, self._mean_field = context.spec, options.critic == "mean_field"
        self._sorters = {group.name: EntitySorter(group, options.sort_entities) for group in context.groups}
        widths = {group.name: ActionCodec(group.actions).width for group in spec.groups}
        self._with_state = isinstance(options, MeanFieldOptions) and options.global_state
        shared_inputs = self._mean_field * sum(widths.values()) + self._with_state * _state_size(spec)
        self.networks = nn.ModuleList(
            StackedMLP(
                [self._sorters[group.name].outputs + widths[group.name] + shared_inputs, *options.hidden, 1],
                weight_sets(group.size, options.share_weights),
                options.leak,
            )
            for group in context.groups
        )

    def forward(self, now: Situation, actions: ByGroup, fresh: ByGroup | None = None) -> Tensor:
        values = []
        for (name, sort), network in zip(self._sorters.items(), self.networks, strict=True):
            parts = [sort(now.seen[name]), (fresh or actions)[name]]
            if self._mean_field:
                parts += [
                    _mean_action(now.seen[group].acts, actions[group], group == name) for group in now.seen
                ]
            if self._with_state:
                parts.append(now.state.unsqueeze(1))
            values.append(network(torch.cat([part.expand(*parts[0].shape[:2], -1) for part in parts], dim=2)))
        return joined(values)


def _mean_action(acts: Tensor, actions: Tensor, without_own: bool) -> Tensor:
    """Over the agents that act, whose actions alone are not zero; zero if there is none."""
    total, count = actions.sum(1, keepdim=True), acts.sum(1, keepdim=True)
    if without_own:
        total, count = total - actions, count - acts
    return total / count.clamp(min=1).unsqueeze(2)


class AttentionCritic(nn.Module):
    """Encodes each agent's observation and action once; each own agent then attends to every group's others.

    Shared weights so give all values in one pass, at a cost of N squared. With a critic for each agent it is
    N cubed. Tensors are `[batch, critic, agent, feature]`.
    """

    def __init__(self, options: AttentionOptions, context: PolicyContext) -> None:
        super().__init__()
        groups, width = context.spec.groups, options.embedding
        self._groups, self._own = [group.name for group in groups], [group.name for group in context.groups]
        self._as_a_team = _as_a_team(options)
        sets = range(1 if options.share_weights else sum(group.size for group in context.groups))
        self._critics = len(sets)
        encoders = [entity_encoder(options, group, sets) for group in groups]
        self.encoders = nn.ModuleList(encoders)
        self.with_action = nn.ModuleList(
            StackedMLP([encoder.outputs + ActionCodec(group.actions).width, 2 * width, width], sets)
            for encoder, group in zip(encoders, groups, strict=True)
        )
        self.head = StackedMLP([width * (1 + len(groups)), *options.hidden, 1], sets, options.leak)

    def forward(self, now: Situation, actions: ByGroup, fresh: ByGroup | None = None) -> Tensor:
        others, selves = {}, {}
        for name, encoder, with_action in zip(self._groups, self.encoders, self.with_action, strict=True):
            seen = encoder(now.seen[name], by_every_set=True)
            renewed = None if fresh is None else fresh.get(name)
            if renewed is not None:
                selves[name] = with_action(torch.cat([seen, self._for_each_critic(renewed)], dim=3))
            if renewed is not None and self._as_a_team:
                others[name] = selves[name]
            else:
                others[name] = with_action(torch.cat([seen, self._for_each_critic(actions[name])], dim=3))

        rows = []
        for name in self._own:
            own = selves.get(name, others[name])
            pooled = [attend(own, others[group], self._visible(now, group, name)) for group in self._groups]
            rows.append(torch.cat([own, *pooled], dim=3))
        values = self.head(torch.cat(rows, dim=2)).squeeze(3)
        if self._as_a_team:
            acts = joined(now.seen[name].acts for name in self._own)
            return (values[:, 0] * acts).sum(1, keepdim=True) / acts.sum(1, keepdim=True).clamp(min=1)
        return values[:, 0] if self._critics == 1 else values.diagonal(dim1=1, dim2=2)

    def _for_each_critic(self, tensor: Tensor) -> Tensor:
        return tensor.unsqueeze(1).expand(-1, self._critics, -1, -1)

    @staticmethod
    def _visible(now: Situation, group: str, observers: str) -> Tensor:
        acts = now.seen[group].acts.bool()[:, None, None]
        return (
            acts & ~torch.eye(acts.shape[3], dtype=torch.bool, device=acts.device)
            if group == observers
            else acts
        )
