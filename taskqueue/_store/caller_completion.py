"""Completing a task inside a transaction that its handler owns."""

import contextlib
import time

import sqlalchemy as sa

from taskqueue._database import external
from taskqueue._database.dialects import Select, TransactionMode
from taskqueue._database.sql_executor import DbapiExecutor, SqlExecutor
from taskqueue._model.claimed_task import Outcome
from taskqueue._model.errors import TaskContextError
from taskqueue._store.leases import get_claims
from taskqueue._store.outcomes import record_completion_in_transaction
from taskqueue._store.store import Store, cache_statement

# A write of the task's log lines also locks its row, briefly.
_LOCK_PROBE_COUNT, _LOCK_PROBE_INTERVAL_SECONDS = 5, 0.1


class CallerCompletion:
    """One call of `mark_completed`. Whether it commits is known only after the handler ends."""

    def __init__(self, store: Store, outcome: Outcome, connection: object) -> None:
        self.outcome = outcome
        self._store = store
        self._connection = connection
        self._executor: SqlExecutor | None = None
        self._transaction: sa.RootTransaction | None = None

    def write_completion(self, blocking_connection: object) -> None:
        store, task = self._store, self.outcome.task
        with store.database.translate_errors():
            executor = external.wrap_connection(store.database, blocking_connection)
            if not store.dialect.join_transaction(executor.dbapi_connection):
                raise TaskContextError(
                    "mark_completed got a connection in autocommit mode, so the handler's writes "
                    "would not commit with the completion. Call it inside a transaction, such as "
                    "Django's transaction.atomic()."
                )
        self._executor = executor
        if not isinstance(executor, DbapiExecutor):
            self._transaction = executor.connection.get_transaction()
        with store.dialect.bypass_plan_cache(executor.dbapi_connection):
            is_written = store.run(
                self._record_completion, TransactionMode.WRITE, blocking_connection
            )
        if not is_written:
            raise TaskContextError(
                f"Task {task.id} can't be marked completed: it was cancelled, is already "
                "marked, or is now claimed by another worker. Let this error roll back the "
                "transaction."
            )

    def is_committed(self) -> bool:
        return self._store.read(self._is_visible)

    def is_cancel_requested(self) -> bool:
        store, task_ids = self._store, [self.outcome.task.id]
        claims = store.read(lambda executor: get_claims(executor, store, task_ids))
        return any(claim.is_cancel_requested for claim in claims)

    def roll_back_if_open(self) -> object:
        """End a transaction that was left open, since it locks the task's row.

        Returns an awaitable for an async connection.
        """
        if self._transaction is not None:
            return self._connection.rollback() if self._transaction.is_active else None  # type: ignore[attr-defined]
        if self._executor is not None and self._is_driver_transaction_open(self._executor):
            self._store.dialect.rollback(self._executor.dbapi_connection)
        return None

    def _record_completion(self, executor: SqlExecutor) -> bool:
        return record_completion_in_transaction(executor, self._store, self.outcome)

    def _is_visible(self, executor: SqlExecutor) -> bool:
        task = self.outcome.task
        rows = executor.fetch_all(_build_status_query(self._store, False), {"task_id": task.id})
        return (
            tuple(rows[0]) == ("completed", task.claim_token) if rows else self.outcome.deletes_task
        )

    def _is_driver_transaction_open(self, executor: SqlExecutor) -> bool:
        """A driver's connection may be back in a pool, so first check that the row is locked."""
        store, parameters = self._store, {"task_id": self.outcome.task.id}
        if store.queries.can_skip_locked_rows():
            query = _build_status_query(store, True)
            for _ in range(_LOCK_PROBE_COUNT):
                if store.write(lambda own_executor: own_executor.fetch_all(query, parameters)):
                    return False
                time.sleep(_LOCK_PROBE_INTERVAL_SECONDS)
        with contextlib.suppress(Exception):  # It may be closed.
            return self._is_visible(executor)
        return False


@cache_statement
def _build_status_query(store: Store, unless_locked: bool) -> Select:
    c = store.tasks.c
    query = sa.select(c.status, c.claim_token).where(c.id == sa.bindparam("task_id"))
    return store.queries.add_row_lock(query, skip=True) if unless_locked else query
