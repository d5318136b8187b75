"""Deleting old finished tasks, except those that a dependent still needs.

A scan of each status finds the tasks that nothing needs. Deleting one can free its dependencies, so
those are visited through their edges. A chain therefore takes one scan, not one for each member.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor, Statement
from taskqueue._model.task import Status
from taskqueue._model.times import TimeSpec
from taskqueue._store import failure_hooks
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import select_by_ids
from taskqueue._store.workflows.edges import build_is_needed_predicate
from taskqueue.admin._actions import BATCH_SIZE, LockedTask, apply_to_batch, delete_tasks
from taskqueue.admin._filter import TaskFilter, build_conditions, build_status_query

_MAX_EDGE_COUNT = 10_000  # Read for one batch. With more, a new scan finds the dependencies.


class Pruner:
    """One pass over the tasks that match `task_filter`, whose times must be absolute."""

    def __init__(self, store: Store, task_filter: TaskFilter, *, skip_locked: bool = False) -> None:
        self._store = store
        self._filter = task_filter
        self._skip_locked = skip_locked
        self._conditions = build_conditions(store, task_filter)
        self._scan_cursors: dict[Status, TimeSpec | None] = {}  # Lower bounds of `finished_at`.
        self._freed_ids: set[int] = set()  # Dependencies of deleted tasks, not yet examined.

    def prune_batch(self) -> int:
        """Delete one batch for each status, and return the count. It is 0 when the pass is over."""
        deleted_count = sum(map(self._prune_status, self._filter.statuses))
        while self._freed_ids:
            deleted_count += self._prune_freed_tasks()
            if deleted_count:
                break
        return deleted_count

    def _prune_status(self, status: Status) -> int:
        store, c = self._store, self._store.tasks.c
        query = build_status_query(store, status, self._filter, c.id, c.is_linked, c.finished_at)
        query = query.where(sa.or_(c.is_linked.is_(None), ~build_is_needed_predicate(store, c.id)))
        if status == "failed":
            query = query.where(~failure_hooks.build_has_call_predicate(store))
        if cursor := self._scan_cursors.get(status):
            query = query.where(c.finished_at >= cursor)
        query = query.order_by(None).order_by(c.finished_at).limit(BATCH_SIZE)
        rows = store.read(lambda executor: executor.fetch_all(query))
        # After the last match, a later query would only read the needed tasks again.
        self._scan_cursors[status] = rows[-1][-1] if len(rows) == BATCH_SIZE else self._filter.until
        dependent_ids = [id for id, is_linked, _ in rows if is_linked and status != "completed"]
        return self._delete_with_dependencies([row[0] for row in rows], dependent_ids)

    def _prune_freed_tasks(self) -> int:
        store, c = self._store, self._store.tasks.c
        freed_ids = [self._freed_ids.pop() for _ in range(min(BATCH_SIZE, len(self._freed_ids)))]
        query = self._select_matches().where(~build_is_needed_predicate(store, c.id))
        rows = store.read(
            lambda executor: executor.fetch_all(query, store.bind_in_values(freed_ids))
        )
        task_ids = [task_id for task_id, is_match in rows if is_match]
        return self._delete_with_dependencies(task_ids, task_ids)

    def _delete_with_dependencies(self, task_ids: list[int], dependent_ids: list[int]) -> int:
        if dependent_ids:
            task_ids = self._store.read(
                lambda executor: self._fill_batch(executor, task_ids, dependent_ids)
            )
        if not task_ids:
            return 0
        return apply_to_batch(
            self._store, self._delete_unneeded_tasks, task_ids, self._conditions, self._skip_locked
        )

    def _fill_batch(
        self, executor: SqlExecutor, task_ids: list[int], dependent_ids: list[int]
    ) -> list[int]:
        """Add the matching dependencies of `dependent_ids`, transitively, up to `BATCH_SIZE`."""
        store, batch_ids = self._store, set(task_ids)
        matches_query = Statement(self._select_matches())
        while dependent_ids and len(batch_ids) < BATCH_SIZE:
            found_ids = executor.fetch_column(
                _build_dependency_ids_query(store, BATCH_SIZE), store.bind_in_values(dependent_ids)
            )
            if not (new_ids := [*{*found_ids} - batch_ids][: BATCH_SIZE - len(batch_ids)]):
                break
            rows = executor.fetch_all(matches_query, store.bind_in_values(new_ids))
            dependent_ids = [task_id for task_id, is_match in rows if is_match]
            batch_ids.update(dependent_ids)
        return sorted(batch_ids)

    def _select_matches(self) -> Select:
        """Select the given tasks' ids, each with whether it matches the filter."""
        store, c = self._store, self._store.tasks.c
        has_no_call = sa.or_(c.status != "failed", ~failure_hooks.build_has_call_predicate(store))
        # In WHERE, the conditions could make the planner choose another index than the primary key.
        return select_by_ids(store, c.id, sa.case((sa.and_(*self._conditions, has_no_call), 1)))

    def _delete_unneeded_tasks(
        self, executor: SqlExecutor, store: Store, tasks: list[LockedTask]
    ) -> int:
        """Check the locked `tasks` again, since one may have gained a dependent after the scan."""
        needed_ids = _find_needed_ids(executor, store, [task for task in tasks if task.is_linked])
        tasks = [task for task in tasks if task.id not in needed_ids]
        if dependent_ids := _get_uncompleted_ids(tasks):
            freed_ids = executor.fetch_column(
                _build_dependency_ids_query(store, _MAX_EDGE_COUNT),
                store.bind_in_values(dependent_ids),
            )
            self._freed_ids |= {*freed_ids} - {task.id for task in tasks}
            if len(freed_ids) == _MAX_EDGE_COUNT:
                self._scan_cursors.clear()
        return delete_tasks(executor, store, tasks)


