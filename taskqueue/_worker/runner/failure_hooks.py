"""Calling `on_failure` hooks: after a failure, and again if that call was abandoned."""

import contextlib
import math
from collections.abc import Callable
from functools import partial
from time import monotonic

from msgspec.structs import replace

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._handlers import Registry
from taskqueue._logging import logger
from taskqueue._model.claimed_task import ClaimedTask, Outcome
from taskqueue._model.errors import DatabaseError, TaskFailed
from taskqueue._model.task import Task
from taskqueue._store import failure_hooks
from taskqueue._store.read import read_task
from taskqueue._store.store import Store
from taskqueue._worker.abandoned_hooks import find_abandoned_call
from taskqueue._worker.config import RunnerConfig
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.runner.outcome_buffer import OutcomeBuffer
lazy from taskqueue._worker.runner import event_loop

# Calls a function in a slot, under the task's timeout. Returns whether it had to be stopped.
RunInSlot = Callable[[Callable[[], None]], bool]

MAX_CALL_COUNT = 3
_CHECK_INTERVAL_SECONDS = 1.0


class FailureHookCaller:
    """The claim loop calls `find_call` and `request_check`. Slots call the other methods."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        config: RunnerConfig,
        runner_id: int,
        buffer: OutcomeBuffer,
        outage: OutageTracker,
    ) -> None:
        self._store = store
        self._registry = registry
        self._config = config
        self._runner_id = runner_id
        self._buffer = buffer
        self._outage = outage
        self._next_check_at = -math.inf
        self._repeated_calls: dict[int, ClaimedTask] = {}  # Those in progress, by task id.

    def find_call(self) -> ClaimedTask | None:
        """Return an abandoned call for `repeat_call`. After finding none, skip checks briefly."""
        if monotonic() < self._next_check_at:
            return None
        self._next_check_at = monotonic() + _CHECK_INTERVAL_SECONDS
        find = partial(find_abandoned_call, self._store, self._registry, self._config.selection)
        if call := self._outage.try_call(self, find, None):
            self.request_check()
        return call

    def request_check(self) -> None:
        """Make the next `find_call` query the database. Any thread may call this."""
        self._next_check_at = -math.inf

    def fail_task(self, outcome: Outcome, error: BaseException, run_in_slot: RunInSlot) -> None:
        """Commit a final failure together with its call, and then make that call."""
        outcome = replace(outcome, has_failure_hooks=True, hook_runner_id=self._runner_id)
        stored_outcome = self._buffer.write_now(outcome)
        has_failed = stored_outcome and stored_outcome.status == "failed"
        if has_failed and (failed_task := self._read_failed_task(outcome.task)):
            self._call_hooks(outcome.task, failed_task, error, run_in_slot)

    def repeat_call(self, call: ClaimedTask, run_in_slot: RunInSlot) -> None:
        """Make a call that `find_call` returned, unless another slot or runner has acquired it."""
        if self._repeated_calls.setdefault(call.id, call) is not call:
            return
        try:
            acquire = partial(
                failure_hooks.acquire_call, store=self._store, call=call, runner_id=self._runner_id
            )
            if not (
                self._run_transaction(acquire) and (failed_task := self._read_failed_task(call))
            ):
                return
            if call.attempts < MAX_CALL_COUNT:
                error = TaskFailed(failed_task.error)
                self._call_hooks(call, failed_task, error, run_in_slot)
            else:
                self._discard_call(call)
        finally:
            del self._repeated_calls[call.id]

    def _read_failed_task(self, task: ClaimedTask) -> Task | None:
        """If the task was retried or deleted, discard its call and return `None`."""
        stored_task = self._outage.retry_until_available(partial(read_task, self._store, task.id))
        if stored_task and stored_task.status == "failed":
            return stored_task
        self._finish_call(task)
        return None

    def _call_hooks(
        self, task: ClaimedTask, failed_task: Task, error: BaseException, run_in_slot: RunInSlot
    ) -> None:
        call_failure_hooks = partial(
            self._registry.call_failure_hooks,
            failed_task,
            error,
            lambda awaitable: event_loop.run_awaitable(awaitable),  # Imports asyncio only if used.
            is_supervised=self._config.is_supervised,
        )
        if run_in_slot(call_failure_hooks):  # It was stopped, so some hook may not have finished.
            self._release_call(task)
        else:
            self._finish_call(task)

    def _finish_call(self, task: ClaimedTask) -> None:
        self._run_transaction(
            lambda executor: failure_hooks.finish_call(executor, self._store, task)
        )

    def _release_call(self, task: ClaimedTask) -> None:
        store, runner_id = self._store, self._runner_id
        self._run_transaction(
            lambda executor: failure_hooks.release_call(executor, store, task, runner_id)
        )
        self.request_check()

    def _discard_call(self, call: ClaimedTask) -> None:
        message = (
            f"on_failure did not return in {MAX_CALL_COUNT} calls, and is not called again. "
            "Each call timed out, or its process ended."
        )
        logger.error("Task %d %r: %s", call.id, call.name, message)
        with contextlib.suppress(DatabaseError):  # The database may refuse the log line.
            self._run_transaction(
                lambda executor: failure_hooks.give_up_call(executor, self._store, call, message)
            )
            return
        self._finish_call(call)

    def _run_transaction[T](self, work: Callable[[SqlExecutor], T]) -> T:
        return self._outage.retry_until_available(
            partial(self._store.run, work, TransactionMode.BACKGROUND)
        )
