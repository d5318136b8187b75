"""Finding the running batches of which tasks were cancelled."""

from collections.abc import Sequence

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import select_running


def find_cancelled_batches(
    executor: SqlExecutor, store: Store, claim_tokens: Sequence[int]
) -> dict[int, bool]:
    """By claim token, whether all running tasks were cancelled. Omits a claim in which none was."""
    query = _build_cancel_flags_query(store)
    return {
        claim_token: bool(min_flag)
        for claim_token, min_flag, max_flag in store.fetch_in_batches(executor, query, claim_tokens)
        if max_flag
    }


@cache_statement
def _build_cancel_flags_query(store: Store) -> Select:
    c = store.tasks.c
    flags = sa.func.min(c.cancel_requested), sa.func.max(c.cancel_requested)
    query = select_running(store, c.claim_token, *flags)
    query = query.where(store.queries.build_in_clause(c.claim_token))
    return query.group_by(c.claim_token)
