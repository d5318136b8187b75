"""Time-driven transitions: scheduled tasks become ready, and pending tasks expire."""

from collections.abc import Sequence, Set
from functools import partial
from itertools import chain, starmap
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select, TransactionMode
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._store import bulk
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.index_columns import compute_fairness_hash
from taskqueue._store.routes import select_route
from taskqueue._store.selection import Selection
from taskqueue._store.snapshot import (
    QueueSnapshot,
    build_due_filter,
    get_queue_snapshot,
    has_ready_task,
    select_expiring_tasks,
    select_scheduled_tasks,
)
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import SCHEDULED_GROUP
from taskqueue._store.task_queries import lock_by_ids
from taskqueue._store.transitions import StatusChange, TaskState, transition_tasks
from taskqueue._store.write_lock import yield_write_lock
lazy from taskqueue._store.workflows.propagation import resume_propagations

_MIN_ROUTE_SHARE = 4


class PromotionResult(NamedTuple):
    expired_count: int = 0
    has_more_expired: bool = False
    unfinished_routes: Set[tuple[str, str]] = frozenset()  # They may have more due tasks.
    has_propagated: bool = False

    @property
    def has_more(self) -> bool:
        return self.has_more_expired or self.has_propagated or bool(self.unfinished_routes)


class _ExpiredTask(NamedTuple):
    id: int
    lock_hash: int | None


def promote_and_expire_batch(
    executor: SqlExecutor, store: Store, snapshot: QueueSnapshot, expire: bool = True
) -> PromotionResult:
    """Make one batch of due tasks ready and, if `expire`, expire one batch of pending tasks."""
    now = snapshot.now
    due_tasks, unfinished_routes = _lock_due_tasks(executor, store, snapshot)
    promote_tasks(executor, store, due_tasks)
    expired_tasks = []
    # A task that plain SQL inserted enters the expiry index only when it is promoted.
    if expire and (due_tasks or (snapshot.next_expiry and snapshot.next_expiry <= now)):
        rows = executor.fetch_all(_build_expired_tasks_query(store), {"now": now})
        expired_tasks = list(starmap(_ExpiredTask, rows))
    expired_count = finish_tasks(executor, store, StatusChange(expired_tasks, TaskState.EXPIRED))
    has_more_expired = len(expired_tasks) == _get_batch_size(store)
    has_propagated = snapshot.has_propagations and resume_propagations(executor, store)
    return PromotionResult(expired_count, has_more_expired, unfinished_routes, has_propagated)


def promote_tasks(executor: SqlExecutor, store: Store, rows: Sequence[Row]) -> int:
    """Make scheduled tasks ready, and return the count. `rows` have `build_promotion_columns`."""
    if hashes := {task_id: compute_fairness_hash(key) for task_id, key in rows if key}:
        columns = {"id": [*hashes], "fairness_hash": [*hashes.values()]}
        bulk.send_update(executor, store, _build_hashes_update(store), {}, columns)
    return transition_tasks(executor, store, [task_id for task_id, _ in rows], TaskState.READY)


def build_promotion_columns(store: Store) -> list[Expression]:
    """Return the id, and the fairness key if it has no hash because plain SQL inserted it."""
    c = store.tasks.c
    key = store.dialect.build_undecoded_text(c.fairness_key)
    return [c.id, sa.case((c.fairness_hash.is_(None), key))]


def check_for_work(store: Store, selection: Selection) -> tuple[bool, int]:
    """Promote and expire one batch, and leave the rest to a runner's claims.

    Returns whether a runner of `selection` has work, and the number of expired tasks.
    """

    def read_state(executor: SqlExecutor) -> tuple[QueueSnapshot, bool]:
        snapshot = get_queue_snapshot(executor, store, selection)
        return snapshot, has_ready_task(executor, store, snapshot)

    snapshot, has_work = store.read(read_state)
    if not snapshot.needs_promotion:
        return has_work, 0
    promote = partial(promote_and_expire_batch, store=store, snapshot=snapshot)
    result = store.run(promote, TransactionMode.BACKGROUND)
    return result.has_more or store.read(read_state)[1], result.expired_count


