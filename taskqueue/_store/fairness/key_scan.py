"""Reading the first tasks of each fairness key, at a cost that no key's backlog affects."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.index_columns import KEYS_PER_PRIORITY, compute_sort_key, get_priority
from taskqueue._store.ready_tasks import limit_rows
from taskqueue._store.routes import RouteHead, select_route
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import READY_GROUP
from taskqueue._store.task_queries import select_by_ids, select_group

# One statement reads up to this many tasks of every key. For more, each key takes a statement.
_MAX_PACKED_DEPTH = 12
_MAX_PAGE_SIZE = 512  # Scanning this many index entries costs about as much as one more statement.
_PAGE_ROWS_PER_KEY = 16
_MAX_SORT_KEY = 2**63 - 1

type IdsByKey = dict[int, list[int]]  # Task ids in FIFO order, by `sort_key`.


class TaskSource(NamedTuple):
    """A pending group, or the ready tasks of one route."""

    by_route: bool
    parameters: dict[str, object]

    @classmethod
    def from_group(cls, group_id: int) -> TaskSource:
        return cls(False, {"group_id": group_id})

    @classmethod
    def from_route(cls, head: RouteHead) -> TaskSource:
        return cls(True, head.route_parameters)


class KeyScan:
    def __init__(self, executor: SqlExecutor, store: Store, sources: Sequence[TaskSource]) -> None:
        self._executor = executor
        self._store = store
        self._sources = sources

    def read_next_tasks(self, cursors: Mapping[int, int], count: int) -> IdsByKey:
        """Return at least the tasks of the next `count` turns. `cursors` are by priority."""
        ids_by_source = [self._read_source(source, cursors, count) for source in self._sources]
        return ids_by_source[0] if len(ids_by_source) == 1 else self._merge_sources(ids_by_source)

    def _read_source(self, source: TaskSource, cursors: Mapping[int, int], count: int) -> IdsByKey:
        executor, store = self._executor, self._store
        # Only one priority can be taken in part. Those above it are read whole, in one statement.
        query = _build_boundary_query(store, source.by_route)
        boundary = executor.fetch_scalar(query, source.parameters | {"row_offset": count})
        priority = None if boundary is None else get_priority(boundary)
        last_key = _MAX_SORT_KEY if priority is None else compute_sort_key(priority + 1)
        parameters = source.parameters | {"last_key": last_key, "row_limit": count}
        ids_by_key: IdsByKey = defaultdict(list)
        rows = executor.fetch_all(_build_leading_tasks_query(store, source.by_route), parameters)
        for sort_key, task_id in rows:
            ids_by_key[sort_key].append(task_id)
        if priority is not None and (count := count - len(rows)):
            keys = self._list_ring(source, priority, cursors.get(priority, 0), count)
            ids_by_key |= self._read_rounds(source, keys, count)
        return ids_by_key

    def _list_ring(self, source: TaskSource, priority: int, cursor: int, count: int) -> list[int]:
        """Return up to `count` keys of `priority`, starting after `cursor` and wrapping around."""
        last_key = compute_sort_key(priority)
        cursor_key = last_key - -cursor % KEYS_PER_PRIORITY
        keys = self._list_keys(source, cursor_key, last_key, count)
        return keys + self._list_keys(
            source, last_key - KEYS_PER_PRIORITY, cursor_key, count - len(keys)
        )

    def _list_keys(
        self, source: TaskSource, after_key: int, last_key: int, count: int
    ) -> list[int]:
        executor, store = self._executor, self._store
        keys: list[int] = []
        while (missing_count := count - len(keys)) > 0 and after_key < last_key:
            parameters = source.parameters | {"after_key": after_key, "last_key": last_key}
            if store.queries.supports_recursive_skip_scan:
                query = _build_skip_scan_query(store, source.by_route)
                return sorted(executor.fetch_column(query, parameters | {"key_count": count}))
            parameters["row_limit"] = min(
                (missing_count - 1) * _PAGE_ROWS_PER_KEY + 1, _MAX_PAGE_SIZE
            )
            page = executor.fetch_column(_build_key_page_query(store, source.by_route), parameters)
            keys += sorted(page)
            after_key = max(page, default=last_key)
        return keys[:count]

    def _read_rounds(self, source: TaskSource, keys: list[int], count: int) -> IdsByKey:
        """Read equally many tasks of each key, and more of the others where one has too few."""
        ids_by_key: IdsByKey = {}
        depth, missing_count = 0, count
        while keys and missing_count > 0:
            depth += math.ceil(missing_count / len(keys))
            ids_by_key |= self._read_first_ids(source, keys, depth)
            keys = [key for key in keys if len(ids_by_key[key]) == depth]
            missing_count = count - sum(map(len, ids_by_key.values()))
        return ids_by_key

    def _read_first_ids(self, source: TaskSource, keys: list[int], depth: int) -> IdsByKey:
        executor, store = self._executor, self._store
        if depth <= min(len(keys) - 1, _MAX_PACKED_DEPTH) and (
            packed_keys := store.queries.pack_rows([keys])
        ):
            query = _build_packed_ids_query(store, source.by_route, depth)
            rows = executor.fetch_all(query, source.parameters | packed_keys)
            return {key: [*filter(None, task_ids)] for key, *task_ids in rows}
        query = _build_key_ids_query(store, source.by_route)
        parameters = source.parameters | {"row_limit": depth}
        return {key: executor.fetch_column(query, parameters | {"key": key}) for key in keys}

    def _merge_sources(self, ids_by_source: Sequence[IdsByKey]) -> IdsByKey:
        merged: IdsByKey = {}
        shared_keys = set()
        for ids_by_key in ids_by_source:
            for key, task_ids in ids_by_key.items():
                if key in merged:
                    shared_keys.add(key)
                merged.setdefault(key, []).extend(task_ids)
        store = self._store
        shared_ids = (task_id for key in shared_keys for task_id in merged[key])
        rows = store.fetch_in_batches(self._executor, _build_due_times_query(store), shared_ids)
        orders = {task_id: (scheduled_at, task_id) for task_id, scheduled_at in rows}
        for key in shared_keys:
            merged[key] = sorted(filter(orders.__contains__, merged[key]), key=orders.__getitem__)
        return merged


def _select_source(store: Store, by_route: bool, *columns: Expression) -> Select:
    if by_route:
        return select_route(store, READY_GROUP, *columns)
    return select_group(store, _bind_bigint("group_id"), *columns)


def _select_keys_after(store: Store, by_route: bool, after_key: Expression) -> Select:
    sort_key = store.tasks.c.sort_key
    query = _select_source(store, by_route, sort_key)
    return query.where(sort_key > after_key, sort_key <= _bind_bigint("last_key"))


def _bind_bigint(name: str) -> Expression:
    return sa.bindparam(name, type_=sa.BigInteger())


@cache_statement
def _build_boundary_query(store: Store, by_route: bool) -> Select:
    query = _select_source(store, by_route, store.tasks.c.sort_key)
    return query.offset(sa.bindparam("row_offset", type_=sa.Integer())).limit(1)


@cache_statement
def _build_leading_tasks_query(store: Store, by_route: bool) -> Select:
    c = store.tasks.c
    query = _select_source(store, by_route, c.sort_key, c.id)
    return limit_rows(query.where(c.sort_key <= _bind_bigint("last_key")))


@cache_statement
def _build_skip_scan_query(store: Store, by_route: bool) -> Select:
    one = sa.literal_column("1", sa.Integer())
    first_key = _select_keys_after(store, by_route, _bind_bigint("after_key")).limit(1)
    first = sa.select(first_key.scalar_subquery().label("found"), one.label("total"))
    keys = first.cte("fairness_keys", recursive=True)
    next_key = _select_keys_after(store, by_route, keys.c.found).correlate(keys).limit(1)
    keys = keys.union_all(
        sa.select(next_key.scalar_subquery(), keys.c.total + one).where(
            keys.c.found.is_not(None), keys.c.total < _bind_bigint("key_count")
        )
    )
    return sa.select(keys.c.found).where(keys.c.found.is_not(None))


@cache_statement
def _build_key_page_query(store: Store, by_route: bool) -> Select:
    page = limit_rows(_select_keys_after(store, by_route, _bind_bigint("after_key"))).subquery()
    return sa.select(page.c.sort_key).distinct()


@cache_statement
def _build_key_ids_query(store: Store, by_route: bool) -> Select:
    c = store.tasks.c
    query = _select_source(store, by_route, c.id)
    return limit_rows(query.where(c.sort_key == _bind_bigint("key")))


@cache_statement
def _build_packed_ids_query(store: Store, by_route: bool, depth: int) -> Select:
    c = store.tasks.c
    keys = store.queries.build_unpack_query([c.sort_key])
    (key,) = keys.selected_columns
    key_ids = _select_source(store, by_route, c.id).where(c.sort_key == key)
    # Elsewhere the index hint gives the order, and with ORDER BY MariaDB sorts the key's tasks.
    if not store.queries.supports_partial_indexes:
        key_ids = key_ids.order_by(None)
    return keys.add_columns(
        *(key_ids.offset(index).limit(1).scalar_subquery() for index in range(depth))
    )


@cache_statement
def _build_due_times_query(store: Store) -> Select:
    c = store.tasks.c
    return select_by_ids(store, c.id, c.scheduled_at)
