"""`taskqueue signal`, and the text about workflows that other commands print."""

import json
from collections.abc import Iterable, Sequence

import click

from taskqueue._cli.add import read_payload
from taskqueue._cli.options import with_queue
from taskqueue._cli.output import (
    format_cell,
    format_command,
    print_stderr,
    print_stdout,
    truncate_text,
)
from taskqueue._model.errors import NotFound
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue.admin import RelatedTask, Workflow

_MAX_VALUE_WIDTH = 80


@click.command("signal")
@click.argument("task_id", metavar="ID", type=int)
@click.argument("name")
@click.argument("payload", metavar="[JSON]", required=False)
@with_queue
def send_signal(queue: TaskQueue, task_id: int, name: str, payload: str | None) -> None:
    """Send a signal to a task's wait_for_signal(NAME).

    JSON is the payload: any value, or - to read one from standard input. A task keeps the first
    signal with each name, even if it is not waiting yet.
    """
    is_stored = queue.send_signal(task_id, name, read_payload(payload))
    task = queue.get_task(task_id)
    if not is_stored:
        is_completed = task is None or task.status == "completed"
        reason = "has completed" if is_completed else "already has a signal with this name"
        raise click.ClickException(f"The signal {name!r} was not sent: task {task_id} {reason}.")
    print_stdout(f"Sent signal {name!r} to task {task_id}.")
    if task and task.status in ("failed", "expired", "cancelled"):
        print_stderr(f"Task {task_id} is {task.status}. It gets the signal if it is retried.")
    else:
        report_wait(queue, task_id)


def report_wait(queue: TaskQueue, task_id: int) -> None:
    """Print what the task waits for, if anything."""
    if waiting_for := find_workflow(queue, task_id).waiting_for:
        print_stderr(f"Task {task_id} waits for {waiting_for}.")


def find_workflow(queue: TaskQueue, task_id: int) -> Workflow:
    """Return an empty `Workflow` if the task has been deleted since the caller read it."""
    try:
        return queue.admin.get_workflow(task_id)
    except NotFound:
        return Workflow()


def format_failure_hint(queue: TaskQueue, workflow: Workflow) -> str | None:
    """Say what to retry in place of a task that has a failed dependency."""
    if cause := workflow.failure_cause:
        return (
            f"It depends on task {cause.id} {cause.name!r}, which is {cause.status}. "
            f"Run {format_command(queue, f'retry {cause.id}')}."
        )
    if workflow.failed_dependency_count:
        return (
            "A task that it depends on was deleted or has failed. "
            "Retry that task, or add a new one if it was deleted."
        )
    return None


def print_workflow(workflow: Workflow) -> None:
    step_lines = (
        f"{format_cell(step.created_at)} {step.kind} {step.name!r}: {step.state}"
        + (f", deadline {format_cell(step.deadline)}" if step.deadline else "")
        + _format_value("result", step.result, step.is_result_omitted)
        for step in workflow.steps
    )
    step_count, listed_count = workflow.step_count, len(workflow.steps)
    summary = f"the last {listed_count} of " if listed_count < step_count else ""
    _print_section(f"Steps: {summary}{step_count:,}", step_count, step_lines)
    signal_lines = (
        f"{format_cell(signal.sent_at)} {signal.name!r}"
        + _format_value("payload", signal.payload, signal.is_payload_omitted)
        for signal in workflow.signals
    )
    _print_section(f"Signals: {workflow.signal_count}", workflow.signal_count.value, signal_lines)
    for label, group in (("Dependencies", workflow.dependencies), ("Subtasks", workflow.subtasks)):
        heading = f"{label}: {group.finished_count:,} of {group.count:,} finished"
        _print_tasks(heading, group.count, group.tasks)
    if workflow.parent:
        _print_tasks("Parent", 1, [workflow.parent])
    dependent_count = workflow.dependent_count
    _print_tasks(f"Dependents: {dependent_count}", dependent_count.value, workflow.dependents)


def _print_tasks(heading: str, count: int, tasks: Sequence[RelatedTask]) -> None:
    lines = [f"{task.id} {task.name!r}: {task.status}" for task in tasks]
    _print_section(heading, count, [*lines, "..."] if 0 < len(tasks) < count else lines)


def _print_section(heading: str, count: int, lines: Iterable[str]) -> None:
    if count:
        print_stdout("\n  ".join((f"\n{heading}", *lines)))


def _format_value(label: str, value: object, is_omitted: bool) -> str:
    if value is None:
        return f", {label} too large to show" if is_omitted else ""
    return f", {label} {truncate_text(json.dumps(value, ensure_ascii=False), _MAX_VALUE_WIDTH)}"
