"""`taskqueue status`, `health`, `stats` and `metrics`."""

import contextlib
import time
from dataclasses import asdict
from typing import Any

import click

from taskqueue._cli.options import environment_option, json_option, with_queue
from taskqueue._cli.output import (
    format_cell,
    format_progress,
    print_json,
    print_stdout,
    print_table,
)
from taskqueue._cli.schedule_output import format_inactive_reason, warn_about_undeclared_schedules
from taskqueue._cli.value_types import DURATION
from taskqueue._model.durations import format_duration
from taskqueue._model.errors import DatabaseUnavailable
from taskqueue._model.task import STATUSES, Status
from taskqueue._model.text import format_percentage
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue.admin import Count, HandlerStatistics, Overview, Worker
lazy from taskqueue.schedules import ScheduleState

_REFRESH_SECONDS = 2.0

_exact_option = environment_option("--exact", is_flag=True, help="Count every task, with no limit.")


@click.command()
@with_queue
@environment_option("--watch", is_flag=True, help="Refresh every two seconds, until Ctrl-C.")
@_exact_option
@json_option
def status(queue: TaskQueue, watch: bool, exact: bool, as_json: bool) -> None:
    """Show counts, waiting times, workers and schedules."""
    if watch and as_json:
        raise click.UsageError("--json prints one document. Omit --watch.")
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch_status(queue, exact)
        return
    overview, schedules = queue.admin.overview(exact=exact), queue.schedules.all()
    if as_json:
        print_json(
            _build_overview_document(overview)
            | {"schedules": list(map(_build_schedule_document, schedules))}
        )
    else:
        _print_status(overview, schedules)
        warn_about_undeclared_schedules(queue, schedules)


@click.command()
@with_queue
@environment_option(
    "--max-age",
    type=DURATION,
    default="15m",
    show_default=True,
    help="Maximum time that a task or schedule may be overdue.",
)
@json_option
def health(queue: TaskQueue, max_age: float, as_json: bool) -> None:
    """Check the queue. If it is unhealthy, print the problems and exit with code 1."""
    result = queue.admin.health(max_age=max_age)
    if as_json:
        print_json(result)
    else:
        print_stdout("\n".join(result.problems) or "ok")
    if not result.ok:
        raise click.exceptions.Exit(1)


@click.command()
@with_queue
@environment_option(
    "--period",
    type=DURATION,
    default="1h",
    show_default=True,
    help="Include the runs that ended within this time, up to 90d.",
)
@json_option
def stats(queue: TaskQueue, period: float, as_json: bool) -> None:
    """Show each handler's runs, failure rate, duration and wait."""
    statistics = queue.admin.get_statistics(period)
    if as_json:
        print_json(statistics)
    elif statistics.handlers:
        time_headings = ("MEDIAN DURATION", "P95 DURATION", "MEDIAN WAIT", "P95 WAIT")
        print_table(
            ("HANDLER", "RUNS", "FAILURE RATE", *time_headings),
            map(_build_handler_row, statistics.handlers),
        )
    else:
        print_stdout(f"No run has ended since {format_cell(statistics.since)}.")


@click.command()
@with_queue
@_exact_option
@json_option
def metrics(queue: TaskQueue, exact: bool, as_json: bool) -> None:
    """Print metrics in Prometheus's text format."""
    if as_json:
        print_json(_build_overview_document(queue.admin.overview(exact=exact)))
    else:  # The format requires UTF-8 and line feeds on every platform.
        click.echo(queue.admin.metrics(exact=exact).encode(), nl=False)


def _watch_status(queue: TaskQueue, exact: bool) -> None:
    while True:
        try:
            overview, schedules = queue.admin.overview(exact=exact), queue.schedules.all()
        except DatabaseUnavailable as error:  # Keep refreshing during an outage.
            click.clear()
            print_stdout(str(error))
        else:
            click.clear()
            _print_status(overview, schedules)
        print_stdout()
        time.sleep(_REFRESH_SECONDS)


