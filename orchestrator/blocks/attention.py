"""Attention over entities, so that the same weights take any number of them."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from orchestrator.blocks.batches import ObservationBatch
from orchestrator.blocks.networks import StackedMLP
from orchestrator.blocks.surroundings import Listed, feature_count, surroundings
from orchestrator.contracts.parts import Entities

_IGNORED = -1e9


def attend(queries: Tensor, items: Tensor, visible: Tensor | None = None) -> Tensor:
    """For queries `[..., Q, F]`, the softmax-weighted mean of items `[..., K, F]`: `[..., Q, F]`.

    `visible` is bool, broadcast to `[..., Q, K]`. A query that sees nothing gets zeros.
    """
    weights = _weights(queries, items, visible)
    if queries.shape[-2] == 1:
        return (weights.transpose(-1, -2) * items).sum(-2, keepdim=True)
    return weights @ items


def _weights(queries: Tensor, items: Tensor, visible: Tensor | None) -> Tensor:
    if queries.shape[-2] == 1:  # many tiny matrix products are slower than this
        scores = (queries * items).sum(-1).unsqueeze(-2) / math.sqrt(items.shape[-1])
    else:
        scores = queries @ items.transpose(-1, -2) / math.sqrt(items.shape[-1])
    if visible is None:
        return scores.softmax(-1)
    return scores.masked_fill(~visible, _IGNORED).softmax(-1) * visible


class EntityEncoder(nn.Module):
    """Maps observations `[batch, agent, size]` to `[batch, agent, outputs]`.

    The observer's own part gives an embedding and a query for each other kind of entity. Dead and unseen
    entities are masked. Like `StackedMLP`, it holds sets of weights, chosen along the second axis.

    Of a kind with relative positions, it can attend to only the `nearest` few, and with `spacing` it is told
    how near each one stands to the other entities, as against the observer.
    """

    columns: Tensor

    def __init__(
        self,
        entities: Sequence[Entities],
        width: int,
        set_of_agent: Sequence[int],
        nearest: int | None = None,
        spacing: bool = False,
    ) -> None:
        super().__init__()
        self._kinds, self._width, self._reach = tuple(entities), width, (nearest, spacing)
        self.outputs = width * len(entities)
        columns = [torch.from_numpy(kind.columns()).flatten() for kind in entities]
        self._sizes = [len(own) for own in columns]
        self.register_buffer("columns", torch.cat(columns), persistent=False)
        own, *others = (feature_count(kind, entities, spacing) for kind in entities)
        self.observer = StackedMLP([own, width, self.outputs], set_of_agent)
        self.embeddings = nn.ModuleList(StackedMLP([size, width], set_of_agent) for size in others)

    def forward(self, observations: Tensor | ObservationBatch, by_every_set: bool = False) -> Tensor:
        """Encoders that are given the same `ObservationBatch` share the work that needs no weights.

        `by_every_set` gives `[batch, set, agent, outputs]`, for an encoder with sets `range(n)`.
        """
        listed = self._surroundings(observations)
        if by_every_set:
            listed = [_repeated(kind, self.observer.sets) for kind in listed]
        own, *queries = self.observer(listed[0].rows).split(self._width, dim=-1)
        pooled = [
            torch.zeros_like(own) if items is None else attend(query, items, kind.visible)
            for query, items, kind in zip(queries, self._items(listed), listed[1:], strict=True)
        ]
        return torch.cat([own, *pooled], dim=-1).squeeze(-2)

    def attention(self, observations: Tensor) -> dict[str, Tensor]:
        """For each kind but the observer's own, the weights `[batch, agent, entity]`."""
        listed, found = self._surroundings(observations), {}
        _, *queries = self.observer(listed[0].rows).split(self._width, dim=-1)
        for kind, query, items, seen in zip(
            self._kinds[1:], queries, self._items(listed), listed[1:], strict=True
        ):
            weights = observations.new_zeros((*observations.shape[:-1], kind.count))
            if items is not None:
                given = _weights(query, items, seen.visible).squeeze(-2)
                weights = given if seen.picked is None else weights.scatter(-1, seen.picked, given)
            found[kind.name] = weights
        return found

    def _items(self, listed: Sequence[Listed]) -> Iterator[Tensor | None]:
        for kind, embed in zip(listed[1:], self.embeddings, strict=True):
            yield embed(kind.rows).relu() if kind.rows.shape[-2] else None

    def _surroundings(self, observations: Tensor | ObservationBatch) -> list[Listed]:
        if isinstance(observations, ObservationBatch):
            if self._reach not in observations.derived:
                observations.derived[self._reach] = self._surroundings(observations.values)
            return observations.derived[self._reach]
        pieces = observations.index_select(-1, self.columns).split_with_sizes(self._sizes, dim=-1)
        rows = [
            piece.unflatten(-1, (kind.count, len(kind.starts)))
            for piece, kind in zip(pieces, self._kinds, strict=True)
        ]
        return surroundings(self._kinds, rows, *self._reach)


def _repeated(kind: Listed, times: int) -> Listed:
    rows = kind.rows.unsqueeze(1).expand(-1, times, *kind.rows.shape[1:])
    return Listed(rows, None if kind.visible is None else kind.visible.unsqueeze(1))
