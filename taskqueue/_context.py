"""`current_task()`: what a handler can know and do about the task that it runs."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, overload

import msgspec
import sqlalchemy as sa
lazy from sqlalchemy.orm import Session

from taskqueue._attempt import Attempt
from taskqueue._database import external
from taskqueue._database.dialects import TransactionMode
from taskqueue._model.errors import InvalidSetting, InvalidTask, NotFound, TaskContextError
from taskqueue._model.options import Policy, TaskOptions
from taskqueue._model.payload import decode_payload
from taskqueue._model.task import NewTask, Status, Task
from taskqueue._model.text import format_value
from taskqueue._model.times import Duration, TimeSpec
from taskqueue._store.read import get_task
from taskqueue._store.store import current_attempt
from taskqueue._store.task_logs import Progress
from taskqueue._store.task_transaction import TaskTransaction
lazy from taskqueue._handlers.handler import Handler
lazy from taskqueue._model.metadata import decode_metadata
lazy from taskqueue._store.caller_completion import CallerCompletion
lazy from taskqueue._store.workflows.edges import iterate_edge_tasks
lazy from taskqueue._workflows import step_calls
lazy from taskqueue._workflows.step_runner import StepRunner


class RunningTask:
    """The task that is running here. It has the fields of `Task`; `attempts` counts this one."""

    status: Status = "running"

    # Claims leave these out for speed. The first use of one reads them all.
    priority: int
    error: str | None
    result: Any
    progress: tuple[float, float | None] | None
    unique_key: str | None
    idempotency_key: str | None
    lock_key: str | None
    fairness_key: str | None
    schedule: str | None
    scheduled_for: datetime | None
    scheduled_at: datetime
    expires_at: datetime | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    def __init__(self, attempt: Attempt) -> None:
        task = attempt.task
        self.id = task.id
        self.app = attempt.services.store.app
        self.name = task.name
        self.type = task.type
        self.attempts = task.attempt_number
        self._attempt = attempt
        self._stored_task: Task | None = None
        self._step_runner: StepRunner | None = None
        self._lock = threading.Lock()  # The handler may hand this object to other threads.
        attempt.line_numbers = attempt.line_numbers or itertools.count()

    def __repr__(self) -> str:
        return f"<RunningTask {self.id} {self.name!r}, attempt {self.attempts}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in Task.__slots__:
                raise AttributeError(f"A running task has no attribute {name!r}")
            return getattr(self._read_task(), name)

    @property
    def payload(self) -> dict[str, Any]:
        return decode_payload(self._attempt.task.payload)

    @property
    def metadata(self) -> dict[str, Any]:
        if (stored := self._attempt.task.metadata) is not None:
            return decode_metadata(stored)
        self._attempt.services.store.claims_read_metadata = True
        return self._read_task().metadata

    @property
    def connection(self) -> sa.Connection:
        """A transaction that commits with the task's completion, or not at all.

        It opens on first use, and the queue's own methods then join it. Raises
        `TaskContextError` in an async handler, and once the run has ended.
        """
        return self._open_transaction("connection").connection

    @property
    def session(self) -> Session:
        """An ORM session on `connection`, flushed before the task's completion."""
        return self._open_transaction("session").connection.session_tracker.get_task_session()

    @overload
    def add_task(self, name: NewTask, /) -> None: ...

    @overload
    def add_task(
        self,
        name: str | Handler[dict[str, Any], Any],
        payload: None = None,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        **options: Unpack[TaskOptions],
    ) -> None: ...

    @overload
    def add_task[P](
        self,
        name: str | Handler[P, Any],
        payload: P,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        **options: Unpack[TaskOptions],
    ) -> None: ...

    def add_task(self, name: Any, *arguments: Any, **options: Any) -> None:
        """Add a task together with this task's completion, or not at all. It never blocks.

        It takes the arguments of `TaskQueue.add_task`, or a `NewTask`. Raises `InvalidTask` for a
        bad one, and `TaskContextError` after `mark_completed` or once the run has ended.
        """
        self._check_is_running("add_task")
        if self._attempt.caller_completion:
            raise TaskContextError(
                "current_task().add_task was called after mark_completed, which writes the "
                "follow-up tasks. Call it before mark_completed, and outside any retry loop."
            )
        if isinstance(name, NewTask) and (arguments or options):
            raise InvalidTask("add_task takes a NewTask alone. Pass the options to the NewTask.")
        new_task = name if isinstance(name, NewTask) else NewTask(name, *arguments, **options)
        row = self._attempt.services.registry.create_row_builder(self.app).build_row(new_task)
        with self._lock:
            scope = self._get_scope()
            scope.follow_ups = scope.follow_ups or []
            scope.follow_ups.append(row)

    def mark_completed(self, connection: object, result: object = None) -> None:
        """Complete the task, and add its follow-ups, inside your own open transaction.

        `connection` is anything that `add_task(connection=)` takes. Once you commit, the completion
        is final. Raises `TaskContextError` if the task is no longer this run's to complete: let
        that error roll back the transaction.
        """
        reject_async_connection(connection, "current_task")
        self._begin_completion(connection, result).write_completion(connection)

    async def mark_completed_async(self, session: object, result: object = None) -> None:
        """`mark_completed` for SQLAlchemy's `AsyncSession` or `AsyncConnection`."""
        async_connection = external.get_async_connection(session)
        await async_connection.run_sync(
            self._begin_completion(async_connection, result).write_completion
        )

    def get_dependencies(self) -> Iterator[Task]:
        """Yield the tasks of `depends_on`, in the order given, with their results."""
        return iterate_edge_tasks(self._attempt.services.store, self.id, 0, None)

    def run_step[**P](
        self, name: str, function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> Any:
        """Call `function`, unless an earlier run has. Return its result, as JSON values.

        What it writes through `connection`, `session` or `add_task` commits with the checkpoint.
        Raises `TaskContextError` for a name that this run has used, or if a transaction is open.
        """
        call = step_calls.bind_function(name, function, *args, **kwargs)
        return step_calls.run_step(self._get_step_runner("run_step"), name, call)

    def run_step_async[**P](
        self, name: str, function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, Any]:
        """`run_step` for async handlers. A blocking `function` runs on a thread."""
        call = step_calls.bind_function(name, function, *args, **kwargs)
        return step_calls.run_step_async(self._get_step_runner("run_step_async"), name, call)

    def sleep(self, name: str, duration: Duration | datetime) -> None:
        """Suspend the task for `duration`, in seconds or a timedelta, or until a datetime.

        It holds no slot meanwhile, and uses no attempt. The handler then runs again from its start.
        """
        self._begin_wait("sleep", name).wait_for_time(name, duration)

    def sleep_async(self, name: str, duration: Duration | datetime) -> Coroutine[Any, Any, None]:
        """`sleep` for async handlers."""
        runner = self._get_step_runner("sleep_async")
        return step_calls.wait_async(runner, name, partial(runner.wait_for_time, name, duration))

    def wait_for_signal(self, name: str, timeout: Duration | datetime | None = None) -> Any:
        """Return the payload of `queue.send_signal`, suspending the task until that is called.

        Raises `WaitTimeout` if no signal was sent within `timeout`.
        """
        return self._begin_wait("wait_for_signal", name).wait_for_signal(name, timeout)

    def wait_for_signal_async(
        self, name: str, timeout: Duration | datetime | None = None
    ) -> Coroutine[Any, Any, Any]:
        """`wait_for_signal` for async handlers."""
        runner = self._get_step_runner("wait_for_signal_async")
        return step_calls.wait_async(runner, name, partial(runner.wait_for_signal, name, timeout))

    def run_subtasks(self, name: str, tasks: NewTask | Iterable[NewTask]) -> list[Task]:
        """Add `tasks` once, and suspend this task until all have finished, in whatever status."""
        return self._begin_wait("run_subtasks", name).wait_for_subtasks(name, tasks)

    def run_subtasks_async(
        self, name: str, tasks: NewTask | Iterable[NewTask]
    ) -> Coroutine[Any, Any, list[Task]]:
        """`run_subtasks` for async handlers."""
        runner = self._get_step_runner("run_subtasks_async")
        return step_calls.wait_async(runner, name, partial(runner.wait_for_subtasks, name, tasks))

    def log(self, message: str, level: int = logging.INFO) -> None:
        """Keep a line with this attempt, and log it. The first 1,000 are kept, cut to 2 KiB."""
        if not isinstance(level, int) or not 0 <= level <= 1000:
            raise InvalidSetting(
                f"level must be one such as logging.INFO, not {format_value(level)}."
            )
        self._attempt.write_log_line(str(message), level)

    def set_progress(self, done: float, total: float | None = None) -> None:
        """Report the task's progress. It executes no query, so frequent calls are cheap."""
        for number in (done, 0 if total is None else total):
            if not isinstance(number, int | float) or not 0 <= number < 2**63:
                raise InvalidSetting(
                    f"Progress takes numbers from 0 up, not {format_value(number)}."
                )
        self.progress = done, total
        numbers = [n if n is None or type(n) is int else float(n) for n in self.progress]
        progress = Progress(self._attempt.task, msgspec.json.encode(numbers).decode())
        self._attempt.services.progress[self.id] = progress

    def _get_scope(self) -> Attempt:
        """Return the step that is running in this context, or else the attempt."""
        scope = current_attempt.get()
        return (
            scope if isinstance(scope, Attempt) and scope.parent is self._attempt else self._attempt
        )

    def _get_step_runner(self, member_name: str) -> StepRunner:
        self._check_is_running(member_name)
        if self._attempt.is_atomic:
            raise TaskContextError(
                f"current_task().{member_name} commits a checkpoint, so a task with atomic=True "
                "can't use it. Remove atomic=True, and use atomic() inside each step."
            )
        with self._lock:
            self._step_runner = self._step_runner or StepRunner(self._attempt)
            return self._step_runner

    def _begin_wait(self, member_name: str, step_name: str) -> StepRunner:
        runner = self._get_step_runner(member_name)
        runner.check_blocking_call(member_name)
        runner.register_name(step_name)
        return runner

    def _check_is_running(self, member_name: str) -> None:
        if not (self._attempt.is_running and self._get_scope().is_running):
            raise TaskContextError(
                f"Task {self.id} has ended, so current_task().{member_name} can't be used."
            )
        self._attempt.check_not_stopped()

    def _open_transaction(self, member_name: str) -> TaskTransaction:
        attempt = self._get_scope()
        attempt.check_may_block(f"current_task().{member_name}")
        if attempt.caller_completion:
            raise _build_two_transactions_error()
        # Concurrent steps don't share the lock: one may wait for the other's transaction.
        with self._lock if attempt is self._attempt else contextlib.nullcontext():
            if attempt.transaction is None and attempt.is_running:
                transaction = attempt.open_transaction()
                if attempt.is_running:
                    attempt.transaction = transaction
                    # Its stop may have found no transaction to abort.
                    if self._attempt.stop_reason:
                        transaction.abort_transaction()
                else:  # The handler returned while one of its threads waited here.
                    transaction.roll_back(TaskContextError())
            self._check_is_running(member_name)
            assert attempt.transaction
            return attempt.transaction

    def _check_may_complete(self) -> None:
        attempt = self._attempt
        self._check_is_running("mark_completed")
        if self._get_scope() is not attempt:
            raise TaskContextError(
                "mark_completed was called inside a step. Call it after the last step."
            )
        if attempt.transaction:
            raise _build_two_transactions_error()

    def _begin_completion(self, connection: object, result: object) -> CallerCompletion:
        attempt = self._attempt
        self._check_may_complete()
        outcome = attempt.build_completed_outcome(attempt.encode_result(result), attempt.policy)
        attempt.caller_completion = CallerCompletion(attempt.services.store, outcome, connection)
        return attempt.caller_completion

    def _read_task(self) -> Task:
        if self._stored_task is None:
            store = self._attempt.services.store
            self._stored_task = store.run(
                lambda executor: get_task(executor, store, self.id),
                TransactionMode.READ,
                # The task's transaction may hold the last connection of a small pool.
                self._get_scope().get_open_connection(store),
            )
        if self._stored_task is None:
            raise NotFound(f"Task {self.id} has been deleted.")
        return self._stored_task


def current_task() -> RunningTask:
    """The task that this handler or callback runs. Raises `TaskContextError` anywhere else."""
    attempt = _get_current_attempt()
    if attempt.batch_call and attempt.batch_call.is_handler_running:
        raise TaskContextError(
            "A batch handler runs many tasks, so it has no current_task(). Use current_batch()."
        )
    return attempt.get_running_task()


def get_current_policy() -> Policy:
    """Return the run options of the current task, with its handler's and queue's defaults."""
    return _get_current_attempt().policy


def is_batch_running() -> bool:
    return _get_current_attempt().batch_call is not None


def mark_async() -> None:
    """Record that the current task's handler is about to be awaited."""
    _get_current_attempt().is_async = True


def mark_atomic() -> None:
    """Record that the current task's handler is about to run inside one transaction."""
    _get_current_attempt().is_atomic = True


def reject_async_connection(connection: object, getter_name: str) -> None:
    if hasattr(connection, "run_sync"):
        raise InvalidSetting(
            f"mark_completed got an {type(connection).__name__}. "
            f"Use `await {getter_name}().mark_completed_async(...)`."
        )


def _get_current_attempt() -> Attempt:
    attempt = current_attempt.get()
    if not isinstance(attempt, Attempt) or not attempt.is_running:
        raise TaskContextError(
            "No task is running here. Call current_task() inside a handler or callback, "
            "and pass its result to any thread that you start."
        )
    return attempt.parent or attempt


def _build_two_transactions_error() -> TaskContextError:
    return TaskContextError(
        "A task completes in one transaction. Use either mark_completed with your own "
        "connection, or current_task().connection and .session, which complete it on return."
    )
