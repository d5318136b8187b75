"""Paused task types. Claims skip such a type's routes, so a pause or a resume changes no task."""

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.store import Store, cache_statement


def get_paused_types(executor: SqlExecutor, store: Store) -> frozenset[str]:
    return frozenset(executor.fetch_column(_build_paused_types_query(store)))


def pause_type(executor: SqlExecutor, store: Store, task_type: str) -> None:
    pauses = store.tables.pauses
    if task_type not in get_paused_types(executor, store):
        insert = store.queries.build_insert(pauses).values(app=store.app, payload_type=task_type)
        if store.queries.supports_upsert:
            insert = store.queries.build_upsert(insert, [*pauses.primary_key], {"app": store.app})
        executor.execute(insert)


def resume_type(executor: SqlExecutor, store: Store, task_type: str) -> None:
    pauses = store.tables.pauses
    executor.execute(
        sa.delete(pauses).where(pauses.c.app == store.app, pauses.c.payload_type == task_type)
    )
    wake_workers(executor, store)


def select_paused_types(store: Store) -> Select:
    c = store.tables.pauses.c
    return sa.select(c.payload_type).where(c.app == store.app)


_build_paused_types_query = cache_statement(select_paused_types)
