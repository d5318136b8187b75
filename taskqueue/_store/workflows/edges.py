"""Edges: one row for each task that another waits for.

An edge's `state` is its dependency's state as the dependent's counters last counted it. Only a
transaction that has locked the dependency's row changes it, or adds an edge.
"""

import enum
from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import FINAL_STATUSES, Status, Task
from taskqueue._store import bulk
from taskqueue._store.bulk import delete_rows
from taskqueue._store.read import get_rows, to_task
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import lock_by_ids, update_by_ids

_TASKS_PER_PAGE = 200


class EdgeKind(enum.IntEnum):
    REQUIRED = 0  # Its failure cancels the dependent.
    AWAITED = 1  # `on_dependency_failure="run"`.
    SUBTASK = 2


class EdgeState(enum.IntEnum):
    UNFINISHED = 0
    COMPLETED = 1
    RETAINED = 2  # Completed with `delete_on_success`, and kept only for its dependents.
    FAILED = 3  # Or expired, cancelled or deleted.


class Edge(NamedTuple):
    task_id: int
    ordinal: int  # Its index among the dependent's edges.
    dependency_id: int
    kind: int
    state: int = EdgeState.UNFINISHED
    id: int = 0  # Assigned by the database.


def compute_edge_state(status: Status | None, is_retained: int | None) -> EdgeState:
    """`status` is `None` for a deleted task."""
    if status == "completed":
        return EdgeState.RETAINED if is_retained else EdgeState.COMPLETED
    return EdgeState.FAILED if status is None or status in FINAL_STATUSES else EdgeState.UNFINISHED


def write_links(executor: SqlExecutor, store: Store, task_ids: Sequence[int]) -> None:
    """Set `is_linked`, so that a concurrent change of status waits for this one, or conflicts."""
    parameters = store.bind_in_values(task_ids)
    if store.queries.needs_conflict_markers():  # Only a changed row conflicts on another node.
        executor.execute(build_link_update(store, False), parameters)
    executor.execute(build_link_update(store, True), parameters)


def link_tasks(
    executor: SqlExecutor, store: Store, task_ids: Sequence[int]
) -> dict[int, EdgeState]:
    """Lock tasks, and make their changes propagate. Returns the state of each that exists."""
    write_links(executor, store, task_ids)
    rows = executor.fetch_all(_build_states_query(store), store.bind_in_values(task_ids))
    return {
        task_id: compute_edge_state(status, is_retained) for task_id, status, is_retained in rows
    }


def insert_edges(executor: SqlExecutor, store: Store, edges: Sequence[Edge]) -> None:
    columns = {name: [int(getattr(edge, name)) for edge in edges] for name in Edge._fields[:-1]}
    bulk.insert_many(executor, store, store.tables.dependencies, columns)


def find_stale_edges(
    executor: SqlExecutor,
    store: Store,
    dependency_ids: Sequence[int],
    state: EdgeState | None,
    limit: int,
) -> list[Edge]:
    """Return the edges to these dependencies whose state is not `state`."""
    query = _build_stale_edges_query(store, state, limit)
    return [*starmap(Edge, executor.fetch_all(query, store.bind_in_values(dependency_ids)))]


def find_own_edges(
    executor: SqlExecutor, store: Store, task_ids: Sequence[int], first_ordinal: int, limit: int
) -> list[Edge]:
    """Return the edges to these tasks' dependencies and subtasks, by task id and then in order."""
    parameters = store.bind_in_values(task_ids) | {"first_ordinal": first_ordinal}
    return [*starmap(Edge, executor.fetch_all(_build_own_edges_query(store, limit), parameters))]


def write_edge_states(
    executor: SqlExecutor, store: Store, edges: Sequence[Edge], state: EdgeState
) -> None:
    edge_ids = (edge.id for edge in edges)
    store.execute_in_batches(
        executor, _build_state_update(store), edge_ids, {"new_state": int(state)}
    )


def delete_edges(executor: SqlExecutor, store: Store, edges: Sequence[Edge]) -> None:
    delete_rows(executor, store, [store.tables.dependencies.c.id], [edge.id for edge in edges])


def iterate_edge_tasks(
    store: Store, task_id: int, first_ordinal: int, stop_ordinal: int | None
) -> Iterator[Task]:
    """Yield a task's dependencies in order, or with `stop_ordinal`, some of its subtasks."""

    def read_page(executor: SqlExecutor) -> tuple[list[Edge], dict[int, Task]]:
        edges = find_own_edges(executor, store, [task_id], first_ordinal, _TASKS_PER_PAGE)
        edges = [
            edge
            for edge in edges
            if (
                edge.kind != EdgeKind.SUBTASK
                if stop_ordinal is None
                else edge.ordinal < stop_ordinal
            )
        ]
        tasks = map(to_task, get_rows(executor, store, [edge.dependency_id for edge in edges]))
        return edges, {task.id: task for task in tasks}

    while True:
        edges, tasks = store.read(read_page)
        yield from (tasks[edge.dependency_id] for edge in edges if edge.dependency_id in tasks)
        if len(edges) < _TASKS_PER_PAGE:
            return
        first_ordinal = edges[-1].ordinal + 1


def build_is_needed_predicate(store: Store, task_id: Expression) -> sa.Exists:
    """Match a task that has a dependent which has neither completed nor been deleted."""
    c, dependents = store.tables.dependencies.c, store.tasks.alias("dependents")
    return sa.exists().where(
        c.dependency_id == task_id, dependents.c.id == c.task_id, dependents.c.status != "completed"
    )


def _select_edges(store: Store) -> Select:
    return sa.select(*(store.tables.dependencies.c[name] for name in Edge._fields))


@cache_statement
def build_link_update(store: Store, is_linked: bool) -> sa.Update:
    value = 1 if is_linked else sa.null()
    return update_by_ids(store).where(store.app_filter).values(is_linked=value)


@cache_statement
def _build_state_update(store: Store) -> sa.Update:
    table = store.tables.dependencies
    return bulk.build_update(store, table, ("state",)).where(
        store.queries.build_in_clause(table.c.id)
    )


@cache_statement
def _build_states_query(store: Store) -> Select:
    c = store.tasks.c
    # A locking read also sees past the snapshot of a caller at REPEATABLE READ.
    return lock_by_ids(store, c.id, c.status, c.is_retained).where(store.app_filter)


@cache_statement
def _build_stale_edges_query(store: Store, state: EdgeState | None, limit: int) -> Select:
    table = store.tables.dependencies
    other_states: list[Expression] = [
        sa.literal_column(str(int(other))) for other in EdgeState if other is not state
    ]
    query = _select_edges(store).where(
        store.queries.build_in_clause(table.c.dependency_id), table.c.state.in_(other_states)
    )
    query = store.queries.add_row_lock(query, limit=limit)
    return store.queries.add_index_hint(query, table, store.tables.by_dependency)


@cache_statement
def _build_own_edges_query(store: Store, limit: int) -> Select:
    table, c = store.tables.dependencies, store.tables.dependencies.c
    query = _select_edges(store).where(
        store.queries.build_in_clause(c.task_id), c.ordinal >= sa.bindparam("first_ordinal")
    )
    query = query.order_by(c.task_id, c.ordinal).limit(limit)
    return store.queries.add_index_hint(query, table, store.tables.by_dependent)
