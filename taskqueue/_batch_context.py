"""`current_batch()`: what a batch handler can know and do about the tasks of its call."""

from collections.abc import Sequence
from typing import NoReturn

import sqlalchemy as sa
from msgspec.structs import replace
lazy from sqlalchemy.orm import Session

from taskqueue._attempt import Attempt
from taskqueue._context import RunningTask, reject_async_connection
from taskqueue._database import external
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._model.errors import TaskContextError
from taskqueue._model.text import format_value
from taskqueue._store.batch_completion import BatchCompletion, CallerBatchCompletion
from taskqueue._store.caller_completion import CallerCompletion
from taskqueue._store.rows import NewRow
from taskqueue._store.store import current_attempt
from taskqueue._store.task_transaction import TaskTransaction


class InvalidBatchResult(TaskContextError):
    """The handler returned an invalid value. No task is the cause, so the batch is not split."""


class BatchCall:
    """The state of one call, which its handler changes and the executor reads."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        first_task = attempt.task
        # Those that are passed to the handler, once the payloads are converted.
        self.tasks = [replace(first_task, followers=()), *first_task.followers]
        self.expired_tasks: list[ClaimedTask] = []
        self.invalid_tasks: list[tuple[ClaimedTask, Exception]] = []
        self.results: Sequence[object] | None = None
        self.split_error: BaseException | None = None  # What made the batch split.
        self.is_handler_running = False  # Outside it, an `around` hook may use `current_task()`.
        self.running_batch: RunningBatch | None = None
        self._task_attempts: dict[int, Attempt] = {}  # By task id.

    def get_task_attempt(self, task: ClaimedTask) -> Attempt:
        """Return the holder of one task's log lines and follow-ups."""
        attempt = self.attempt
        if not attempt.task.followers:
            return attempt
        if task.id not in self._task_attempts:
            self._task_attempts[task.id] = Attempt(
                task, attempt.slot, attempt.services, attempt.started_at
            )
        return self._task_attempts[task.id]

    def get_follow_ups(self) -> list[NewRow]:
        attempts = self.attempt, *self._task_attempts.values()
        return [row for attempt in attempts for row in attempt.follow_ups or ()]

    def check_results(self, results: object) -> Sequence[object] | None:
        if results is None:
            return None
        if not isinstance(results, list | tuple):
            self.attempt.encode_result(results)  # It has the better error for work that never ran.
            raise InvalidBatchResult(
                "A batch handler returns None, or a list with a result or an exception for each "
                f"payload, not {format_value(results)}."
            )
        if len(results) != len(self.tasks):
            raise InvalidBatchResult(
                f"The list of results has length {len(results)}, and the list of payloads has "
                f"length {len(self.tasks)}. Return one item for each payload, or None."
            )
        for result in results:
            if isinstance(result, type) and issubclass(result, BaseException):
                raise InvalidBatchResult(
                    f"The list of results contains the class {result.__name__}. "
                    f"Return an instance: {result.__name__}(...)."
                )
        return results

    def build_completion(self, results: Sequence[object] | None) -> BatchCompletion:
        encoded_results = {
            task.id: encoded
            for task, result in zip(self.tasks, results or (), strict=False)
            if result is not None and (encoded := self.get_task_attempt(task).encode_result(result))
        }
        deletes_tasks = self.attempt.policy.delete_on_success
        return BatchCompletion(self.tasks, encoded_results, self.get_follow_ups(), deletes_tasks)


