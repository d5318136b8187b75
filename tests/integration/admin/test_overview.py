import logging
from datetime import timedelta

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from taskqueue import NewTask, NotFound, Schedule, Snooze, TaskQueue, current_task
from taskqueue._runtime import get_runtime
from taskqueue._store import leases
from taskqueue.admin import Count, _activity, _admin, _backlog
from tests.integration.admin.support import (
    add_finished_task,
    get_time_ago,
    keep_task_running,
    update_tasks,
)
from tests.support.queue_helpers import HOUR, drain, execute_sql, fail
from tests.support.waiting import wait_until


def get_due_hours_by_type(queue):
    ages = {state.type: state.oldest_due_age for state in queue.admin.overview().types}
    return {task_type: age and round(age / 3600) for task_type, age in ages.items()}


def update_table(queue, table, **columns):
    update = sa.update(getattr(get_runtime(queue).store.tables, table)).values(columns)
    get_runtime(queue).store.write(lambda executor: executor.execute(update))


def test_overview_counts_by_type_and_status(queue, make_queue):
    for status in ("completed", "completed", "failed", "expired", "cancelled"):
        add_finished_task(queue, status, type="email")
    queue.add_task("later", None, HOUR, type="report")
    make_queue(app="other").add_task("theirs", type="secret")
    queue.admin.pause_type("idle")
    overview = queue.admin.overview()
    assert {state.type: [c.value for c in state.counts.values()] for state in overview.types} == {
        "email": [0, 0, 2, 1, 1, 1],
        "idle": [0] * 6,
        "report": [1, 0, 0, 0, 0, 0],
    }
    assert overview.counts == {status: Count(n) for status, n in queue.admin.counts().items()}
    assert (overview.paused_types, overview.oldest_due_age, overview.other_apps) == (
        ["idle"],
        None,
        [],
    )


def test_capped_count_does_not_hide_other_types(queue, monkeypatch):
    monkeypatch.setattr(_admin, "_MAX_OVERVIEW_COUNT", 2)
    queue.add_tasks(NewTask("job", type="big") for _ in range(30))
    queue.add_task("job", type="small")
    counts = {state.type: state.counts["pending"] for state in queue.admin.overview().types}
    assert counts == {"big": Count(10, capped=True), "small": Count(1, capped=True)}
    assert 'taskqueue_tasks_capped{app="default",status="pending"} 1' in queue.admin.metrics()
    assert queue.admin.overview(exact=True).counts["pending"] == Count(31)


@pytest.mark.parametrize("max_probes", [100, 2])
def test_oldest_due_age_includes_low_priorities(queue, monkeypatch, max_probes):
    monkeypatch.setattr(_backlog, "_MAX_HEAD_COUNT", max_probes)
    for task_type, priority, hours in [
        ("a", 5, 1),
        ("a", 0, 2),
        ("a", -5, 3),
        ("b", 9, 4),
        ("b", 0, 1),
    ]:
        queue.add_task("job", None, -hours * HOUR, type=task_type, priority=priority)
    queue.add_task("job", None, HOUR, type="c")
    queue.get_pending_tasks()  # Promotes the due tasks to the ready group.
    assert get_due_hours_by_type(queue) == {"a": 3, "b": 4, "c": None}


def test_oldest_due_age_includes_unpromoted_and_blocked_tasks(queue, engine):
    queue.add_task("holder", None, -5 * HOUR, lock_key="k")
    queue.add_task("blocked", None, -2 * HOUR, lock_key="k", type="keyed")
    queue.add_task("paused", None, -3 * HOUR, type="paused")
    queue.admin.pause_type("paused")
    with keep_task_running(queue):
        assert drain(queue) == []
        execute_sql(engine, "INSERT INTO tasks (name, payload_type) VALUES ('raw', 'sql')")
        update_tasks(queue, [queue.admin.find()[0].id], scheduled_at=get_time_ago(HOUR))
        assert get_due_hours_by_type(queue) == {
            "default": None,
            "keyed": 2,
            "paused": None,
            "sql": 1,
        }
        assert len(queue.admin.health().problems) == 2