def promote_and_expire_all(store: Store, selection: Selection, *, expire: bool) -> QueueSnapshot:
    """Process batches until none is left, for a caller that doesn't claim."""
    read_snapshot = partial(get_queue_snapshot, store=store, selection=selection, sample_size=0)
    while (snapshot := store.read(read_snapshot)).needs_promotion:
        promote = partial(promote_and_expire_batch, store=store, snapshot=snapshot, expire=expire)
        if not store.run(promote, TransactionMode.BACKGROUND).has_more:
            break
        yield_write_lock(store)
    return snapshot


def find_revived_tasks(executor: SqlExecutor, store: Store) -> list[int]:
    """Return finished tasks that plain SQL set to `pending`, which no claim would find."""
    return executor.fetch_column(_build_revived_tasks_query(store))


def _lock_due_tasks(
    executor: SqlExecutor, store: Store, snapshot: QueueSnapshot
) -> tuple[Sequence[Row], set[tuple[str, str]]]:
    """Return one batch of due tasks, and the routes that may have more."""
    now = snapshot.now
    if not snapshot.next_due or snapshot.next_due > now:
        return [], set()
    if snapshot.due_routes is None:
        return executor.fetch_all(_build_due_tasks_query(store), {"now": now}), set()
    # Each route gets a share of the batch, so that no backlog delays another route's tasks. The
    # divisor is a power of two, since each share is a separate cached statement.
    share = _get_batch_size(store) >> (len(snapshot.due_routes) - 1).bit_length()
    share = max(share, _MIN_ROUTE_SHARE)
    # Read without locks, and then locked by id. On MariaDB, a locking range scan skips locked rows
    # past the end of its route and keeps a lock for each, which can exhaust the server's memory.
    query = _build_due_route_ids_query(store, share)
    ids_by_route = {
        head.route: executor.fetch_column(query, head.route_parameters | {"now": now})
        for head in snapshot.due_routes
    }
    due_ids = chain.from_iterable(ids_by_route.values())
    query = _build_listed_due_tasks_query(store)
    due_tasks = store.fetch_in_batches(executor, query, due_ids, {"now": now})
    locked_ids = {task_id for task_id, _ in due_tasks}
    return due_tasks, {
        route
        for route, task_ids in ids_by_route.items()
        if len(task_ids) == share and not locked_ids.isdisjoint(task_ids)
    }


def _get_batch_size(store: Store) -> int:
    """Half of the maximum, since one claim may both promote and expire a batch."""
    return store.queries.max_batch_size // 2


@cache_statement
def _build_due_tasks_query(store: Store) -> Select:
    c = store.tasks.c
    query = select_scheduled_tasks(store, *build_promotion_columns(store))
    query = query.where(c.scheduled_at <= sa.bindparam("now"))
    return store.queries.add_row_lock(query, skip=True, limit=_get_batch_size(store))


@cache_statement
def _build_due_route_ids_query(store: Store, limit: int) -> Select:
    query = select_route(store, SCHEDULED_GROUP, store.tasks.c.id)
    return query.where(build_due_filter(store)).limit(limit)


@cache_statement
def _build_listed_due_tasks_query(store: Store) -> Select:
    c = store.tasks.c
    # As an expression, the state can't make a planner prefer its index to the primary key.
    is_scheduled = sa.and_(c.status == "pending", c.pending_group == SCHEDULED_GROUP)
    is_due = sa.case((sa.and_(is_scheduled, build_due_filter(store)), 1), else_=0)
    return lock_by_ids(store, *build_promotion_columns(store), skip=True).where(is_due == 1)


@cache_statement
def _build_hashes_update(store: Store) -> sa.Update:
    return bulk.build_update(store, store.tasks, (), ("id", "fairness_hash"))


@cache_statement
def _build_expired_tasks_query(store: Store) -> Select:
    c = store.tasks.c
    query = select_expiring_tasks(store, *(c[name] for name in _ExpiredTask._fields))
    query = query.where(c.pending_expires_at <= sa.bindparam("now"))
    return store.queries.add_row_lock(query, skip=True, limit=_get_batch_size(store))


@cache_statement
def _build_revived_tasks_query(store: Store) -> Select:
    c = store.tasks.c
    query = sa.select(c.id).where(
        store.app_filter, c.status == "pending", c.finished_at.is_not(None)
    )
    query = query.limit(store.queries.max_batch_size)
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_finish)
