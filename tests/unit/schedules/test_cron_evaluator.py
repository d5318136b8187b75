import calendar
import random
import subprocess
import sys
from bisect import bisect_right
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskqueue._model.errors import InvalidSchedule
from taskqueue.schedules._cron_evaluator import CronEvaluator

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
parse_time = datetime.fromisoformat


def format_runs(cron, after, count, zone="UTC"):
    evaluator, timestamp, occurrences = CronEvaluator(cron, zone), parse_time(after), []
    for _ in range(count):
        timestamp = evaluator.find_next(timestamp)
        occurrences.append(timestamp.isoformat(timespec="minutes"))
    return occurrences


@pytest.mark.parametrize(
    ("day", "weekday", "days_of_march"),
    [
        ("*", "FRI-MON", [1, 5, 6, 7, 8, 12]),  # 1 March 2027 is a Monday.
        ("*", "fri-sun", [5, 6, 7, 12]),
        ("*", "fri-mon/2", [5, 7, 12]),
        ("*", "1,7", [1, 7, 8]),
        ("*", "0", [7, 14]),
        ("*", "sun-sun", [7, 14]),
        ("*", "0-7", [1, 2, 3]),
        ("*", "Tuesday,thurs", [2, 4, 9]),
        ("*", "mon/2", [1, 3, 5, 8]),
        ("?", "MON#2", [8]),
        ("*", "7#1,5L", [7, 26]),
        ("*", "L5,wed", [3, 10, 17, 24, 26, 31]),
        ("L,15", "?", [15, 31]),
        ("29-L", "*", [29, 30, 31]),
        ("30-2", "*", [1, 2, 30, 31]),
        ("1-7", "1", [1, 2, 3, 4, 5, 6, 7, 8, 15]),
        ("3", "fri#2", [3, 12]),
        ("1-31", "1", [1, 2, 3]),
        ("*/2", "1", [1, 15, 29]),
    ],
)
def test_day_fields(day, weekday, days_of_march):
    occurrences = format_runs(f"0 10 {day} * {weekday}", "2027-03-01T00:00Z", len(days_of_march))
    assert occurrences == [f"2027-03-{day:02}T10:00+00:00" for day in days_of_march]


@pytest.mark.parametrize(
    ("cron", "first", "second"),
    [
        ("5-5 * * * *", "2027-03-01T00:05", "2027-03-01T01:05"),
        ("50/5 * * * *", "2027-03-01T00:50", "2027-03-01T00:55"),
        ("*/60 */24 * * *", "2027-03-02T00:00", "2027-03-03T00:00"),
        ("0 22-2/3 * * *", "2027-03-01T01:00", "2027-03-01T22:00"),
        (" 05 \t 03  * *\t* \n", "2027-03-01T03:05", "2027-03-02T03:05"),
        ("0 0 1 DEC-jan *", "2027-12-01T00:00", "2028-01-01T00:00"),
        ("0 0 29 2 *", "2028-02-29T00:00", "2032-02-29T00:00"),
        ("0 0 30 2 mon", "2028-02-07T00:00", "2028-02-14T00:00"),
        ("0 0 * 2 1#5", "2044-02-29T00:00", "2072-02-29T00:00"),
        ("@yearly", "2028-01-01T00:00", "2029-01-01T00:00"),
        ("@Annually", "2028-01-01T00:00", "2029-01-01T00:00"),
        ("@monthly", "2027-04-01T00:00", "2027-05-01T00:00"),
        ("@weekly", "2027-03-07T00:00", "2027-03-14T00:00"),
        ("@DAILY ", "2027-03-02T00:00", "2027-03-03T00:00"),
        ("@midnight", "2027-03-02T00:00", "2027-03-03T00:00"),
        ("@hourly", "2027-03-01T01:00", "2027-03-01T02:00"),
        ("@Every 1H30M", "2027-03-01T01:30", "2027-03-01T03:00"),
    ],
)
def test_expressions(cron, first, second):
    assert format_runs(cron, "2027-03-01T00:00Z", 2) == [f"{first}+00:00", f"{second}+00:00"]
    assert CronEvaluator(cron).find_latest(parse_time(f"{second}Z") - MINUTE / 60) == parse_time(
        f"{first}Z"
    )


