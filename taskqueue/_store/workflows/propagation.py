"""Passing a linked task's change of status on to its dependents and subtasks.

The transaction that made the change does a bounded amount of this, and stores the rest as
propagations. Any worker resumes those. Each step compares stored states, so it is safe to repeat.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from taskqueue._database.dialects import Select, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import FINAL_STATUSES
from taskqueue._store import bulk
from taskqueue._store.bulk import delete_rows
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.store import Store, cache_statement, current_attempt
from taskqueue._store.task_queries import select_by_ids
from taskqueue._store.transitions import StatusChange
from taskqueue._store.workflows import edges as edge_table
from taskqueue._store.workflows.edges import Edge, EdgeKind, EdgeState, compute_edge_state
from taskqueue._store.workflows.settling import (
    LinkedTask,
    cancel_tasks,
    count_edges,
    lock_linked_tasks,
    restore_tasks,
    settle_tasks,
)
from taskqueue._store.write_lock import yield_write_lock
lazy from taskqueue._store.waiting import wake_waiters

_MAX_ROUND_COUNT = 50  # The levels of a graph that one transaction handles.

# By task id, the ordinal of the first of its own edges that has not been visited.
Cursors = dict[int, int]


def propagate_changes(executor: SqlExecutor, store: Store, task_ids: Collection[int]) -> None:
    """Call this after changing the status of linked tasks, or deleting them."""
    if task_ids:
        _Propagation(executor, store).run_rounds(dict.fromkeys(task_ids, 0))


def store_propagations(executor: SqlExecutor, store: Store, cursors: Cursors) -> None:
    """Leave these to the next claim of any worker."""
    for task_ids in store.split_into_batches(sorted(cursors)):
        delete_rows(executor, store, [store.tables.propagations.c.task_id], task_ids)
        columns: dict[str, Sequence[Any]] = {
            "task_id": task_ids,
            "app": [store.app] * len(task_ids),
            "next_ordinal": [cursors[task_id] for task_id in task_ids],
        }
        bulk.insert_many(executor, store, store.tables.propagations, columns)
    wake_workers(executor, store)


def resume_propagations(executor: SqlExecutor, store: Store) -> bool:
    """Continue one batch of stored propagations. Returns whether there were any."""
    rows = executor.fetch_all(_build_propagations_query(store))
    if cursors := {task_id: next_ordinal for task_id, next_ordinal in rows}:  # noqa: C416
        delete_rows(executor, store, [store.tables.propagations.c.task_id], [*cursors])
        _Propagation(executor, store, is_resumed=True).run_rounds(cursors)
    return bool(cursors)


def finish_propagations(store: Store) -> None:
    """Resume until none is left, for a caller that may have no worker."""
    while store.run(
        lambda executor: resume_propagations(executor, store), TransactionMode.BACKGROUND
    ):
        yield_write_lock(store)


def has_stored_propagation(executor: SqlExecutor, store: Store, task_id: int) -> bool:
    return bool(executor.fetch_all(_build_propagation_query(store), {"owner_id": task_id}))


def _get_batch_size(store: Store) -> int:
    return store.queries.max_batch_size


class _Propagation:
    def __init__(self, executor: SqlExecutor, store: Store, *, is_resumed: bool = False) -> None:
        self._executor = executor
        self._store = store
        self._batch_size = _get_batch_size(store)
        self._is_resumed = is_resumed
        self._deferred_ids: set[int] = set()
        self._edge_count = 0

    def run_rounds(self, cursors: Cursors) -> None:
        for _ in range(_MAX_ROUND_COUNT):
            if not cursors or self._edge_count >= self._batch_size:
                break
            batch = dict(next(self._store.split_into_batches(cursors.items())))
            remaining = {id: ordinal for id, ordinal in cursors.items() if id not in batch}
            cursors = remaining | self._run_round(batch)
        if cursors := dict.fromkeys(self._deferred_ids, 0) | cursors:
            store_propagations(self._executor, self._store, cursors)

    def _run_round(self, cursors: Cursors) -> Cursors:
        """Visit some edges of each task. Returns the tasks that have more, or have now changed."""
        executor, store = self._executor, self._store
        tasks = lock_linked_tasks(executor, store, cursors)
        if any(task.is_awaited and task.status in FINAL_STATUSES for task in tasks.values()):
            wake_waiters(executor, store)
        # A task that was requeued may have a dependency that failed while it ran.
        if cancelled_ids := settle_tasks(executor, store, tasks.values(), {}):
            return cursors | dict.fromkeys(cancelled_ids, 0)
        if deleted_ids := [*cursors.keys() - tasks.keys()]:
            tables = store.tables
            delete_rows(
                executor, store, [tables.steps.c.task_id, tables.signals.c.task_id], deleted_ids
            )
        unfinished_ids, changed_ids = self._update_dependents(cursors, tasks)
        remaining, own_edges = self._find_own_edges(cursors, tasks)
        changed_ids |= self._update_subtasks(own_edges, tasks)
        edge_table.delete_edges(
            executor, store, [edge for edge in own_edges if edge.task_id not in tasks]
        )
        retained_ids = {task.id for task in tasks.values() if task.is_retained}
        retained_ids |= {
            edge.dependency_id for edge in own_edges if edge.state == EdgeState.RETAINED
        }
        if not self._is_resumed and getattr(current_attempt.get(), "caller_completion", None):
            # The snapshot of a caller at REPEATABLE READ may lack a dependency's other dependents.
            self._deferred_ids |= retained_ids - tasks.keys()
            retained_ids &= tasks.keys()
        changed_ids |= self._delete_unneeded_tasks(retained_ids - unfinished_ids)
        return (
            {id: cursors[id] for id in unfinished_ids} | remaining | dict.fromkeys(changed_ids, 0)
        )

    def _update_dependents(
        self, task_ids: Iterable[int], tasks: dict[int, LinkedTask]
    ) -> tuple[set[int], set[int]]:
        """Return the tasks that have more edges to update, and the dependents that changed."""
        executor, store = self._executor, self._store
        ids_by_state: dict[EdgeState | None, list[int]] = defaultdict(list)
        for task_id in task_ids:
            task = tasks.get(task_id)
            state = compute_edge_state(task.status, task.is_retained) if task else None
            ids_by_state[state].append(task_id)
        unfinished_ids, old_edges, new_edges = set[int](), list[Edge](), list[Edge]()
        for state, dependency_ids in ids_by_state.items():
            edges = edge_table.find_stale_edges(
                executor, store, dependency_ids, state, self._batch_size
            )
            if len(edges) == self._batch_size:
                unfinished_ids.update(dependency_ids)
            old_edges += edges
            if state is None:
                edge_table.delete_edges(executor, store, edges)
                new_edges += self._count_as_deleted(edges)
            else:
                edge_table.write_edge_states(executor, store, edges, state)
                new_edges += (edge._replace(state=state) for edge in edges)
        self._edge_count += len(old_edges)
        changed_ids = count_edges(executor, store, old_edges, new_edges) if old_edges else set()
        return unfinished_ids, changed_ids

    def _count_as_deleted(self, edges: Sequence[Edge]) -> list[Edge]:
        """A deletion is a failure, except for a dependent that has already completed."""
        dependents = lock_linked_tasks(
            self._executor, self._store, {edge.task_id for edge in edges}
        )
        return [
            edge._replace(state=EdgeState.FAILED)
            for edge in edges
            if edge.task_id in dependents and dependents[edge.task_id].status != "completed"
        ]

    def _find_own_edges(
        self, cursors: Cursors, tasks: dict[int, LinkedTask]
    ) -> tuple[Cursors, list[Edge]]:
        """Return the tasks that have more edges to visit, and one batch of those edges."""
        ids_by_cursor = defaultdict(list)
        for task_id, ordinal in cursors.items():
            task = tasks.get(task_id)
            if (
                task is None
                or (task.status == "completed" and task.retained_count)
                or (task.status == "cancelled" and task.next_subtask_ordinal)
                or self._may_restore_subtasks(task)
            ):
                ids_by_cursor[ordinal].append(task_id)
        remaining, own_edges = Cursors(), list[Edge]()
        for ordinal, task_ids in ids_by_cursor.items():
            edges = edge_table.find_own_edges(
                self._executor, self._store, task_ids, ordinal, self._batch_size
            )
            own_edges += edges
            if len(edges) == self._batch_size:
                last = edges[-1]
                remaining |= {task_id: ordinal for task_id in task_ids if task_id > last.task_id}
                remaining[last.task_id] = last.ordinal + 1
        self._edge_count += len(own_edges)
        return remaining, own_edges

    def _may_restore_subtasks(self, task: LinkedTask) -> bool:
        """Only a retry does. The task may start before a stored propagation is resumed."""
        return (
            bool(task.next_subtask_ordinal)
            and task.status in ("pending", "running")
            and (self._is_resumed or not task.has_started)
        )

    def _update_subtasks(self, edges: Sequence[Edge], parents: dict[int, LinkedTask]) -> set[int]:
        """Cancel the subtasks of a cancelled or deleted task, and restore them after its retry."""
        executor, store = self._executor, self._store
        parent_ids = {
            edge.dependency_id: edge.task_id for edge in edges if edge.kind == EdgeKind.SUBTASK
        }
        pending_tasks, marked_tasks, restored_tasks = (list[LinkedTask]() for _ in range(3))
        for task in lock_linked_tasks(executor, store, parent_ids).values():
            parent = parents.get(parent_ids[task.id])
            if parent is None or parent.status == "cancelled":
                # Once marked, a subtask is restored only with its parent, not by a dependency.
                is_restorable = task.status == "cancelled" and (task.cancelled_by or 0) > 0
                if task.status == "pending":
                    pending_tasks.append(task)
                elif task.status == "running" or is_restorable:
                    marked_tasks.append(task)
            elif (task.status, task.cancelled_by) == ("cancelled", -parent.id):
                restored_tasks.append(task)
        for batch in store.split_into_batches(marked_tasks):
            columns = {
                "id": [task.id for task in batch],
                "cancelled_by": [-parent_ids[task.id] for task in batch],
            }
            bulk.send_update(executor, store, _build_cancel_request_update(store), {}, columns)
        cause_ids = [parent_ids[task.id] for task in pending_tasks]
        errors = [
            f"Its parent task {id} was {'cancelled' if id in parents else 'deleted'}."
            for id in cause_ids
        ]
        cancelled_ids = cancel_tasks(
            executor, store, pending_tasks, [-id for id in cause_ids], errors
        )
        return cancelled_ids | restore_tasks(executor, store, restored_tasks)

    def _delete_unneeded_tasks(self, retained_ids: set[int]) -> set[int]:
        """Apply `delete_on_success` to tasks whose dependents have completed or been deleted."""
        executor, store = self._executor, self._store
        # Locked first, or two dependents that complete together would each see the other running.
        tasks = lock_linked_tasks(executor, store, retained_ids)
        rows = store.fetch_in_batches(executor, _build_unneeded_query(store), tasks)
        deleted_ids = {task_id for (task_id,) in rows}
        if deleted_tasks := [tasks[task_id] for task_id in deleted_ids]:
            finish_tasks(
                executor,
                store,
                StatusChange(deleted_tasks, None, "completed", delete=True, linked_ids=()),
            )
        return deleted_ids


@cache_statement
def _build_propagations_query(store: Store) -> Select:
    c = store.tables.propagations.c
    query = sa.select(c.task_id, c.next_ordinal).where(c.app == store.app)
    return store.queries.add_row_lock(query, skip=True, limit=store.queries.max_batch_size)


@cache_statement
def _build_propagation_query(store: Store) -> Select:
    c = store.tables.propagations.c
    return sa.select(c.task_id).where(c.task_id == sa.bindparam("owner_id"))


@cache_statement
def _build_cancel_request_update(store: Store) -> sa.Update:
    return bulk.build_update(store, store.tasks, (), ("id", "cancelled_by")).values(
        cancel_requested=1
    )


@cache_statement
def _build_unneeded_query(store: Store) -> Select:
    c = store.tasks.c
    is_needed = edge_table.build_is_needed_predicate(store, c.id)
    return select_by_ids(store, c.id).where(c.is_retained == 1, c.status == "completed", ~is_needed)
