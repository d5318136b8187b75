import dataclasses
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from taskqueue import InvalidSchedule, NewTask, Schedule
from taskqueue.schedules import _definition, _edits
from taskqueue.schedules._table import ScheduleRow

parse_time = datetime.fromisoformat
NOON = parse_time("2027-06-01T12:00Z")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def test_the_task_has_the_schedules_name_by_default():
    assert Schedule("tidy", "@daily").task == NewTask("tidy")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cron": "*/90 * * * *"}, "@every 90m"),
        ({"cron": "0 0 3 * * *"}, "six fields"),
        ({"cron": "0 0 30 2 *"}, "never comes"),
        ({"cron": "@reboot"}, "add_task"),
        ({"cron": "R * * * *"}, "random"),
        ({"cron": None}, "cron must be a string"),
        ({"timezone": "Europe/Pariss"}, "Europe/Paris'"),
        ({"task": NewTask("t", scheduled_at=NOON)}, "fixed scheduled_at"),
        ({"task": NewTask("t", expires_at=NOON)}, "expires_after"),
        ({"task": NewTask("t", {"x": float("nan")})}, "NaN"),
        ({"task": NewTask("")}, "name must be"),
        ({"task": "t"}, "NewTask"),
        ({"enabled": "no"}, "True or False"),
        ({"description": "a\0"}, "NUL"),
        ({"start_at": datetime(2030, 1, 1)}, "time zone"),
        ({"start_at": datetime.max.replace(tzinfo=UTC), "cron": "@yearly"}, "calendar"),
        ({"expires_after": 0}, "every run"),
        ({"expires_after": -1}, "not a duration"),
    ],
)
def test_error_names_the_schedule_and_the_cause(arguments, cause):
    with pytest.raises(InvalidSchedule, match=f"^Schedule 's': .*{cause}"):
        Schedule("s", **{"cron": "@daily", **arguments})


def test_next_runs_follow_the_zone_through_a_clock_change():
    schedule = Schedule("s", "30 2 * * *", timezone=ZoneInfo("Europe/Berlin"))
    assert [run.isoformat() for run in schedule.next_runs(parse_time("2027-10-30T12:00Z"), 2)] == [
        "2027-10-31T02:30:00+02:00",
        "2027-11-01T02:30:00+01:00",
    ]


def test_next_runs_begin_at_the_start():
    schedule = Schedule("s", "@every 7m", start_at=NOON)
    assert schedule.next_runs(NOON - DAY, 2) == [NOON, NOON + timedelta(minutes=7)]


@pytest.mark.parametrize("arguments", [(datetime(2030, 1, 1), 1), (NOON, -1), (NOON, 10**6)])
def test_next_runs_rejects_invalid_arguments(arguments):
    with pytest.raises(InvalidSchedule):
        Schedule("s", "@daily").next_runs(*arguments)


def test_a_schedule_keeps_its_own_copy_of_the_payload():
    payload = {"ids": [1]}
    schedule = Schedule("s", "@daily", NewTask("t", payload))
    payload["ids"].append(2)
    assert schedule.task.payload == {"ids": [1]}


def test_option_order_does_not_change_the_definition():
    one = Schedule("s", "@daily", NewTask("t", priority=1, timeout=5))
    other = Schedule("s", " @daily\t", NewTask("t", timeout=timedelta(seconds=5), priority=1))
    metadata = _definition.Metadata()
    assert _definition.encode_schedule(one, metadata) == _definition.encode_schedule(
        other, metadata
    )


NIGHTLY = Schedule("s", "0 3 * * *")
TOMORROW = parse_time("2027-06-02T03:00Z")


def build_row(schedule=NIGHTLY):
    return _edits.apply_definition(ScheduleRow.create_placeholder("s"), schedule, None, NOON)


def compute_next_run(row, now, **changes):
    return _edits.apply_definition(
        row, dataclasses.replace(NIGHTLY, **changes), None, now
    ).next_run_at


def test_changing_the_hour_at_noon_runs_nothing_before_tomorrow():
    assert compute_next_run(build_row(), NOON, cron="0 9 * * *") == parse_time("2027-06-02T09:00Z")


def test_another_zone_restarts_from_now():
    assert (
        compute_next_run(build_row(), TOMORROW + HOUR, timezone="Etc/GMT+5") == TOMORROW + 5 * HOUR
    )


def test_other_edits_keep_an_overdue_run():
    task = NewTask("other", {"a": 1})
    assert (
        compute_next_run(build_row(), NOON + 9 * DAY, task=task, description="x", catch_up=True)
        == TOMORROW
    )


def test_start_at_can_move_earlier_or_later():
    waiting = build_row(dataclasses.replace(NIGHTLY, start_at=NOON + 9 * DAY))
    assert waiting.next_run_at == TOMORROW + 9 * DAY
    assert compute_next_run(waiting, NOON, start_at=NOON + DAY) == TOMORROW + DAY
    assert compute_next_run(build_row(), NOON, start_at=NOON + 2 * DAY) == TOMORROW + 2 * DAY


def test_enabling_and_resuming_restart_from_now():
    old = dataclasses.replace(NIGHTLY, start_at=NOON - 9 * DAY)
    disabled = build_row(dataclasses.replace(old, enabled=False))
    assert disabled.next_run_at is None
    assert compute_next_run(disabled, NOON, start_at=old.start_at) == TOMORROW
    assert _edits.mark_resumed(_edits.mark_paused(build_row(old)), NOON).next_run_at == TOMORROW


def test_tombstone_retains_next_run_for_one_day():
    removed = _edits.mark_removed(build_row(), NOON)
    assert removed.next_run_at is None
    assert compute_next_run(removed, NOON + DAY) == TOMORROW
    assert compute_next_run(removed, NOON + DAY + HOUR) == TOMORROW + DAY


def test_clock_set_back_repeats_no_occurrence():
    fired = build_row()._replace(last_scheduled_for=TOMORROW)
    assert compute_next_run(fired, NOON, cron="0 * * * *") == TOMORROW + HOUR