def test_other_apps_are_listed_if_overdue_or_if_this_app_is_empty(queue, make_queue):
    make_queue(app="late").add_task("job", None, -HOUR)
    make_queue(app="fresh").add_task("job", None, timedelta(seconds=-1))
    make_queue(app="future").add_task("job", None, HOUR)
    paused = make_queue(app="paused")
    paused.add_task("job", None, -HOUR)
    paused.admin.pause_type("default")
    assert [other.app for other in queue.admin.overview().other_apps] == ["fresh", "late"]
    queue.add_task("job")
    assert [other.app for other in queue.admin.overview().other_apps] == ["late"]
    assert queue.admin.health().ok


def test_running_task_has_worker_progress_and_logs(queue):
    def report():
        current_task().log("half way", logging.WARNING)
        current_task().set_progress(5, 10)

    task_id = queue.add_task("slow")
    with keep_task_running(queue, report):
        wait_until(
            lambda: queue.get_task(task_id).progress and queue.admin.history(task_id)[0].logs
        )
        (worker,) = queue.admin.overview().workers
        (attempt,) = queue.admin.history(task_id)
    assert worker.running == 1
    assert [(task.id, task.name, task.progress) for task in worker.tasks] == [
        (task_id, "slow", (5, 10))
    ]
    assert (attempt.number, attempt.outcome, attempt.worker) == (1, "running", worker.name)
    assert [(entry.level, entry.message) for entry in attempt.logs] == [(30, "half way")]
    assert queue.admin.overview().workers == []


def test_history_groups_logs_by_attempt(queue, make_queue):
    exceptions = [RuntimeError("first"), Snooze(0), None]

    def run(name, payload):
        current_task().log(f"{len(exceptions)} to go")
        if exception := exceptions.pop(0):
            raise exception

    task_id = queue.add_task("job", backoff=0)
    assert queue.admin.history(task_id) == []
    wait_until(lambda: queue.process_pending_tasks(run, 1).completed)
    first, _, last = attempts = queue.admin.history(task_id)
    assert [(attempt.number, attempt.outcome, attempt.logs[0].message) for attempt in attempts] == [
        (1, "failed", "3 to go"),
        (2, "put back", "2 to go"),
        (2, "completed", "1 to go"),
    ]
    assert first.error == "RuntimeError: first"
    assert "raise exception" in first.traceback
    assert first.started_at <= first.finished_at <= last.started_at <= last.finished_at
    for admin, unknown in ((make_queue(app="other").admin, task_id), (queue.admin, 2**70)):
        with pytest.raises(NotFound):
            admin.history(unknown)


def test_manual_completion_has_no_worker(queue):
    task_id = queue.add_task("job")
    queue.process_pending_tasks(fail)
    queue.mark_completed(task_id)
    failed, completed = queue.admin.history(task_id)
    assert failed.worker
    assert (completed.outcome, completed.worker) == ("completed", None)


@pytest.mark.only("sqlite")
def test_logs_are_bounded(queue):
    task_id = queue.add_task("chatty")
    queue.process_pending_tasks(lambda *_: [current_task().log("x" * 3000) for _ in range(1100)])
    *kept, last = queue.admin.history(task_id)[0].logs
    assert len(kept) == 1000
    assert max(len(entry.message) for entry in kept) <= 2048
    assert "not kept" in last.message


def test_health_reports_type_that_no_worker_serves(queue):
    queue.add_task("served", priority=1)
    queue.add_task("forgotten", None, -HOUR, type="video")
    with keep_task_running(queue):
        health = queue.admin.health()
    assert not health
    assert "type 'video' has been due for 1 h" in "".join(health.problems)
    assert queue.admin.health(max_age=2 * HOUR).ok
    queue.admin.pause_type("video")
    assert queue.admin.health().problems == []


