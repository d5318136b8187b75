"""`taskqueue schedule` and its commands."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from taskqueue._cli.add import read_payload, warn_if_unhandled
from taskqueue._cli.locator import QueueLocator
from taskqueue._cli.options import (
    environment_option,
    explicit_option,
    json_option,
    task_options,
    with_locator,
    with_queue,
)
from taskqueue._cli.output import format_cell, print_json, print_stderr, print_stdout, print_table
from taskqueue._cli.schedule_output import (
    build_schedule_document,
    build_schedule_row,
    get_next_run_or_reason,
    warn_about_undeclared_schedules,
)
from taskqueue._cli.value_types import DURATION, TIME
from taskqueue._model.errors import InvalidSchedule
lazy from taskqueue._cli.schedule_file import build_schedule, read_schedules
lazy from taskqueue._cli.worker import WorkerOptions, require_handler, run_worker
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime
lazy from taskqueue.admin import TaskFilter
lazy from taskqueue.schedules import Schedule, ScheduleState
lazy from taskqueue.schedules._cron_evaluator import CronEvaluator
lazy from taskqueue.schedules._inspection import read_summaries
lazy from taskqueue.schedules._scheduler import CLAIM_DELAY

_timezone_option = environment_option("--timezone", show_default="UTC", help="IANA time zone.")


@click.group()
def schedule() -> None:
    """List and edit schedules."""


@schedule.command("list")
@with_queue
@json_option
def list_(queue: TaskQueue, as_json: bool) -> None:
    """List the schedules, with times in each schedule's time zone."""
    states, summaries = queue.schedules.all(), read_summaries(get_runtime(queue).scheduler)
    rows = [build_schedule_row(state) for state in states] + [
        (each.row.name, None, None, "invalid", None, each.last_status, each.row.source)
        for each in summaries
        if each.error
    ]
    if as_json:
        print_json([build_schedule_document(state) for state in states])
    elif rows:
        print_table(("NAME", "CRON", "ZONE", "NEXT RUN", "LAST RUN", "OUTCOME", "SOURCE"), rows)
    else:
        print_stdout("There are no schedules.")
    for summary in summaries:
        name = summary.row.name
        if not summary.is_stored:
            print_stderr(f"The module declares {name!r}, which is stored when a worker starts.")
        elif summary.overdue_reason:
            print_stderr(f"{name!r} is overdue. {summary.overdue_reason}")
    warn_about_undeclared_schedules(queue, states)


@schedule.command()
@click.argument("name")
@click.argument("cron")
@click.argument("payload", metavar="[JSON]", required=False)
@with_queue
@environment_option("--task", show_default="NAME", help="Task name.")
@_timezone_option
@environment_option("--description", default="", help="Description of the schedule.")
@environment_option("--disabled", is_flag=True, help="Store the schedule, but do not fire it.")
@environment_option(
    "--catch-up", is_flag=True, help="Run every missed occurrence, not only the latest."
)
@environment_option(
    "--allow-overlap", is_flag=True, help="Fire even while the last task is unfinished."
)
@environment_option(
    "--start-at", type=TIME, help="Do not fire before this ISO 8601 time, which has a time zone."
)
@environment_option(
    "--expires-after",
    type=DURATION,
    help="Expire a task that has not started this long after its occurrence.",
)
@task_options
def add(queue: TaskQueue, name: str, payload: str | None, disabled: bool, **values: Any) -> None:
    """Add a schedule, or replace the one with this name.

    JSON is the payload: an object, or - to read one from standard input.
    """
    new_schedule = build_schedule(
        name, payload=read_payload(payload), enabled=not disabled, **values
    )
    existing = None
    with suppress(InvalidSchedule):  # An invalid row is repaired by replacing it.
        existing = queue.schedules.get(name)
    queue.schedules.add(new_schedule)
    _print_next_run(queue, "Saved", name)
    warn_if_unhandled(queue, new_schedule.task.name)
    if existing and existing.source:
        print_stderr(
            f"Warning: it replaced the one from {existing.source!r}, whose syncs will now "
            "report a conflict. Remove it from that source, or delete this one to restore it."
        )


