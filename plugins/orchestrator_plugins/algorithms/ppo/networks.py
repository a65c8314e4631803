"""What actors and critics are made of. Tensors are `[row, agent, ...]`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn

from orchestrator import Group, UserError
from orchestrator.blocks import (
    EntityEncoder,
    EntitySorter,
    ImageEncoder,
    PluggedNetwork,
    RunningNormaliser,
    StackedGRU,
    StackedMLP,
)
from orchestrator_plugins.algorithms.ppo.plugin import PpoOptions

OUTLIER = 10.0  # standard deviations


def sorter(options: PpoOptions, group: Group) -> EntitySorter:
    """What observations pass through before `Senses`, once for all the networks that read them."""
    return EntitySorter(group, options.sort_entities and not (options.attention or options.network))


class Senses(nn.Module):
    """An observation's features: from attention or a plugin's network, or else its numbers and images."""

    numbers: Tensor

    def __init__(self, options: PpoOptions, group: Group, sets: Sequence[int]) -> None:
        super().__init__()
        if options.attention and not group.entities:
            raise UserError(
                f"algo.attention=true needs an entity layout, and this environment gives none for "
                f"{group.name!r}. Leave the option out."
            )
        self.encoder: EntityEncoder | PluggedNetwork | None = None
        if options.attention:
            self.encoder = EntityEncoder(group.entities, options.embedding, sets)
        elif options.network:
            self.encoder = PluggedNetwork(options.network, options.network_options, group, sets)
        self.images, self._spans = nn.ModuleList(), []
        is_number, outputs = torch.ones(sorter(options, group).outputs, dtype=torch.bool), 0
        for part, stop in zip(group.parts, accumulate(part.size for part in group.parts), strict=True):
            if part.kind == "image" and not self.encoder:
                self.images.append(image := ImageEncoder(part, max(sets) + 1))
                self._spans.append(span := slice(stop - part.size, stop))
                is_number[span], outputs = False, outputs + image.outputs
        self.register_buffer("numbers", is_number.nonzero().flatten(), persistent=False)
        self.outputs = self.encoder.outputs if self.encoder else outputs + len(self.numbers)
        normalise = options.normalise_observations and not self.encoder
        self.normaliser = RunningNormaliser(len(self.numbers)) if normalise else None

    def forward(self, values: Tensor) -> Tensor:
        if self.encoder:
            return self.encoder(values)
        numbers = self._numbers_of(values)
        if self.normaliser:
            numbers = self.normaliser(numbers).clamp_(-OUTLIER, OUTLIER)
        images = [image(values[..., span]) for image, span in zip(self.images, self._spans, strict=True)]
        return torch.cat([numbers, *images], dim=2) if images else numbers

    def adapt(self, values: Tensor, counted: Tensor) -> None:
        if self.normaliser:
            self.normaliser.update(self._numbers_of(values), counted)

    def _numbers_of(self, values: Tensor) -> Tensor:
        return values.index_select(2, self.numbers) if self._spans else values


@dataclass(slots=True)
class History:
    """Marks rows as sequences that run side by side: first every sequence's first step, and so on."""

    memory: Tensor
    """`[sequence, agent, width]`, before the first step."""
    acted: Tensor
    """`[row, agent]`: the memory moves only where this is 1."""
    ended: Tensor
    """`[row, agent]`: it is cleared after a step where this is 1."""


class Network(nn.Module):
    """A perceptron, with an optional memory that reads its first hidden layer and widens it."""

    def __init__(self, options: PpoOptions, inputs: int, outputs: int, sets: Sequence[int]) -> None:
        super().__init__()
        width, *later = options.hidden
        self.first = StackedMLP([inputs, width], sets)
        self.gru = StackedGRU(width, sets) if options.recurrent else None
        self.rest = StackedMLP([width * (1 + options.recurrent), *later, outputs], sets)
        # Outputs start near zero: all choices equally likely, and every value the mean.
        *_, last_weights, _ = self.rest.parameters()
        last_weights.data *= 0.01

    def forward(
        self, features: Tensor, history: History | None, context: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the memory after each row. `context` is added to the first layer."""
        hidden = self.first(features)
        hidden = (hidden if context is None else hidden + context).relu()
        if self.gru is None or history is None:
            return self.rest(hidden), None
        memories = self.gru(hidden, history.memory, history.acted, history.ended)
        return self.rest(torch.cat([hidden, memories], dim=2)), memories