@pytest.mark.parametrize(
    ("cron", "hint"),
    [
        ("*/90 * * * *", "@every 90m"),
        ("0 */36 * * *", "@every 36h"),
        ("*/0 * * * *", "step of 1 or more"),
        ("0 0 3 * * *", "six fields.*@every 30s"),
        ("0 3 * *", "4 field.*Write five"),
        ("", "Write five"),
        ("0 0 30 2 *", "never comes.*L for its last day"),
        ("0 0 31 apr,jun *", "never comes"),
        ("@reboot", "add_task"),
        ("@fortnightly", "@weekly"),
        ("R * * * *", "minute is random"),
        ("0 H(0-5) * * *", "hour is random"),
        ("0~30 * * * *", "minute is random"),
        ("60 * * * *", "'60' is not a valid minute.*0 to 59"),
        ("0 0 0 * *", "1 to 31"),
        ("0 0 15W * *", "'15w' is not a valid day of the month"),
        ("0 0 LW * *", "'lw' is not a valid day of the month"),
        ("0 0 * * 8", "0 to 7"),
        ("0 0 * * L", "5L for the last Friday"),
        ("0 0 * * mon#6", "1 to 5"),
        ("1,,2 * * * *", "not a valid minute"),
        ("@every", "not a duration"),
        ("@every 500ms", "@every 1s"),
        ("@every 99999d", "100 years"),
        pytest.param("1," * 100_000, "over 1000 characters", id="huge"),
        (None, "must be text"),
    ],
)
def test_invalid_expression_error_includes_a_hint(cron, hint):
    with pytest.raises(InvalidSchedule, match=hint):
        CronEvaluator(cron)


@pytest.mark.parametrize(
    "zone",
    ["Mars/Base", "", "../x", "/UTC", "Europe", "zone.tab", "leapseconds", "localtime", "a\0",
     "+02:00", pytest.param("a/" * 5000, id="huge")],
)  # fmt: skip
def test_unknown_zone_is_rejected(zone):
    with pytest.raises(InvalidSchedule, match="not a known time zone"):
        CronEvaluator("@daily", zone)


@pytest.mark.parametrize("zone", ["America/New York", "new_york", "Amerika/New_York"])
def test_a_misspelt_zone_gets_a_suggestion(zone):
    with pytest.raises(InvalidSchedule, match="such as 'America/New_York'"):
        CronEvaluator("@daily", zone)


def test_time_that_transitions_always_skip_is_rejected():
    with pytest.raises(InvalidSchedule, match="never runs in Europe/Berlin"):
        CronEvaluator("*/20 2 * 3 0L", "Europe/Berlin")


def test_skipped_fixed_time_runs_immediately_after_the_gap():
    assert format_runs("30 2 * * *", "2027-03-27T12:00Z", 2, "Europe/Berlin") == [
        "2027-03-28T03:00+02:00",
        "2027-03-29T02:30+02:00",
    ]


def test_repeated_fixed_time_runs_at_its_first_instance():
    assert format_runs("30 2 * * *", "2027-10-30T12:00Z", 2, "Europe/Berlin") == [
        "2027-10-31T02:30+02:00",
        "2027-11-01T02:30+01:00",
    ]


@pytest.mark.parametrize("cron", ["30 * * * *", "@hourly", "@every 1h"])
@pytest.mark.parametrize("start_time", ["2027-03-27T20:00Z", "2027-10-30T20:00Z"])
def test_hourly_jobs_follow_elapsed_time(cron, start_time):
    occurrences = map(parse_time, format_runs(cron, start_time, 10, "Europe/Berlin"))
    assert {later - earlier for earlier, later in pairwise(occurrences)} == {HOUR}


def test_a_monthly_job_runs_once_after_the_spring_change():
    assert format_runs("0 0 1 * *", "2027-03-01T12:00Z", 2, "Europe/Berlin") == [
        "2027-04-01T00:00+02:00",
        "2027-05-01T00:00+02:00",
    ]


