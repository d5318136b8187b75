"""Adding a running task's subtasks. The parent depends on each of them."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidTask
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import select_by_ids
from taskqueue._store.workflows.edges import Edge, EdgeKind, EdgeState
from taskqueue._store.workflows.graph import TaskGraph
from taskqueue._store.workflows.graph_insert import GraphInsert
from taskqueue._store.workflows.propagation import has_stored_propagation
from taskqueue._store.workflows.settling import lock_linked_tasks


def add_subtasks(
    executor: SqlExecutor, store: Store, parent_id: int, graph: TaskGraph, nodes: Sequence[int]
) -> range:
    """Insert the graph, whose `nodes` are the subtasks. Returns the ordinals of their edges."""
    _reject_ancestors_keys(executor, store, parent_id, graph)
    for node in nodes:
        graph.is_linked[node] = True
    insert = GraphInsert(executor, store, graph).insert_graph()
    _reject_cycle(executor, store, parent_id, {*graph.iterate_stored_ids(), *insert.merged_ids})
    first_ordinal = _reserve_ordinals(executor, store, parent_id, len(nodes))
    insert.add_edges(
        Edge(parent_id, ordinal, insert.task_ids[node], EdgeKind.SUBTASK)
        for ordinal, node in enumerate(nodes, first_ordinal)
    )
    return range(first_ordinal, first_ordinal + len(nodes))


def has_unfinished_subtasks(executor: SqlExecutor, store: Store, parent_id: int) -> bool:
    """After a retry of the parent, a stored propagation may have yet to restore some."""
    parent = lock_linked_tasks(executor, store, [parent_id])[parent_id]
    return bool(parent.unfinished_count) or has_stored_propagation(executor, store, parent_id)


def _reserve_ordinals(executor: SqlExecutor, store: Store, parent_id: int, count: int) -> int:
    """Return the first of them. None is ever reused, since a step refers to it."""
    c, edges = store.tasks.c, store.tables.dependencies.c
    last_ordinal = (
        sa.select(sa.func.max(edges.ordinal)).where(edges.task_id == parent_id).scalar_subquery()
    )
    query = sa.select(sa.func.coalesce(c.next_subtask_ordinal, last_ordinal + 1, 0)).where(
        c.id == parent_id
    )
    first_ordinal = int(executor.fetch_scalar(query))
    update = sa.update(store.tasks).where(c.id == parent_id)
    executor.execute(update.values(next_subtask_ordinal=first_ordinal + count))
    return first_ordinal


def _reject_ancestors_keys(
    executor: SqlExecutor, store: Store, parent_id: int, graph: TaskGraph
) -> None:
    """A suspended task keeps its lock key, so such a subtask could never start."""
    rows = (row for chunk in graph.spool.read_chunks() for row in chunk)
    keys = {
        columns["lock_hash"]: columns["lock_key"]
        for row in rows
        if (columns := row.optional_columns) and "lock_hash" in columns
    }
    ancestor_ids: Collection[int] = [parent_id]
    while keys and ancestor_ids:
        for task_id, lock_hash in store.fetch_in_batches(
            executor, _build_lock_hashes_query(store), ancestor_ids
        ):
            if lock_hash in keys:
                raise InvalidTask(
                    f"A subtask has lock_key={keys[lock_hash]!r}, which task {task_id} keeps "
                    "while it waits for its subtasks. Give the subtask another key, or none."
                )
        ancestor_ids = {
            id
            for (id,) in store.fetch_in_batches(executor, _build_parents_query(store), ancestor_ids)
        }


def _reject_cycle(
    executor: SqlExecutor, store: Store, parent_id: int, stored_ids: set[int]
) -> None:
    """Every ancestor waits for the parent, so only a path to the parent needs to be ruled out."""
    visited_ids, task_ids = set(stored_ids), stored_ids
    while task_ids:
        if parent_id in task_ids:
            raise InvalidTask(
                f"A subtask of task {parent_id} depends on that task, or on one that waits for it. "
                "Neither could ever finish."
            )
        query = _build_unfinished_dependencies_query(store)
        task_ids = {id for (id,) in store.fetch_in_batches(executor, query, task_ids)} - visited_ids
        visited_ids |= task_ids


@cache_statement
def _build_lock_hashes_query(store: Store) -> Select:
    c = store.tasks.c
    return select_by_ids(store, c.id, c.lock_hash)


@cache_statement
def _build_parents_query(store: Store) -> Select:
    c = store.tables.dependencies.c
    return sa.select(c.task_id).where(
        store.queries.build_in_clause(c.dependency_id), c.kind == int(EdgeKind.SUBTASK)
    )


@cache_statement
def _build_unfinished_dependencies_query(store: Store) -> Select:
    c = store.tables.dependencies.c
    is_finished = c.state.in_(
        [sa.literal(int(state)) for state in (EdgeState.COMPLETED, EdgeState.RETAINED)]
    )
    return sa.select(c.dependency_id).where(store.queries.build_in_clause(c.task_id), ~is_finished)
