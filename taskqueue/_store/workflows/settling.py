"""A dependent's counters, and the status that follows from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import starmap
from typing import Any

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import Status
from taskqueue._store import bulk
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import DEPENDENT_GROUP
from taskqueue._store.task_queries import lock_by_ids
from taskqueue._store.transitions import StatusChange, TaskState, transition_tasks
from taskqueue._store.workflows.edges import Edge, EdgeKind, EdgeState

_COUNTER_NAMES = ("unfinished_count", "failed_count", "retained_count")
_UNKNOWN_ID = 2**63 - 1  # No task has it.


class LinkedTask(msgspec.Struct, gc=False):
    id: int
    name: str
    status: Status
    pending_group: int | None
    lock_hash: int | None
    is_retained: int | None
    is_awaited: int | None  # `wait_for_task` has asked for a notification.
    next_subtask_ordinal: int | None  # `None` if it has no subtasks.
    # The id of the dependency that caused its cancellation, or the negated id of such a parent.
    cancelled_by: int | None
    unfinished_count: int
    failed_count: int  # Only of required dependencies.
    retained_count: int
    now: datetime  # On the database's clock.
    is_delayed: int
    has_started: int  # Since it was added, retried or restored.


def lock_linked_tasks(
    executor: SqlExecutor, store: Store, task_ids: Iterable[int]
) -> dict[int, LinkedTask]:
    rows = store.fetch_in_batches(executor, _build_lock_query(store), sorted(task_ids))
    return {task.id: task for task in starmap(LinkedTask, rows)}


def count_edges(
    executor: SqlExecutor,
    store: Store,
    old_edges: Sequence[Edge],
    new_edges: Sequence[Edge],
) -> set[int]:
    """Replace `old_edges` by `new_edges` in their dependents' counters, and settle those tasks.

    Returns the tasks whose status has changed, which the caller must propagate.
    """
    changes: dict[int, Counter[str | None]] = defaultdict(Counter)
    for edges, step in ((old_edges, -1), (new_edges, 1)):
        for edge in edges:
            changes[edge.task_id][_get_counter_name(edge)] += step
    tasks = lock_linked_tasks(executor, store, changes)
    restored_tasks = []
    for task in tasks.values():
        had_failure = task.failed_count
        for name in _COUNTER_NAMES:
            setattr(task, name, getattr(task, name) + changes[task.id][name])
        if (
            had_failure
            and not task.failed_count
            and task.status == "cancelled"
            and (task.cancelled_by or 0) > 0
        ):
            restored_tasks.append(task)
    for batch in store.split_into_batches(tasks.values()):
        columns = {
            name: [getattr(task, name) for task in batch] for name in ("id", *_COUNTER_NAMES)
        }
        bulk.send_update(executor, store, _build_counter_update(store), {}, columns)
    causes = {
        edge.task_id: edge.dependency_id
        for edge in new_edges
        if _get_counter_name(edge) == "failed_count"
    }
    changed_ids = settle_tasks(executor, store, tasks.values(), causes)
    return changed_ids | restore_tasks(executor, store, restored_tasks)


def settle_tasks(
    executor: SqlExecutor, store: Store, tasks: Iterable[LinkedTask], causes: Mapping[int, int]
) -> set[int]:
    """Cancel, block or release pending tasks, by their counters. Returns the cancelled ones."""
    cancelled_tasks, moved_tasks = [], []
    for task in tasks:
        if task.status != "pending":
            continue
        if task.failed_count:
            cancelled_tasks.append(task)
        elif bool(task.unfinished_count) != (task.pending_group == DEPENDENT_GROUP):
            moved_tasks.append(task)
    _requeue_tasks(executor, store, moved_tasks, "pending")
    cause_ids = [
        causes.get(task.id) or _find_failed_dependency(executor, store, task.id)
        for task in cancelled_tasks
    ]
    descriptions = _describe_failures(executor, store, {*cause_ids})
    return cancel_tasks(
        executor, store, cancelled_tasks, cause_ids, [descriptions[each] for each in cause_ids]
    )


def cancel_tasks(
    executor: SqlExecutor,
    store: Store,
    tasks: Sequence[LinkedTask],
    cause_ids: Sequence[int],
    errors: Sequence[str],
) -> set[int]:
    if tasks:
        columns = {"cancelled_by": cause_ids, "error": errors}
        # The caller propagates the change, without recursion.
        change = StatusChange(tasks, TaskState.CANCELLED, per_task_columns=columns, linked_ids=())
        finish_tasks(executor, store, change)
    return {task.id for task in tasks}


def restore_tasks(executor: SqlExecutor, store: Store, tasks: Sequence[LinkedTask]) -> set[int]:
    """Undo the cancellations that another task caused, since that task has been retried."""
    cleared_columns = dict.fromkeys(("cancelled_by", "error", "started_at"))
    _requeue_tasks(executor, store, tasks, "cancelled", cancel_requested=0, **cleared_columns)
    return {task.id for task in tasks}


def _requeue_tasks(
    executor: SqlExecutor,
    store: Store,
    tasks: Sequence[LinkedTask],
    from_status: Status,
    **columns: Any,
) -> None:
    """The transition itself puts a task that has unfinished dependencies in the dependent group."""
    groups = defaultdict(list)
    for task in tasks:
        groups[bool(task.is_delayed), bool(task.unfinished_count)].append(task)
    for (is_delayed, is_waiting), group in groups.items():
        state = TaskState.SCHEDULED if is_delayed else TaskState.READY
        # A released task is due from now on. Otherwise health checks would report it as overdue.
        times: dict[str, Any] = {} if is_delayed or is_waiting else {"scheduled_at": group[0].now}
        task_ids = [task.id for task in group]
        transition_tasks(
            executor, store, task_ids, state, from_status=from_status, **columns, **times
        )
    if any(not task.unfinished_count for task in tasks):
        wake_workers(executor, store)


def _get_counter_name(edge: Edge) -> str | None:
    if edge.state == EdgeState.UNFINISHED:
        return "unfinished_count"
    if edge.state == EdgeState.RETAINED:
        return "retained_count"
    is_failure = edge.state == EdgeState.FAILED and edge.kind == EdgeKind.REQUIRED
    return "failed_count" if is_failure else None


def _find_failed_dependency(executor: SqlExecutor, store: Store, task_id: int) -> int:
    """A deleted dependency has no edge any more, so its id is unknown."""
    c = store.tables.dependencies.c
    query = sa.select(c.dependency_id).where(
        c.task_id == task_id, c.state == int(EdgeState.FAILED), c.kind == int(EdgeKind.REQUIRED)
    )
    return int(executor.fetch_scalar(query.limit(1)) or _UNKNOWN_ID)


def _describe_failures(executor: SqlExecutor, store: Store, task_ids: set[int]) -> dict[int, str]:
    descriptions = {task_id: f"Its dependency {task_id} was deleted." for task_id in task_ids}
    for task_id, name, status in store.fetch_in_batches(
        executor, _build_names_query(store), task_ids
    ):
        verb = "was cancelled" if status == "cancelled" else status
        descriptions[task_id] = f"Its dependency {task_id} {name!r} {verb}."
    return descriptions | {_UNKNOWN_ID: "One of its dependencies was deleted."}


@cache_statement
def _build_lock_query(store: Store) -> Select:
    c = store.tasks.c
    columns = {name: sa.func.coalesce(c[name], 0) for name in _COUNTER_NAMES}
    computed = {
        "now": store.tables.now,
        "is_delayed": sa.case((c.scheduled_at > store.tables.now, 1), else_=0),
        "has_started": sa.case((c.started_at.is_(None), 0), else_=1),
        **columns,
    }
    fields = (
        computed[name] if name in computed else c[name] for name in LinkedTask.__struct_fields__
    )
    return lock_by_ids(store, *fields).order_by(c.id)


@cache_statement
def _build_counter_update(store: Store) -> sa.Update:
    return bulk.build_update(store, store.tasks, (), ("id", *_COUNTER_NAMES))


@cache_statement
def _build_names_query(store: Store) -> Select:
    c = store.tasks.c
    # A locking read also sees past the snapshot of a caller at REPEATABLE READ.
    return lock_by_ids(store, c.id, c.name, c.status)
