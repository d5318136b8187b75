"""Suspects: tasks that were running when a process crashed.

A runner with several slots does not run them beside other tasks. Its claim moves them to a group
of their own, which only an isolated runner reads, and writes its runner's id as their claim token.
"""

import sqlalchemy as sa

from taskqueue._database.dialects import Select, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import SUSPECT_GROUP
from taskqueue._store.task_queries import select_group
from taskqueue._store.transitions import TaskState, transition_tasks


def requeue_suspects(store: Store, *, only_orphans: bool) -> None:
    """Make the group's tasks ready again. An orphan was put there by a runner that has ended."""

    def requeue_batch(executor: SqlExecutor) -> bool:
        task_ids = executor.fetch_column(_build_suspects_query(store, only_orphans, True))
        transition_tasks(executor, store, task_ids, TaskState.READY)
        wake_workers(executor, store)
        return len(task_ids) == store.queries.max_batch_size

    query = _build_suspects_query(store, only_orphans, False)
    has_more = bool(store.read(lambda executor: executor.fetch_all(query)))
    while has_more:
        has_more = store.run(requeue_batch, TransactionMode.BACKGROUND)


@cache_statement
def _build_suspects_query(store: Store, only_orphans: bool, locks_rows: bool) -> Select:
    c = store.tasks.c
    query = select_group(store, SUSPECT_GROUP, c.id)
    if only_orphans:
        query = query.where(~sa.exists().where(store.tables.leases.c.runner_id == c.claim_token))
    if locks_rows:
        return store.queries.add_row_lock(query, skip=True, limit=store.queries.max_batch_size)
    return query.limit(1)