def test_every_counts_from_the_epoch_or_an_anchor():
    evaluator, timestamp = CronEvaluator("@every 90m"), parse_time("2027-03-01T10:00Z")
    assert evaluator.find_latest(timestamp) == parse_time("2027-03-01T09:00Z")
    assert evaluator.find_next(timestamp) == parse_time("2027-03-01T10:30Z")
    anchor = parse_time("2027-03-01T09:10Z")
    assert evaluator.find_latest(timestamp, anchor) == anchor
    assert evaluator.find_next(timestamp, anchor) == parse_time("2027-03-01T10:40Z")


def test_naive_datetime_is_rejected():
    with pytest.raises(InvalidSchedule, match="no time zone"):
        CronEvaluator("@daily").find_next(datetime(2027, 3, 1))


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Los_Angeles"])
@pytest.mark.parametrize("cron", ["0 12 29 2 *", "@every 36500d"])
def test_datetime_range_limits_raise_invalid_schedule(cron, zone):
    with pytest.raises(InvalidSchedule, match="no run after"):
        CronEvaluator(cron, zone).find_next(datetime.max.replace(tzinfo=UTC))
    with pytest.raises(InvalidSchedule, match="no run until"):
        CronEvaluator(cron, zone).find_latest(datetime.min.replace(tzinfo=UTC))


def test_croniter_is_imported_only_when_needed():
    code = "import sys, taskqueue.schedules._cron_evaluator; assert 'croniter' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


ARBITRARY_FIELDS = st.sampled_from(["*", "1", "2", "*/7"]) | st.text("*,-/#?l01379²٣", max_size=5)


@settings(deadline=None)
@given(st.lists(ARBITRARY_FIELDS, min_size=5, max_size=5), st.datetimes(timezones=st.just(UTC)))
def test_any_input_returns_occurrences_or_raises_invalid_schedule(fields, timestamp):
    try:
        evaluator = CronEvaluator(" ".join(fields), "America/Havana")
        assert evaluator.find_latest(timestamp) <= timestamp < evaluator.find_next(timestamp)
    except InvalidSchedule as error:
        assert "cron expression" in str(error)


