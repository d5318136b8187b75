"""The tasks that a runner serves."""

from collections.abc import Set
from dataclasses import dataclass

import sqlalchemy as sa

from taskqueue._database.dialects import Expression
from taskqueue._store.store import Store


@dataclass(frozen=True)
class Selection:
    """The tasks that a runner serves. A field that is `None` matches any task."""

    types: tuple[str, ...] | None = None
    names: tuple[str, ...] | None = None
    task_id: int | None = None  # Only this task, even if it is not due or its type is paused.
    only_unresolved: bool = False  # Only tasks whose last attempt has no recorded outcome.
    # If not 0, only the suspect group's tasks that were interrupted at most this many times.
    max_suspect_interruptions: int = 0
    excluded_names: frozenset[str] = frozenset()  # For now, since a limit is exhausted.
    paused_types: frozenset[str] = frozenset()  # Set by `get_queue_snapshot`.
    # The name, `max_size` and `max_wait` of each batch handler that the runner waits to fill.
    batch_waits: tuple[tuple[str, int, float], ...] = ()

    @property
    def reads_ready_group(self) -> bool:
        """Otherwise it selects few tasks, so its query can filter them by route."""
        return self.task_id is None and not self.max_suspect_interruptions

    @property
    def serves_every_route(self) -> bool:
        return self.serves_every_name and self.types is None and not self.paused_types

    @property
    def serves_every_name(self) -> bool:
        return self.names is None and not self.excluded_names

    def serves_route(self, name: str, task_type: str) -> bool:
        return self.serves_names({name}) and self.serves_types({task_type})

    def serves_names(self, names: Set[str]) -> bool:
        is_selected = self.names is None or not names - {*self.names}
        return is_selected and self.excluded_names.isdisjoint(names)

    def serves_types(self, types: Set[str]) -> bool:
        is_selected = self.types is None or not types - {*self.types}
        return is_selected and self.paused_types.isdisjoint(types)


def build_route_filter(store: Store, selection: Selection) -> Expression:
    """Match the tasks whose name and type `selection` serves."""
    c, predicates = store.tasks.c, []
    if selection.names is not None:
        predicates.append(_build_in_list(c.name, selection.names))
    if selection.task_id is None:
        if selection.excluded_names:
            predicates.append(~_build_in_list(c.name, (*selection.excluded_names,)))
        if selection.types is not None:
            predicates.append(_build_in_list(c.payload_type, selection.types))
        if selection.paused_types:
            predicates.append(~_build_in_list(c.payload_type, (*selection.paused_types,)))
    return sa.and_(*predicates) if predicates else c.id.is_not(None)


def _build_in_list(column: Expression, values: tuple[str, ...]) -> Expression:
    return column.in_([sa.literal(value, column.type) for value in values])
