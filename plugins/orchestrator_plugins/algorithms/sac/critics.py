"""Twin critics. Each takes its agent's continuous values, and gives a value for each of its choices."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from orchestrator import Group, PolicyContext
from orchestrator.blocks import ActionCodec, ObservationBatch, StackedMLP, joined
from orchestrator_plugins.algorithms.sac.plugin import SacOptions
from orchestrator_plugins.algorithms.sac.policy import weight_sets


@dataclass(slots=True)
class Situation:
    """Dicts are by group. Only a central critic reads more than its own group's observations."""

    seen: Mapping[str, ObservationBatch]
    state: Tensor
    actions: Mapping[str, Tensor]


class GroupCritics(nn.Module):
    """A central one also sees the state, the others' actions and, if it is shared, whose value it gives."""

    others: Tensor
    identity: Tensor

    def __init__(self, options: SacOptions, context: PolicyContext, group: Group) -> None:
        super().__init__()
        self._group, self._spec, self._central = group, context.spec, options.central_critic
        inputs = group.observation_size + group.actions.continuous
        if self._central:
            groups = self._spec.groups
            owners = [
                agent for g in groups for agent in g.agents for _ in range(ActionCodec(g.actions).width)
            ]
            others = torch.tensor([[float(owner != agent) for owner in owners] for agent in group.agents])
            identity = torch.eye(group.size)[:, : group.size * options.share_weights]
            self.register_buffer("others", others, persistent=False)
            self.register_buffer("identity", identity, persistent=False)
            state_size = self._spec.state_size or sum(g.size * g.observation_size for g in groups)
            inputs += state_size + len(owners) + identity.shape[1]
        sizes = [inputs, *options.hidden, max(1, group.actions.choices)]
        self.twins = nn.ModuleList(StackedMLP(sizes, weight_sets(options, group)) for _ in range(2))

    def forward(self, now: Situation, own: Tensor) -> Tensor:
        """`[twin, row, agent]`: the value of each agent's `own` action, while the others keep to `now`'s.

        With probabilities in place of one-hot choices, it is the exact mean over the choices.
        """
        choices = self._group.actions.choices
        parts = [now.seen[self._group.name].values]
        if self._group.actions.continuous:
            parts.append(own[..., choices:])
        if self._central:
            joint = joined(now.actions[group.name] for group in self._spec.groups)
            shared = self._state(now).unsqueeze(1), joint.unsqueeze(1) * self.others, self.identity
            parts += [part.expand(*own.shape[:2], -1) for part in shared]
        inputs = torch.cat(parts, dim=2)
        values = torch.stack([twin(inputs) for twin in self.twins])
        return (values * own[..., :choices]).sum(3) if choices else values.squeeze(3)

    def _state(self, now: Situation) -> Tensor:
        if self._spec.state_size:
            return now.state
        # What an absent agent observes may be anything.
        return joined(own.values * own.acts.unsqueeze(2) for own in now.seen.values())


class Critics(nn.Module):
    def __init__(self, options: SacOptions, context: PolicyContext) -> None:
        super().__init__()
        self._names = [group.name for group in context.groups]
        groups = [GroupCritics(options, context, group) for group in context.groups]
        self.groups = nn.ModuleList(groups)
        self.separate = [twin for critics in groups for twin in critics.twins]

    def forward(self, now: Situation, own: Mapping[str, Tensor]) -> Tensor:
        """`[twin, row, agent]` over the team."""
        by_group = zip(self._names, self.groups, strict=True)
        return torch.cat([critics(now, own[name]) for name, critics in by_group], dim=2)
