"""What an observer sees of each kind of entity, laid out for attention. No weights take part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from orchestrator.contracts.parts import Entities

_TINY = 1e-6
_FAR = 1e6  # where an entity that is dead or unseen counts as standing


@dataclass(slots=True)
class Listed:
    """The entities of one kind that an observer attends to."""

    rows: Tensor
    """`[..., entity, feature]`"""
    visible: Tensor | None = None
    """bool `[..., 1, entity]`"""
    picked: Tensor | None = None
    """`[..., entity]`: their numbers within the kind, if they are not all of it."""


def feature_count(kind: Entities, kinds: Sequence[Entities], spacing: bool) -> int:
    if not kind.relative:
        return len(kind.starts)
    return len(kind.starts) + 3 + spacing * (1 + sum(other.relative for other in kinds))


def surroundings(
    kinds: Sequence[Entities], rows: Sequence[Tensor], nearest: int | None, spacing: bool
) -> list[Listed]:
    """From each kind's `[..., entity, feature]`. A relative position also gives its length and direction."""
    visible = [None if k.flag is None else own[..., k.flag] != 0 for k, own in zip(kinds, rows, strict=True)]
    places = {i: _places(rows[i], visible[i]) for i, kind in enumerate(kinds) if kind.relative and spacing}
    listed = []
    for index, (kind, own, seen) in enumerate(zip(kinds, rows, visible, strict=True)):
        picked = None
        if kind.relative:
            length = (own[..., 0].square() + own[..., 1].square()).sqrt()
            if seen is not None:
                length = length.masked_fill(~seen, _FAR)
            if nearest is not None and nearest < kind.count:
                length, picked = length.topk(nearest, largest=False, sorted=False)
                own = own.gather(-2, picked.unsqueeze(-1).expand(*picked.shape, own.shape[-1]))
                seen = None if seen is None else seen.gather(-1, picked)
            shares = _spacing(index, own, length, picked, places) if spacing else []
            length = (length if seen is None else length * seen).unsqueeze(-1)
            own = torch.cat([own, length, own[..., :2] / length.clamp(min=_TINY), *shares], dim=-1)
        listed.append(Listed(own, None if seen is None else seen.unsqueeze(-2), picked))
    return listed


def _places(rows: Tensor, visible: Tensor | None = None) -> Tensor:
    """`[2, entity, observer]`. With the many observers last, torch's loops over pairs are vectorised."""
    offsets = rows[..., :2] if visible is None else rows[..., :2].masked_fill(~visible.unsqueeze(-1), _FAR)
    return offsets.flatten(0, -3).permute(2, 1, 0).contiguous()


def _spacing(
    kind: int, rows: Tensor, length: Tensor, picked: Tensor | None, places: dict[int, Tensor]
) -> list[Tensor]:
    """Ratios of distances, which mean the same in a sparse crowd and in a dense one.

    For an entity at distance d: the least d of its kind over its own, and for each kind d / (d + e), where e
    is its distance from the nearest other entity of that kind. Below 1/2, the observer is nearer than those.
    """
    count = length.shape[-1]
    if count == 0:
        return [length.new_zeros((*length.shape, 1 + len(places)))]
    here, shares = _places(rows), [(length.amin(-1, keepdim=True) + _TINY) / (length + _TINY)]
    for other, there in places.items():
        if there.shape[1] == 0:
            shares.append(torch.zeros_like(length))
            continue
        across, along = here[:, :, None] - there[:, None]
        squares = across.square_().addcmul_(along, along)
        if other == kind:
            itself = torch.arange(count, device=rows.device).expand_as(length) if picked is None else picked
            squares.scatter_(1, itself.reshape(-1, count).T.unsqueeze(1), math.inf)
        shares.append(length / (length + squares.amin(1).sqrt_().T.reshape(length.shape) + _TINY))
    return [torch.stack(shares, dim=-1)]
