"""Finding the routes that have tasks. A route is one task name with one type.

Each route costs a few probes of the index `by_route`, whatever the number of its tasks.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import product, starmap
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import select_by_ids, select_routes

# The columns of `by_route` that follow the app and the group, and their bind parameters.
_KEY_PARAMETERS = {"name": "route_name", "payload_type": "route_type", "sort_key": "route_sort_key"}
_MAX_PROBES_PER_STATEMENT = 500


class RouteHead(NamedTuple):
    """The first task of a route in one pending group."""

    name: str
    payload_type: str
    sort_key: int
    scheduled_at: datetime
    id: int
    pending_expires_at: datetime | None

    @property
    def route(self) -> tuple[str, str]:
        return self.name, self.payload_type

    @property
    def claim_order(self) -> tuple[int, datetime, int]:
        return self.sort_key, self.scheduled_at, self.id

    @property
    def route_parameters(self) -> dict[str, object]:
        """The parameters for a query from `select_route`."""
        return {"route_name": self.name, "route_type": self.payload_type}


def iterate_route_heads(
    executor: SqlExecutor, store: Store, group_id: int, selection: Selection
) -> Iterator[RouteHead]:
    """Yield the head of each route of `selection` in the scheduled or the ready group."""
    names, types = selection.names, selection.types
    if names is not None and selection.excluded_names:
        names = tuple(name for name in names if name not in selection.excluded_names)
    can_probe = store.queries.supports_packed_rows
    if names is not None and types is not None and can_probe:
        if len(names) * len(types) > _MAX_PROBES_PER_STATEMENT:
            heads = _probe_keys(executor, store, group_id, [(name,) for name in names])
            names = tuple(head.name for head in heads)
        active_types = {*types} - selection.paused_types
        yield from _probe_keys(executor, store, group_id, [*product({*names}, active_types)])
        return

    if names is not None and can_probe:
        name_heads = _probe_keys(executor, store, group_id, [(name,) for name in {*names}])
    else:
        name_heads = skip_scan(executor, store, group_id)
    for name_head in name_heads:
        if not selection.serves_names({name_head.name}):
            continue
        if types is not None and can_probe:
            heads = _probe_keys(executor, store, group_id, [*product([name_head.name], {*types})])
        else:
            heads = skip_scan(executor, store, group_id, name_head, key_length=2)
        yield from (head for head in heads if selection.serves_types({head.payload_type}))


def skip_scan(
    executor: SqlExecutor,
    store: Store,
    group_id: int,
    first_head: RouteHead | None = None,
    key_length: int = 1,
) -> Iterator[RouteHead]:
    """Yield the first task of each name, or of each value of a longer key.

    The key is the first `key_length` of name, type and `sort_key`. Only its last column varies: the
    others keep the values of `first_head`, which is yielded first.
    """

    def fetch_next_head(previous: RouteHead | None) -> RouteHead | None:
        key = previous[:key_length] if previous else ()
        parameters = dict(zip(_KEY_PARAMETERS.values(), key, strict=False))
        query = _build_next_head_query(store, group_id, len(key))
        rows = executor.fetch_all(query, parameters)
        return RouteHead(*rows[0]) if rows else None

    head = first_head or fetch_next_head(None)
    while head:
        yield head
        head = fetch_next_head(head)


def select_route(store: Store, group_id: int, *columns: Expression) -> Select:
    """Select one route's tasks in claim order. It takes `RouteHead.route_parameters`."""
    c = store.tasks.c
    query = select_routes(store, group_id, *columns).where(
        c.name == _bind_key(c.name), c.payload_type == _bind_key(c.payload_type)
    )
    return query.order_by(*store.tables.claim_order)


def _probe_keys(
    executor: SqlExecutor, store: Store, group_id: int, keys: Sequence[tuple[str, ...]]
) -> Iterator[RouteHead]:
    """Yield the first task of each `(name,)` or `(name, type)` that has one."""
    for batch in store.split_into_batches(keys):
        parameters = store.queries.pack_rows([*zip(*batch, strict=True)])
        query = _build_head_ids_query(store, group_id, len(batch[0]))
        if head_ids := [*filter(None, executor.fetch_column(query, parameters))]:
            rows = executor.fetch_all(_build_heads_query(store), store.bind_in_values(head_ids))
            yield from starmap(RouteHead, rows)


def _bind_key(column: sa.Column[object]) -> Expression:
    return sa.bindparam(_KEY_PARAMETERS[column.name], type_=column.type)


def _get_head_columns(store: Store) -> list[Expression]:
    return [store.tasks.c[name] for name in RouteHead._fields]


@cache_statement
def _build_next_head_query(store: Store, group_id: int, key_length: int) -> Select:
    c, route_order = store.tasks.c, store.tables.route_order
    query = select_routes(store, group_id, *_get_head_columns(store))
    if not key_length:
        return query.where(c.name.is_not(None)).order_by(*route_order).limit(1)
    *equal_columns, next_column = route_order[:key_length]
    query = query.where(*(column == _bind_key(column) for column in equal_columns))
    query = query.where(next_column > _bind_key(next_column))
    return query.order_by(*route_order[len(equal_columns) :]).limit(1)


@cache_statement
def _build_head_ids_query(store: Store, group_id: int, key_length: int) -> Select:
    route_order = store.tables.route_order
    key_columns = route_order[:key_length]
    keys = store.queries.build_unpack_query(key_columns)
    values = keys.selected_columns
    head = select_routes(store, group_id, store.tasks.c.id)
    head = head.where(*(column == value for column, value in zip(key_columns, values, strict=True)))
    # Elsewhere the index hint gives the order, and with ORDER BY MariaDB sorts the whole route.
    if store.queries.supports_partial_indexes:
        head = head.order_by(*route_order)
    return keys.with_only_columns(head.limit(1).scalar_subquery(), maintain_column_froms=True)


@cache_statement
def _build_heads_query(store: Store) -> Select:
    return select_by_ids(store, *_get_head_columns(store))
