"""The oldest due time of each task type, computed with a few index probes."""

import time
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._store.routes import RouteHead, skip_scan
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP, SIGNAL_GROUP, SUSPECT_GROUP
from taskqueue._store.task_queries import select_group, select_routes
from taskqueue.admin._counts import build_limited_subquery
from taskqueue.admin._filter import build_pending_query
from taskqueue.admin._limit_use import LimitWaits

_MAX_HEAD_COUNT = 200  # Each costs up to three index probes.
_SAMPLE_SIZE = 10_000  # Rows read from the scheduled group, and from the blocked groups.
_RECHECK_COUNT = 6
_RECHECK_SECONDS = 0.03
_RECHECK_AGE = timedelta(seconds=5)


class _DueRoute(NamedTuple):
    name: str
    type: str
    due_at: datetime


def get_oldest_due_times(
    executor: SqlExecutor, store: Store, now: datetime, paused_types: Collection[str]
) -> dict[str, datetime]:
    """Return the due time of the oldest due task of each type, except `paused_types`.

    A task that waits for an exhausted limit, another task or a signal does not count.
    """
    waits = LimitWaits(executor, store)

    def read_due_routes() -> list[_DueRoute]:
        routes = (
            *_iterate_unblocked_due_times(executor, store, now, waits),
            *_iterate_blocked_due_times(executor, store, waits),
        )
        return [route for route in routes if route.type not in paused_types]

    routes = read_due_routes()
    # A working limit has a free permit until a worker claims it, so one reading is not conclusive.
    for _ in range(_RECHECK_COUNT):
        if any(waits.has_limit(each.name) and now - each.due_at > _RECHECK_AGE for each in routes):
            time.sleep(_RECHECK_SECONDS)
            if waits.read_exhausted_buckets():
                routes = read_due_routes()
    due_times: dict[str, datetime] = {}
    for route in routes:
        due_times[route.type] = min(route.due_at, due_times.get(route.type, now))
    return due_times


def get_ready_types(executor: SqlExecutor, store: Store) -> set[str]:
    """Return the types that have a task in the ready group."""
    return {task_type for _, task_type, _ in _iterate_ready_due_times(executor, store)}


def get_ready_routes(executor: SqlExecutor, store: Store) -> list[RouteHead]:
    """Return the heads of the first routes that have a task in the ready group."""
    return [*islice(_iterate_routes(executor, store, READY_GROUP), _MAX_HEAD_COUNT)]


def iterate_apps(executor: SqlExecutor, store: Store) -> Iterator[str]:
    """Yield the apps that may have pending tasks."""
    app = ""
    while (app := executor.fetch_scalar(_build_next_app_query(store), {"after": app})) is not None:
        yield app


def _iterate_routes(executor: SqlExecutor, store: Store, group_id: int) -> Iterator[RouteHead]:
    for name_head in skip_scan(executor, store, group_id):
        yield from skip_scan(executor, store, group_id, name_head, key_length=2)


def _iterate_unblocked_due_times(
    executor: SqlExecutor, store: Store, now: datetime, waits: LimitWaits
) -> Iterator[_DueRoute]:
    for group_id, rows in (
        (READY_GROUP, _iterate_ready_due_times(executor, store)),
        (SCHEDULED_GROUP, _iterate_unpromoted_due_times(executor, store, now)),
    ):
        keyed_routes = set()
        for name, task_type, due_at in rows:
            if waits.is_waiting(name):
                continue
            if waits.has_keyed_limit(name):
                keyed_routes.add((name, task_type))
            else:
                yield _DueRoute(name, task_type, due_at)
        for name, task_type in keyed_routes:
            for due_at in waits.iterate_due_times(group_id, name, task_type):
                if group_id == READY_GROUP or due_at <= now:
                    yield _DueRoute(name, task_type, due_at)


def _iterate_ready_due_times(executor: SqlExecutor, store: Store) -> Iterator[Row]:
    """Yield the name, type and due time of the first ready task of each route and priority."""
    heads = (
        head
        for route_head in _iterate_routes(executor, store, READY_GROUP)
        for head in skip_scan(executor, store, READY_GROUP, route_head, key_length=3)
    )
    yield from ((*head.route, head.scheduled_at) for head in islice(heads, _MAX_HEAD_COUNT))
    if next_head := next(heads, None):
        # With this many routes or priorities, one scan of the remaining index is faster.
        c = store.tasks.c
        route = c.name, c.payload_type
        query = select_routes(store, READY_GROUP, *route, sa.func.min(c.scheduled_at))
        query = query.where(c.name >= next_head.name).group_by(*route)
        yield from executor.fetch_all(query)


def _iterate_unpromoted_due_times(
    executor: SqlExecutor, store: Store, now: datetime
) -> Iterator[Row]:
    """Yield the name, type and oldest due time of the routes in the scheduled group."""
    c = store.tasks.c
    query = select_group(store, SCHEDULED_GROUP, c.name, c.payload_type, c.scheduled_at)
    query = query.where(c.sort_key == 0, c.scheduled_at <= now)
    if rows := _sample_due_times(executor, store, query):
        yield from rows
        # A backlog that no worker promotes may fill the sample, and hide the other types.
        for head in islice(_iterate_routes(executor, store, SCHEDULED_GROUP), _MAX_HEAD_COUNT):
            if head.scheduled_at <= now:
                yield *head.route, head.scheduled_at


def _iterate_blocked_due_times(
    executor: SqlExecutor, store: Store, waits: LimitWaits
) -> Iterator[_DueRoute]:
    c = store.tasks.c
    query = build_pending_query(store, c.pending_group, c.name, c.payload_type, c.scheduled_at)
    # Two index ranges, so that no task in DEPENDENT_GROUP or SIGNAL_GROUP is read.
    for is_in_range in (c.pending_group == SUSPECT_GROUP, c.pending_group > SIGNAL_GROUP):
        rows = _sample_due_times(executor, store, query.where(is_in_range))
        for group_id, name, task_type, due_at in rows:
            if not waits.is_waiting(name, group_id):
                yield _DueRoute(name, task_type, due_at)


def _sample_due_times(executor: SqlExecutor, store: Store, query: Select) -> Sequence[Row]:
    """Group a sample of `query` by its other columns, with the minimum of its last column."""
    *columns, due_at = build_limited_subquery(query, _SAMPLE_SIZE).c
    return executor.fetch_all(sa.select(*columns, sa.func.min(due_at)).group_by(*columns))


@cache_statement
def _build_next_app_query(store: Store) -> Select:
    c = store.tasks.c
    query = sa.select(c.app).where(c.app > sa.bindparam("after")).order_by(c.app).limit(1)
    if store.queries.supports_partial_indexes:
        query = query.where(c.pending_group.is_not(None), c.finished_at.is_(None))
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_pending_group)