def test_health_reports_expired_lease(queue):
    store = get_runtime(queue).store
    store.write(lambda executor: leases.renew_lease(executor, store, 7, "host:1", 600))
    assert queue.admin.health().ok
    update_table(queue, "leases", renewed_at=get_time_ago(HOUR))
    (problem,) = queue.admin.health().problems
    assert "'host:1' expired 50 min" in problem
    overview = queue.admin.overview()
    assert (overview.workers, [worker.name for worker in overview.lapsed_workers]) == (
        [],
        ["host:1"],
    )


def test_health_reports_overdue_schedule_unless_paused(queue):
    queue.schedules.add(Schedule("nightly", "0 3 * * *"))
    assert queue.admin.health().ok
    update_table(queue, "schedules", next_run_at=get_time_ago(HOUR))
    assert "'nightly' has been due for 1 h" in queue.admin.health().problems[0]
    update_table(queue, "schedules", last_task_id=queue.add_task("nightly"))
    assert "is still pending" in queue.admin.health().problems[0]
    queue.admin.pause_type("default")
    assert queue.admin.health().ok
    queue.admin.resume_type("default")
    queue.schedules.pause("nightly")
    assert queue.admin.health().ok


def test_health_reports_missing_or_newer_schema(queue, url):
    with TaskQueue(url, table="absent") as absent:
        assert "not installed" in absent.admin.health().problems[0]
    assert queue.admin.health().ok
    update_table(queue, "schema", version=999, oldest_code=999)
    assert not queue.admin.health().ok


@pytest.mark.only("postgresql")
def test_health_reports_a_database_that_is_down(own_server):
    with own_server.create_temporary_database() as url, TaskQueue(url) as queue:
        queue.install()
        own_server.stop()
        assert "Can't use the database" in queue.admin.health().problems[0]
        own_server.start()
        assert queue.admin.health().ok


def test_activity_assigns_tasks_to_buckets(queue, monkeypatch):
    task_ids = [
        add_finished_task(queue, status)
        for status in ("completed", "completed", "failed", "completed")
    ]
    end = get_time_ago(3 * HOUR)
    update_tasks(
        queue,
        task_ids[:3],
        finished_at=end,
        started_at=end,
        scheduled_at=end - timedelta(seconds=7),
    )
    update_tasks(queue, task_ids[3:], finished_at=get_time_ago(30 * HOUR))
    buckets = queue.admin.activity(24 * HOUR, buckets=24)
    assert [bucket.end - bucket.start for bucket in buckets] == [HOUR] * 24
    assert buckets[-1].start.minute == 0
    (nonempty_bucket,) = [
        bucket for bucket in buckets if bucket.completed.value or bucket.failed.value or bucket.wait
    ]
    assert nonempty_bucket.start <= end < nonempty_bucket.end
    assert (nonempty_bucket.completed, nonempty_bucket.failed, nonempty_bucket.wait) == (
        Count(2),
        Count(1),
        7,
    )
    monkeypatch.setattr(_activity, "_MAX_COUNT_PER_STATUS", 1)
    monkeypatch.setattr(_activity, "_MIN_COUNT_PER_BUCKET", 1)
    assert Count(1, capped=True) in [bucket.completed for bucket in queue.admin.activity(24 * HOUR)]


@pytest.mark.only("sqlite")
def test_prometheus_client_parses_metrics(queue):
    special_type = 'a"b\\n\nc} 1 é'
    add_finished_task(queue, "failed", type=special_type)
    queue.add_task("job", None, -HOUR, type=special_type)
    queue.admin.pause_type("\x1b[2J\r")
    text = queue.admin.metrics()
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert values["taskqueue_tasks", "default", special_type, "failed"] == 1
    assert values["taskqueue_oldest_due_age_seconds", "default", special_type] >= 3600
    assert values["taskqueue_paused", "default", "\\x1b[2J\\r"] == 1
    assert values["taskqueue_workers", "default"] == 0
