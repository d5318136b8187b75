"""Task counts: exact, or capped so that the cost is independent of the table's size."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import STATUSES
from taskqueue._store.store import Store
from taskqueue.admin._filter import (
    TaskFilter,
    build_match_queries,
)

Limit = int | sa.BindParameter[int] | None


@dataclass(frozen=True, slots=True)
class Count:
    """A number of tasks. If `capped` is true, counting stopped early: `value` is a lower bound."""

    value: int = 0
    capped: bool = False

    def __str__(self) -> str:
        return f"{self.value:,}{'+' if self.capped else ''}"


def sum_counts(counts: Iterable[Count]) -> Count:
    count_list = list(counts)
    return Count(
        sum(count.value for count in count_list), any(count.capped for count in count_list)
    )


def build_limited_subquery(query: Select, limit: Limit) -> sa.Subquery:
    """Return a subquery of the first `limit` rows, or of all rows if `limit` is `None`."""
    return (query.order_by(None) if limit is None else query.limit(limit)).subquery()


def build_count_query(query: Select, limit: Limit) -> Select:
    return sa.select(sa.func.count()).select_from(build_limited_subquery(query, limit))


def build_finished_count_query(store: Store, status_query: Select, limit: Limit) -> Select:
    """Count in ascending order, since InnoDB scans an index faster forwards than backwards."""
    return build_count_query(status_query.order_by(None).order_by(store.tasks.c.finished_at), limit)


def count_by_status(executor: SqlExecutor, store: Store, task_filter: TaskFilter) -> dict[str, int]:
    counts = Counter(dict.fromkeys(STATUSES, 0))
    status_column = store.tasks.c.status
    for query in build_match_queries(store, task_filter, status_column, sa.func.count()):
        for status, count in executor.fetch_all(query.group_by(status_column)):
            counts[status] += count
    return {str(status): count for status, count in counts.items()}
