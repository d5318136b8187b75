"""Making tasks due before their time, for `taskqueue.testing`."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from taskqueue._database.dialects import Expression
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._model.times import MIN_TIME
from taskqueue._store.constraints.buckets import LockedBuckets
from taskqueue._store.promotion import build_promotion_columns, promote_tasks
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP, Time
from taskqueue._store.task_queries import select_group

_UNSHIFTED_COLUMNS = ("scheduled_for",)  # It identifies an occurrence of a schedule.
# A throttle that is shifted with the other rows. It records the total, and rolls back with them.
_ORIGIN_NAME, _ORIGIN_TIME = "advance_time", datetime(2000, 1, 1, tzinfo=UTC)


def skip_delays(executor: SqlExecutor, store: Store, selection: Selection) -> int:
    """Make the scheduled tasks of `selection` ready, and return their count."""
    tasks = _read_group(
        executor, store, SCHEDULED_GROUP, selection, *build_promotion_columns(store)
    )
    rows = [
        (task_id, fairness_key)
        for name, task_id, fairness_key in tasks
        if selection.serves_names({name}) and selection.task_id in (None, task_id)
    ]
    return promote_tasks(executor, store, rows)


def find_pending_names(executor: SqlExecutor, store: Store, selection: Selection) -> set[str]:
    """Return the names of the ready and the scheduled tasks of `selection.types`."""
    return {
        name
        for group_id in (READY_GROUP, SCHEDULED_GROUP)
        for (name,) in _read_group(executor, store, group_id, selection)
    }


def shift_times(executor: SqlExecutor, store: Store, duration: timedelta) -> timedelta:
    """Move the app's stored times `duration` into the past, and return the total of all calls.

    Leases are not moved, so no claim is lost.
    """
    tables, c = store.tables, store.tables.throttles.c
    origin_query = sa.select(c.acquired_at).where(c.app == store.app, c.name == _ORIGIN_NAME)
    origin: datetime | None = executor.fetch_scalar(origin_query)
    if origin is None:
        origin = _ORIGIN_TIME
        insert = store.queries.build_insert(tables.throttles)
        executor.execute(insert.values(app=store.app, name=_ORIGIN_NAME, acquired_at=origin))
    task_ids = sa.select(store.tasks.c.id).where(store.app_filter)
    for table in (tables.tasks, tables.schedules, tables.throttles):
        _shift_rows(executor, table, table.c.app == store.app, duration)
    for table in (tables.history, tables.logs, tables.steps, tables.signals):
        _shift_rows(executor, table, table.c.task_id.in_(task_ids), duration)
    _shift_buckets(executor, store, duration)
    return duration + (_ORIGIN_TIME - origin)


def _read_group(
    executor: SqlExecutor, store: Store, group_id: int, selection: Selection, *columns: Expression
) -> Iterator[Row]:
    """Yield the name and `columns` of the group's tasks of `selection.types`."""
    c = store.tasks.c
    query = select_group(store, group_id, c.payload_type, c.name, *columns)
    for row in executor.fetch_all(query):
        if selection.types is None or row[0] in selection.types:
            yield row[1:]


def _shift_rows(
    executor: SqlExecutor, table: sa.Table, condition: Expression, duration: timedelta
) -> None:
    """Compute the times in Python, since not every dialect has time arithmetic."""
    keys = [*table.primary_key]
    columns = [
        column
        for column in table.c
        if isinstance(column.type, Time) and column.name not in _UNSHIFTED_COLUMNS
    ]
    for row in executor.fetch_all(sa.select(*keys, *columns).where(condition)):
        values = {
            column.name: max(time, MIN_TIME + duration) - duration
            for column, time in zip(columns, row[len(keys) :], strict=True)
            if time is not None
        }
        if values:
            matches = (key == value for key, value in zip(keys, row, strict=False))
            executor.execute(sa.update(table).where(*matches).values(values))


def _shift_buckets(executor: SqlExecutor, store: Store, duration: timedelta) -> None:
    locks = store.tables.locks
    is_limit = sa.and_(locks.c.app == store.app, locks.c.limit_name.is_not(None))
    hashes = executor.fetch_column(sa.select(locks.c.lock_hash).where(is_limit))
    locked = LockedBuckets(executor, store, hashes)
    for bucket in locked.buckets.values():
        bucket.shift_starts(duration.total_seconds(), locked.now)
    locked.write_changes()
    has_waiters = sa.and_(is_limit, locks.c.blocked_groups.is_not(None))
    executor.execute(sa.update(locks).where(has_waiters).values(check_at=store.tables.now))
