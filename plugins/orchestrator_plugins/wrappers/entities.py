"""Lists the rows of an observation's tables as entities, for attention. It changes no value."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

from orchestrator import Entities, Group, Part, UserError, Wrapper, WrapperContext


class RowsAsEntities(Wrapper):
    def __init__(self, options: Any, context: WrapperContext) -> None:
        super().__init__(options, context)
        groups = context.spec.groups
        if any(group.entities for group in groups):
            raise UserError("wrapper=entities is not needed, as this environment lists its entities itself.")
        if not any(part.is_table for group in groups for part in group.parts):
            raise UserError(
                "wrapper=entities needs an observation with two axes, a row for each entity, and no agent "
                "has one. Put it before any frame_stack."
            )
        if any(part.kind == "image" for group in groups for part in group.parts):
            raise UserError("wrapper=entities cannot be used with images, which attention does not read.")
        context.note("Rows are listed as entities. Only networks with algo.attention=true read them as such")

    def describe(self, group: Group) -> Group:
        """The observer is all that lies outside the tables, and their first rows, which are often its own."""
        parts = group.parts or (Part(shape=(group.observation_size,)),)
        observer: list[int] = []
        tables = []
        for part, start in zip(parts, accumulate((part.size for part in parts), initial=0), strict=False):
            observer += range(start, start + (part.shape[1] if part.is_table else part.size))
            if part.is_table:
                name = ".".join(map(str, part.path)) or "rows"
                tables.append(Entities.rows(name, part.shape[0], start, part.shape[1]))
        return replace(
            group, entities=(Entities("observer", 1, tuple(observer), (0,) * len(observer)), *tables)
        )
