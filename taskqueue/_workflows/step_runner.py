"""The steps of one run: which are stored, and when the task must be suspended."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NoReturn

import msgspec

from taskqueue._attempt import Attempt
from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._handlers.unstarted_work import reject_unstarted_work
from taskqueue._model.claimed_task import Suspension
from taskqueue._model.control_exceptions import TaskSuspended
from taskqueue._model.errors import (
    InvalidSetting,
    InvalidTask,
    TaskContextError,
    TaskFailed,
    WaitTimeout,
)
from taskqueue._model.payload import encode_one_way
from taskqueue._model.task import NewTask, Task
from taskqueue._model.text import format_value, validate_label
from taskqueue._model.times import Duration, resolve_time, to_seconds, validate_time
from taskqueue._store.store import current_attempt
from taskqueue._store.workflows import steps
from taskqueue._store.workflows.edges import iterate_edge_tasks
from taskqueue._store.workflows.steps import Checkpoint, StepKind, StepState
from taskqueue._workflows.checkpoint_writer import (
    CheckpointRequest,
    CheckpointWriter,
    write_checkpoints,
)
lazy from taskqueue._store.workflows.graph import TaskGraph
lazy from taskqueue._store.workflows.subtasks import add_subtasks, has_unfinished_subtasks

MAX_STEP_COUNT = 10_000

# Given the stored checkpoint, if any, and the database's time, returns the one to store.
_Resolver = Callable[[SqlExecutor, Checkpoint | None, datetime], Checkpoint]


class StepRunner:
    def __init__(self, attempt: Attempt) -> None:
        self.running_step_count = 0  # Of the `_async` forms. Only the event loop changes it.
        self.has_raised_suspension = False  # Whether `TaskSuspended` has reached the handler.
        self.unawaited_names = attempt.unawaited_step_names = list[str]()
        self._attempt = attempt
        self._store = attempt.services.store
        self._used_names: set[str] = set()
        self._checkpoints: dict[str, Checkpoint] | None = None if attempt.task.is_linked else {}
        self._lock = threading.Lock()
        services = attempt.services
        new_writer = CheckpointWriter(self._store, services.retry_until_available)
        self._writer: CheckpointWriter = services.shared_objects.setdefault(
            CheckpointWriter, new_writer
        )

    def check_blocking_call(self, method_name: str) -> None:
        if self._attempt.is_async:
            raise TaskContextError(
                f"{method_name} blocks. In an async handler, await {method_name}_async."
            )

    def wrap_thread_call(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """Apply a framework's setup to a step that runs on a thread of its own."""
        wrapper = self._attempt.services.registry.run_wrapper
        return partial(wrapper.wrap_blocking(lambda _: call()), None) if wrapper else call

    def register_name(self, name: str) -> None:
        """Check that a step with this name may begin here."""
        attempt = self._attempt
        if self.has_raised_suspension:
            # The wait is not over, so a `finally` block, or a handler that caught the exception,
            # must not run the steps that follow it.
            raise TaskSuspended
        validate_label("A step's name", name, InvalidSetting)
        if getattr(current_attempt.get(), "parent", None) is attempt:
            raise TaskContextError(
                f"Step {name!r} was called inside another step. Call it from the handler."
            )
        if attempt.transaction or attempt.caller_completion:
            raise TaskContextError(
                f"Step {name!r} was called after current_task().connection, .session or "
                "mark_completed was used outside a step. Move that into a step, "
                "or after the last one."
            )
        with self._lock:
            if name in self._used_names:
                raise TaskContextError(
                    f"The step name {name!r} was used twice in one run. In a loop, put the item in "
                    "the name, as in f'charge {item_id}'."
                )
            if len(self._used_names) >= MAX_STEP_COUNT:
                raise TaskContextError(
                    f"Step {name!r} exceeds the limit of {MAX_STEP_COUNT:,} steps for one task. "
                    "Use run_subtasks, or continue in a new task."
                )
            self._used_names.add(name)

    def find_checkpoint(self, name: str, kind: StepKind) -> Checkpoint | None:
        store, task_id = self._store, self._attempt.task.id
        if self._checkpoints is None:
            self._checkpoints = self._attempt.services.retry_until_available(
                lambda: store.read(
                    lambda executor: steps.read_checkpoints(executor, store, task_id)
                )
            )
        checkpoint = self._checkpoints.get(name)
        if checkpoint and checkpoint.kind != kind:
            raise TaskContextError(
                f"Step {name!r} is stored with the kind {checkpoint.kind!r}, not {str(kind)!r}. "
                "Rename the step, or retry the task with --from-start."
            )
        return checkpoint

    @contextlib.contextmanager
    def open_scope(self, *, is_async: bool) -> Iterator[Attempt]:
        """Yield what `current_task()` acts on inside a step: its own transaction and follow-ups."""
        parent = self._attempt
        scope = Attempt(
            parent.task,
            parent.slot,
            parent.services,
            parent.started_at,
            is_async=is_async,
            parent=parent,
        )
        parent.step_scopes = parent.step_scopes or {}
        parent.step_scopes[id(scope)] = scope
        try:
            yield scope
        except BaseException as error:
            if scope.transaction:
                scope.transaction.roll_back(error)
                parent.has_broken_transaction |= scope.transaction.is_broken
            raise
        finally:
            scope.is_running = False
            del parent.step_scopes[id(scope)]

    def commit_step(self, scope: Attempt, name: str, result: object) -> Any:
        """Store the result with the step's writes. Returns it as a later run would get it."""
        try:
            result_json = encode_one_way(result, "result").decode()
        except InvalidTask as error:
            reason = str(error)
            try:
                reject_unstarted_work(result)
            except TaskFailed as unstarted_work:
                reason = str(unstarted_work)
            raise TaskFailed(f"The result of step {name!r} can't be stored. {reason}") from None
        self._check_is_running()
        checkpoint = Checkpoint(name, StepKind.STEP, StepState.FINISHED, result_json)
        request = CheckpointRequest(scope.task, checkpoint, scope.follow_ups or ())
        if scope.transaction:
            is_stored = scope.transaction.commit_if(
                lambda executor: bool(write_checkpoints(executor, self._store, [request]))
            )
        else:
            is_stored = self._writer.write_checkpoint(request)
        scope.transaction = None
        if not is_stored:
            self._refuse_checkpoint(name)
        return decode_result(checkpoint)

    def wait_for_time(self, name: str, duration: Duration | datetime) -> None:
        time_spec = _check_deadline("duration", duration)

        def resolve_wait(
            executor: SqlExecutor, stored: Checkpoint | None, now: datetime
        ) -> Checkpoint:
            checkpoint = stored or Checkpoint(
                name, StepKind.SLEEP, StepState.WAITING, None, resolve_time(time_spec, now)
            )
            is_over = self._has_passed(checkpoint, now, was_stored=bool(stored))
            return checkpoint._replace(state=StepState.FINISHED) if is_over else checkpoint

        checkpoint = self._store_wait(name, StepKind.SLEEP, resolve_wait)
        if checkpoint.state == StepState.WAITING:
            self._suspend_task(Suspension(checkpoint.deadline))

    def wait_for_signal(self, name: str, timeout: Duration | datetime | None) -> Any:
        time_spec = None if timeout is None else _check_deadline("timeout", timeout)

        def resolve_wait(
            executor: SqlExecutor, stored: Checkpoint | None, now: datetime
        ) -> Checkpoint:
            deadline = None if time_spec is None else resolve_time(time_spec, now)
            checkpoint = stored or Checkpoint(
                name, StepKind.SIGNAL, StepState.WAITING, None, deadline
            )
            signal = steps.read_signal(executor, self._store, self._attempt.task.id, name)
            if signal and not (stored and stored.deadline and signal.sent_at > stored.deadline):
                return checkpoint._replace(state=StepState.FINISHED, result=signal.payload)
            is_over = self._has_passed(checkpoint, now, was_stored=bool(stored))
            return checkpoint._replace(state=StepState.TIMED_OUT) if is_over else checkpoint

        checkpoint = self._store_wait(name, StepKind.SIGNAL, resolve_wait)
        if checkpoint.state == StepState.WAITING:
            self._suspend_task(Suspension(checkpoint.deadline, signal_names=(name,)))
        if checkpoint.state == StepState.TIMED_OUT:
            raise WaitTimeout(f"The signal {name!r} did not arrive by {checkpoint.deadline}.")
        return decode_result(checkpoint)

    def wait_for_subtasks(self, name: str, tasks: NewTask | Iterable[NewTask]) -> list[Task]:
        store, task_id = self._store, self._attempt.task.id
        if isinstance(tasks, NewTask):
            tasks = [tasks]
        if not isinstance(tasks, Iterable):
            raise InvalidTask(f"tasks must be an iterable of NewTask, not {format_value(tasks)}.")
        graph = TaskGraph(self._attempt.services.registry.create_row_builder(store.app))

        def resolve_wait(
            executor: SqlExecutor, stored: Checkpoint | None, now: datetime
        ) -> Checkpoint:
            if stored is None:
                ordinals = add_subtasks(executor, store, task_id, graph, nodes)
                ordinals_json = msgspec.json.encode([ordinals.start, ordinals.stop]).decode()
                stored = Checkpoint(name, StepKind.SUBTASKS, StepState.WAITING, ordinals_json)
            is_waiting = has_unfinished_subtasks(executor, store, task_id)
            return stored if is_waiting else stored._replace(state=StepState.FINISHED)

        with graph.spool:
            nodes = () if self.find_checkpoint(name, StepKind.SUBTASKS) else graph.add_roots(tasks)
            checkpoint = self._store_wait(name, StepKind.SUBTASKS, resolve_wait)
        if checkpoint.state == StepState.WAITING:
            self._suspend_task(Suspension(None, waits_for_subtasks=True))
        return list(iterate_edge_tasks(store, task_id, *decode_result(checkpoint)))

    def _store_wait(self, name: str, kind: StepKind, resolve_wait: _Resolver) -> Checkpoint:
        """Decide under the task's row lock and store the answer, so every later run gets it too."""
        checkpoint = self.find_checkpoint(name, kind)
        if checkpoint and checkpoint.state != StepState.WAITING:
            return checkpoint
        store, task = self._store, self._attempt.task

        def lock_and_resolve(executor: SqlExecutor) -> Checkpoint | None:
            if not steps.lock_claimed_tasks(executor, store, [task]):
                return None
            # Read again, since the reply to an earlier commit may have been lost.
            stored = steps.read_checkpoint(executor, store, task.id, name)
            if stored and stored.state != StepState.WAITING:
                return stored
            resolved = resolve_wait(executor, stored, store.get_now(executor))
            if stored is None:
                steps.insert_checkpoints(executor, store, [(task.id, resolved)])
            elif resolved != stored:
                steps.update_checkpoint(executor, store, task.id, resolved)
            return resolved

        self._check_is_running()
        resolved: Checkpoint | None = self._attempt.services.retry_until_available(
            lambda: store.run(lock_and_resolve, TransactionMode.BACKGROUND)
        )
        return resolved or self._refuse_checkpoint(name)

    def _has_passed(self, checkpoint: Checkpoint, now: datetime, *, was_stored: bool) -> bool:
        if checkpoint.deadline is None:
            return False
        return checkpoint.deadline <= now or (was_stored and self._attempt.services.skips_waits)

    def _suspend_task(self, suspension: Suspension) -> NoReturn:
        with self._lock:
            earlier = self._attempt.suspension
            self._attempt.suspension = earlier.merge_waits(suspension) if earlier else suspension
        if not self._attempt.is_async:  # `wait_async` first lets concurrent steps proceed.
            self.has_raised_suspension = True
        raise TaskSuspended

    def _check_is_running(self) -> None:
        self._attempt.check_not_stopped()
        if not self._attempt.is_running:
            raise TaskContextError(
                f"Task {self._attempt.task.id} has ended, so its steps can't be stored."
            )

    def _refuse_checkpoint(self, name: str) -> NoReturn:
        raise TaskContextError(
            f"Step {name!r} was not stored: task {self._attempt.task.id} was cancelled, "
            "or is now claimed by another worker."
        )


def decode_result(checkpoint: Checkpoint) -> Any:
    return msgspec.json.decode(checkpoint.result or "null")


def _check_deadline(parameter_name: str, value: Duration | datetime) -> timedelta | datetime:
    if isinstance(value, datetime):
        return validate_time(parameter_name, value, InvalidSetting)
    return timedelta(seconds=to_seconds(parameter_name, value, InvalidSetting))
