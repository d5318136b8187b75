"""Writing the log lines and progress of running tasks."""

import itertools
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._store import bulk
from taskqueue._store.statement_size import split_to_fit
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import lock_by_ids

_MAX_LINES_PER_STATEMENT = 250


class LogLine(NamedTuple):
    task: ClaimedTask
    line_number: int
    logged_at: datetime
    level: int
    message: str


class Progress(NamedTuple):
    task: ClaimedTask
    text: str


def write_logs_and_progress(
    executor: SqlExecutor,
    store: Store,
    lines: Sequence[LogLine],
    progress: Sequence[Progress],
    *,
    is_retry: bool,
) -> None:
    """Write for tasks whose claim is still valid. With `is_retry`, some lines may exist already."""
    task_ids = sorted({line.task.id for line in lines} | {update.task.id for update in progress})
    valid_claims = {
        *map(tuple, store.fetch_in_batches(executor, _build_claims_query(store), task_ids))
    }
    logs = store.tables.logs
    rows: list[dict[str, Any]] = [
        {
            "task_id": task.id,
            "claim_token": task.claim_token,
            "line": line_number,
            "attempt": task.attempt_number,
            "logged_at": logged_at,
            "level": level,
            "message": message,
        }
        for task, line_number, logged_at, level, message in lines
        if (task.id, task.claim_token) in valid_claims
    ]
    for row in rows if is_retry else ():
        executor.execute(
            sa.delete(logs).where(*(column == row[column.name] for column in logs.primary_key))
        )
    for chunk in itertools.batched(rows, _MAX_LINES_PER_STATEMENT, strict=False):
        for batch in split_to_fit(
            executor, store, chunk, lambda row: [row["message"]], "A log line"
        ):
            bulk.insert_rows(executor, store, logs, batch)
    if updates := [
        each for each in progress if (each.task.id, each.task.claim_token) in valid_claims
    ]:
        columns: dict[str, list[Any]] = {
            "id": [update.task.id for update in updates],
            "progress": [update.text for update in updates],
        }
        bulk.send_update(executor, store, _build_progress_update(store), {}, columns)


@cache_statement
def _build_claims_query(store: Store) -> Select:
    c = store.tasks.c
    return lock_by_ids(store, c.id, c.claim_token)


@cache_statement
def _build_progress_update(store: Store) -> sa.Update:
    return bulk.build_update(store, store.tasks, (), ("id", "progress"))
