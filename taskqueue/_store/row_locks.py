"""Avoiding long waits for task rows that another transaction has locked."""

import contextlib
from collections.abc import Iterable, Iterator

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import lock_by_ids, select_by_ids


@contextlib.contextmanager
def limit_lock_waits(executor: SqlExecutor, store: Store) -> Iterator[None]:
    """Make a long lock wait a conflict. Unlike `lock_available_tasks`, it costs nothing per row."""

    def execute(sql: str | None) -> None:
        if sql:
            store.dialect.execute_command(executor.dbapi_connection, sql)

    execute(store.queries.short_lock_timeout_sql)
    try:
        yield
    except Exception:  # After any other exception, the connection is discarded.
        with contextlib.suppress(Exception):
            execute(store.queries.default_lock_timeout_sql)
        raise
    execute(store.queries.default_lock_timeout_sql)


def lock_available_tasks(executor: SqlExecutor, store: Store, task_ids: Iterable[int]) -> set[int]:
    """Lock tasks without waiting, and return the ids that another transaction has locked."""
    if not store.queries.can_skip_locked_rows():
        return set()
    skipped_ids: set[int] = set()
    for batch in store.split_into_batches(sorted(task_ids)):
        ids = executor.fetch_column(_build_ids_query(store, True), store.bind_in_values(batch))
        if missing_ids := [*set(batch).difference(ids)]:  # They are locked or deleted.
            parameters = store.bind_in_values(missing_ids)
            skipped_ids.update(executor.fetch_column(_build_ids_query(store, False), parameters))
    return skipped_ids


@cache_statement
def _build_ids_query(store: Store, locks_rows: bool) -> Select:
    id_column = store.tasks.c.id
    return (
        lock_by_ids(store, id_column, skip=True) if locks_rows else select_by_ids(store, id_column)
    )
