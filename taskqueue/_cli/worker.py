"""A worker's options, and starting a supervisor with them."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import click

from taskqueue._cli import child
from taskqueue._cli.locator import QueueLocator
from taskqueue._cli.log_setup import configure_logging
from taskqueue._cli.options import combine_options, environment_option
from taskqueue._cli.output import format_command
from taskqueue._cli.value_types import AGE, DURATION, SIZE
from taskqueue._model.errors import InvalidSetting, NotFound, WorkerError
from taskqueue._model.text import validate_label
lazy from taskqueue._cli.progress import show_task_progress
lazy from taskqueue._cli.tasks import get_existing_task
lazy from taskqueue._cli.worker_types import warn_about_unused_types
lazy from taskqueue._cli.workflows import find_workflow, format_failure_hint, report_wait
lazy from taskqueue._model.task import Summary, Task
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime
lazy from taskqueue._worker.bootstrap import run_supervised
lazy from taskqueue._worker.config import RunnerConfig, SupervisorConfig

_MIN_POLL_SECONDS = 0.001


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """The parsed options of `process` and `work`, with their defaults. Durations are seconds."""

    types: tuple[str, ...] = ()
    processes: int = 1
    concurrency: int = 1
    timeout: float | None = None
    grace: float = 8
    max_tasks: int | None = None
    max_memory: int | None = None  # Bytes.
    poll: float | None = None
    no_schedules: bool = False
    keep: float | None = None
    verbose: bool = False
    log_format: str = "text"
    limit: int | None = None
    max_time: float | None = None
    task_id: int | None = None  # Run only this task, with no schedules and no pruning.
    in_process: bool = False  # Without a supervisor and without timeouts.
    run_forever: bool = False


worker_options = combine_options(
    environment_option(
        "--type", "types", multiple=True, help="Run only tasks of this type. Repeatable."
    ),
    environment_option(
        "--processes",
        type=click.IntRange(1, 256),
        default=WorkerOptions.processes,
        show_default=True,
        help="Number of worker processes.",
    ),
    environment_option(
        "--concurrency",
        type=click.IntRange(min=1),
        default=WorkerOptions.concurrency,
        show_default=True,
        help="Number of concurrent tasks in each process.",
    ),
    environment_option(
        "--timeout", type=DURATION, help="Override the queue's default timeout. 0 disables it."
    ),
    environment_option(
        "--grace",
        type=DURATION,
        default=f"{WorkerOptions.grace}s",
        show_default=True,
        help="Time to wait for running tasks at shutdown.",
    ),
    environment_option(
        "--max-tasks",
        type=click.IntRange(min=1),
        help="Replace a worker process after this many attempts.",
    ),
    environment_option(
        "--max-memory",
        type=SIZE,
        help="Replace a worker process between tasks above this memory use, such as 500M.",
    ),
    environment_option(
        "--poll",
        type=DURATION,
        show_default="depends on the database",
        help="Polling interval when no task is ready.",
    ),
    environment_option("--no-schedules", is_flag=True, help="Do not fire schedules."),
    environment_option("--keep", type=AGE, help="Delete finished tasks older than this."),
    environment_option(
        "--lock", "lock_path", metavar="FILE", help="Exit if another process holds this lock file."
    ),
    environment_option("-v", "--verbose", is_flag=True, help="Log every task."),
    environment_option(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        default=WorkerOptions.log_format,
        show_default=True,
        help="Write each log record as text, or as a line of JSON.",
    ),
)


def run_worker(queue: TaskQueue, locator: QueueLocator, options: WorkerOptions) -> Summary:
    """Run tasks. Raises `WorkerError` if the task of `options.task_id` can't run."""
    configure_logging(options.verbose)
    if (task_id := options.task_id) is None:
        return _run_in_children(queue, locator, options)
    get_runnable_task(queue, task_id)
    if options.in_process:
        summary = _run_in_process(queue, options)
    else:
        summary = _run_in_children(queue, locator, options)
    if not (summary.processed or summary.expired or summary.failed):
        raise WorkerError(
            f"Task {task_id} was not run: another worker holds it or its lock key, "
            f"or one of its limits has no free permit. See {format_command(queue, 'limit list')}."
        )
    report_wait(queue, task_id)
    return summary


