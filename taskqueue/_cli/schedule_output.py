"""The rows, JSON documents and warnings that describe schedules."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from taskqueue._cli.output import print_stderr
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime
lazy from taskqueue.schedules import ScheduleState


def format_inactive_reason(state: ScheduleState) -> str:
    """Return why a schedule has no next run."""
    return "paused" if state.paused else "disabled"


def warn_about_undeclared_schedules(queue: TaskQueue, states: Iterable[ScheduleState]) -> None:
    """Warn about each decorated schedule that the queue's module does not declare."""
    for state in states:
        if get_runtime(queue).scheduler.is_undeclared(state):
            print_stderr(
                f"The module doesn't declare {state.schedule.name!r}, which fires only while a "
                "process that declares it runs. If it was removed from the code, delete it."
            )


def get_next_run_or_reason(state: ScheduleState) -> datetime | str:
    return _to_schedule_timezone(state, state.next_run_at) or format_inactive_reason(state)


def _to_schedule_timezone(state: ScheduleState, timestamp: datetime | None) -> datetime | None:
    zone = state.schedule.timezone
    return timestamp and timestamp.astimezone(UTC if zone == "UTC" else ZoneInfo(zone))


def build_schedule_row(state: ScheduleState) -> tuple[object, ...]:
    definition, last_run = state.schedule, _to_schedule_timezone(state, state.last_run_at)
    return (
        definition.name,
        definition.cron,
        definition.timezone,
        get_next_run_or_reason(state),
        last_run,
        state.last_status,
        state.source,
    )


def build_schedule_document(state: ScheduleState) -> dict[str, object]:
    """Return `state` as one flat object, with durations in seconds."""
    task = state.schedule.task
    document = vars(state.schedule) | {"task": task.name, "payload": task.payload or {}}
    document["options"] = task.options
    if isinstance(limit := state.schedule.expires_after, timedelta):
        document["expires_after"] = limit.total_seconds()
    return document | {key: getattr(state, key) for key in state.__slots__ if key != "schedule"}
