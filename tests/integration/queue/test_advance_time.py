from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from taskqueue import InvalidSetting, NewTask, RateLimit, TaskQueue, WaitTimeout, current_task
from taskqueue.schedules import Schedule
from taskqueue.testing import advance_time, run_all, temporary_database

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def test_every_wait_ends_at_its_time(queue, url):
    events = []

    @queue.handler(backoff=[3600])
    def wait(payload):
        task = current_task()
        if payload["kind"] == "retry" and task.attempts == 1:
            raise ValueError
        if payload["kind"] == "sleep":
            task.sleep("pause", HOUR)
        if payload["kind"] == "signal":
            with pytest.raises(WaitTimeout):
                task.wait_for_signal("approval", HOUR)
        events.append(payload["kind"])

    @queue.handler(limits=[RateLimit("api", 1, 3600)])
    def call_api(payload):
        events.append("limit")

    def run_after(duration):
        events.clear()
        advance_time(queue, duration, force=True)
        queue.process_pending_tasks(limit=None)
        return sorted(events)

    def add_debounced_task():
        options = {"unique_key": "key", "on_duplicate": "replace", "max_delay": HOUR}
        queue.add_task(wait, {"kind": "debounce"}, HOUR, **options)

    for kind in ("retry", "sleep", "signal"):
        queue.add_task(wait, {"kind": kind})
    queue.add_task(wait, {"kind": "delay"}, HOUR)
    expiring_id = queue.add_task(wait, {"kind": "expiry"}, 2 * HOUR, HOUR)
    add_debounced_task()
    queue.add_task(call_api)
    queue.add_task(call_api)
    with TaskQueue(url, app="other") as other_queue:
        other_task = other_queue.get_task(other_queue.add_task("wait", {}, HOUR))
        assert run_after(0) == ["limit"]
        assert run_after(58 * MINUTE) == []
        add_debounced_task()
        assert queue.get_task(expiring_id).status == "pending"
        assert run_after(2 * MINUTE) == ["debounce", "delay", "limit", "retry", "signal", "sleep"]
        assert queue.get_task(expiring_id).status == "expired"
        assert other_queue.get_task(other_task.id) == other_task


def test_schedule_keeps_its_period(queue):
    occurrences = []

    @queue.schedules.cron("0 * * * *", expires_after=HOUR)
    @queue.handler
    def report(payload):
        occurrences.append(current_task().scheduled_for)

    for _ in range(12):
        advance_time(queue, 15 * MINUTE, force=True)
        run_all(queue)
    assert len(occurrences) in (3, 4)  # The real time passes too.
    assert {later - earlier for earlier, later in pairwise(occurrences)} == {HOUR}
    assert {occurrence.minute for occurrence in occurrences} == {0}


def test_real_database_and_invalid_duration_are_rejected(tmp_path):
    queue = TaskQueue(f"sqlite:///{tmp_path}/production.db")
    with pytest.raises(InvalidSetting, match="inside temporary_database"):
        advance_time(queue, HOUR)
    with temporary_database(queue):
        queue.add_task("later", {}, HOUR)
        with pytest.raises(InvalidSetting, match="not a duration"):
            advance_time(queue, -HOUR)
        advance_time(queue, 3600)
        assert len(queue.get_pending_tasks()) == 1


@pytest.mark.parametrize("edit", ["add", "sync", "resume"])
def test_schedule_that_is_edited_later_follows_the_advanced_time(queue, edit):
    # Half a day after the advanced time, so that the test's duration has no effect.
    expected = (datetime.now(UTC) + 17 * HOUR).replace(minute=0, second=0, microsecond=0)
    schedule = Schedule("daily", f"0 {expected.hour} * * *", NewTask("report"))
    if edit == "resume":
        queue.schedules.add(schedule)
        queue.schedules.pause("daily")
    advance_time(queue, 5 * HOUR + MINUTE, force=True)
    if edit == "resume":
        queue.schedules.resume("daily")
    elif edit == "sync":
        queue.schedules.sync([schedule], source="test")
    else:
        queue.schedules.add(schedule)
    advance_time(queue, 10 * HOUR, force=True)
    assert queue.admin.find() == []
    advance_time(queue, 2 * HOUR, force=True)
    assert [task.scheduled_for for task in queue.admin.find()] == [expected]