class _BatchTask(RunningTask):
    """One task of a batch. It shares the call's transaction, and has no steps."""

    def __init__(self, call: BatchCall, task: ClaimedTask) -> None:
        super().__init__(call.get_task_attempt(task))
        self._call = call

    def _check_is_running(self, member_name: str) -> None:
        self._call.attempt.get_running_task()._check_is_running(member_name)
        self._attempt.caller_completion = self._call.attempt.caller_completion

    def _open_transaction(self, member_name: str) -> TaskTransaction:
        return _open_transaction(self._call.attempt, member_name)

    def _get_step_runner(self, member_name: str) -> NoReturn:
        raise TaskContextError(f"A batch handler can't use {member_name}. Use @queue.handler.")

    def _begin_completion(self, connection: object, result: object) -> NoReturn:
        raise TaskContextError("A batch completes as a whole. Use current_batch().mark_completed.")


class RunningBatch:
    """The tasks that one call of a batch handler runs."""

    def __init__(self, call: BatchCall) -> None:
        self._call = call
        self._tasks: list[RunningTask] = []

    def __repr__(self) -> str:
        return f"<RunningBatch of {len(self._call.tasks)} {self._call.attempt.task.name!r}>"

    @property
    def tasks(self) -> list[RunningTask]:
        """The task of each payload, in the same order."""
        if len(self._tasks) != len(self._call.tasks):
            self._tasks = [_BatchTask(self._call, task) for task in self._call.tasks]
        return self._tasks[:]

    @property
    def connection(self) -> sa.Connection:
        """A transaction that commits with the completion of all the tasks, or not at all.

        Raises `TaskContextError` in an async handler, and once the call has ended.
        """
        return _open_transaction(self._call.attempt, "connection").connection

    @property
    def session(self) -> Session:
        """An ORM session on `connection`, flushed before the tasks' completion."""
        _open_transaction(self._call.attempt, "session")
        return self._call.attempt.get_running_task().session

    def mark_completed(self, connection: object, results: Sequence[object] | None = None) -> None:
        """Complete all the tasks, and add their follow-ups, inside your own open transaction.

        `results` has one for each task. Raises `TaskContextError` if any task is no longer this
        call's to complete: let that error roll back the transaction.
        """
        reject_async_connection(connection, "current_batch")
        self._begin_completion(connection, results).write_completion(connection)

    async def mark_completed_async(
        self, session: object, results: Sequence[object] | None = None
    ) -> None:
        """`mark_completed` for SQLAlchemy's `AsyncSession` or `AsyncConnection`."""
        async_connection = external.get_async_connection(session)
        await async_connection.run_sync(
            self._begin_completion(async_connection, results).write_completion
        )

    def _begin_completion(self, connection: object, results: object) -> CallerCompletion:
        call, attempt = self._call, self._call.attempt
        checked_results = call.check_results(results)
        if any(isinstance(result, BaseException) for result in checked_results or ()):
            raise InvalidBatchResult(
                "mark_completed completes every task, so results can't contain an exception. "
                "Raise it instead, which splits the batch until its task fails alone."
            )
        if not attempt.task.followers:
            result = checked_results[0] if checked_results else None
            return attempt.get_running_task()._begin_completion(connection, result)
        attempt.get_running_task()._check_may_complete()
        attempt.slot.batch_has_transaction = True
        completion = call.build_completion(checked_results)
        store = attempt.services.store
        attempt.caller_completion = CallerBatchCompletion(store, completion, connection)
        return attempt.caller_completion


def current_batch() -> RunningBatch:
    """The tasks that this batch handler runs. Raises `TaskContextError` anywhere else."""
    attempt = current_attempt.get()
    if not (isinstance(attempt, Attempt) and attempt.is_running and attempt.batch_call):
        raise TaskContextError(
            "No batch is running here. Call current_batch() inside a @queue.batch_handler "
            "function, and pass its result to any thread that you start."
        )
    call = attempt.batch_call
    call.running_batch = call.running_batch or RunningBatch(call)
    return call.running_batch


def _open_transaction(attempt: Attempt, member_name: str) -> TaskTransaction:
    attempt.check_may_block(f"current_batch().{member_name}")
    transaction = attempt.get_running_task()._open_transaction(member_name)
    attempt.slot.batch_has_transaction = True
    return transaction