class ModelJob:
    """A random crontab line, built from the values that it matches so that nothing is parsed."""

    def __init__(self, rng, *, hours=range(24), days=True):
        self.minute, self.minutes = self.generate_field(
            rng, 0, 59, [0, 15, 30, 45, 59, rng.randrange(60)]
        )
        self.hour, self.hours = self.generate_field(rng, 0, 23, hours)
        self.day, self.days = self.generate_field(rng, 1, 31, [1, 2, 13, 28, 29, 30, 31], days)
        self.month, self.months = self.generate_field(rng, 1, 12, range(1, 13), days)
        self.weekday, self.weekdays = self.generate_field(rng, 0, 6, range(7), days)
        self.last_day = days and rng.random() < 0.2
        self.nth = (rng.randrange(7), rng.randint(1, 5)) if days and rng.random() < 0.2 else None
        self.has_wildcard = self.minute.startswith("*") or self.hour.startswith("*")
        day = self.day + (",L" if self.last_day else "")
        weekday = self.weekday + (",{}#{}".format(*self.nth) if self.nth else "")
        self.cron = f"{self.minute} {self.hour} {day} {self.month} {weekday}"

    @staticmethod
    def generate_field(rng, low, high, candidates, varied=True):
        cycle = list(range(low, high + 1))
        a, b, step = rng.choice(candidates), rng.choice(candidates), rng.randint(2, 7)
        span = list(range(a, b + 1) if a <= b else [*range(a, high + 1), *range(low, b + 1)])
        forms = [
            ("*", cycle),
            (f"*/{step}", cycle[::step]),
            (f"{a}", [a]),
            (f"{a},{b}", [a, b]),
            (f"{a}-{b}", span),
            (f"{a}-{b}/{step}", span[::step]),
        ]
        text, values = rng.choice(forms) if varied else forms[0]
        return text, set(values)

    def matches_date(self, day):
        weekday = day.isoweekday() % 7
        is_last = day.day == calendar.monthrange(day.year, day.month)[1]
        by_day = day.day in self.days or (self.last_day and is_last)
        by_weekday = weekday in self.weekdays or self.nth == (weekday, (day.day + 6) // 7)
        both = self.day.startswith("*") or self.weekday.startswith("*")
        return day.month in self.months and (all if both else any)([by_day, by_weekday])

    def matches_time(self, wall_time):
        return (
            wall_time.minute in self.minutes
            and wall_time.hour in self.hours
            and self.matches_date(wall_time)
        )

    def iterate_runs(self, clock):
        """Check each minute, as the cron daemon does, and track the latest time checked."""
        last_checked = clock[0][1] - MINUTE
        for instant, wall_time in clock:
            due = self.has_wildcard and self.matches_time(wall_time)
            while last_checked < wall_time:
                last_checked += MINUTE
                due = due or (not self.has_wildcard and self.matches_time(last_checked))
            if due:
                yield instant


def assert_agrees(job, zone, occurrences, timestamps):
    evaluator = CronEvaluator(job.cron, zone)
    for timestamp in timestamps:
        if 0 < (index := bisect_right(occurrences, timestamp)) < len(occurrences):
            local = timestamp.astimezone(ZoneInfo(zone))
            actual = evaluator.find_latest(local), evaluator.find_next(local)
            expected = occurrences[index - 1 : index + 1]
            assert [occurrence.astimezone(UTC) for occurrence in actual] == expected, (
                job.cron,
                timestamp,
            )


def find_transitions(zone, year):
    hours = (datetime(year, 1, 1, tzinfo=UTC) + count * HOUR for count in range(365 * 24))
    offsets = ((hour, hour.astimezone(zone).utcoffset()) for hour in hours)
    return [hour for (_, old), (hour, new) in pairwise(offsets) if old != new]


@pytest.mark.parametrize(
    ("zone", "year"),
    [
        ("Europe/Berlin", 2027),
        ("Europe/Dublin", 2027),  # Winter is the shifted season.
        ("America/New_York", 2027),
        ("America/St_Johns", 2010),  # At 00:01, back into the day before.
        ("America/Havana", 2027),  # At midnight, like the next four.
        ("America/Santiago", 2027),
        ("America/Sao_Paulo", 2018),
        ("Asia/Beirut", 2027),
        ("Africa/Cairo", 2027),
        ("Australia/Lord_Howe", 2027),  # By half an hour.
        ("Asia/Pyongyang", 2018),  # By half an hour, at midnight.
        ("Pacific/Chatham", 2027),  # At 02:45.
        ("Antarctica/Troll", 2027),  # By two hours.
        ("Pacific/Apia", 2011),  # A whole day skipped.
    ],
)
def test_clock_changes_agree_with_a_model_of_cron(zone, year):
    rng, rules = random.Random(zone), ZoneInfo(zone)
    transitions = find_transitions(rules, year)
    assert transitions
    for transition in transitions:
        instants = [transition + count * MINUTE for count in range(-1600, 1600)]
        clock = [(each, each.astimezone(rules).replace(tzinfo=None)) for each in instants]
        near_hours = [wall_time.hour for _, wall_time in clock[1480:1720]]
        for _ in range(25):
            job = ModelJob(rng, hours=near_hours, days=False)
            occurrences = list(job.iterate_runs(clock))
            timestamps = [transition + rng.uniform(-150, 150) * MINUTE for _ in range(15)]
            timestamps += sorted(occurrences, key=lambda occurrence: abs(occurrence - transition))[
                :8
            ]
            assert_agrees(job, zone, occurrences, [transition, *timestamps])


def test_dates_agree_with_a_model_of_cron():
    rng = random.Random(0)
    days = [date(2027, 1, 1) + count * DAY for count in range(3 * 365)]
    for _ in range(300):
        job = ModelJob(rng)
        job.cron = "0 0 " + job.cron.split(maxsplit=2)[2]
        occurrences = [parse_time(f"{day}T00:00Z") for day in days if job.matches_date(day)]
        timestamps = [
            parse_time(f"{day}T00:00Z") + rng.randrange(2) * HOUR for day in rng.sample(days, 20)
        ]
        if occurrences:
            assert_agrees(job, "UTC", occurrences, timestamps)
