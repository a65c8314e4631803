"""The critics, which are all that tells IPPO and MAPPO apart."""

import torch
from torch import Tensor, nn

from orchestrator import EnvSpec, Group
from orchestrator.blocks import RunningNormaliser, StackedMLP, joined, weight_sets
from orchestrator_plugins.algorithms.ppo.networks import OUTLIER, History, Network, Senses
from orchestrator_plugins.algorithms.ppo.plugin import PpoOptions
from orchestrator_plugins.algorithms.ppo.rollout import WORLD, Batch, Moment


class Critic(nn.Module):
    """One group's values, `[row, agent]`, from each agent's own observation and, in MAPPO, an overview.

    They are on the scale of `returns`.
    """

    def __init__(self, options: PpoOptions, spec: EnvSpec, group: Group) -> None:
        super().__init__()
        self._group, sets = group.name, weight_sets(group.size, options.share_weights)
        self.senses = Senses(options, group, sets)
        self.network = Network(options, self.senses.outputs, 1, sets)
        self.overview = Overview(options, spec, max(sets) + 1) if options.central_critic else None
        self.returns = RunningNormaliser(1)

    def forward(self, batch: Batch, when: Moment, history: History | None) -> tuple[Tensor, Tensor | None]:
        context = self.overview(batch, when) if self.overview else None
        values, memories = self.network(self.senses(batch[self._group, when]), history, context)
        return values.squeeze(2), memories

    def adapt(self, batch: Batch) -> None:
        self.senses.adapt(batch[self._group, "before"], batch[self._group, "acted"])
        if self.overview:
            self.overview.adapt(batch)


class Overview(nn.Module):
    """The global state, or else what all present agents of all teams see, as input to a first hidden layer.

    Adding it there equals joining it to each agent's observation, but shared weights compute it only once.
    """

    def __init__(self, options: PpoOptions, spec: EnvSpec, sets: int) -> None:
        super().__init__()
        self._sets, self._pooled = sets, options.attention
        groups = () if spec.state_size else spec.groups
        self._senses = {group.name: Senses(options, group, [0]) for group in groups}
        self.senses = nn.ModuleList(self._senses.values())
        self.state = RunningNormaliser(spec.state_size) if spec.state_size else None
        self._normalise = options.normalise_observations
        inputs = sum(self._senses[g.name].outputs * (1 if self._pooled else g.size) for g in groups)
        self.layer = StackedMLP([spec.state_size or inputs, options.hidden[0]], range(sets))
        self._share = 1 / len(spec.agents)  # Adam moves each weight alike, and here there are that many more
        # The critic starts from its agent's own view, and takes in the rest as far as that proves useful.
        for weights in self.layer.parameters():
            nn.init.zeros_(weights)

    def forward(self, batch: Batch, when: Moment) -> Tensor:
        if self.state is None:
            features = joined(self._of_group(name, batch, when) for name in self._senses)
        elif self._normalise:
            features = self.state(batch[WORLD, when]).clamp_(-OUTLIER, OUTLIER)
        else:
            features = batch[WORLD, when]
        return self._share * self.layer(features.unsqueeze(1).expand(-1, self._sets, -1))

    def _of_group(self, name: str, batch: Batch, when: Moment) -> Tensor:
        present = batch[name, f"present_{when}"].unsqueeze(2)
        features = self._senses[name](batch[name, when]) * present
        return features.sum(1) / present.sum(1).clamp(min=1) if self._pooled else features

    def adapt(self, batch: Batch) -> None:
        for name, senses in self._senses.items():
            senses.adapt(batch[name, "before"], batch[name, "present_before"])
        if self.state:
            self.state.update(states := batch[WORLD, "before"], torch.ones_like(states[:, 0]))
