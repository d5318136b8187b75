"""`process --dry-run`: listing what a worker would run."""

from dataclasses import replace

from taskqueue._cli.output import print_stdout
from taskqueue._cli.worker import WorkerOptions, build_runner_config, get_runnable_task
from taskqueue._model.options import MAX_INTEGER
lazy from taskqueue._cli.worker_types import warn_about_unused_types
lazy from taskqueue._model.task import Task
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime
lazy from taskqueue._store.manual import get_due_tasks

_DEFAULT_LIMIT = 100


def print_dry_run(queue: TaskQueue, options: WorkerOptions) -> None:
    if options.task_id is not None:
        _print_task(queue, get_runnable_task(queue, options.task_id))
        return
    _print_due_tasks(queue, options.types, options.limit)
    if not options.no_schedules:
        for state in get_runtime(queue).scheduler.find_due_schedules():
            print_stdout(f"Schedule {state.schedule.name!r} is due.")


def _print_due_tasks(queue: TaskQueue, types: tuple[str, ...], limit: int | None) -> None:
    config = build_runner_config(queue, WorkerOptions(types=types, limit=limit))
    selection = replace(config.selection, names=None)  # Also list tasks that have no handler.
    if types:
        warn_about_unused_types(queue, types, throttle=False)
    max_count = _DEFAULT_LIMIT if limit is None else limit
    tasks, _ = get_due_tasks(
        get_runtime(queue).store, selection, min(max_count + 1, MAX_INTEGER), expire=False
    )
    for task in tasks[:max_count]:
        _print_task(queue, task)
    if limit is None and len(tasks) > max_count:
        print_stdout("More tasks are due. Pass --limit to list them.")
    if not tasks:
        print_stdout("No task is due.")


def _print_task(queue: TaskQueue, task: Task) -> None:
    line = f"Task {task.id} {task.name!r} (type {task.type!r}, attempt {task.attempts + 1})"
    if task.name not in get_runtime(queue).registry.handlers:
        line += ": would wait, with no handler here"
    print_stdout(line)
