"""Retry, cancel and delete. Tasks are found without locks, then locked and changed by id."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import batched
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import FINAL_STATUSES, Status
from taskqueue._store import failure_hooks
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.store import Store
from taskqueue._store.task_queries import lock_by_ids, select_by_ids, update_by_ids
from taskqueue._store.transitions import StatusChange, TaskState, transition_tasks
from taskqueue._store.write_lock import yield_write_lock
from taskqueue.admin._filter import (
    TaskFilter,
    build_conditions,
    build_text_conditions,
)
from taskqueue.admin._history import archive_completed_attempt
from taskqueue.admin._search import TaskIdScanner
from taskqueue.admin._selection import TaskSelection, build_unchanged_conditions
lazy from taskqueue._store.workflows.propagation import finish_propagations, propagate_changes
lazy from taskqueue._store.workflows.restart import (
    detach_deleted_dependencies,
    discard_checkpoints,
    find_checkpointed_ids,
)

Action = Literal["retry", "cancel", "delete"]

# The statuses that each action changes among a filter's matches. See also `can_apply_action`.
APPLIES_TO: dict[Action, tuple[Status, ...]] = {
    "retry": ("failed", "expired", "cancelled"),
    "cancel": ("pending", "running"),
    "delete": ("pending", *FINAL_STATUSES),
}

BATCH_SIZE = 500  # Tasks in one transaction. A claim that waits for one waits only milliseconds.
_SCAN_STEP_SIZE = 10_000
_COLUMNS_AFTER_RETRY: dict[str, Any] = {
    "attempts": 0,
    "cancel_requested": 0,
    "interrupted": 0,
    "error": None,
    "result": None,
    "progress": None,
    "attempt_state": None,
    "started_at": None,
    "claim_token": None,
    "worker_name": None,
    "is_retained": None,
    "cancelled_by": None,
}


class LockedTask(NamedTuple):
    id: int
    status: Status
    lock_hash: int | None
    schedule: str | None
    scheduled_at: datetime
    expires_at: datetime | None
    is_linked: int | None
    failed_count: int | None  # Of its dependencies.


_ActionFunction = Callable[[SqlExecutor, Store, list[LockedTask]], int]


def can_apply_action(action: Action, status: Status, *, is_delayed: bool = False) -> bool:
    """Return whether `action` changes a task that is given by its id.

    Beyond `APPLIES_TO`, a retry by id accepts a completed task, and a pending task that
    `is_delayed`: its `scheduled_at` is in the future.
    """
    if action == "retry" and (status == "completed" or (status == "pending" and is_delayed)):
        return True
    return status in APPLIES_TO[action]


def restrict_filter(task_filter: TaskFilter, action: Action) -> TaskFilter | None:
    """Restrict `task_filter` to the statuses that `action` changes. `None` if it has none."""
    statuses = [status for status in task_filter.statuses if status in APPLIES_TO[action]]
    return replace(task_filter, status=statuses) if statuses else None


def apply_to_ids(store: Store, action: Action, task_ids: Sequence[int], **options: bool) -> int:
    """Apply `action` to the tasks with `task_ids`, and return how many it changed.

    The ids must ascend: a dependency is usually older than its dependents, and is retried first.
    """
    return _apply_in_batches(
        store, partial(_ACTION_FUNCTIONS[action], **options), task_ids, [store.app_filter]
    )


def apply_to_filter(store: Store, action: Action, task_filter: TaskFilter, **options: bool) -> int:
    """Apply `action` to the tasks that match `task_filter`, and return how many it changed.

    The scan is by descending id, so a retried task that fails again is not retried twice.
    """
    if not (restricted := restrict_filter(task_filter, action)):
        return 0
    predicates = [*build_conditions(store, restricted), *build_text_conditions(store, restricted)]
    scan = TaskIdScanner(store, restricted, _SCAN_STEP_SIZE)
    apply_action = partial(_ACTION_FUNCTIONS[action], **options)
    blocked_ids = set[int]()
    if action == "retry":
        apply_action = partial(apply_action, blocked_ids=blocked_ids)
    changed_count = sum(
        _apply_in_batches(store, apply_action, task_ids, predicates)
        for task_ids, _ in scan.iterate_batches(None)
    )
    # The scan reaches a dependent first, so a later batch may have retried its dependency.
    predicates = [store.app_filter, store.tasks.c.status != "completed"]
    return changed_count + _apply_in_batches(store, apply_action, sorted(blocked_ids), predicates)


def apply_to_selection(
    store: Store, action: Action, selection: TaskSelection, **options: bool
) -> int:
    """Apply `action` to the tasks of `selection` that are unchanged, and return the count."""
    blocked_ids = set[int]()
    apply_action = partial(_ACTION_FUNCTIONS[action], **options)
    if action == "retry":
        apply_action = partial(apply_action, blocked_ids=blocked_ids)

    def apply_to_unchanged(executor: SqlExecutor, store: Store, tasks: list[LockedTask]) -> int:
        unchanged_tasks = [task for task in tasks if task.status == selection.statuses[task.id]]
        return int(apply_action(executor, store, unchanged_tasks))

    predicates = [store.app_filter, *build_unchanged_conditions(store, selection)]
    # Dependents first, as in `apply_to_filter`: changing a dependency changes their status.
    task_ids = sorted(selection.statuses, reverse=True)
    changed_count = _apply_in_batches(store, apply_to_unchanged, task_ids, predicates)
    return changed_count + _apply_in_batches(
        store, apply_to_unchanged, sorted(blocked_ids), predicates
    )


def _apply_in_batches(
    store: Store,
    apply_action: _ActionFunction,
    task_ids: Sequence[int],
    predicates: list[Expression],
) -> int:
    batches = batched(task_ids, BATCH_SIZE, strict=False)
    return sum(apply_to_batch(store, apply_action, batch, predicates) for batch in batches)


def apply_to_batch(
    store: Store,
    apply_action: _ActionFunction,
    task_ids: Sequence[int],
    predicates: list[Expression],
    skip_locked: bool = False,
) -> int:
    """Lock the tasks, and pass to `apply_action` those that still match `predicates`."""
    c = store.tasks.c
    # In WHERE, the predicates could make the planner choose another index than the primary key.
    is_match_column = sa.case((sa.and_(*predicates), 1))
    columns = (c[name] for name in LockedTask._fields)
    query = lock_by_ids(store, is_match_column, *columns, skip=skip_locked).order_by(c.id)

    has_linked_tasks = False

    def lock_and_apply(executor: SqlExecutor) -> int:
        nonlocal has_linked_tasks
        rows = executor.fetch_all(query, store.bind_in_values(task_ids))
        tasks = [LockedTask(*columns) for is_match, *columns in rows if is_match]
        has_linked_tasks = any(task.is_linked for task in tasks)
        return apply_action(executor, store, tasks)

    changed_count = store.run(lock_and_apply, TransactionMode.BACKGROUND)
    if has_linked_tasks:
        finish_propagations(store)
    if len(task_ids) == BATCH_SIZE:  # More batches probably follow.
        yield_write_lock(store)
    return changed_count


def _retry_tasks(
    executor: SqlExecutor,
    store: Store,
    tasks: list[LockedTask],
    *,
    from_start: bool = False,
    blocked_ids: set[int] | None = None,
) -> int:
    """Retry each task after its failed dependencies. Adds the skipped tasks to `blocked_ids`."""
    c, retried_count = store.tasks.c, 0
    while unblocked_tasks := [task for task in tasks if not task.failed_count]:
        retried_count += _retry_unblocked_tasks(executor, store, unblocked_tasks, from_start)
        if not (task_ids := [task.id for task in tasks if task.failed_count]):
            return retried_count
        query = select_by_ids(store, *(c[name] for name in LockedTask._fields))
        rows = executor.fetch_all(query, store.bind_in_values(task_ids))
        tasks = [LockedTask(*row) for row in rows]
    if blocked_ids is not None:
        blocked_ids.update(task.id for task in tasks)
    return retried_count


def _retry_unblocked_tasks(
    executor: SqlExecutor, store: Store, tasks: list[LockedTask], from_start: bool
) -> int:
    now = store.get_now(executor)
    task_ids_by_group = defaultdict(list)
    suspended_ids = set[int]()
    if from_start:
        pending_ids = [task.id for task in tasks if task.is_linked and task.status == "pending"]
        suspended_ids = find_checkpointed_ids(executor, store, pending_ids)
    tasks = [
        task
        for task in tasks
        if task.id in suspended_ids
        or can_apply_action("retry", task.status, is_delayed=task.scheduled_at > now)
    ]
    for task in tasks:
        if task.status == "completed":
            archive_completed_attempt(executor, store, task.id)
            if task.is_linked:
                detach_deleted_dependencies(executor, store, task.id)
        has_expired = bool(task.expires_at and task.expires_at <= now)
        task_ids_by_group[task.status, has_expired].append(task.id)
    retried_count = 0
    for (status, has_expired), task_ids in task_ids_by_group.items():
        columns: dict[str, Any] = {**_COLUMNS_AFTER_RETRY, "scheduled_at": now}
        if status == "failed":
            failure_hooks.discard_calls(executor, store, task_ids)
        if has_expired:
            columns["expires_at"] = None
        retried_count += transition_tasks(
            executor, store, task_ids, TaskState.READY, from_status=status, **columns
        )
    if linked_ids := _get_linked_ids(tasks):
        if from_start:  # After the transitions, since it may cancel or delete others of `tasks`.
            discard_checkpoints(executor, store, sorted(linked_ids))
        propagate_changes(executor, store, linked_ids)
    if retried_count:
        wake_workers(executor, store)
    return retried_count


def _cancel_tasks(executor: SqlExecutor, store: Store, tasks: list[LockedTask]) -> int:
    """Cancel the pending tasks, and ask the workers of the running tasks to cancel them."""
    tasks_by_status = _group_eligible_tasks("cancel", tasks)
    change = StatusChange(tasks_by_status["pending"], TaskState.CANCELLED)
    cancelled_count = finish_tasks(executor, store, change)
    if running_ids := [task.id for task in tasks_by_status["running"]]:
        update = update_by_ids(store).values(cancel_requested=1)
        executor.execute(update, store.bind_in_values(running_ids))
    return cancelled_count + len(running_ids)


def delete_tasks(executor: SqlExecutor, store: Store, tasks: list[LockedTask]) -> int:
    tasks_by_status = _group_eligible_tasks("delete", tasks)
    tasks = [task for group in tasks_by_status.values() for task in group]
    _update_last_status(executor, store, {task.id: task.status for task in tasks if task.schedule})
    changes = (
        StatusChange(
            group, None, from_status=status, delete=True, linked_ids=_get_linked_ids(group)
        )
        for status, group in tasks_by_status.items()
    )
    finish_tasks(executor, store, *changes)
    return len(tasks)


def _get_linked_ids(tasks: list[LockedTask]) -> set[int]:
    return {task.id for task in tasks if task.is_linked}


def _group_eligible_tasks(
    action: Action, tasks: list[LockedTask]
) -> defaultdict[Status, list[LockedTask]]:
    tasks_by_status = defaultdict(list)
    for task in tasks:
        if can_apply_action(action, task.status):
            tasks_by_status[task.status].append(task)
    return tasks_by_status


def _update_last_status(executor: SqlExecutor, store: Store, statuses: dict[int, Status]) -> None:
    """Copy the status of a schedule's last task to the schedule, before that task is deleted."""
    if not statuses:
        return
    schedules, c = store.tables.schedules, store.tables.schedules.c
    query = sa.select(c.name, c.last_task_id).where(
        store.queries.build_in_clause(c.last_task_id), c.app == store.app
    )
    for name, task_id in executor.fetch_all(query, store.bind_in_values([*statuses])):
        last_status = "cancelled" if statuses[task_id] == "pending" else statuses[task_id]
        update = sa.update(schedules).where(
            c.app == store.app, c.name == name, c.last_task_id == task_id
        )
        executor.execute(update.values(last_status=last_status))


_ACTION_FUNCTIONS: dict[Action, Callable[..., int]] = {
    "retry": _retry_tasks,
    "cancel": _cancel_tasks,
    "delete": delete_tasks,
}
