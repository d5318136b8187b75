"""Test helpers: a temporary database, running tasks immediately, and advancing time."""

import secrets
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa

from taskqueue._database.dialects import TransactionMode
from taskqueue._model.errors import InvalidSetting, TaskContextError, TaskQueueError
from taskqueue._model.options import check_integer
from taskqueue._model.task import NewTask, Summary, add_summaries
from taskqueue._model.text import format_value
from taskqueue._model.times import Duration, to_seconds
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime, live_queues
from taskqueue._store.delays import find_pending_names, shift_times, skip_delays
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue._worker.config import Callback, TaskTypes

__all__ = ["TooManyRuns", "advance_time", "run_all", "run_handler", "temporary_database"]


class TooManyRuns(TaskQueueError):
    """`run_all` exceeded `max_runs`."""


@contextmanager
def temporary_database(
    queue: TaskQueue, database: str | sa.URL | sa.Engine | None = None
) -> Iterator[TaskQueue]:
    """Bind `queue` to new, empty tables for the block, then drop them and restore its binding.

    Its handlers, hooks and settings are kept. The tables are created in a temporary SQLite file,
    or in `database` under a random name, so that an existing queue there is unaffected. Inside
    the block `queue.bind` has no effect, so an application factory cannot select its real database.
    """
    runtime = get_runtime(queue)
    original_binding = runtime.bound_store, queue.table, queue.schema
    is_nested = _has_temporary_database(queue)
    vars(queue)["bind"] = lambda database: None
    try:
        with ExitStack() as cleanup:
            if database is None:
                directory = cleanup.enter_context(TemporaryDirectory(prefix="taskqueue-"))
                queue.schema = None
                TaskQueue.bind(
                    queue, sa.URL.create("sqlite", database=str(Path(directory, "tasks.db")))
                )
            else:
                queue.table = f"test_{secrets.token_hex(6)}"
                TaskQueue.bind(queue, database)
            cleanup.callback(runtime.store.database.close)
            queue.install()
            if database is not None:
                cleanup.callback(_drop_tables, runtime.store)
            yield queue
    finally:
        runtime.bound_store, queue.table, queue.schema = original_binding
        if not is_nested:
            del vars(queue)["bind"]


def run_all(
    queue: TaskQueue,
    callback: Callback | None = None,
    *,
    only_type: TaskTypes = None,
    raise_errors: bool = True,
    max_runs: int = 1000,
) -> Summary:
    """Run the pending tasks, and those that they add, in this thread.

    Delays are skipped, and rate limits are ignored. The first error of a handler (or of `callback`)
    is recorded as usual, and then raised. With `raise_errors=False`, a failing task goes through
    its retries instead. Raises `TooManyRuns` after more than `max_runs` attempts. A task that has
    no handler stays pending, with a `RuntimeWarning`.
    """
    check_integer("max_runs", max_runs, InvalidSetting, minimum=1)
    runtime = get_runtime(queue)
    store = runtime.store
    config = replace(
        runtime.build_runner_config(callback, only_type=only_type),
        raises_errors=raise_errors,
        skips_waits=True,
    )
    summary = Summary()
    while True:
        limited_config = replace(config, limit=max_runs + 1 - summary.processed)
        summary = add_summaries([summary, runtime.run_in_process(limited_config)])
        if summary.processed > max_runs:
            raise TooManyRuns(
                f"run_all needed more than {max_runs:,} runs. Check for a task that snoozes or "
                "adds itself indefinitely, or increase max_runs."
            )
        if not store.write(lambda executor: skip_delays(executor, store, config.selection)):
            _warn_about_missing_handlers(store, config.selection)
            return summary


def run_handler(handler: Any, payload: object = None) -> Any:
    """Run one task of `handler`, and return its result as JSON values, or raise its exception.

    For a `@queue.task` function, `payload` has the arguments by name. Sleeps are skipped, and the
    tasks that it adds are not run. It uses the test's database, or else a new temporary one.
    Raises `TaskContextError` if the handler waits for subtasks, or indefinitely for a signal.
    """
    queue = _find_queue(handler)
    with ExitStack() as cleanup:
        if not _has_test_database(queue):
            cleanup.enter_context(temporary_database(queue))
        task = NewTask(handler, payload, delete_on_success=False)
        task_id = get_runtime(queue).add_task(task, None)
        cleanup.callback(queue.admin.cancel, task_id)  # Or a later `run_all` would retry it.
        return _run_until_completed(queue, task_id)


def advance_time(queue: TaskQueue, duration: Duration, *, force: bool = False) -> None:
    """Move the queue's stored times into the past, as if `duration` had passed, and fire schedules.

    It runs no task, and changes no clock. It can't be undone, so outside `temporary_database` or a
    Django test it raises `InvalidSetting` unless `force` is true.
    """
    offset = timedelta(seconds=to_seconds("duration", duration, InvalidSetting))
    runtime = get_runtime(queue)
    store = runtime.store
    if not (force or _has_test_database(queue)):
        raise InvalidSetting(
            f"advance_time would change every task in {store.dialect.location}. Call it inside "
            "temporary_database(queue), or pass force=True if this is a test database."
        )
    runtime.scheduler.invalidate_last_sync()  # An earlier test may have rolled back its rows.
    runtime.fire_defined_schedules()  # It also stores the decorated schedules.
    store.clock_offset = store.write(lambda executor: shift_times(executor, store, offset))
    runtime.fire_defined_schedules()


def _has_temporary_database(queue: TaskQueue) -> bool:
    return "bind" in vars(queue)


def _has_test_database(queue: TaskQueue) -> bool:
    return _has_temporary_database(queue) or get_runtime(queue).is_connection_borrowed


def _find_queue(handler: Any) -> TaskQueue:
    get_backend = getattr(handler, "get_backend", None)  # A Django task has it.
    if get_backend and isinstance(queue := getattr(get_backend(), "queue", None), TaskQueue):
        return queue
    for queue in list(live_queues):
        if handler in get_runtime(queue).registry.handlers.values():
            return queue
    raise InvalidSetting(
        f"handler={format_value(handler)} is not registered with a queue. "
        "Pass a function that is decorated with @queue.handler or @queue.task."
    )


def _run_until_completed(queue: TaskQueue, task_id: int) -> Any:
    runtime = get_runtime(queue)
    store = runtime.store
    config = runtime.build_runner_config(task_id=task_id)
    config = replace(config, raises_errors=True, raises_snoozes=True, skips_waits=True)
    while runtime.run_in_process(config).processed:  # Each sleep ends a run.
        if (task := queue.get_task(task_id)) and task.status == "completed":
            return task.result
        if not store.write(lambda executor: skip_delays(executor, store, config.selection)):
            break
    raise TaskContextError(
        f"Task {task_id} did not complete: it was cancelled, or waits for subtasks, a signal or a "
        "limit. Test it with add_task and run_all."
    )


def _warn_about_missing_handlers(store: Store, selection: Selection) -> None:
    if selection.names is not None:
        names = store.read(lambda executor: find_pending_names(executor, store, selection))
        for name in sorted(names.difference(selection.names)):
            message = f"No handler is named {name!r}, so its tasks stay pending. Import its module."
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def _drop_tables(store: Store) -> None:
    drop_all = store.tables.metadata.drop_all
    store.database.run_transaction(
        lambda executor: drop_all(executor.connection),
        TransactionMode.INSTALL,
        needs_sqlalchemy=True,
    )
