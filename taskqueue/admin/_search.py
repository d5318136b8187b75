"""Find tasks, newest first, in batches of bounded cost."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import Task
from taskqueue._store.read import get_rows, to_task
from taskqueue._store.store import Store
from taskqueue._store.task_queries import select_by_ids
from taskqueue.admin._counts import build_count_query
from taskqueue.admin._filter import (
    TaskFilter,
    build_conditions,
    build_index_queries,
    build_text_conditions,
)

# The status indexes are not ordered by id, so a query must read all of one. Above this many
# entries, scanning the primary key is faster.
_MAX_INDEX_ENTRIES = 150_000
_MAX_ROW_LOOKUPS = 30_000  # In its place, if the filter has a field that those indexes lack.
_INITIAL_ID_SPAN, _MAX_ID_SPAN = 2000, 128_000  # Ids covered by one primary key query.
_INITIAL_TEXT_BATCH_SIZE = 250  # Payloads can be large, so a text search starts with small batches.


@dataclass(frozen=True, slots=True)
class Page:
    """Tasks, newest first. `before_id` selects the next page, and is `None` on the last page.

    If `stopped_early` is true, the search timed out before the page was full, and older tasks may
    match.
    """

    tasks: list[Task]
    before_id: int | None
    stopped_early: bool = False


def search_tasks(
    store: Store, task_filter: TaskFilter, limit: int, before_id: int | None, max_seconds: float
) -> Page:
    deadline = time.monotonic() + max_seconds
    ids: list[int] = []
    stopped_early = False
    for batch, next_before_id in TaskIdScanner(store, task_filter, limit + 1).iterate_batches(
        before_id
    ):
        ids += batch
        if len(ids) > limit:
            ids, before_id = ids[:limit], ids[limit - 1]
            break
        before_id = next_before_id
        if next_before_id is not None and time.monotonic() >= deadline:
            stopped_early = len(ids) < limit
            break
    tasks = map(to_task, store.read(lambda executor: get_rows(executor, store, ids)))
    return Page(sorted(tasks, key=lambda task: -task.id), before_id, stopped_early)


class TaskIdScanner:
    """Iterates over matching task ids in descending order, about `batch_size` at a time.

    It starts with the primary key, which is fastest if matches are common. If they are rare and the
    indexes of the filter's statuses are small, it switches to those indexes.
    """

    def __init__(self, store: Store, task_filter: TaskFilter, batch_size: int) -> None:
        self._store = store
        self._task_filter = task_filter
        self._id_column = store.tasks.c.id
        self._conditions = build_conditions(store, task_filter)
        self._text_conditions = build_text_conditions(store, task_filter)
        self._batch_size = _INITIAL_TEXT_BATCH_SIZE if self._text_conditions else batch_size

    def iterate_batches(self, before_id: int | None) -> Iterator[tuple[list[int], int | None]]:
        """Yield each batch of ids with the `before_id` of the remainder, or `None` at the end."""
        store, span = self._store, _INITIAL_ID_SPAN
        min_id, max_id = store.read(self._get_id_range)
        upper_bound = max_id + 1 if before_id is None else min(before_id, max_id + 1)
        # `None` until the first batch that is not full decides it.
        use_indexes = True if self._task_filter.schedule else None
        while upper_bound > min_id:
            lower_bound = min_id if use_indexes else max(upper_bound - span, min_id)
            ids = (
                self._find_in_indexes(upper_bound)
                if use_indexes
                else self._find_in_id_range(lower_bound, upper_bound)
            )
            is_full = len(ids) == self._batch_size
            upper_bound = ids[-1] if is_full else lower_bound
            yield self._filter_by_text(ids), upper_bound if upper_bound > min_id else None
            if use_indexes is None and not is_full and upper_bound > min_id:
                use_indexes = store.read(self._are_indexes_small)
            span = min(4 * span, _MAX_ID_SPAN)
            if self._text_conditions:
                self._batch_size = min(2 * self._batch_size, store.queries.max_batch_size)
        yield [], None

    def _get_id_range(self, executor: SqlExecutor) -> tuple[int, int]:
        subqueries = (
            sa.select(aggregate(self._id_column)).scalar_subquery()
            for aggregate in (sa.func.min, sa.func.max)
        )
        min_id, max_id = executor.fetch_all(sa.select(*subqueries))[0]
        return min_id or 0, max_id or -1

    def _find_in_id_range(self, lower_bound: int, upper_bound: int) -> list[int]:
        store = self._store
        query = sa.select(self._id_column).where(
            self._id_column >= lower_bound, self._id_column < upper_bound, *self._conditions
        )
        query = query.order_by(self._id_column.desc()).limit(self._batch_size)
        query = store.queries.add_index_hint(query, store.tasks, None)
        return store.read(lambda executor: executor.fetch_column(query))

    def _are_indexes_small(self, executor: SqlExecutor) -> bool:
        unindexed_fields = replace(self._task_filter, status=None, since=None, until=None)
        is_covered = unindexed_fields == TaskFilter()
        remaining_entries = _MAX_INDEX_ENTRIES if is_covered else _MAX_ROW_LOOKUPS
        for query in build_index_queries(
            self._store, self._task_filter, sa.literal_column("1").label("one")
        ):
            remaining_entries -= executor.fetch_scalar(build_count_query(query, remaining_entries))
            if not remaining_entries:
                return False
        return True

    def _find_in_indexes(self, upper_bound: int) -> list[int]:
        queries = [
            query.order_by(None)
            for query in build_index_queries(self._store, self._task_filter, self._id_column)
        ]
        # Adding 0 stops the planner from using the primary key. The schedule index needs no such
        # guard, because it is ordered by id.
        key = self._id_column if self._task_filter.schedule else self._id_column + 0
        queries = [
            query.where(key < upper_bound, *self._conditions)
            .order_by(key.desc())
            .limit(self._batch_size)
            for query in queries
        ]
        ids = self._store.read(
            lambda executor: {
                task_id for query in queries for task_id in executor.fetch_column(query)
            }
        )
        return sorted(ids, reverse=True)[: self._batch_size]

    def _filter_by_text(self, ids: list[int]) -> list[int]:
        if not (ids and self._text_conditions):
            return ids
        store = self._store
        query = select_by_ids(store, self._id_column).where(*self._text_conditions)
        return sorted(
            store.read(lambda executor: executor.fetch_column(query, store.bind_in_values(ids))),
            reverse=True,
        )
