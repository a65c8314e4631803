"""Twin critics. They give `[twin, row, value]`: a value for each agent of the team, or one for all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from orchestrator import EnvSpec, Group, PolicyContext
from orchestrator.blocks import ActionCodec, EntitySorter, ObservationBatch, StackedMLP, joined, weight_sets
from orchestrator_plugins.algorithms.sac.plugin import SacOptions


@dataclass(slots=True)
class Situation:
    """Dicts are by group. Only a central critic reads more than its own group's."""

    seen: Mapping[str, ObservationBatch]
    state: Tensor
    actions: Mapping[str, Tensor]

    def whole(self, spec: EnvSpec) -> tuple[Tensor, Tensor]:
        """The state and the joint action, each `[row, 1, ...]`."""
        state = self.state
        if not spec.state_size:  # what an absent agent observes may be anything
            state = joined(own.values * own.acts.unsqueeze(2) for own in self.seen.values())
        return state.unsqueeze(1), joined(self.actions[group.name] for group in spec.groups).unsqueeze(1)


def _state_size(spec: EnvSpec) -> int:
    return spec.state_size or sum(group.size * group.observation_size for group in spec.groups)


def _owners(spec: EnvSpec) -> list[str]:
    """Whose each entry of the joint action is."""
    return [agent for g in spec.groups for agent in g.agents for _ in range(ActionCodec(g.actions).width)]


class _Twins(nn.Module):
    def __init__(self, options: SacOptions, inputs: int, sets: Sequence[int]) -> None:
        super().__init__()
        self.twins = nn.ModuleList(StackedMLP([inputs, *options.hidden, 1], sets) for _ in range(2))

    def _values(self, parts: Sequence[Tensor]) -> Tensor:
        inputs = torch.cat([part.expand(*parts[0].shape[:2], -1) for part in parts], dim=2)
        return torch.stack([twin(inputs) for twin in self.twins]).squeeze(3)


class _TeamTwins(_Twins):
    """Q(state, every action), through which all of the team's actors learn at once."""

    def __init__(self, options: SacOptions, spec: EnvSpec) -> None:
        super().__init__(options, _state_size(spec) + len(_owners(spec)), [0])
        self._spec = spec

    def forward(self, now: Situation) -> Tensor:
        return self._values(now.whole(self._spec))


class _OwnTwins(_Twins):
    """Q(own observation, own action) for each agent of a group."""

    def __init__(self, options: SacOptions, group: Group, more_inputs: int = 0) -> None:
        sort = EntitySorter(group, options.sort_entities)
        inputs = sort.outputs + ActionCodec(group.actions).width + more_inputs
        super().__init__(options, inputs, weight_sets(group.size, options.share_weights))
        self._name, self._sort = group.name, sort

    def forward(self, now: Situation) -> Tensor:
        return self._values([self._sort(now.seen[self._name]), now.actions[self._name], *self._more(now)])

    def _more(self, now: Situation) -> Sequence[Tensor]:
        return ()


class _CentralTwins(_OwnTwins):
    """Also sees the state, whose value it gives, and the others' actions, which get no gradient from it."""

    others: Tensor
    identity: Tensor

    def __init__(self, options: SacOptions, group: Group, spec: EnvSpec) -> None:
        owners = _owners(spec)
        super().__init__(options, group, _state_size(spec) + len(owners) + group.size)
        self._spec = spec
        others = torch.tensor([[owner != agent for owner in owners] for agent in group.agents])
        self.register_buffer("others", others.float(), persistent=False)
        self.register_buffer("identity", torch.eye(group.size), persistent=False)

    def _more(self, now: Situation) -> Sequence[Tensor]:
        state, joint = now.whole(self._spec)
        return state, joint.detach() * self.others, self.identity


class Critics(nn.Module):
    def __init__(self, options: SacOptions, context: PolicyContext) -> None:
        super().__init__()
        spec, central = context.spec, options.central_critic
        # One value is enough when the agents share their weights and their reward, and the critic sees all.
        self.as_a_team = central and options.share_weights and options.reward == "team"
        pairs: Sequence[_Twins]
        if self.as_a_team:
            pairs = [_TeamTwins(options, spec)]
        else:
            pairs = [
                _CentralTwins(options, g, spec) if central else _OwnTwins(options, g) for g in context.groups
            ]
        self.pairs = nn.ModuleList(pairs)
        self.separate = [twin for pair in pairs for twin in pair.twins]

    def forward(self, now: Situation) -> Tensor:
        return torch.cat([pair(now) for pair in self.pairs], dim=2)
