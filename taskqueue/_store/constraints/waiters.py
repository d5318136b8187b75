"""Blocking tasks on a bucket, and making them ready when it has free permits.

Only a few are made ready at a time. If one is not claimed, the bucket's next check takes more.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._store.constraints.base import compute_group_id
from taskqueue._store.constraints.buckets import Bucket
from taskqueue._store.constraints.lock_order import read_first_tasks
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.index_columns import KEYS_PER_PRIORITY, get_priority, has_fairness_key
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import lock_by_ids, select_group
from taskqueue._store.transitions import TaskState, transition_tasks
lazy from taskqueue._store.fairness.key_scan import KeyScan, TaskSource
lazy from taskqueue._store.fairness.turns import Ring, fetch_in_turn_order

# Each release unblocks a task of every group, so the routes beyond this many share one group.
_MAX_GROUPS_PER_BUCKET = 8
# To unblock more than one task of a group takes a statement, so only this many groups get more.
_MAX_GROUPS_READ_SEPARATELY = 128
_MAX_CURSORS_PER_BUCKET = 16


class _Waiter(NamedTuple):
    id: int
    pending_group: int
    sort_key: int


def add_waiter(bucket: Bucket, task: ClaimedTask) -> int:
    """Return the group in which `task` waits for `bucket`."""
    group_id = compute_route_group_id(bucket, task)
    if (
        group_id not in bucket.blocked_groups
        and len(bucket.blocked_groups) >= _MAX_GROUPS_PER_BUCKET
    ):
        group_id = compute_shared_group_id(bucket.hash)
    bucket.blocked_groups.add(group_id)
    bucket.conflict_marker = task.claim_token
    return group_id


def compute_route_group_id(bucket: Bucket, task: ClaimedTask) -> int:
    """One group for each route, so a task that no worker serves blocks no other."""
    return compute_group_id("key", str(bucket.hash), task.type, task.name)


def compute_shared_group_id(bucket_hash: int) -> int:
    """Return the only group of a bucket that can have tasks of several routes."""
    return compute_group_id("key", str(bucket_hash))


def has_served_waiters(
    executor: SqlExecutor, store: Store, selection: Selection, bucket_hash: int, group_id: int
) -> bool:
    """Whether the group has a task of `selection`. The shared group counts if it has any task."""
    is_shared = group_id == compute_shared_group_id(bucket_hash)
    return any(
        is_shared or selection.serves_route(name, task_type)
        for name, task_type in executor.fetch_all(_build_route_query(store), {"group_id": group_id})
    )


def unblock_group(store: Store, group_id: int) -> None:
    """Make a group's tasks ready, whatever its bucket's permits, in one transaction per batch."""
    parameters, batch_size = {"group_id": group_id}, store.queries.max_batch_size

    def unblock_batch(executor: SqlExecutor) -> None:
        task_ids = executor.fetch_column(_build_group_query(store, True, batch_size), parameters)
        transition_tasks(executor, store, task_ids, TaskState.READY)
        wake_workers(executor, store)

    # Counted first, since other workers may block the same tasks again.
    query = select_group(store, sa.bindparam("group_id"), sa.func.count()).order_by(None)
    task_count = store.read(lambda executor: executor.fetch_scalar(query, parameters))
    for _ in range(0, task_count, batch_size):
        store.run(unblock_batch, TransactionMode.BACKGROUND)


def record_turn(bucket: Bucket, task: ClaimedTask) -> None:
    """Note that `task` got a permit, so that the next fairness key's waiter is unblocked next."""
    cursors = bucket.fairness_cursors
    if cursors or task.sort_key % KEYS_PER_PRIORITY:
        cursors[get_priority(task.sort_key)] = task.sort_key
        if len(cursors) > _MAX_CURSORS_PER_BUCKET:
            del cursors[next(iter(cursors))]


def unblock_waiters(
    executor: SqlExecutor, store: Store, buckets: Iterable[Bucket], counts: Mapping[int, int]
) -> bool:
    """For each bucket, make a task ready for each free permit, or as many as `counts` says.

    Drops the groups that are empty. Returns whether any task was made ready.
    """
    open_buckets = [bucket for bucket in buckets if bucket.blocked_groups and bucket.free_count]
    group_ids = [group_id for bucket in open_buckets for group_id in bucket.blocked_groups]
    heads = _lock_group_heads(executor, store, group_ids)
    task_ids, read_group_count = {head.id for head in heads.values() if head}, 0
    for bucket in open_buckets:
        bucket.blocked_groups.intersection_update(heads)
        if not bucket.blocked_groups or read_group_count >= _MAX_GROUPS_READ_SEPARATELY:
            continue
        count = max(bucket.free_count, counts.get(bucket.hash, 1))
        count = min(count, store.queries.max_batch_size - len(task_ids))
        own_heads = [head for group_id in bucket.blocked_groups if (head := heads[group_id])]
        if bucket.name.limit_name and has_fairness_key(head.sort_key for head in own_heads):
            task_ids.difference_update(head.id for head in own_heads)
            task_ids.update(_lock_waiters_by_turn(executor, store, bucket, count))
        elif count > 1:
            task_ids.update(_lock_first_waiters(executor, store, bucket, count))
        else:
            continue
        read_group_count += len(bucket.blocked_groups)
    return bool(transition_tasks(executor, store, sorted(task_ids), TaskState.READY))