def _build_overview_document(overview: Overview) -> dict[str, Any]:
    """Convert counts to integers. `capped` lists the statuses whose counts are lower bounds."""

    def convert_counts(counts: dict[Status, Count]) -> dict[Status, int]:
        return {status: count.value for status, count in counts.items()}

    return asdict(overview) | {
        "counts": convert_counts(overview.counts),
        "capped": overview.capped_statuses,
        "types": [
            asdict(state) | {"counts": convert_counts(state.counts)} for state in overview.types
        ],
    }


def _build_schedule_document(state: ScheduleState) -> dict[str, object]:
    state_fields = ("paused", "next_run_at", "last_run_at", "last_status")
    definition = {name: getattr(state.schedule, name) for name in ("name", "cron", "enabled")}
    return definition | {name: getattr(state, name) for name in state_fields}


def _print_status(overview: Overview, schedules: list[ScheduleState]) -> None:
    print_stdout(f"App {overview.app!r} at {format_cell(overview.now)}\n")
    _print_counts(overview)
    print_stdout()
    if overview.workers:
        print_table(
            ("WORKER", "UP", "TASKS", "RUNNING"),
            [_build_worker_row(worker, overview) for worker in overview.workers],
        )
    else:
        print_stdout("No worker is running now.")
    for worker in overview.lapsed_workers:
        lease_age = format_duration((overview.now - worker.renewed_at).total_seconds())
        print_stdout(
            f"Worker {worker.name!r} has not renewed its lease for {lease_age}, "
            f"with {worker.running} task(s)."
        )
    if schedules:
        print_stdout()
        print_table(
            ("SCHEDULE", "CRON", "NEXT", "LAST", "LAST STATUS"), map(_build_schedule_row, schedules)
        )
    for other_app in overview.other_apps:
        print_stdout(
            f"\nApp {other_app.app!r} has had a task due for "
            f"{_format_age(other_app.oldest_due_age)}. "
            "If you meant that app, check --app, or app= in your module."
        )


def _print_counts(overview: Overview) -> None:
    if not overview.types:
        print_stdout("There are no tasks.")
        return
    rows = [
        (
            state.type,
            *(
                "?" if count.capped and not count.value else count
                for count in state.counts.values()
            ),
            "paused" if state.paused else _format_age(state.oldest_due_age),
        )
        for state in overview.types
    ]
    if len(rows) > 1:
        rows.append(("(all)", *overview.counts.values(), _format_age(overview.oldest_due_age)))
    print_table(("TYPE", *map(str.upper, STATUSES), "OLDEST DUE"), rows)
    if overview.capped_statuses:
        print_stdout("A count with + is a lower bound. Add --exact to count every task.")


def _build_worker_row(worker: Worker, overview: Overview) -> tuple[object, ...]:
    tasks = []
    for task in worker.tasks:
        details = [
            _format_age((overview.now - task.started_at).total_seconds()),
            format_progress(task.progress),
        ]
        tasks.append(f"{task.id} {task.name} ({', '.join(filter(None, details))})")
    if worker.running > len(tasks):
        tasks.append("...")
    uptime = _format_age((overview.now - worker.started_at).total_seconds())
    return worker.name, uptime, worker.running, ", ".join(tasks) or None


def _build_handler_row(handler: HandlerStatistics) -> tuple[object, ...]:
    times = handler.median_duration, handler.p95_duration, handler.median_wait, handler.p95_wait
    failure_rate = format_percentage(handler.failure_rate)
    return handler.name, handler.run_count, failure_rate, *map(_format_age, times)


def _build_schedule_row(state: ScheduleState) -> tuple[object, ...]:
    next_run = state.next_run_at or format_inactive_reason(state)
    return state.schedule.name, state.schedule.cron, next_run, state.last_run_at, state.last_status


def _format_age(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(max(seconds, 0))