def _find_needed_ids(
    executor: SqlExecutor, store: Store, tasks: Sequence[LockedTask]
) -> Collection[int]:
    """Return those of `tasks` that a task outside them needs, directly or through others."""
    if not tasks:
        return ()
    parameters = store.bind_in_values([task.id for task in tasks])
    unvisited_ids = executor.fetch_column(_build_externally_needed_query(store), parameters)
    needed_ids = set(unvisited_ids)
    if needed_ids:
        uncompleted_ids, dependency_ids = {*_get_uncompleted_ids(tasks)}, defaultdict(set)
        for task_id, dependency_id in executor.fetch_all(
            _build_internal_edges_query(store), parameters
        ):
            if task_id in uncompleted_ids:
                dependency_ids[task_id].add(dependency_id)
        while unvisited_ids:
            new_ids = dependency_ids[unvisited_ids.pop()] - needed_ids
            needed_ids |= new_ids
            unvisited_ids += new_ids
    return needed_ids


def _get_uncompleted_ids(tasks: Sequence[LockedTask]) -> list[int]:
    """Return the tasks that need their dependencies, if they have any."""
    return [task.id for task in tasks if task.is_linked and task.status != "completed"]


def _select_own_edges(store: Store, *columns: Expression) -> Select:
    table = store.tables.dependencies
    query = sa.select(*columns).where(store.queries.build_in_clause(table.c.task_id))
    return store.queries.add_index_hint(query, table, store.tables.by_dependent)


@cache_statement
def _build_dependency_ids_query(store: Store, limit: int) -> Select:
    return _select_own_edges(store, store.tables.dependencies.c.dependency_id).limit(limit)


@cache_statement
def _build_internal_edges_query(store: Store) -> Select:
    c = store.tables.dependencies.c
    query = _select_own_edges(store, c.task_id, c.dependency_id)
    return query.where(store.queries.build_in_clause(c.dependency_id))


@cache_statement
def _build_externally_needed_query(store: Store) -> Select:
    c = store.tasks.c
    is_external = ~store.queries.build_in_clause(store.tables.dependencies.c.task_id)
    is_needed = build_is_needed_predicate(store, c.id).where(is_external)
    return select_by_ids(store, c.id).where(is_needed)
