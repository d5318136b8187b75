"""`taskqueue wait`."""

import json

import click

from taskqueue._cli.options import environment_option, json_option, with_queue
from taskqueue._cli.output import format_cell, print_json, print_stdout
from taskqueue._cli.value_types import DURATION
lazy from taskqueue._queue import TaskQueue


@click.command("wait")
@click.argument("task_id", metavar="ID", type=int)
@with_queue
@environment_option(
    "--timeout",
    envvar="TASKQUEUE_WAIT_TIMEOUT",  # TASKQUEUE_TIMEOUT configures a worker.
    type=DURATION,
    help="Maximum time to wait. 0 checks once. By default there is no limit.",
)
@json_option
def wait_for_task(queue: TaskQueue, task_id: int, timeout: float | None, as_json: bool) -> None:
    """Wait until a task finishes, and print its outcome.

    The exit code is 0 if it completed. It is 1 if it failed, expired, was cancelled or does not
    exist, or if the timeout expired.
    """
    task = queue.wait_for_task(task_id, timeout)
    if as_json:
        print_json(task)
    else:
        verb = "was cancelled" if task.status == "cancelled" else task.status
        error_suffix = f": {format_cell(task.error)}" if task.error else "."
        print_stdout(f"Task {task.id} {verb}{error_suffix}")
        if task.status == "completed" and task.result is not None:
            print_stdout(json.dumps(task.result, indent=2, ensure_ascii=False))
    if task.status != "completed":
        raise click.exceptions.Exit(1)
