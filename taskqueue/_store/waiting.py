"""The SQL of `wait_for_task`: polling statuses, and notifying the waiters of a marked task."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._model.task import FINAL_STATUSES, Status
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.read import get_id_and_status, get_rows
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import select_by_ids, update_by_ids


class PolledTask(NamedTuple):
    status: Status
    is_awaited: bool
    row: Row | None = None  # The argument of `to_task`, if `status` is final.


def get_waiter_channel(store: Store) -> str:
    return f"{store.channel}_finished"


def poll_tasks(
    executor: SqlExecutor, store: Store, task_ids: Iterable[int]
) -> dict[int, PolledTask]:
    """Return the tasks that exist, without locks. Only a finished task's payload is read."""
    rows = store.fetch_in_batches(executor, _build_status_query(store, False), task_ids)
    tasks = {task_id: PolledTask(status, bool(is_awaited)) for task_id, status, is_awaited in rows}
    finished_ids = [task_id for task_id, task in tasks.items() if task.status in FINAL_STATUSES]
    for task_id in finished_ids:  # It may be deleted or retried before the second query.
        del tasks[task_id]
    for row in get_rows(executor, store, finished_ids):
        task_id, status = get_id_and_status(row)
        tasks[task_id] = PolledTask(status, False, row if status in FINAL_STATUSES else None)
    return tasks


def mark_awaited(executor: SqlExecutor, store: Store, task_ids: Sequence[int]) -> int:
    """Make tasks notify when they finish, and return how many were marked.

    It skips finished tasks and locked rows, so it never waits for another transaction.
    """
    rows = executor.fetch_all(_build_status_query(store, True), store.bind_in_values(task_ids))
    if marked_ids := [task_id for task_id, status, _ in rows if status not in FINAL_STATUSES]:
        executor.execute(_build_mark_update(store), store.bind_in_values(marked_ids))
    if any(status == "pending" for _, status, _ in rows):
        # A concurrent claim has skipped the rows that this transaction locks.
        wake_workers(executor, store, throttle_name="notify after marking")
    return len(marked_ids)


def wake_waiters(executor: SqlExecutor, store: Store) -> None:
    """Make every waiter poll when this transaction commits."""
    if store.dialect.sends_notifications:
        executor.execute(_build_notify_query(store))


@cache_statement
def _build_status_query(store: Store, locks_rows: bool) -> Select:
    c = store.tasks.c
    query = select_by_ids(store, c.id, c.status, c.is_awaited).where(store.app_filter)
    return store.queries.add_row_lock(query, skip=True) if locks_rows else query


@cache_statement
def _build_mark_update(store: Store) -> sa.Update:
    """`is_linked` sends the task's changes through the propagation, which reads `is_awaited`."""
    return update_by_ids(store).values(is_linked=1, is_awaited=1)


@cache_statement
def _build_notify_query(store: Store) -> Select:
    return sa.select(store.dialect.build_notification(get_waiter_channel(store)))
