"""Counting a selection's due tasks up to a limit, at a cost that other tasks don't affect."""

from datetime import datetime

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.ready_tasks import limit_rows
from taskqueue._store.routes import iterate_route_heads, select_route
from taskqueue._store.selection import Selection
from taskqueue._store.snapshot import build_due_filter, get_queue_snapshot, has_ready_task
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP


def count_due_tasks(store: Store, selection: Selection, limit: int) -> int:
    """Count the due tasks of `selection` that are neither blocked nor paused, up to `limit`."""

    def count_tasks(executor: SqlExecutor) -> int:
        snapshot = get_queue_snapshot(executor, store, selection)
        if selection.task_id is not None:
            return int(has_ready_task(executor, store, snapshot))
        return count_route_tasks(executor, store, snapshot.selection, snapshot.now, limit)

    return store.search(count_tasks)


def count_route_tasks(
    executor: SqlExecutor, store: Store, selection: Selection, now: datetime, limit: int
) -> int:
    """Count the ready tasks of `selection`, and the scheduled ones that are due at `now`."""
    task_count = 0
    for group_id in (READY_GROUP, SCHEDULED_GROUP):
        for head in iterate_route_heads(executor, store, group_id, selection):
            parameters = {"now": now, "row_limit": limit - task_count}
            query = _build_route_count_query(store, group_id)
            task_count += executor.fetch_scalar(query, head.route_parameters | parameters)
            if task_count >= limit:
                return limit
    return task_count


@cache_statement
def _build_route_count_query(store: Store, group_id: int) -> Select:
    query = select_route(store, group_id, store.tasks.c.id)
    if group_id == SCHEDULED_GROUP:
        query = query.where(build_due_filter(store))
    return sa.select(sa.func.count()).select_from(limit_rows(query).subquery())
