"""Mixers map the agents' values `[row, agent]` to the team's, `[row, 1]`."""

from dataclasses import replace

from torch import Tensor, nn
from torch.nn.functional import elu

from orchestrator import PolicyContext
from orchestrator.blocks import JointEncoder, StackedMLP, ViewBatch
from orchestrator_plugins.algorithms.qlearning.plugin import QmixOptions

_MIXER_GAIN = 0.3  # so that the mixer starts near the plain sum


class SumMixer(nn.Module):
    """VDN's."""

    def forward(self, values: Tensor, view: ViewBatch) -> Tensor:
        return values.sum(1, keepdim=True)


class MonotonicMixer(nn.Module):
    """QMIX's: the sum, plus an MLP whose weights are made from the state and are never negative.

    The team's value so never falls when an agent's rises, and each agent's best action is the team's best.
    """

    def __init__(self, options: QmixOptions, context: PolicyContext) -> None:
        super().__init__()
        agents, width = sum(group.size for group in context.groups), options.mixer_width
        reading = replace(options.read_by("joint"), recurrent=False, last_action=False)
        self.joint = JointEncoder(reading, context.groups, context.spec.state_size)
        self._pieces = [agents * width, width, width, 1]
        self.hypernetwork = StackedMLP([self.joint.outputs, *options.mixer_hidden, sum(self._pieces)], [0])

    def forward(self, values: Tensor, view: ViewBatch) -> Tensor:
        made: Tensor = self.hypernetwork(self.joint(view))
        first, first_bias, second, second_bias = made.split_with_sizes(self._pieces, 1)
        first, second = _MIXER_GAIN * first.abs().view(*values.shape, -1), _MIXER_GAIN * second.abs()
        hidden = elu((values.unsqueeze(2) * first).sum(1) + first_bias)
        # Negative values can saturate every ELU for good. The sum keeps a gradient flowing to the agents.
        return values.sum(1, keepdim=True) + (hidden * second).mean(1, keepdim=True) + second_bias
