"""The strict order of the due tasks under one lock key.

A claim's candidates are not enough to tell: it skips rows that others have locked, reads no
blocked task, and may read in the order of fairness keys.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import filterfalse, starmap
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.selection import Selection, build_route_filter
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import select_by_ids

_MIN_CANDIDATES_PER_STATEMENT = 4


class QueuedTask(NamedTuple):
    """Sorts in the order of a lock key."""

    lock_sort_key: int
    scheduled_at: datetime
    id: int
    pending_group: int


class KeyOrder(NamedTuple):
    next_ids: deque[int]  # The candidates that may start, in order.
    first_other_task: QueuedTask | None  # The key's first task that is not a candidate.


def read_key_orders(
    executor: SqlExecutor, store: Store, selection: Selection, ids_by_key: Mapping[int, list[int]]
) -> dict[int, KeyOrder]:
    """Given the candidates' ids by lock hash, find those that no other task precedes."""
    served = Selection(selection.types, selection.names, paused_types=selection.paused_types)
    shared_ids = [task_id for ids in ids_by_key.values() if len(ids) > 1 for task_id in ids]
    tasks = _read_tasks(executor, store, shared_ids)
    ids_by_key = {
        lock_hash: sorted(ids, key=tasks.__getitem__) if len(ids) > 1 else ids
        for lock_hash, ids in ids_by_key.items()
    }
    # A statement for one key pays off only if the key has several candidates.
    first_ids = {}
    if len(ids_by_key) > _MIN_CANDIDATES_PER_STATEMENT and store.queries.supports_packed_rows:
        first_ids = {
            lock_hash: ids[0]
            for lock_hash, ids in ids_by_key.items()
            if len(ids) < _MIN_CANDIDATES_PER_STATEMENT
        }
    other_ids = _find_tasks_besides(executor, store, served, first_ids)
    for lock_hash in ids_by_key.keys() - first_ids.keys():
        parameters = {"lock_hash": lock_hash, "row_limit": len(ids_by_key[lock_hash]) + 1}
        queued_ids = executor.fetch_column(_build_first_ids_query(store, served), parameters)
        if other_id := next(filterfalse({*ids_by_key[lock_hash]}.__contains__, queued_ids), None):
            other_ids[lock_hash] = other_id
    compared_ids = {*other_ids.values(), *(ids_by_key[lock_hash][0] for lock_hash in other_ids)}
    tasks |= _read_tasks(executor, store, compared_ids - tasks.keys())

    orders = {}
    for lock_hash, ids in ids_by_key.items():
        other = tasks.get(other_ids.get(lock_hash, 0))
        next_ids = (task_id for task_id in ids if other is None or tasks[task_id] < other)
        orders[lock_hash] = KeyOrder(deque(next_ids), other)
    return orders


def read_first_tasks(
    executor: SqlExecutor, store: Store, lock_hash: int, count: int
) -> list[QueuedTask]:
    parameters = {"lock_hash": lock_hash, "row_limit": count}
    return [*starmap(QueuedTask, executor.fetch_all(_build_first_tasks_query(store), parameters))]


def _find_tasks_besides(
    executor: SqlExecutor, store: Store, selection: Selection, task_ids: Mapping[int, int]
) -> dict[int, int]:
    """Given one task's id for each lock hash, return the id of the key's first other task."""
    if not task_ids:
        return {}
    parameters = store.queries.pack_rows([[*task_ids], [*task_ids.values()]])
    rows = executor.fetch_all(_build_first_other_ids_query(store, selection), parameters)
    return {lock_hash: task_id for lock_hash, task_id in rows if task_id}


def _read_tasks(
    executor: SqlExecutor, store: Store, task_ids: Iterable[int]
) -> dict[int, QueuedTask]:
    rows = store.fetch_in_batches(executor, _build_tasks_query(store), task_ids)
    return {task.id: task for task in starmap(QueuedTask, rows)}


def select_key_queue(store: Store, lock_hash: Expression, *columns: Expression) -> Select:
    c, index = store.tasks.c, store.tables.by_lock_key
    query = sa.select(*columns).where(c.pending_lock_hash == lock_hash, c.status == "pending")
    return store.queries.add_index_hint(query.order_by(*index.columns), store.tasks, index)


def _select_first_rows(store: Store, *columns: Expression) -> Select:
    query = select_key_queue(store, sa.bindparam("lock_hash", type_=sa.BigInteger()), *columns)
    return query.limit(sa.bindparam("row_limit", type_=sa.Integer()))


def _get_queued_columns(store: Store) -> list[Expression]:
    return [store.tasks.c[name] for name in QueuedTask._fields]


@cache_statement
def _build_first_tasks_query(store: Store) -> Select:
    return _select_first_rows(store, *_get_queued_columns(store))


@cache_statement
def _build_first_ids_query(store: Store, selection: Selection) -> Select:
    return _select_first_rows(store, store.tasks.c.id).where(build_route_filter(store, selection))


@cache_statement
def _build_first_other_ids_query(store: Store, selection: Selection) -> Select:
    c = store.tasks.c
    keys = store.queries.build_unpack_query([c.pending_lock_hash, c.claim_token])
    lock_hash, task_id = keys.selected_columns
    first_other = select_key_queue(store, lock_hash, c.id).where(
        build_route_filter(store, selection), c.id != task_id
    )
    return keys.with_only_columns(
        lock_hash, first_other.limit(1).scalar_subquery(), maintain_column_froms=True
    )


@cache_statement
def _build_tasks_query(store: Store) -> Select:
    return select_by_ids(store, *_get_queued_columns(store))
