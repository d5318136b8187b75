"""`taskqueue list` and `taskqueue show`."""

import json
import logging
from dataclasses import asdict
from textwrap import indent
from typing import Any

import click

from taskqueue._cli.filters import build_filter, filter_options
from taskqueue._cli.options import environment_option, explicit_option, json_option, with_queue
from taskqueue._cli.output import (
    format_cell,
    format_progress,
    print_json,
    print_stderr,
    print_stdout,
    print_table,
    truncate_text,
)
from taskqueue._cli.workflows import find_workflow, format_failure_hint, print_workflow
from taskqueue._model.durations import format_duration
from taskqueue._model.errors import NotFound
lazy from taskqueue._model.task import Task
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue.admin import Attempt

_SEARCH_SECONDS = 0.2  # Keeps the command under one second, including process startup.
_UNLIMITED_SECONDS = 10**9
_MAX_ERROR_WIDTH = 60
_HEADINGS = ("ID", "NAME", "TYPE", "STATUS", "ATTEMPTS", "DUE OR FINISHED", "ERROR")


@click.command("list")
@with_queue
@filter_options
@explicit_option(
    "--limit",
    type=click.IntRange(1, 10**6),
    default=50,
    show_default=True,
    help="Maximum number of tasks.",
)
@explicit_option(
    "--before", type=click.IntRange(min=0), metavar="ID", help="List only tasks with a lower id."
)
@environment_option(
    "--exact", is_flag=True, help="Search until the page is full, with no time limit."
)
@json_option
def list_tasks(
    queue: TaskQueue, limit: int, before: int | None, exact: bool, as_json: bool, **fields: Any
) -> None:
    """List tasks, newest first."""
    max_time = _UNLIMITED_SECONDS if exact else _SEARCH_SECONDS
    page = queue.admin.search(build_filter(fields), limit, before, max_time=max_time)
    if as_json:
        print_json(page.tasks)
    elif page.tasks:
        print_table(_HEADINGS, map(_build_task_row, page.tasks))
    elif not page.stopped_early:
        print_stderr("No task matches.")
    if page.stopped_early:
        print_stderr(
            "The search stopped early, and older tasks may match. "
            f"Continue with --before {page.before_id}, or search them all with --exact."
        )
    elif page.before_id is not None:
        print_stderr(f"For the next page, add --before {page.before_id}.")


@click.command()
@click.argument("task_id", metavar="ID", type=int)
@with_queue
@json_option
def show(queue: TaskQueue, task_id: int, as_json: bool) -> None:
    """Show a task: why it waits, and its steps, related tasks, tracebacks and log lines."""
    task = get_existing_task(queue, task_id)
    attempts = queue.admin.history(task_id)
    workflow = find_workflow(queue, task_id)
    wait_reason = queue.admin.get_wait_reason(task_id)
    unreadable_payload = None if task.payload else queue.admin.get_unreadable_payload(task_id)
    fields = asdict(task)
    if as_json:
        details = {
            "unreadable_payload": unreadable_payload,
            "history": attempts,
            "workflow": workflow,
        }
        print_json({"wait_reason": wait_reason} | fields | details)
        return
    if wait_reason:
        print_stdout(f"{wait_reason}\n")
    blocks = {name: fields.pop(name) for name in ("payload", "metadata", "result", "error")}
    blocks["metadata"] = task.metadata or None
    fields["progress"] = format_progress(task.progress)
    if unreadable_payload is not None:
        blocks["payload"] = None
    for name, value in fields.items():
        if value is not None:
            print_stdout(f"{name.replace('_', ' '):<15}{format_cell(value)}")
    for name, value in blocks.items():
        if value is not None:
            text = value if name == "error" else json.dumps(value, indent=2, ensure_ascii=False)
            print_stdout(f"\n{name.capitalize()}\n{indent(text, '  ')}")
    if unreadable_payload is not None:
        print_stdout(f"\nPayload (not a JSON object)\n{indent(unreadable_payload, '  ')}")
    if task.status == "cancelled" and (hint := format_failure_hint(queue, workflow)):
        print_stdout(f"\n{hint}")
    print_workflow(workflow)
    for attempt in attempts:
        _print_attempt(attempt)


def get_existing_task(queue: TaskQueue, task_id: int) -> Task:
    task = queue.get_task(task_id)
    if task is None:
        raise NotFound(f"App {queue.app!r} has no task {task_id}. Check the id and the app.")
    return task


def _build_task_row(task: Task) -> tuple[object, ...]:
    error = task.error and truncate_text(task.error, _MAX_ERROR_WIDTH)
    timestamp = task.finished_at or task.scheduled_at
    return (task.id, task.name, task.type, task.status, task.attempts, timestamp, error)


def _print_attempt(attempt: Attempt) -> None:
    started_at, finished_at = attempt.started_at, attempt.finished_at
    details = [
        f"Attempt {attempt.number}: {attempt.outcome}",
        attempt.worker and f"on {format_cell(attempt.worker)}",
        started_at and f"started {format_cell(started_at)}",
        finished_at and f"finished {format_cell(finished_at)}",
        started_at
        and finished_at
        and f"took {format_duration((finished_at - started_at).total_seconds())}",
    ]
    print_stdout("\n" + ", ".join(detail for detail in details if detail))
    for entry in attempt.logs:
        level = logging.getLevelName(entry.level)
        print_stdout(f"  {format_cell(entry.logged_at)} {level} {format_cell(entry.message)}")
    if failure := attempt.traceback or attempt.error:
        print_stdout(indent(failure.rstrip(), "  "))