@schedule.command()
@click.argument("name")
@with_queue
def delete(queue: TaskQueue, name: str) -> None:
    """Delete a schedule, and keep its tasks. A sync of its source restores it."""
    queue.schedules.delete(name)
    print_stdout(f"Deleted {name!r}.")


@schedule.command()
@click.argument("name", required=False)
@with_queue
@explicit_option("--all", "select_all", is_flag=True, help="Pause every schedule of the app.")
def pause(queue: TaskQueue, name: str | None, select_all: bool) -> None:
    """Stop firing a schedule."""
    _require_name_or_all(name, select_all)
    schedules = queue.schedules
    if name is None:
        get_runtime(queue).scheduler.sync_declarations()
        summaries = read_summaries(get_runtime(queue).scheduler)
        names = [each.row.name for each in summaries if each.is_stored and not each.row.paused]
    else:
        names = [name]
    for schedule_name in names:
        schedules.pause(schedule_name)
        print_stdout(f"Paused {schedule_name!r}.")


@schedule.command()
@click.argument("name")
@with_queue
def resume(queue: TaskQueue, name: str) -> None:
    """Resume a paused schedule from the current time."""
    queue.schedules.resume(name)
    _print_next_run(queue, "Resumed", name)


@schedule.command()
@click.argument("name", required=False)
@with_locator
@explicit_option(
    "--all",
    "select_all",
    is_flag=True,
    help="Trigger every schedule that is not paused or disabled.",
)
@environment_option(
    "--now", is_flag=True, help="Run the task in this command, and print its outcome."
)
def trigger(locator: QueueLocator, name: str | None, select_all: bool, now: bool) -> None:
    """Add a schedule's task now, and print the task's id."""
    _require_name_or_all(name, select_all)
    with locator.open_queue() as queue:
        scheduler = get_runtime(queue).scheduler
        scheduler.sync_declarations()
        if name is None:
            selected_schedules = [
                state.schedule
                for state in queue.schedules.all()
                if state.next_run_at and not scheduler.is_undeclared(state)
            ]
        else:
            selected_schedules = [_get_existing_schedule(queue, name).schedule]
        for each in selected_schedules if now else ():
            require_handler(queue, each.task.name)
        for each in selected_schedules:
            task_id = scheduler.trigger(each.name, CLAIM_DELAY if now else None)
            if now:
                run_worker(queue, locator, WorkerOptions(task_id=task_id))
                print_stdout(f"Task {task_id} of {each.name!r} {_format_outcome(queue, task_id)}")
            else:
                print_stdout(f"{task_id}\t{format_cell(each.name)}" if select_all else str(task_id))
                warn_if_unhandled(queue, each.task.name)


@schedule.command()
@click.argument("name")
@with_queue
@explicit_option(
    "--limit",
    type=click.IntRange(min=1),
    default=20,
    show_default=True,
    help="Maximum number of tasks.",
)
@json_option
def history(queue: TaskQueue, name: str, limit: int, as_json: bool) -> None:
    """List a schedule's tasks, newest first."""
    tasks = queue.admin.find(TaskFilter(schedule=name), limit=limit)
    scheduler = get_runtime(queue).scheduler
    if not tasks and not read_summaries(scheduler, name):
        raise scheduler.build_not_found_error(name)
    if as_json:
        print_json(tasks)
    elif tasks:
        print_table(
            ("ID", "OCCURRENCE", "STATUS", "ATTEMPTS", "FINISHED", "ERROR"),
            (
                (
                    task.id,
                    task.scheduled_for,
                    task.status,
                    task.attempts,
                    task.finished_at,
                    task.error and task.error[:80],
                )
                for task in tasks
            ),
        )
    else:
        print_stdout(f"The table holds no task of {name!r}.")


