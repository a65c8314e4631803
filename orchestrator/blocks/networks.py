"""Networks that hold a whole group's weights and run them in one call."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


def weight_sets(agents: int, shared: bool) -> list[int]:
    """The set of stacked weights that each agent uses: one for all, or one each."""
    return [0] * agents if shared else list(range(agents))


class StackedMLP(nn.Module):
    """ReLU perceptrons, stacked as sets of weights, with `set_of_agent[i]` the set that agent i uses.

    It maps `[batch, agent, ..., sizes[0]]` to `[batch, agent, ..., sizes[-1]]`. Every parameter has the
    set as its first axis. `leak` is the ReLUs' slope below zero.
    """

    set_of_agent: Tensor

    def __init__(self, sizes: Sequence[int], set_of_agent: Sequence[int], leak: float = 0.0) -> None:
        super().__init__()
        self._leak = leak
        self.sets = max(set_of_agent) + 1
        # Where equally many neighbours use each set in turn, no weights need to be gathered.
        self._in_turn = list(set_of_agent) == sorted([*range(self.sets)] * (len(set_of_agent) // self.sets))
        self.blocks = self.sets if self._in_turn else len(set_of_agent)
        """Into how many equal blocks the agents fall, each with one set of weights."""
        self.register_buffer("set_of_agent", torch.tensor(list(set_of_agent)), persistent=False)
        for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
            bound = math.sqrt(6 / (inputs + outputs))  # Glorot
            weight = nn.Parameter(torch.empty(self.sets, inputs, outputs).uniform_(-bound, bound))
            bias = nn.Parameter(torch.zeros(self.sets, 1, outputs))
            self.register_parameter(f"weight{layer}", weight)
            self.register_parameter(f"bias{layer}", bias)

    def forward(self, inputs: Tensor) -> Tensor:
        shared = self.sets == 1
        arranged = inputs if shared else inputs.transpose(0, 1)
        hidden = arranged.reshape(self.blocks, -1, inputs.shape[-1])
        for layer, (weight, bias) in enumerate(self._layers()):
            hidden = torch.baddbmm(bias, self._activated(hidden) if layer else hidden, weight)
        outputs = hidden.view(*arranged.shape[:-1], -1)
        return outputs if shared else outputs.transpose(0, 1)

    def on_columns(self, inputs: Tensor) -> Tensor:
        """The same from `[block, sizes[0], n]` to `[block, sizes[-1], n]`."""
        for layer, (weight, bias) in enumerate(self._layers()):
            inputs = torch.baddbmm(bias.mT, weight.mT, self._activated(inputs) if layer else inputs)
        return inputs

    def _layers(self) -> Iterator[tuple[Tensor, Tensor]]:
        tensors: list[Any] = list(self._parameters.values())  # much quicker than by name
        if not self._in_turn:
            tensors = [tensor[self.set_of_agent] for tensor in tensors]
        return zip(tensors[::2], tensors[1::2], strict=True)

    def _activated(self, hidden: Tensor) -> Tensor:
        return nn.functional.leaky_relu_(hidden, self._leak) if self._leak else hidden.relu_()


def load_weights(network: nn.Module, saved: Mapping[str, Any]) -> None:
    """Loads a `state_dict` whose tensors came back from a checkpoint as numpy arrays.

    Where a stacked network now has another number of sets, its set i takes the saved set i mod n.
    """
    tensors = {name: torch.as_tensor(array) for name, array in saved.items()}
    for prefix, module in network.named_modules():
        if isinstance(module, StackedMLP):
            for name, _ in module.named_parameters(prefix):
                tensors[name] = tensors[name][torch.arange(module.sets) % len(tensors[name])]
    network.load_state_dict(tensors)
