"""Run one task on a thread of the dashboard's process, without blocking the request."""

import threading
from dataclasses import replace

from flask import current_app

from taskqueue._logging import logger
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.admin import TaskSelection

_THREAD_NAME_PREFIX = "taskqueue-run-now-"
_MAX_CONCURRENT_RUNS = 4  # Limits the load on the web server.
# Lets a short task finish before the redirect, so that its page shows the outcome.
_JOIN_TIMEOUT_SECONDS = 0.5


def run_in_thread(queue: TaskQueue, task_id: int) -> bool:
    """Start the task on a new thread. Return False if it is left pending for a worker."""
    if not _can_run_here(queue, task_id):
        _release_to_workers(queue, task_id)
        return False
    runtime = get_runtime(queue)
    config = replace(runtime.build_runner_config(task_id=task_id), uses_calling_thread=False)

    def run_task() -> None:
        try:
            runtime.run_in_process(config)
            _release_to_workers(queue, task_id)  # A lock key or a limit may have blocked it.
        except Exception:
            logger.exception("The dashboard could not run task %d.", task_id)

    # Not a daemon thread, so that the task can finish during server shutdown.
    context = current_app.extensions["taskqueue_module_context"].copy()
    thread = threading.Thread(
        target=run_task, name=f"{_THREAD_NAME_PREFIX}{task_id}", daemon=False, context=context
    )
    thread.start()
    thread.join(_JOIN_TIMEOUT_SECONDS)
    return True


def _can_run_here(queue: TaskQueue, task_id: int) -> bool:
    task = queue.get_task(task_id)
    if task is None or task.name not in get_runtime(queue).registry.handlers:
        return False
    if task.type in queue.admin.paused_types():
        return False
    run_count = sum(each.name.startswith(_THREAD_NAME_PREFIX) for each in threading.enumerate())
    return run_count < _MAX_CONCURRENT_RUNS


def _release_to_workers(queue: TaskQueue, task_id: int) -> None:
    """End the `CLAIM_DELAY` of a task that has not started."""
    task = queue.get_task(task_id)
    if task and task.status == "pending" and task.started_at is None:
        queue.admin.retry(TaskSelection.from_tasks([task]))
