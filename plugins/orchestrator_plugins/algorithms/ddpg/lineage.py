"""Which saved set of weights each agent takes, when a team starts from one or several others."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from orchestrator.blocks import StackedMLP


class Origin(NamedTuple):
    parent: int
    place: int
    """An agent's number, or a set's, in that parent."""


def line_up(places: Sequence[Sequence[int]], agents: int) -> list[Origin]:
    """The parents' agents one after another, and again from the first if more are needed."""
    everyone = [Origin(parent, place) for parent, own in enumerate(places) for place in own]
    return [everyone[agent % len(everyone)] for agent in range(agents)]


def take_sets(
    network: nn.Module, parents: Sequence[Mapping[str, Any]], origins: Sequence[Origin], prefix: str = ""
) -> None:
    """Set i of each stacked network takes the saved set `origins[i]`. The rest is the first parent's."""
    saved = [
        {
            name.removeprefix(prefix): torch.as_tensor(array)
            for name, array in own.items()
            if name.startswith(prefix)
        }
        for own in parents
    ]
    tensors = dict(saved[0])
    for path, module in network.named_modules():
        for name, _ in module.named_parameters(path) if isinstance(module, StackedMLP) else ():
            # A parent that shared one set among its agents gives it to each of them.
            sets = [saved[parent][name][place % len(saved[parent][name])] for parent, place in origins]
            tensors[name] = torch.stack(sets[: module.sets])
    network.load_state_dict(tensors)
