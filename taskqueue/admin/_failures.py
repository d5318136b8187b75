"""The latest failed tasks, grouped by handler and exception."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.store import Store
from taskqueue.admin._counts import Count
from taskqueue.admin._exception_names import build_error_prefix, parse_exception_name
from taskqueue.admin._filter import TaskFilter, build_status_query

MAX_GROUPED_COUNT = 10_000
_MAX_SAMPLE_LENGTH = 300


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The failed tasks that `TaskFilter("failed", name=name, exception=exception)` selects.

    The sample is the latest of them, and `sample_error` has the first 300 characters of its error.
    If `count.capped` is true, older failures were not read, so the first may be earlier.
    """

    name: str
    exception: str
    count: Count
    first_failed_at: datetime
    last_failed_at: datetime
    sample_task_id: int
    sample_error: str


def get_failures(executor: SqlExecutor, store: Store, period: TaskFilter) -> list[FailureGroup]:
    """Return the groups within the absolute time bounds of `period`, largest first."""
    c = store.tasks.c
    columns = (c.name, c.id, c.finished_at, build_error_prefix(store, _MAX_SAMPLE_LENGTH))
    query = build_status_query(store, "failed", period, *columns)
    rows = executor.fetch_all(query.limit(MAX_GROUPED_COUNT + 1))
    failures_by_group = defaultdict(list)
    for name, task_id, failed_at, stored_error in rows[:MAX_GROUPED_COUNT]:
        error = stored_error or ""
        failures_by_group[name, parse_exception_name(error)].append((failed_at, task_id, error))
    is_capped = len(rows) > MAX_GROUPED_COUNT
    groups = []
    for (name, exception), failures in failures_by_group.items():
        count, first_failed_at = Count(len(failures), is_capped), min(failures)[0]
        last_failed_at, task_id, error = max(failures)
        groups.append(
            FailureGroup(name, exception, count, first_failed_at, last_failed_at, task_id, error)
        )
    return sorted(groups, key=lambda group: (group.count.value, group.last_failed_at), reverse=True)
