"""The one path by which tasks get a final status, are deleted, or leave a claim."""

from collections.abc import Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store import bulk, failure_hooks
from taskqueue._store.bulk import delete_rows
from taskqueue._store.constraints.registry import CONSTRAINTS
from taskqueue._store.enqueue import add_many
from taskqueue._store.rows import NewRow, estimate_row_bytes
from taskqueue._store.statement_size import split_to_fit
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import lock_by_ids, update_by_ids
from taskqueue._store.transitions import StatusChange, TaskState, transition_tasks
lazy from taskqueue._store.workflows.propagation import propagate_changes, store_propagations


def finish_tasks(
    executor: SqlExecutor, store: Store, *changes: StatusChange, defers_propagation: bool = False
) -> int:
    """Write `changes`, add their follow-up tasks, and notify each constraint.

    Pass all of a transaction's changes in one call, so that each constraint locks its rows once,
    in sorted order, and after the task rows. A change whose update matches no row has no other
    effect. Returns the number of updated rows, which is meaningless with `per_task_columns`.
    """
    updated_count = 0
    applied_changes = []
    for change in changes:
        if change.state is not None and not change.skip_update:
            row_count, change = _update_and_find_linked(executor, store, change, change.state)
            if not row_count and not change.per_task_columns:
                continue
            updated_count += row_count
        applied_changes.append(change)
    if not applied_changes:
        return 0

    for change in applied_changes:
        if change.delete:
            _delete_tasks(executor, store, change)
    add_follow_ups(
        executor, store, [row for change in applied_changes for row in change.follow_ups]
    )
    if linked_ids := {task_id for change in applied_changes for task_id in change.linked_ids or ()}:
        if defers_propagation:
            store_propagations(executor, store, dict.fromkeys(linked_ids, 0))
        else:
            propagate_changes(executor, store, linked_ids)
    for constraint in CONSTRAINTS:
        constraint.release_tasks(executor, store, applied_changes)
    return updated_count


def add_follow_ups(executor: SqlExecutor, store: Store, follow_ups: Sequence[NewRow]) -> None:
    for rows in bulk.batch_by_size(follow_ups, estimate_row_bytes):
        for batch in split_to_fit(executor, store, rows, _get_texts, "A follow-up task"):
            add_many(executor, store, batch)


def _update_and_find_linked(
    executor: SqlExecutor, store: Store, change: StatusChange, state: TaskState
) -> tuple[int, StatusChange]:
    """Return the row count, and `change` with its `linked_ids`.

    A task can gain a dependent while it runs. The first update skips linked tasks, so a queue that
    has none needs no other statement.
    """
    if change.linked_ids is not None:
        return _update_status(executor, store, change, state), change
    row_count = _update_status(executor, store, change, state, unless_linked=True)
    if row_count == len(change.tasks):
        return row_count, change
    query, task_ids = _build_linked_ids_query(store), sorted(task.id for task in change.tasks)
    linked_ids = {task_id for (task_id,) in store.fetch_in_batches(executor, query, task_ids)}
    linked_change = replace(change, tasks=[task for task in change.tasks if task.id in linked_ids])
    row_count += _update_status(executor, store, linked_change, state)
    return row_count, replace(change, linked_ids=linked_ids)


def _get_texts(row: NewRow) -> list[str]:
    optional_texts = (
        value for value in (row.optional_columns or {}).values() if type(value) is str
    )
    return [row.name, row.payload_type, row.payload, *optional_texts]


def _update_status(
    executor: SqlExecutor,
    store: Store,
    change: StatusChange,
    state: TaskState,
    *,
    unless_linked: bool = False,
) -> int:
    return transition_tasks(
        executor,
        store,
        [task.id for task in change.tasks],
        state,
        from_status=change.from_status,
        held_claim_token=change.claim_token,
        unless_cancel_requested=change.unless_cancel_requested,
        counts_attempt=change.counts_attempt,
        releases_unique_key=change.releases_unique_key,
        unless_linked=unless_linked,
        per_task_columns=change.per_task_columns,
        **change.columns,
    )


def _delete_tasks(executor: SqlExecutor, store: Store, change: StatusChange) -> None:
    """Delete tasks that the transaction has locked, with their history and logs."""
    tables, task_ids = store.tables, [task.id for task in change.tasks]
    if change.state is TaskState.COMPLETED and (linked_ids := change.linked_ids):
        # A dependent may need the result. The propagation deletes the task once none does.
        task_ids = [task_id for task_id in task_ids if task_id not in linked_ids]
        store.execute_in_batches(executor, _build_retain_update(store), linked_ids)
    delete_rows(
        executor,
        store,
        (tables.history.c.task_id, tables.logs.c.task_id, tables.tasks.c.id),
        task_ids,
    )
    if change.from_status == "failed":
        failure_hooks.discard_calls(executor, store, task_ids)


@cache_statement
def _build_linked_ids_query(store: Store) -> Select:
    c = store.tasks.c
    return lock_by_ids(store, c.id).where(c.is_linked == 1).order_by(c.id)


@cache_statement
def _build_retain_update(store: Store) -> sa.Update:
    return update_by_ids(store).values(is_retained=1)
