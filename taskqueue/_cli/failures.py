"""`taskqueue failures`."""

import shlex
from typing import Any

import click

from taskqueue._cli.options import explicit_option, json_option, with_queue
from taskqueue._cli.output import print_json, print_stderr, print_table
from taskqueue._cli.value_types import TIME_OR_AGE
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue.admin import FailureGroup
lazy from taskqueue.admin._failures import MAX_GROUPED_COUNT

_HEADINGS = ("NAME", "EXCEPTION", "TASKS", "FIRST", "LAST", "SAMPLE ID", "SAMPLE ERROR")
_MAX_ERROR_WIDTH = 80


@click.command()
@with_queue
@explicit_option("--since", type=TIME_OR_AGE, help="Only failures since this time or age.")
@explicit_option("--until", type=TIME_OR_AGE, help="Only failures before this time or age.")
@json_option
def failures(queue: TaskQueue, as_json: bool, **period: Any) -> None:
    """Group failed tasks by handler and exception."""
    groups = queue.admin.get_failures(**period)
    if as_json:
        print_json(groups)
    elif groups:
        print_table(_HEADINGS, map(_build_group_row, groups))
        options = shlex.join(["--name", groups[0].name, "--exception", groups[0].exception])
        print_stderr(f"To retry a group, pass it to `retry`: --status failed {options}")
    else:
        print_stderr("No failed tasks.")
    if groups and groups[0].count.capped:
        oldest_time = min(group.first_failed_at for group in groups)
        print_stderr(
            f"These are the latest {MAX_GROUPED_COUNT:,} failures. "
            f"For older ones, add --until {oldest_time.isoformat()}."
        )


def _build_group_row(group: FailureGroup) -> tuple[object, ...]:
    return (
        group.name,
        group.exception,
        group.count,
        group.first_failed_at,
        group.last_failed_at,
        group.sample_task_id,
        group.sample_error[:_MAX_ERROR_WIDTH],
    )
