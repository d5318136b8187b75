"""A task's attempts, assembled from the history table, the log table and the task's row."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime

import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.times import MAX_TIME
from taskqueue._store import bulk
from taskqueue._store.store import Store, generate_token


@dataclass(frozen=True, slots=True)
class LogEntry:
    """A message from `current_task().log`. `level` is a level of the `logging` module."""

    logged_at: datetime
    level: int
    message: str


@dataclass(frozen=True, slots=True)
class Attempt:
    """One run of a task. `number` restarts at 1 after `Admin.retry`.

    `outcome` is `running`, `completed`, `failed`, `timed out`, `interrupted` or `cancelled`. A run
    that snoozed, or was stopped without counting as an attempt, is `put back`, and is listed only
    if it logged a message.
    """

    number: int
    outcome: str
    worker: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    error: str | None = None
    traceback: str | None = None
    logs: list[LogEntry] = field(default_factory=list)


def get_history(executor: SqlExecutor, store: Store, task_id: int) -> list[Attempt] | None:
    """Return the task's attempts, oldest first, or `None` if this app has no such task."""
    attempts = _get_attempts_by_claim(executor, store, task_id)
    if attempts is None:
        return None
    c = store.tables.logs.c
    query = sa.select(c.claim_token, c.attempt, c.logged_at, c.level, c.message)
    logs = defaultdict(list)
    for claim_token, number, logged_at, level, message in executor.fetch_all(
        query.where(c.task_id == task_id).order_by(c.line)
    ):
        logs[claim_token].append(LogEntry(logged_at, level, message))
        attempts.setdefault(claim_token, Attempt(number, "put back", started_at=logged_at))
    attempts_with_logs = [
        replace(attempt, logs=logs[claim_token]) for claim_token, attempt in attempts.items()
    ]
    return sorted(
        attempts_with_logs,
        key=lambda attempt: (attempt.started_at or attempt.finished_at or MAX_TIME, attempt.number),
    )


def archive_completed_attempt(executor: SqlExecutor, store: Store, task_id: int) -> None:
    """Copy a completed task's last attempt to the history, before a retry resets its row."""
    claim_token, attempt = [*(_get_attempts_by_claim(executor, store, task_id) or {}).items()][-1]
    row = {
        "task_id": task_id,
        "claim_token": claim_token,
        "attempt": attempt.number,
        "worker_name": attempt.worker,
    } | {name: getattr(attempt, name) for name in ("outcome", "started_at", "finished_at")}
    bulk.insert_rows(executor, store, store.tables.history, [row])


def _get_attempts_by_claim(
    executor: SqlExecutor, store: Store, task_id: int
) -> dict[int, Attempt] | None:
    """Return attempts by claim token. A running or completed one, from the task's row, is last."""
    c, history = store.tasks.c, store.tables.history.c
    task_columns = (
        c.claim_token,
        c.status,
        c.attempts,
        c.attempt_state,
        c.worker_name,
        c.started_at,
        c.finished_at,
    )
    rows = executor.fetch_all(sa.select(*task_columns).where(store.app_filter, c.id == task_id))
    if not rows:
        return None
    claim_token, status, number, attempt_state, worker, started_at, finished_at = rows[0]
    history_columns = (
        history.attempt,
        history.outcome,
        history.worker_name,
        history.started_at,
        history.finished_at,
        history.error,
        history.traceback,
    )
    query = (
        sa.select(history.claim_token, *history_columns)
        .where(history.task_id == task_id)
        .order_by(history.finished_at)
    )
    attempts = {token: Attempt(*fields) for token, *fields in executor.fetch_all(query)}
    if status == "running":
        if not attempt_state:  # `attempts` does not include the running attempt yet.
            number += 1
        attempts.setdefault(claim_token, Attempt(number, status, worker, started_at))
    elif status == "completed":
        # Completed by `mark_completed`, so no worker ran it.
        if claim_token is None or claim_token in attempts:
            claim_token, worker, started_at = generate_token(), None, None
        attempts[claim_token] = Attempt(number, status, worker, started_at, finished_at)
    return attempts
