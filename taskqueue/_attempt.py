"""The state of one run of a handler, which `current_task()` changes and the executor reads."""

import itertools
import logging
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from time import monotonic
from typing import Any, NamedTuple
lazy import asyncio

import msgspec
import sqlalchemy as sa

from taskqueue._logging import task_logger
from taskqueue._model.claimed_task import ClaimedTask, Outcome, StopReason, Suspension
from taskqueue._model.errors import InvalidTask, TaskContextError, TaskFailed
from taskqueue._model.options import Policy
from taskqueue._model.payload import encode_one_way
from taskqueue._model.text import escape_control_characters, format_exception, sanitize_text
from taskqueue._store.rows import NewRow
from taskqueue._store.store import Store
from taskqueue._store.task_logs import LogLine, Progress
from taskqueue._store.task_transaction import TaskTransaction
lazy from taskqueue._batch_context import BatchCall
lazy from taskqueue._context import RunningTask
lazy from taskqueue._handlers.registry import Registry
lazy from taskqueue._handlers.unstarted_work import reject_unstarted_work
lazy from taskqueue._store.caller_completion import CallerCompletion

MAX_LOG_LINES = 1000
MAX_LOG_LINE_BYTES = 2048

ResultOrError = tuple[Any, BaseException | None]

# An alias is evaluated lazily. The annotation of a field would trigger the lazy import.
type _OptionalCompletion = CallerCompletion | None
type _OptionalBatchCall = BatchCall | None


class AttemptServices(NamedTuple):
    """What the runner provides to its attempts."""

    store: Store
    registry: Registry
    log_lines: list[LogLine]
    progress: dict[int, Progress]
    retry_until_available: Callable[[Callable[[], Any]], Any]
    skips_waits: bool
    shared_objects: dict[type, Any]  # What optional layers create for the runner on first use.


class Attempt(msgspec.Struct):
    """The mutable state of one run: what its handler has asked for so far."""

    task: ClaimedTask
    slot: Any  # Its `SlotFields`, in the memory that the supervisor reads.
    services: AttemptServices
    started_at: float  # On the monotonic clock.
    thread_id: int = 0  # The thread of a blocking handler.
    is_running: bool = True
    stop_reason: StopReason | None = None  # Once it is set, the attempt's writes are refused.
    has_handler_ended: bool = False  # Set only if it was stopped.
    async_task: asyncio.Task[Any] | None = None
    started_work: Any = None  # Its `StartedWork`.
    is_async: bool = False
    is_atomic: bool = False  # The whole handler runs in a framework's transaction.
    running_task: RunningTask | None = None
    transaction: TaskTransaction | None = None
    caller_completion: _OptionalCompletion = None
    follow_ups: list[NewRow] | None = None
    line_numbers: Iterator[int] | None = None
    # A running step has an `Attempt` of its own, for its transaction and its follow-ups.
    parent: Attempt | None = None
    step_scopes: dict[int, Attempt] | None = None
    has_broken_transaction: bool = False  # A step's.
    suspension: Suspension | None = None
    unawaited_step_names: list[str] | None = None  # Steps whose coroutine has not started.
    batch_call: _OptionalBatchCall = None

    @property
    def policy(self) -> Policy:
        return self.services.registry.get_policy(self.task.name, self.task.options)

    def get_running_task(self) -> RunningTask:
        if self.running_task is None:
            self.running_task = RunningTask(self)
        return self.running_task

    def get_open_connection(self, store: Store) -> sa.Connection | None:
        if self.transaction is None or not self.is_running or (self.parent or self).stop_reason:
            return None
        return self.transaction.get_connection_for(store)

    def get_transactions(self) -> list[TaskTransaction]:
        """Return its own transaction, and those of its running steps."""
        scopes = [self, *(self.step_scopes or {}).copy().values()]
        return [transaction for scope in scopes if (transaction := scope.transaction)]

    def check_not_stopped(self) -> None:
        if (self.parent or self).stop_reason:
            raise TaskContextError(
                f"Task {self.task.id} timed out or was cancelled, so its writes are refused."
            )

    def check_may_block(self, expression: str) -> None:
        if self.is_async:
            raise TaskContextError(
                f"{expression} blocks, so an async handler can't use it. Make the handler a "
                "plain `def`, or pass your own AsyncSession to mark_completed_async."
            )

    def open_transaction(self) -> TaskTransaction:
        """Begin a transaction, leaving the wait for the database out of the timeout.

        Another task may cause that wait. It has a timeout of its own, since the handler may be
        what holds the lock.
        """
        slot, wait_started_at = self.slot, monotonic()
        deadline = max(self.started_at + slot.timeout, slot.extended_deadline)
        slot.extended_deadline = deadline + slot.timeout + 1

        def begin_transaction() -> TaskTransaction:
            self.check_not_stopped()
            return TaskTransaction(self.services.store)

        try:
            transaction: TaskTransaction = self.services.retry_until_available(begin_transaction)
        finally:
            if self.is_running:  # Otherwise the slot belongs to another task by now.
                slot.extended_deadline = deadline + monotonic() - wait_started_at
        return transaction

    def write_log_line(self, message: str, level: int, *, ignores_limit: bool = False) -> None:
        task, text = self.task, sanitize_text(message, MAX_LOG_LINE_BYTES)
        if task_logger.isEnabledFor(level):
            escaped_text = escape_control_characters(text)
            task_logger.log(level, "Task %d %r: %s", task.id, task.name, escaped_text)
        self.line_numbers = self.line_numbers or itertools.count()
        line_number = next(self.line_numbers)
        if line_number == MAX_LOG_LINES and not ignores_limit:
            level, text = logging.WARNING, f"Lines past the first {line_number:,} are not kept."
        if line_number <= MAX_LOG_LINES or ignores_limit:
            line = LogLine(task, line_number, datetime.now(UTC), level, text)
            self.services.log_lines.append(line)

    def log_warning(self, message: str) -> None:
        self.write_log_line(message, logging.WARNING, ignores_limit=True)

    def encode_result(self, result: object) -> str | None:
        """Return the JSON to store. Raises `TaskFailed` if `result` is work that never ran."""
        if result is None:
            return None
        try:
            return encode_one_way(result, "result").decode()
        except Exception as error:
            reason = str(error) if isinstance(error, InvalidTask) else format_exception(error)
        reject_unstarted_work(result)
        self.log_warning(f"The result was dropped. {reason}")
        return None

    def encode_return_value(
        self, return_value: object, error: BaseException | None
    ) -> tuple[str | None, BaseException | None]:
        """Return a handler's result as JSON, and its error."""
        try:
            return self.encode_result(return_value), error
        except TaskFailed as unstarted_work:
            return None, unstarted_work

    def build_completed_outcome(self, result: str | None, policy: Policy) -> Outcome:
        return self.task.build_completed_outcome(
            result, deletes_task=policy.delete_on_success, follow_ups=self.follow_ups or ()
        )
