"""Compares nested arrays: with each other, with their earlier selves, and with what a checkpoint holds."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from orchestrator.contracts.learner import Tree
from orchestrator.contracts.spec import Array
from orchestrator.store.trees import copy_tree
from orchestrator.testing.verdicts import Fault, require


def leaves(node: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each array or plain value, with the expression that leads to it."""
    if isinstance(node, np.ndarray):
        yield path, node
    elif is_dataclass(node):
        for item in fields(node):
            yield from leaves(getattr(node, item.name), f"{path}.{item.name}")
    elif isinstance(node, Mapping | list | tuple):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from leaves(child, f"{path}[{key!r}]")
    else:
        yield path, node


def difference(one: Any, other: Any, name: str) -> str | None:
    """The first place where the two differ, if any. NaN equals NaN."""
    ones, others = dict(leaves(one, name)), dict(leaves(other, name))
    for path in ones | others:
        if path not in ones or path not in others:
            return path
        a, b = np.asarray(ones[path]), np.asarray(others[path])
        if not np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f"):
            return path
    return None


def as_saved(state: Tree, method: str) -> Tree:
    """The state as it comes back from a checkpoint."""
    require(isinstance(state, Mapping), f"{method} gave a {type(state).__name__}. Return a dict.")
    try:
        saved = copy_tree(state)
    except TypeError as error:
        raise Fault(
            f"{method}: {error}. Nothing is pickled, so give dicts with text keys, lists, arrays and numbers."
        ) from error
    for path, leaf in leaves(saved, method):
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "biuf":
            raise Fault(f"{path} is an array of {leaf.dtype}, which cannot be saved. Give numbers or a list.")
    return saved


class WriteWatch:
    """Remembers what arrays held when they changed hands."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[str, Array, bytes]] = {}
        self.size = 0

    def note(self, node: Any, name: str) -> None:
        for path, leaf in leaves(node, name):
            if isinstance(leaf, np.ndarray) and id(leaf) not in self._entries:
                self._entries[id(leaf)] = path, leaf, leaf.tobytes()
                self.size += leaf.nbytes

    def overwritten(self) -> str | None:
        return next((path for path, array, held in self._entries.values() if array.tobytes() != held), None)
