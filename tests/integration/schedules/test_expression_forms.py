"""Time zones inside an expression, zone names in any case, and days before the month's end."""

import calendar
from datetime import UTC, date, datetime, timedelta

import pytest

from taskqueue import InvalidSchedule, Schedule
from taskqueue.schedules._cron_evaluator import CronEvaluator

START = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "timezone", "cron"),
    [
        ("0 3 * * * Europe/Amsterdam", None, "0 3 * * *"),
        ("0 3 * * MON/2  europe/amsterdam", "Europe/Amsterdam", "0 3 * * MON/2"),
        ("CRON_TZ=Europe/Amsterdam 0 3 * * *", None, "0 3 * * *"),
        ("tz=Europe/Amsterdam @daily", None, "@daily"),
        ("@daily Europe/Amsterdam", None, "@daily"),
        ("@every 1h 30m Europe/Amsterdam", None, "@every 1h 30m"),
        ("0 3 * * *", "EUROPE/amsterdam", "0 3 * * *"),
    ],
)
def test_the_time_zone_is_normalized(text, timezone, cron):
    expected = Schedule("s", cron, timezone="Europe/Amsterdam")
    assert Schedule("s", text, timezone=timezone) == expected
    assert [CronEvaluator(text, timezone).find_next(START)] == expected.next_runs(START, 1)


@pytest.mark.parametrize(
    ("text", "timezone", "message"),
    [
        ("0 3 * * * Europe/Amsterdam", "Asia/Tokyo", "'Europe/Amsterdam'.*timezone='Asia/Tokyo'"),
        ("0 3 * * * Europe/Amsterdam", "UTC", "'Europe/Amsterdam'.*timezone='UTC'"),
        ("0 3 * * * UTC", "Asia/Tokyo", "'UTC'.*timezone='Asia/Tokyo'"),
        ("0 3 * * * Europe/Amsterdm", None, "such as 'Europe/Amsterdam'"),
        ("TZ=Asia/Tokyo 0 3 * * * Europe/Paris", None, "'Asia/Tokyo' and 'Europe/Paris'"),
        ("0 0 3 * * MON/2", "UTC", "six fields"),
        ("0 3 * * *", "LocalTime", "not a known time zone"),
        ("0 0 L-31 * *", "UTC", "L-1 to L-30"),
        ("0 0 L-29 2 *", "UTC", "never comes"),
    ],
)
def test_invalid_expression_or_time_zone_is_rejected(text, timezone, message):
    with pytest.raises(InvalidSchedule, match=message):
        Schedule("s", text, timezone=timezone)


@pytest.mark.parametrize("offset", [0, 1, 2, 27, 28, 29, 30])
def test_days_before_the_last_match_the_calendar(offset):
    months = [(year, month) for year in (2027, 2028) for month in range(1, 13)]
    expected = [
        datetime(year, month, day, hour, tzinfo=UTC)
        for year, month in months
        if (day := calendar.monthrange(year, month)[1] - offset) > 0
        for hour in (6, 18)
    ]
    cron = f"0 6,18 L-{offset} * *"
    assert Schedule("s", cron).next_runs(START, len(expected)) == expected
    evaluator = CronEvaluator(cron)
    assert [evaluator.find_latest(run - timedelta(minutes=1)) for run in expected[1:]] == (
        expected[:-1]
    )


def test_days_before_the_last_combine_with_other_days():
    runs = Schedule("s", "0 0 15,L-2,L 2 1#1").next_runs(START, 4)
    assert [run.date() for run in runs] == [date(2027, 2, day) for day in (1, 15, 26, 28)]