@schedule.command()
@click.argument("file", type=click.Path(path_type=Path))
@with_queue
@explicit_option(
    "--source",
    "explicit_source",
    show_default="file:<file name>",
    help="The source that owns these schedules.",
)
@environment_option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
def sync(queue: TaskQueue, file: Path, explicit_source: str | None, dry_run: bool) -> None:
    """Atomically synchronize the stored schedules with a TOML file."""
    source = f"file:{file.name}" if explicit_source is None else explicit_source
    schedules = read_schedules(file)
    if explicit_source is None:
        _reject_unrelated_file(queue, file, schedules, source)
    report = queue.schedules.sync(schedules, source=source, dry_run=dry_run)
    for past_tense, dry_run_text, names in (
        ("Added", "Would add", report.added),
        ("Changed", "Would change", report.changed),
        ("Removed", "Would remove", report.removed),
    ):
        for name in names:
            print_stdout(f"{dry_run_text if dry_run else past_tense} {name!r}.")
    if not report:
        print_stdout("Nothing to change.")
    for task_name in sorted({schedule.task.name for schedule in schedules}):
        warn_if_unhandled(queue, task_name)


@schedule.command("next")
@click.argument("cron")
@_timezone_option
@environment_option(
    "--after",
    type=TIME,
    show_default="now",
    help="Start after this ISO 8601 time, which has a time zone.",
)
@environment_option(
    "--count",
    type=click.IntRange(1, 10_000),
    default=5,
    show_default=True,
    help="Number of occurrences.",
)
@json_option
def next_(
    cron: str, timezone: str | None, after: datetime | None, count: int, as_json: bool
) -> None:
    """Print the next occurrences of a cron expression. It needs no database."""
    evaluator, occurrence = CronEvaluator(cron, timezone), after or datetime.now(UTC)
    occurrences = [occurrence := evaluator.find_next(occurrence) for _ in range(count)]
    if as_json:
        print_json(occurrences)
    else:
        print_stdout(
            "\n".join(f"{occurrence:%a} {format_cell(occurrence)}" for occurrence in occurrences)
        )


def _require_name_or_all(name: str | None, select_all: bool) -> None:
    if select_all == (name is not None):
        raise click.UsageError("Pass either a schedule name or --all.")


def _reject_unrelated_file(
    queue: TaskQueue, file: Path, schedules: list[Schedule], source: str
) -> None:
    """Reject a sync that would replace the schedules of another program's file of the same name."""
    stored = [state.schedule for state in queue.schedules.all() if state.source == source]
    names = {schedule.name for schedule in schedules}
    task_names = {
        *(schedule.task.name for schedule in schedules),
        *get_runtime(queue).registry.handlers,
    }
    is_related = any(
        existing.name in names or existing.task.name in task_names for existing in stored
    )
    if schedules and stored and not is_related:
        raise InvalidSchedule(
            f"Nothing was synced from {file}. It shares no schedule or task name with those stored "
            f"from {source!r}, such as {stored[0].name!r}, and would remove them all. Pass a new "
            f"--source NAME to keep them, or --source {source!r} to replace them."
        )


def _get_existing_schedule(queue: TaskQueue, name: str) -> ScheduleState:
    if state := queue.schedules.get(name):
        return state
    raise get_runtime(queue).scheduler.build_not_found_error(name)


def _format_outcome(queue: TaskQueue, task_id: int) -> str:
    task = queue.get_task(task_id)
    if task is None or task.status == "completed":
        return f"completed: {task.result!r}" if task and task.result is not None else "completed."
    is_pending = task.status == "pending"
    status = f"will run again at {format_cell(task.scheduled_at)}" if is_pending else task.status
    return f"{status}: {task.error}" if task.error else f"{status}."


def _print_next_run(queue: TaskQueue, past_tense: str, name: str) -> None:
    state = _get_existing_schedule(queue, name)
    next_run = format_cell(get_next_run_or_reason(state))
    print_stdout(
        f"{past_tense} {name!r}. "
        + (f"Its next run is {next_run}." if state.next_run_at else f"It is {next_run}.")
    )
