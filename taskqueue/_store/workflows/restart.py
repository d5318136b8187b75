"""Preparing linked tasks for a retry: discarding checkpoints, and edges that are obsolete."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.bulk import delete_rows
from taskqueue._store.store import Store
from taskqueue._store.task_queries import update_by_ids
from taskqueue._store.workflows.edges import Edge, EdgeKind, delete_edges, find_own_edges
from taskqueue._store.workflows.propagation import propagate_changes
from taskqueue._store.workflows.settling import cancel_tasks, count_edges, lock_linked_tasks


def find_checkpointed_ids(executor: SqlExecutor, store: Store, task_ids: Sequence[int]) -> set[int]:
    """Return those of `task_ids` that have a step."""
    c = store.tables.steps.c
    query = sa.select(c.task_id).where(store.queries.build_in_clause(c.task_id)).distinct()
    return {*executor.fetch_column(query, store.bind_in_values(task_ids))} if task_ids else set()


def discard_checkpoints(executor: SqlExecutor, store: Store, task_ids: Sequence[int]) -> None:
    """Delete the steps, signals and subtask edges of locked tasks that are not running."""
    if not task_ids:
        return
    tables = store.tables
    delete_rows(executor, store, [tables.steps.c.task_id, tables.signals.c.task_id], task_ids)
    for task in lock_linked_tasks(executor, store, task_ids).values():
        if task.next_subtask_ordinal is not None:
            _detach_subtasks(executor, store, task.id)
    _update_tasks(executor, store, task_ids, next_subtask_ordinal=None, awaited_signal=None)


def detach_deleted_dependencies(executor: SqlExecutor, store: Store, task_id: int) -> None:
    """Call this before retrying a locked, completed task. It also locks the task's dependencies.

    A dependency may be deleted while its dependents are completed. If that deletion were
    propagated after the retry, it would cancel the task.
    """
    for edges in _iterate_edge_batches(executor, store, task_id):
        dependencies = lock_linked_tasks(executor, store, {edge.dependency_id for edge in edges})
        obsolete_edges = [edge for edge in edges if edge.dependency_id not in dependencies]
        delete_edges(executor, store, obsolete_edges)
        count_edges(executor, store, obsolete_edges, [])


def _detach_subtasks(executor: SqlExecutor, store: Store, parent_id: int) -> None:
    """Also cancel the unfinished subtasks, since the parent's next run adds them again."""
    batch_size = store.queries.max_batch_size
    error = f"Its parent task {parent_id} was retried from the start."
    for edges in _iterate_edge_batches(executor, store, parent_id):
        subtask_ids = {edge.dependency_id for edge in edges if edge.kind == EdgeKind.SUBTASK}
        subtasks = lock_linked_tasks(executor, store, subtask_ids).values()
        first_ordinal, last_ordinal = edges[0].ordinal, edges[-1].ordinal
        # Read again, because an edge's state can change until its dependency is locked.
        edges = [
            edge
            for edge in find_own_edges(executor, store, [parent_id], first_ordinal, batch_size)
            if edge.kind == EdgeKind.SUBTASK and edge.ordinal <= last_ordinal
        ]
        delete_edges(executor, store, edges)
        changed_ids = count_edges(executor, store, edges, [])
        pending_tasks = [task for task in subtasks if task.status == "pending"]
        count = len(pending_tasks)
        changed_ids |= cancel_tasks(
            executor, store, pending_tasks, [parent_id] * count, [error] * count
        )
        if running_ids := [task.id for task in subtasks if task.status == "running"]:
            _update_tasks(executor, store, running_ids, cancel_requested=1)
        # The propagation deletes each retained subtask that has no other dependent.
        changed_ids |= {task.id for task in subtasks if task.is_retained}
        propagate_changes(executor, store, changed_ids)


def _iterate_edge_batches(
    executor: SqlExecutor, store: Store, task_id: int
) -> Iterator[list[Edge]]:
    first_ordinal, batch_size = 0, store.queries.max_batch_size
    while edges := find_own_edges(executor, store, [task_id], first_ordinal, batch_size):
        yield edges
        first_ordinal = edges[-1].ordinal + 1


def _update_tasks(
    executor: SqlExecutor, store: Store, task_ids: Sequence[int], **columns: int | None
) -> None:
    executor.execute(update_by_ids(store).values(columns), store.bind_in_values(task_ids))
