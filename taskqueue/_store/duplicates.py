"""Adding tasks that have a `unique_key` or an `idempotency_key`.

The unique index on `unique_hash` decides which task holds a key. The holder of a unique key is
locked until the add commits, so it cannot start before the caller's other writes are visible.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import asdict

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store import bulk
from taskqueue._store.index_columns import compute_index_columns, compute_lock_column
from taskqueue._store.merging import WaitingTask
from taskqueue._store.rows import (
    NewRow,
    build_insert_columns,
    estimate_row_bytes,
    get_key_hash,
    with_columns,
)
from taskqueue._store.store import Store, cache_statement, generate_token
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP
from taskqueue._store.task_queries import update_by_ids
from taskqueue._store.transitions import TaskState, transition_tasks

_REPLACED_OPTIONAL_COLUMNS = (
    "options",
    "lock_key",
    "lock_hash",
    "fairness_key",
    "fairness_hash",
    "metadata",
)


@dataclass
class AddResult:
    task_ids: dict[str, int] = field(default_factory=dict)  # By key hash.
    added_count: int = 0


class _Holder(NamedTuple):
    """A stored task that has a key."""

    unique_hash: str
    id: int
    claim_token: int | None
    priority: int
    scheduled_at: datetime
    expires_at: datetime | None
    created_at: datetime
    fairness_hash: int | None


def add_with_keys(executor: SqlExecutor, store: Store, rows: Sequence[NewRow]) -> AddResult:
    """Insert rows in order, merging each duplicate into the task that holds its key."""
    rows_by_key: dict[str, list[NewRow]] = defaultdict(list)
    for row in rows:
        if key_hash := get_key_hash(row):
            rows_by_key[key_hash].append(row)
    holders = _find_holders(executor, store, rows_by_key)
    now = store.get_now(executor)
    new_rows = _deduplicate_new_rows(rows, holders, now)
    result = AddResult(added_count=sum(get_key_hash(row) is None for row in new_rows))
    # Distinguishes these rows from those of a concurrent add, which a row count cannot.
    insert_token = generate_token()
    while new_rows:
        columns = build_insert_columns(new_rows, store.app, lambda: now)
        columns["claim_token"] = [insert_token] * len(new_rows)
        inserted = {key_hash: row for row in new_rows if (key_hash := get_key_hash(row))}
        bulk.insert_many(
            executor, store, store.tasks, columns, _lock_on_conflict if inserted else None
        )
        for holder in _lock_holders(executor, store, list(inserted)):
            del inserted[holder.unique_hash]
            if holder.claim_token == insert_token:
                result.task_ids[holder.unique_hash] = holder.id
                result.added_count += 1
            else:
                holders[holder.unique_hash] = holder
        new_rows = list(inserted.values())  # An expired holder has now released these keys.
    result.task_ids |= {key_hash: holder.id for key_hash, holder in holders.items()}
    waiting_holders = [
        holder for key, holder in holders.items() if not _is_idempotent(rows_by_key[key][0])
    ]
    _update_holders(executor, store, waiting_holders, rows_by_key, now)
    if store.queries.needs_conflict_markers():
        update = _build_conflict_marker_update(store)
        task_ids = [holder.id for holder in waiting_holders]
        store.execute_in_batches(executor, update, task_ids, {"new_claim_token": insert_token})
    return result


def _find_holders(
    executor: SqlExecutor, store: Store, rows_by_key: dict[str, list[NewRow]]
) -> dict[str, _Holder]:
    """Release the keys of expired tasks, and return the other holders.

    The upsert would do both. But a row that is sent again loses its position in the order, and on
    MySQL one that is rejected locks gaps, which blocks every add and claim until the commit.
    """
    holders: dict[str, _Holder] = {}
    for key_hashes in store.split_into_batches(list(rows_by_key)):
        if store.queries.must_write_before_reading():
            # On SQLite, a transaction that reads first cannot wait for the write lock.
            executor.execute(
                _build_release_update(store, "unique_hash"), store.bind_in_values(key_hashes)
            )
        expired_ids, waiting_ids = [], {}
        for *columns, is_expired in executor.fetch_all(
            _build_holders_query(store), store.bind_in_values(key_hashes)
        ):
            holder = _Holder(*columns)
            if is_expired:
                expired_ids.append(holder.id)
            elif _is_idempotent(rows_by_key[holder.unique_hash][0]):
                holders[holder.unique_hash] = holder  # Not locked, since it may be running.
            else:
                waiting_ids[holder.unique_hash] = holder.id
        if expired_ids:
            executor.execute(_build_release_update(store, "id"), store.bind_in_values(expired_ids))
        for holder in _lock_holders(executor, store, list(waiting_ids)):
            if waiting_ids[holder.unique_hash] == holder.id:
                holders[holder.unique_hash] = holder
    return holders


def _lock_holders(executor: SqlExecutor, store: Store, key_hashes: Sequence[str]) -> list[_Holder]:
    rows = store.fetch_in_batches(executor, _build_lock_query(store), key_hashes)
    return [_Holder(*row) for row in rows]


def _deduplicate_new_rows(
    rows: Sequence[NewRow], holders: dict[str, _Holder], now: datetime
) -> list[NewRow]:
    """Return the rows to insert, with one for each key that no stored task holds."""
    new_rows: list[NewRow] = []
    first_by_key: dict[str, tuple[int, WaitingTask]] = {}
    for row in rows:
        key_hash = get_key_hash(row)
        if key_hash is None:
            new_rows.append(row)
        elif key_hash not in holders:
            index, task = first_by_key.get(key_hash, (0, None))
            if task and _is_idempotent(row):
                continue
            if task and task.is_expired(now):  # It will never run, so it releases the key.
                new_rows[index] = with_columns(new_rows[index], unique_hash=None)
                task = None
            if task is None:
                index, task = len(new_rows), WaitingTask.from_row(row, now)
                new_rows.append(row)
            else:
                task = task.merge_duplicate(row, now)
            first_by_key[key_hash], new_rows[index] = (index, task), task.to_row(now)
    return new_rows


def _update_holders(
    executor: SqlExecutor,
    store: Store,
    holders: list[_Holder],
    rows_by_key: dict[str, list[NewRow]],
    now: datetime,
) -> None:
    changes: dict[tuple[TaskState, bool], list[tuple[dict[str, Any], int]]] = defaultdict(list)
    for holder in holders:
        stored = merged = WaitingTask(
            holder.priority, holder.scheduled_at, holder.expires_at, holder.created_at
        )
        for row in rows_by_key[holder.unique_hash]:
            merged = merged.merge_duplicate(row, now)
        if merged != stored:
            # A claim blocks the task again if its lock key is held.
            state = TaskState.SCHEDULED if merged.scheduled_at > now else TaskState.READY
            row_bytes = estimate_row_bytes(merged.content) if merged.content else 0
            changes[state, bool(merged.content)].append(
                (_build_merged_columns(holder, merged, state), row_bytes)
            )
    for (state, _), sized_rows in changes.items():
        for batch in bulk.batch_by_size(sized_rows, lambda sized_row: sized_row[1]):
            per_task = dict(bulk.transpose_rows([columns for columns, _ in batch]))
            transition_tasks(executor, store, per_task.pop("id"), state, per_task_columns=per_task)


def _build_merged_columns(holder: _Holder, merged: WaitingTask, state: TaskState) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "id": holder.id,
        "priority": merged.priority,
        "scheduled_at": merged.scheduled_at,
        "expires_at": merged.expires_at,
    }
    if row := merged.content:
        optional_columns = row.optional_columns or {}
        columns |= {name: optional_columns.get(name) for name in _REPLACED_OPTIONAL_COLUMNS}
        columns |= {
            "payload_type": row.payload_type,
            "payload": row.payload,
            "payload_size": row.payload_size,
        }
    # `transition_tasks` would derive these from the row's old priority.
    group_id = SCHEDULED_GROUP if state is TaskState.SCHEDULED else READY_GROUP
    if "lock_hash" in columns:
        columns["pending_lock_hash"] = compute_lock_column(group_id, columns["lock_hash"])
    columns["lock_sort_key"] = -merged.priority
    fairness_hash = columns.get("fairness_hash", holder.fairness_hash)
    return columns | asdict(compute_index_columns(group_id, merged.priority, fairness_hash))


def _is_idempotent(row: NewRow) -> bool:
    return "idempotency_key" in (row.optional_columns or ())


def _is_releasable(store: Store) -> Expression:
    """Match a holder of a unique key that will never run: expired, or finished by plain SQL."""
    c = store.tasks.c
    never_runs = sa.or_(c.expires_at <= store.tables.now, c.status != "pending")
    return sa.and_(never_runs, c.idempotency_key.is_(None))


def _lock_on_conflict(store: Store) -> tuple[list[sa.Column[Any]], dict[str, Any]]:
    c = store.tasks.c
    kept_hash = sa.case((_is_releasable(store), sa.null()), else_=c.unique_hash)
    return [c.unique_hash], {"unique_hash": kept_hash}


def _select_holders(store: Store, *extra_columns: Expression) -> Select:
    c = store.tasks.c
    query = sa.select(*(c[name] for name in _Holder._fields), *extra_columns)
    query = query.where(store.queries.build_in_clause(c.unique_hash))
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_unique_key)


@cache_statement
def _build_holders_query(store: Store) -> Select:
    return _select_holders(store, sa.case((_is_releasable(store), 1)))


@cache_statement
def _build_lock_query(store: Store) -> Select:
    # A locking read also sees past the snapshot of a caller at REPEATABLE READ.
    return store.queries.add_row_lock(_select_holders(store))


@cache_statement
def _build_release_update(store: Store, match_column: str) -> sa.Update:
    # The expiry is checked again: a concurrent duplicate may have extended it.
    matches = store.queries.build_in_clause(store.tasks.c[match_column]), _is_releasable(store)
    update = sa.update(store.tasks).where(*matches).values(unique_hash=sa.null())
    index = None if match_column == "id" else store.tables.by_unique_key
    return store.queries.add_index_hint(update, store.tasks, index)


@cache_statement
def _build_conflict_marker_update(store: Store) -> sa.Update:
    """Write a new token to the holders, so that a claim on another cluster node conflicts."""
    return update_by_ids(store).values(bulk.bind_new_values(store.tasks, ("claim_token",)))
