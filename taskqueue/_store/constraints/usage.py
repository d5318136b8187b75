"""Whether an app has limits or lock keys in use. If it has none, their modules are not imported."""

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.store import Store, cache_statement


def has_stored_limits(executor: SqlExecutor, store: Store) -> bool:
    return bool(executor.fetch_all(_build_any_row_query(store, store.tables.limits)))


def has_buckets(executor: SqlExecutor, store: Store) -> bool:
    return bool(executor.fetch_all(_build_any_row_query(store, store.tables.locks)))


@cache_statement
def _build_any_row_query(store: Store, table: sa.Table) -> Select:
    return sa.select(table.c.app).where(table.c.app == store.app).limit(1)