def _run_in_children(queue: TaskQueue, locator: QueueLocator, options: WorkerOptions) -> Summary:
    """Run tasks in child processes, with this process as their supervisor."""
    runtime, task_id = get_runtime(queue), options.task_id
    runner_config = replace(build_runner_config(queue, options), max_memory=options.max_memory)
    is_interactive = sys.stderr.isatty()
    maintenance_jobs: dict[str, Callable[[], float]] = {}
    if task_id is None:
        if options.types:
            throttle = not (options.run_forever or is_interactive)
            warn_about_unused_types(queue, options.types, throttle=throttle)
        if not options.no_schedules:
            maintenance_jobs["scheduler"] = runtime.scheduler.poll_once
        if options.keep is not None:
            maintenance_jobs["pruning"] = partial(runtime.prune_batch, options.keep)
    supervisor_config = SupervisorConfig(
        child.build_command(locator),
        child.LoaderConfig(
            locator, options.timeout, options.verbose, options.log_format, options.grace
        ),
        options.processes,
        options.grace,
        options.max_tasks,
        options.run_forever,
    )

    with contextlib.ExitStack() as stack:
        on_progress = None
        if is_interactive and not (options.run_forever or options.verbose or task_id):
            on_progress = stack.enter_context(show_task_progress(runtime.store, runner_config))
        summary = run_supervised(
            runtime.store,
            runtime.registry,
            runner_config,
            supervisor_config,
            maintenance_jobs,
            on_progress,
        )
        if on_progress and summary.processed:
            on_progress(summary)
    return summary


def _run_in_process(queue: TaskQueue, options: WorkerOptions) -> Summary:
    config = replace(build_runner_config(queue, options), concurrency=1, ignores_timeouts=True)
    return get_runtime(queue).run_in_process(config)


def build_runner_config(queue: TaskQueue, options: WorkerOptions) -> RunnerConfig:
    """Validate `options`. An invalid value raises `click.UsageError`."""
    try:
        types = [validate_label("type", task_type, InvalidSetting) for task_type in options.types]
        return get_runtime(queue).build_runner_config(
            limit=options.limit,
            only_type=types or None,
            concurrency=options.concurrency,
            max_time=options.max_time or None,
            poll_interval=options.poll and max(options.poll, _MIN_POLL_SECONDS),
            task_id=options.task_id,
        )
    except InvalidSetting as error:
        raise click.UsageError(f"--{error}") from None


def get_runnable_task(queue: TaskQueue, task_id: int) -> Task:
    """Return the task. Raise unless it is pending, unexpired and unblocked, and has a handler."""
    task = get_existing_task(queue, task_id)
    workflow = find_workflow(queue, task_id)
    if task.status != "pending":
        retry_command = format_command(queue, f"retry {task_id}")
        retry_hint = format_failure_hint(queue, workflow) or f"Run {retry_command} first."
        hint = "" if task.status == "running" else f" {retry_hint}"
        raise WorkerError(f"Task {task_id} is {task.status}, not pending.{hint}")
    if workflow.dependencies.unfinished_count or workflow.subtasks.unfinished_count:
        raise WorkerError(f"Task {task_id} can't start: it waits for {workflow.waiting_for}.")
    if task.expires_at and task.expires_at <= get_runtime(queue).get_now():
        raise WorkerError(
            f"Task {task_id} is past its expires_at, so it can't start. Add a new one."
        )
    require_handler(queue, task.name)
    return task


def require_handler(queue: TaskQueue, task_name: str) -> None:
    if task_name not in get_runtime(queue).registry.handlers:
        raise NotFound(f"No handler is named {task_name!r}. Pass its module with -m.")
