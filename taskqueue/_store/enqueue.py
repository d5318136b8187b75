"""Inserting tasks, and notifying idle workers of them."""

from collections.abc import Sequence
from datetime import timedelta
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select, TransactionMode
from taskqueue._database.sql_executor import Parameters, SqlExecutor, Statement
from taskqueue._store import bulk
from taskqueue._store.index_columns import (
    INDEX_COLUMN_NAMES,
    compute_expiry_column,
    compute_index_columns,
    compute_lock_column,
)
from taskqueue._store.rows import (
    REPLACE,
    TIME_COLUMNS,
    NewRow,
    build_insert_columns,
    get_key_hash,
)
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP
lazy from taskqueue._store.duplicates import add_with_keys
lazy from taskqueue._store.workflows.graph_insert import GraphInsert

# Each NOTIFY takes a server-wide lock at commit. A worker that was woken polls quickly for a
# while, which finds the tasks that were added in between.
_NOTIFY_INTERVAL_SECONDS = 0.05


def add_task(store: Store, row: NewRow, connection: object = None) -> int:
    """Add one task, with a single statement where possible, and return its id."""
    optional_columns = row.optional_columns or ()
    if not (row.graph or "unique_hash" in optional_columns):
        return store.run(
            lambda executor: add_one(executor, store, row), TransactionMode.STATEMENT, connection
        )
    if store.queries.supports_insert_or_skip and not (row.graph or REPLACE in optional_columns):
        task_id: int | None = store.run(  # No row is returned if the key is taken.
            lambda executor: executor.fetch_scalar(*_prepare_insert(executor, store, row)),
            TransactionMode.STATEMENT,
            connection,
        )
        if task_id is not None:
            return task_id
    return store.run(
        lambda executor: add_one(executor, store, row), TransactionMode.WRITE, connection
    )


def add_one(executor: SqlExecutor, store: Store, row: NewRow) -> int:
    """Insert a task and return its id, or the id of the task that has its key.

    A row with a key or with dependencies needs a transaction.
    """
    if row.graph:
        return GraphInsert(executor, store, row.graph).insert_graph().task_ids[-1]
    if (key_hash := get_key_hash(row)) is None:
        return executor.insert_row(*_prepare_insert(executor, store, row))
    task_id = add_with_keys(executor, store, [row]).task_ids[key_hash]
    # A separate throttle: an insert that the key rejected acquired the default one, but sent
    # no notification.
    wake_workers(executor, store, throttle_name="notify after a merge")
    return task_id


def add_many(executor: SqlExecutor, store: Store, rows: Sequence[NewRow]) -> int:
    """Insert tasks in order, and return the number that were not duplicates."""
    optional_names = set[str]().union(*filter(None, (row.optional_columns for row in rows)))
    if any(map(attrgetter("graph"), rows)):
        for row in rows:
            add_one(executor, store, row)
        return len(rows)
    if "unique_hash" in optional_names:
        added_count = add_with_keys(executor, store, rows).added_count
    else:
        columns = build_insert_columns(rows, store.app, lambda: store.get_now(executor))
        bulk.insert_many(executor, store, store.tasks, columns)
        added_count = len(rows)
    wake_workers(executor, store)
    return added_count


def wake_workers(executor: SqlExecutor, store: Store, throttle_name: str = "notify") -> None:
    """Notify idle workers when this transaction commits, where the database supports it."""
    if _may_notify(store, throttle_name):
        executor.execute(_build_notify_query(store))


def _prepare_insert(
    executor: SqlExecutor, store: Store, row: NewRow
) -> tuple[Statement, Parameters]:
    optional_columns = row.optional_columns or {}
    group_id = SCHEDULED_GROUP if "scheduled_at" in optional_columns else READY_GROUP
    index_columns = compute_index_columns(
        group_id, row.priority, optional_columns.get("fairness_hash")
    )
    parameters = {
        "new_name": row.name,
        "new_payload_type": row.payload_type,
        "new_priority": row.priority,
        "new_payload": row.payload,
        "new_payload_size": row.payload_size,
        "new_pending_group": index_columns.pending_group,
        "new_sort_key": index_columns.sort_key,
    }
    if not optional_columns:
        return _build_insert(store, (), (), _may_notify(store)), parameters
    if (lock_hash := optional_columns.get("lock_hash")) is not None:
        pending_hash = compute_lock_column(group_id, lock_hash)
        optional_columns = optional_columns | {
            "pending_lock_hash": pending_hash,
            "lock_sort_key": -row.priority,
        }
    relative_time_names = tuple(
        name for name in TIME_COLUMNS if isinstance(optional_columns.get(name), timedelta)
    )
    if relative_time_names and not store.dialect.supports_time_arithmetic:
        now = store.get_now(executor)
        absolute_times = {name: now + optional_columns[name] for name in relative_time_names}
        optional_columns, relative_time_names = optional_columns | absolute_times, ()
    for name, value in optional_columns.items():
        parameters[f"new_{name}"] = value.total_seconds() if name in relative_time_names else value
    insert = _build_insert(store, (*optional_columns,), relative_time_names, _may_notify(store))
    return insert, parameters


def _may_notify(store: Store, throttle_name: str = "notify") -> bool:
    return store.dialect.sends_notifications and store.try_acquire_throttle(
        _NOTIFY_INTERVAL_SECONDS, throttle_name
    )


@cache_statement
def _build_insert(
    store: Store, optional_names: bulk.Names, relative_time_names: bulk.Names, notify: bool
) -> sa.Insert:
    c = store.tasks.c
    names: bulk.Names = ("name", "payload_type", "priority", "payload", "payload_size")
    names += (*INDEX_COLUMN_NAMES, *optional_names)
    values: dict[str, Any] = bulk.bind_new_values(store.tasks, names) | {"app": store.app}
    for name in relative_time_names:
        values[name] = store.dialect.build_time_after(
            sa.bindparam(f"new_{name}", type_=sa.Double())
        )
    values |= compute_expiry_column(values)
    insert = store.queries.build_insert(store.tasks).values(values)
    has_key = "unique_hash" in optional_names
    if has_key:
        insert = store.queries.ignore_conflict(insert, c.unique_hash)
    returned_columns: list[Expression] = [c.id]
    if notify:
        returned_columns.append(store.dialect.build_notification(store.channel))
    if has_key or notify or store.dialect.insert_needs_returning:
        return insert.returning(*returned_columns)
    return insert


@cache_statement
def _build_notify_query(store: Store) -> Select:
    return sa.select(store.dialect.build_notification(store.channel))
