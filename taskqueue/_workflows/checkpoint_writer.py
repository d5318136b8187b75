"""Writing the checkpoints of a runner's concurrent steps with one commit."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._model.errors import DatabaseError
from taskqueue._store.finishing import add_follow_ups
from taskqueue._store.refusals import write_by_bisection
from taskqueue._store.rows import NewRow
from taskqueue._store.store import Store
from taskqueue._store.workflows import steps


class CheckpointRequest(msgspec.Struct):
    task: ClaimedTask
    checkpoint: steps.Checkpoint
    follow_ups: Sequence[NewRow]
    is_stored: bool | None = None  # False if the claim was lost, or a cancel was requested.
    refusal_reason: str | None = None


class CheckpointWriter:
    """Whichever thread gets the lock writes every request that is waiting."""

    def __init__(
        self, store: Store, retry_until_available: Callable[[Callable[[], Any]], Any]
    ) -> None:
        self._store = store
        self._retry_until_available = retry_until_available
        self._requests: list[CheckpointRequest] = []
        self._lock = threading.Lock()

    def write_checkpoint(self, request: CheckpointRequest) -> bool:
        """Return once it is durable. Raises `DatabaseError` if the database refuses it."""
        if request.follow_ups:  # Adding those may wait for a lock, which must delay no other step.
            self._write_requests([request])
        else:
            self._requests.append(request)
            with self._lock:
                if request.is_stored is None and request.refusal_reason is None:
                    requests = self._requests[:]
                    self._write_requests(requests)
                    del self._requests[: len(requests)]
        if request.refusal_reason:
            raise DatabaseError(
                f"Step {request.checkpoint.name!r} could not be stored. {request.refusal_reason}"
            )
        return bool(request.is_stored)

    def _write_requests(self, requests: Sequence[CheckpointRequest]) -> None:
        for request, reason in write_by_bisection(requests, self._commit_requests):
            request.refusal_reason = reason

    def _commit_requests(self, requests: Sequence[CheckpointRequest]) -> None:
        store, may_have_committed = self._store, False

        def write_requests(executor: SqlExecutor) -> set[tuple[int, int]]:
            nonlocal may_have_committed
            is_retry, may_have_committed = may_have_committed, True
            return write_checkpoints(executor, store, requests, is_retry=is_retry)

        def run_transaction() -> set[tuple[int, int]]:
            # Not `Store.run`, which would join or refuse on behalf of this thread's attempt.
            run = store.database.run_transaction
            if not may_have_committed and _is_single_statement(store, requests):
                return run(write_requests, TransactionMode.STATEMENT)
            return run(write_requests, TransactionMode.BACKGROUND)

        claims = self._retry_until_available(run_transaction)
        for request in requests:
            request.is_stored = (request.task.id, request.task.claim_token) in claims


def _is_single_statement(store: Store, requests: Sequence[CheckpointRequest]) -> bool:
    is_plain = len(requests) == 1 and not requests[0].follow_ups
    return is_plain and store.queries.supports_update_in_cte


def write_checkpoints(
    executor: SqlExecutor,
    store: Store,
    requests: Sequence[CheckpointRequest],
    *,
    is_retry: bool = False,
) -> set[tuple[int, int]]:
    """Write the requests whose claims are valid, with their follow-ups, and return those claims."""
    if not is_retry and _is_single_statement(store, requests):
        task, checkpoint = requests[0].task, requests[0].checkpoint
        is_stored = steps.insert_fenced_checkpoint(executor, store, task, checkpoint)
        return {(task.id, task.claim_token)} if is_stored else set()
    claims = steps.lock_claimed_tasks(executor, store, [request.task for request in requests])
    new_requests = [
        request
        for request in requests
        if (request.task.id, request.task.claim_token) in claims
        and not (
            is_retry
            and steps.read_checkpoint(executor, store, request.task.id, request.checkpoint.name)
        )
    ]
    steps.insert_checkpoints(
        executor, store, [(each.task.id, each.checkpoint) for each in new_requests]
    )
    add_follow_ups(executor, store, [row for request in new_requests for row in request.follow_ups])
    return claims
