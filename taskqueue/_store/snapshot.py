"""What is due, ready or expired for one selection. Reading it is the whole cost of an idle poll."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.pauses import get_paused_types, select_paused_types
from taskqueue._store.ready_tasks import build_served_flag, select_ready_tasks, select_unserved_task
from taskqueue._store.routes import RouteHead, iterate_route_heads
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP
from taskqueue._store.task_queries import select_group

# A runner promotes up to this many due tasks of any route. Of more, it promotes only its own.
_MAX_SHARED_DUE_COUNT = 100


class QueueSnapshot(NamedTuple):
    now: datetime
    selection: Selection  # With its `paused_types`.
    next_due: datetime | None  # The earliest `scheduled_at` of a task to promote.
    # The selection's routes that have due tasks. `None` if few tasks are due in all routes.
    due_routes: list[RouteHead] | None
    next_expiry: datetime | None  # The earliest `expires_at` of a pending task.
    has_propagations: bool
    # Whether the selection serves all of the sampled ready tasks. `None` if none was sampled.
    is_head_served: bool | None
    sample_size: int

    @property
    def needs_promotion(self) -> bool:
        """Whether `promote_and_expire_batch` has work to do."""
        times = (self.next_due, self.next_expiry)
        return self.has_propagations or any(time is not None and time <= self.now for time in times)

    @property
    def seconds_until_next_due(self) -> float:
        return (self.next_due - self.now).total_seconds() if self.next_due else float("inf")


def get_queue_snapshot(
    executor: SqlExecutor, store: Store, selection: Selection, sample_size: int = 1
) -> QueueSnapshot:
    """Read a snapshot. In an empty queue with no paused type, this takes one statement.

    It samples the first `sample_size` ready tasks. Pass 0 if `is_head_served` is not needed.
    """
    query = _build_snapshot_query(store, selection, min(sample_size, 2))
    [row] = executor.fetch_all(query, {"row_limit": sample_size} if sample_size > 1 else None)
    now, next_due, next_expiry, paused_type, propagation_id, is_head_served = row
    if paused_type is not None:
        selection = replace(selection, paused_types=get_paused_types(executor, store))

    due_routes = None
    if next_due and next_due <= now and _has_due_backlog(executor, store, now):
        heads = list(iterate_route_heads(executor, store, SCHEDULED_GROUP, selection))
        due_routes = [head for head in heads if head.scheduled_at <= now]
        next_due = min((head.scheduled_at for head in heads), default=None)

    return QueueSnapshot(
        now,
        selection,
        next_due,
        due_routes,
        next_expiry,
        propagation_id is not None,
        None if is_head_served is None else bool(is_head_served),
        sample_size,
    )


def has_ready_task(executor: SqlExecutor, store: Store, snapshot: QueueSnapshot) -> bool:
    """Whether the snapshot's selection has one. It reads routes only if the sample can't tell."""
    selection = snapshot.selection
    if snapshot.is_head_served is None:
        return False
    if selection.reads_ready_group and (selection.paused_types or not snapshot.is_head_served):
        return any(iterate_route_heads(executor, store, READY_GROUP, selection))
    return True


def build_due_filter(store: Store) -> Expression:
    """Match the tasks of the scheduled group that are due at the bind parameter `now`."""
    c = store.tasks.c
    return sa.and_(c.sort_key == 0, c.scheduled_at <= sa.bindparam("now"))


def select_scheduled_tasks(store: Store, *columns: Expression) -> Select:
    """Select the tasks of the scheduled group, ordered by `scheduled_at`."""
    return select_group(store, SCHEDULED_GROUP, *columns).where(store.tasks.c.sort_key == 0)


def select_expiring_tasks(store: Store, *columns: Expression) -> Select:
    """Select the pending tasks that have an `expires_at`, ordered by it."""
    expires_at = store.tasks.c.pending_expires_at
    query = sa.select(*columns).where(store.app_filter, expires_at.is_not(None))
    query = query.order_by(expires_at)
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_expiry)


def _has_due_backlog(executor: SqlExecutor, store: Store, now: datetime) -> bool:
    return bool(executor.fetch_all(_build_due_backlog_query(store), {"now": now}))


@cache_statement
def _build_snapshot_query(store: Store, selection: Selection, sample_size: int) -> Select:
    """For any `sample_size` above 1, the bind parameter `row_limit` gives the size."""
    c, propagations = store.tasks.c, store.tables.propagations.c
    probes = [
        select_scheduled_tasks(store, c.scheduled_at),
        select_expiring_tasks(store, c.pending_expires_at),
        select_paused_types(store),
        sa.select(propagations.task_id).where(propagations.app == store.app),
    ]
    columns: list[Expression] = [probe.limit(1).scalar_subquery() for probe in probes]
    head = select_ready_tasks(store, selection, build_served_flag(store, selection)).limit(1)
    is_served: Expression = head.scalar_subquery() if sample_size else sa.null()
    if sample_size > 1:
        is_served = sa.func.coalesce(
            select_unserved_task(store, selection).scalar_subquery(), is_served
        )
    return sa.select(store.tables.now, *columns, is_served)


@cache_statement
def _build_due_backlog_query(store: Store) -> Select:
    c = store.tasks.c
    query = select_scheduled_tasks(store, c.id).where(c.scheduled_at <= sa.bindparam("now"))
    return query.offset(_MAX_SHARED_DUE_COUNT).limit(1)