def unblock_tasks(executor: SqlExecutor, store: Store, task_ids: Sequence[int]) -> bool:
    """Make these blocked tasks ready, unless they are locked. Returns whether any was."""
    locked_ids = [task.id for task in _lock_tasks(executor, store, task_ids)]
    return bool(transition_tasks(executor, store, locked_ids, TaskState.READY))


def _lock_first_waiters(
    executor: SqlExecutor, store: Store, bucket: Bucket, count: int
) -> list[int]:
    if bucket.name.limit_name is None:
        tasks = read_first_tasks(executor, store, bucket.hash, count)
        task_ids = [task.id for task in tasks if task.pending_group in bucket.blocked_groups]
        return [task.id for task in _lock_waiters(executor, store, bucket, task_ids)]
    # A power of two, since each count is a separate cached statement.
    share = 1 << max(count // len(bucket.blocked_groups) - 1, 0).bit_length()
    query = _build_group_query(store, True, share)
    return [
        task_id
        for group_id in bucket.blocked_groups
        for task_id in executor.fetch_column(query, {"group_id": group_id})
    ]


def _lock_waiters_by_turn(
    executor: SqlExecutor, store: Store, bucket: Bucket, count: int
) -> list[int]:
    share, task_ids = max(math.ceil(count / len(bucket.blocked_groups)), 1), []
    lock_waiters = partial(_lock_waiters, executor, store, bucket)
    for group_id in bucket.blocked_groups:
        scan = KeyScan(executor, store, [TaskSource.from_group(group_id)])
        rings = [Ring("", scan, bucket.fairness_cursors, share)]
        turns, _ = fetch_in_turn_order(rings, share, lock_waiters)
        task_ids += [turn.task_id for turn in turns]
    return task_ids


def _lock_waiters(
    executor: SqlExecutor, store: Store, bucket: Bucket, task_ids: Iterable[int]
) -> list[_Waiter]:
    tasks = _lock_tasks(executor, store, task_ids)
    return [task for task in tasks if task.pending_group in bucket.blocked_groups]


def _lock_tasks(executor: SqlExecutor, store: Store, task_ids: Iterable[int]) -> list[_Waiter]:
    """Return those of the tasks that no other transaction has locked."""
    rows = store.fetch_in_batches(executor, _build_task_lock_query(store), task_ids)
    return [_Waiter(*row) for row in rows]


def _lock_group_heads(
    executor: SqlExecutor, store: Store, group_ids: list[int]
) -> dict[int, _Waiter | None]:
    """Map each non-empty group to its first unlocked task, or to `None` if all are locked."""
    heads: dict[int, _Waiter | None] = {}
    # For many groups, two statements nearly always suffice, since a head is seldom locked.
    if len(group_ids) > 2 and (packed_groups := store.queries.pack_rows([group_ids])):
        rows = executor.fetch_all(_build_group_heads_query(store), packed_groups)
        first_ids = {group_id: task_id for group_id, task_id in rows if task_id}
        group_ids = list(first_ids)
        heads |= {
            task.pending_group: task
            for task in _lock_tasks(executor, store, first_ids.values())
            if first_ids.get(task.pending_group) == task.id
        }
    for group_id in group_ids:
        if group_id not in heads:
            parameters = {"group_id": group_id}
            if rows := executor.fetch_all(_build_group_query(store, True, 1), parameters):
                heads[group_id] = _Waiter(*rows[0])
            elif executor.fetch_all(_build_group_query(store, False, 1), parameters):
                heads[group_id] = None
    return heads


def _get_waiter_columns(store: Store) -> list[Expression]:
    return [store.tasks.c[name] for name in _Waiter._fields]


@cache_statement
def _build_group_query(store: Store, locks_rows: bool, limit: int) -> Select:
    query = select_group(store, sa.bindparam("group_id"), *_get_waiter_columns(store))
    if locks_rows:
        return store.queries.add_row_lock(query, skip=True, limit=limit)
    return query.limit(limit)


@cache_statement
def _build_route_query(store: Store) -> Select:
    c = store.tasks.c
    return select_group(store, sa.bindparam("group_id"), c.name, c.payload_type).limit(1)


@cache_statement
def _build_group_heads_query(store: Store) -> Select:
    pending_group = store.tasks.c.pending_group
    groups = store.queries.build_unpack_query([pending_group])
    (group_id,) = groups.selected_columns
    # MySQL sorts the whole group unless ORDER BY also names `pending_group`.
    head = select_group(store, group_id, store.tasks.c.id).order_by(None)
    head = head.order_by(pending_group, *store.tables.claim_order).limit(1)
    return groups.add_columns(head.scalar_subquery())


@cache_statement
def _build_task_lock_query(store: Store) -> Select:
    return lock_by_ids(store, *_get_waiter_columns(store), skip=True)
