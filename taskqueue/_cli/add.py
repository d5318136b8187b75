"""`taskqueue add`."""

import json
import re
import sys
from datetime import datetime, timedelta
from typing import Any

import click

from taskqueue._cli.options import environment_option, explicit_option, task_options, with_queue
from taskqueue._cli.output import print_stderr
from taskqueue._cli.value_types import DURATION, TIME
from taskqueue._model.errors import InvalidTask
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime


def _parse_task_ids(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> list[int] | None:
    """Parse each comma-separated list. An empty item is an error: a shell variable may be unset."""
    texts = [text.strip() for value in values for text in value.split(",")]
    for text in texts:
        if not re.fullmatch(r"[0-9]{1,19}", text):
            raise click.BadParameter(f"{text[:80]!r} is not a task id.")
    return [*map(int, texts)] or None


@click.command()
@click.argument("name")
@click.argument("payload", metavar="[JSON]", required=False)
@with_queue
@environment_option("--at", type=TIME, help="Earliest start time, in ISO 8601 with a time zone.")
@environment_option("--in", "delay", type=DURATION, help="Delay before the task is due.")
@environment_option(
    "--expires-at", type=TIME, help="Expire the task if it has not started by this time."
)
@environment_option(
    "--expires-in",
    type=DURATION,
    help="Expire the task if it has not started within this duration.",
)
@task_options
@explicit_option(
    "--on-duplicate",
    type=click.Choice(["keep", "replace"]),
    help="With --unique-key: keep or replace the pending task's payload and time.",
)
@explicit_option(
    "--max-delay",
    type=DURATION,
    help="With --on-duplicate replace: maximum delay after the first add.",
)
@explicit_option("--idempotency-key", help="Add nothing if a task with this name and key exists.")
@explicit_option(
    "--depends-on",
    metavar="ID",
    multiple=True,
    callback=_parse_task_ids,
    help="Wait until this task has completed. Repeatable, or comma-separated.",
)
@explicit_option(
    "--on-dependency-failure",
    type=click.Choice(["cancel", "run"]),
    help="With --depends-on: cancel the task (the default), or run it once all have finished.",
)
@explicit_option("--metadata", metavar="JSON", help="An object to store beside the payload.")
def add(
    queue: TaskQueue,
    name: str,
    payload: str | None,
    at: datetime | None,
    delay: float | None,
    expires_at: datetime | None,
    expires_in: float | None,
    **options: Any,
) -> None:
    """Add a task, and print its id.

    JSON is the payload: an object, or - to read one from standard input.
    """
    if options["on_dependency_failure"] and not options["depends_on"]:
        raise click.UsageError("--on-dependency-failure requires --depends-on.")
    options["metadata"] = read_payload(options["metadata"], "metadata")
    scheduled_at = _select_time("--at", at, "--in", delay)
    expiration = _select_time("--expires-at", expires_at, "--expires-in", expires_in)
    task_id = queue.add_task(name, read_payload(payload), scheduled_at, expiration, **options)
    click.echo(task_id)
    if options["depends_on"] and (task := queue.get_task(task_id)) and task.status == "cancelled":
        print_stderr(f"Warning: task {task_id} is cancelled. {task.error or ''}".rstrip())
    warn_if_unhandled(queue, name)


def warn_if_unhandled(queue: TaskQueue, name: str) -> None:
    """Warn if no handler is named `name`. Another program may have one, so it is not an error."""
    handlers = get_runtime(queue).registry.handlers
    if handlers and name not in handlers:
        print_stderr(f"Warning: no handler here is named {name!r}, so its tasks will wait.")


def read_payload(text: str | None, subject: str = "payload") -> object:
    if text is None:
        return None
    try:
        return json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise InvalidTask(
            f"The {subject} is not JSON: {error}. Quote it for your shell, as in '{{\"id\": 7}}'."
        ) from None


def _select_time(
    at_option: str, at: datetime | None, in_option: str, seconds: float | None
) -> datetime | timedelta | None:
    if at is not None and seconds is not None:
        raise click.UsageError(f"Pass {at_option} or {in_option}, not both.")
    return at if seconds is None else timedelta(seconds=seconds)
