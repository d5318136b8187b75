import time
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from taskqueue import InvalidSetting, NewTask, Snooze
from taskqueue._runtime import get_runtime
from taskqueue._store import run_statistics
from taskqueue.admin import Count, _admin
from taskqueue.web import create_app
from tests.support.queue_helpers import HOUR, execute_sql, run_concurrently, succeed


def get_counts(queue, period=HOUR):
    return {
        each.name: (each.run_count, each.completed_count, each.failed_count)
        for each in queue.admin.get_statistics(period).handlers
    }


def get_run_metrics(queue):
    return {
        (sample.name, sample.labels["handler"], sample.labels.get("le")): sample.value
        for family in text_string_to_metric_families(queue.admin.metrics())
        for sample in family.samples
        if "handler" in sample.labels
    }


def test_statistics_describe_each_run_and_survive_deletion(queue):
    def run_task(name, payload):
        time.sleep(payload.get("seconds", 0))
        if name == "snoozes":
            raise Snooze(3600)
        if name == 'fails "}':
            raise RuntimeError

    queue.add_tasks(NewTask("batched", {"seconds": 0.03 * (i > 89)}) for i in range(100))
    queue.add_task("late", {}, -HOUR, delete_on_success=True)
    queue.add_task("snoozes", {})
    queue.add_task('fails "}', {}, max_retries=1, backoff=0)
    queue.process_pending_tasks(run_task, 200)
    queue.admin.prune(older_than=0)
    assert get_counts(queue) == {
        "batched": (100, 100, 0),
        'fails "}': (2, 0, 2),
        "late": (1, 1, 0),
        "snoozes": (1, 0, 0),
    }
    batched, failing, late, _ = queue.admin.get_statistics().handlers
    assert batched.median_duration < 0.025 < batched.p95_duration
    # A percentile's error is relative, so it exceeds the sleeps if the first claim was slow.
    assert batched.median_wait + 0.05 < 1.15 * batched.p95_wait < 100
    assert late.median_wait == pytest.approx(3600, rel=0.07)
    assert (failing.failure_rate, batched.failure_rate) == (1, 0)
    buckets = queue.admin.get_run_activity(24 * HOUR, buckets=24)
    assert [bucket.end - bucket.start for bucket in buckets] == [HOUR] * 24
    assert sum(bucket.completed.value for bucket in buckets) == 101
    assert sum(bucket.failed.value for bucket in buckets) == 2
    assert (buckets[0].start.minute, buckets[0].completed, buckets[0].wait) == (0, Count(), None)
    metrics = get_run_metrics(queue)
    assert metrics["taskqueue_failed_runs_total", 'fails "}', None] == 2
    assert metrics["taskqueue_run_duration_seconds_sum", "batched", None] >= 0.3
    assert metrics["taskqueue_run_wait_seconds_bucket", "late", "1000.0"] == 0
    assert metrics["taskqueue_run_wait_seconds_bucket", "late", "10000.0"] == 1
    for period in (0, -1, timedelta(days=91), "1h"):
        with pytest.raises(InvalidSetting, match="period"):
            queue.admin.get_statistics(period)


def test_compaction_bounds_rows_and_preserves_totals(queue, engine, monkeypatch):
    store, now = get_runtime(queue).store, datetime.now(UTC)
    table = store.tables.statistics
    queue.add_task("job")
    queue.process_pending_tasks(succeed)
    [text] = execute_sql(engine, "SELECT totals FROM tasks_statistics")
    times = [now - timedelta(days=days) for days in (0.2, 5, 100, 400) for _ in range(3)]
    rows = [{"app": "default", "recorded_at": each, "totals": text} for each in times]
    with engine.begin() as connection:
        connection.execute(sa.insert(table), rows)
    expected_metrics = get_run_metrics(queue)
    run_concurrently(*[lambda: run_statistics.compact_rows(store)] * 3)
    assert get_run_metrics(queue) == expected_metrics
    assert expected_metrics["taskqueue_runs_total", "job", None] == 13
    assert execute_sql(engine, "SELECT count(*) FROM tasks_statistics") == [4]
    assert [get_counts(queue, hours * HOUR)["job"][0] for hours in (1, 24, 2160)] == [1, 4, 7]

    monkeypatch.setattr(run_statistics, "_ROWS_PER_COMPACTION", 1)
    for _ in range(3):
        queue.add_task("job")
        queue.process_pending_tasks(succeed)
    # The minute may have changed since the first run.
    assert execute_sql(engine, "SELECT count(*) FROM tasks_statistics") in ([4], [5])
    assert get_counts(queue) == {"job": (4, 4, 0)}


def test_a_rejected_write_affects_no_task_or_lease(queue, engine, caplog):
    task_id = queue.add_task("job")
    execute_sql(engine, "ALTER TABLE tasks_statistics ADD required_value INTEGER")
    execute_sql(engine, "ALTER TABLE tasks_statistics DROP totals")
    assert queue.process_pending_tasks(succeed).completed == 1
    assert queue.get_task(task_id).status == "completed"
    assert execute_sql(engine, "SELECT count(*) FROM tasks_leases") == [0]
    assert "Statistics could not be written" in caplog.text


def test_total_is_exact_when_counts_by_type_are_capped(queue, monkeypatch):
    monkeypatch.setattr(_admin, "_MAX_OVERVIEW_COUNT", 2)
    for task_type in ("small", "big"):
        queue.add_tasks(NewTask("job", type=task_type) for _ in range(5))
        queue.process_pending_tasks(succeed)
    overview = queue.admin.overview()
    assert (overview.counts["completed"], overview.capped_statuses) == (Count(10), ["completed"])
    assert [state.type for state in overview.types] == ["big", "small"]


def test_overview_shows_finished_tasks_that_have_no_recorded_runs(queue, monkeypatch):
    monkeypatch.setattr(_admin, "_MAX_OVERVIEW_COUNT", 2)
    for _ in range(3):
        queue.mark_completed(queue.add_task("job"))
    assert sum(bucket.completed.value for bucket in queue.admin.activity()) == 3
    page = create_app(queue, authorize=lambda request: True).test_client().get("/").text
    assert "Runs: 3 completed and 0 failed" in page
    assert "Completed, last hour" not in page
