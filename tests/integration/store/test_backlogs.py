"""A backlog that is unhandled, paused, due or expired doesn't delay other tasks."""

import logging
import random
import sqlite3
import threading
import time
from contextlib import closing

import pytest
import sqlalchemy as sa

from taskqueue import NewTask, TaskFilter
from taskqueue._database.dialects import TransactionMode
from taskqueue._runtime import get_runtime
from taskqueue._store.claim import ClaimRequest, claim_tasks
from taskqueue._store.due_counts import count_due_tasks
from taskqueue._store.selection import Selection
from taskqueue._store.snapshot import get_queue_snapshot, has_ready_task
from taskqueue._worker.maintenance.recovery import Recovery
from taskqueue._worker.runner import poll_throttle
from tests.integration.store.test_query_plans import ANALYZE_SQL, count_rows_read
from tests.support.queue_helpers import HOUR, complete_and_release, execute_sql, succeed

BACKLOG_SIZE = 3000
BATCH_SIZE = 200

reads_row_counters = pytest.mark.only(
    "sqlite", "postgresql", "mysql", reason="reads their row counters"
)


@pytest.fixture
def small_batches(queue, monkeypatch):
    """Make a backlog of `BACKLOG_SIZE` tasks need many transactions."""
    monkeypatch.setattr(get_runtime(queue).store.queries, "max_batch_size", BATCH_SIZE)


def claim_batch(queue, selection, count=1):
    store, request = get_runtime(queue).store, ClaimRequest(selection, 1, "w", 1, count, count)
    return store.write(lambda executor: claim_tasks(executor, store, request))


def add_backlog(queue, name="bulk", **options):
    queue.add_tasks(NewTask(name, **{"type": "bulk"} | options) for _ in range(BACKLOG_SIZE))


def add_backlog_by_plain_sql(engine, name, task_type):
    insert = sa.insert(sa.table("tasks", sa.column("name"), sa.column("payload_type")))
    with engine.begin() as connection:
        connection.execute(insert, [{"name": name, "payload_type": task_type}] * 1500)


@reads_row_counters
@pytest.mark.parametrize("statistics", ["stale", "fresh"])
def test_poll_and_claim_do_not_read_unserved_tasks(queue, engine, server, statistics):
    store, family, costs = get_runtime(queue).store, server.family, {}
    selections = {
        "names": Selection(None, ("served", "absent")),
        "type": Selection(("mail",), ("served",)),
        "types": Selection(("mail", "sms", "paused"), ("served", "absent")),
        "type without names": Selection(("sms",)),
    }
    if family == "postgresql":
        execute_sql(engine, "ALTER TABLE tasks SET (autovacuum_enabled = false)")
    queue.admin.pause_type("paused")
    execute_sql(engine, ANALYZE_SQL[family])
    add_backlog(queue, "unhandled", type="mail")
    add_backlog(queue, "unhandled", type="video")
    add_backlog(queue, "served", type="paused")
    add_backlog_by_plain_sql(engine, "unhandled", "mail")
    add_backlog_by_plain_sql(engine, "served", "paused")
    if statistics == "fresh":
        execute_sql(engine, ANALYZE_SQL[family])
        queue.close()  # An SQLite connection reads the statistics once.

    for label, selection in selections.items():

        def poll(executor, selection=selection):
            snapshot = get_queue_snapshot(executor, store, selection)
            assert not (snapshot.needs_promotion or has_ready_task(executor, store, snapshot))

        def claim_last_task(executor, selection=selection):
            request = ClaimRequest(selection, 1, "w", 1, 10, 10)
            assert len(claim_tasks(executor, store, request).tasks) == 1

        costs[f"poll {label}"] = count_rows_read(queue, family, poll, TransactionMode.READ)
        for priority in (-1, 1):  # Behind the backlog, and ahead of it.
            queue.add_task("served", type="mail" if selection.names else "sms", priority=priority)
            costs[f"claim {label} {priority}"] = count_rows_read(queue, family, claim_last_task)

    # Scanning the smallest backlog would cost 1,500, or about three times that on SQLite.
    max_cost = 1500 if family == "sqlite" else 300
    assert {label: cost for label, cost in costs.items() if cost > max_cost} == {}


def test_routes_are_merged_in_claim_order(queue):
    rng = random.Random(1)
    queue.add_tasks(NewTask("unhandled", priority=9) for _ in range(5))
    priorities = [rng.randrange(3) for _ in range(200)]
    queue.add_tasks(
        NewTask(rng.choice("aaaaab"), {"n": n}, type=rng.choice("xxxxxyz"), priority=priority)
        for n, priority in enumerate(priorities)
    )
    expected_ids = [task.id for task in queue.get_pending_tasks(limit=None)][5:]
    selections = Selection(None, ("a", "b")), Selection(("x", "y", "z"), ("a", "b"))
    assert [task.id for task in queue.get_pending_tasks(None, [*"xyz"])] == expected_ids
    claimed_ids = []
    for index, count in enumerate((1, 2, 7, 40, 120, 100)):
        claimed_ids += [task.id for task in claim_batch(queue, selections[index % 2], count).tasks]
    assert claimed_ids == expected_ids


def test_unhandled_names_are_reported_behind_a_backlog(queue, engine, caplog):
    queue.handler("served")(lambda payload: None)
    add_backlog(queue, "first")
    queue.add_task("second", type="bulk")
    queue.add_task("other type", type="other")
    queue.add_task("not due", type="bulk", scheduled_at=HOUR)
    add_backlog_by_plain_sql(engine, "plain", "bulk")
    with caplog.at_level(logging.WARNING, "taskqueue"):
        queue.process_pending_tasks(only_type="bulk")
    assert [record.args for record in caplog.records] == [("first",), ("plain",), ("second",)]


@pytest.mark.parametrize("urgent_options", [{}, {"scheduled_at": -HOUR / 2}], ids=["ready", "due"])
@pytest.mark.parametrize("time_option", ["scheduled_at", "expires_at"])
def test_urgent_task_starts_before_a_backlog_is_processed(
    queue, engine, small_batches, time_option, urgent_options
):
    add_backlog(queue, **{time_option: -HOUR})
    priority = int(time_option == "scheduled_at")  # Expired tasks hold no position.
    queue.add_task("urgent", priority=priority, **urgent_options)
    group_id = int(time_option == "expires_at")
    query = f"SELECT count(*) FROM tasks WHERE pending_group = {group_id}"
    runs = []
    queue.process_pending_tasks(
        lambda name, payload: runs.append((name, *execute_sql(engine, query))), limit=1
    )
    [(name, remaining_count)] = runs
    assert name == "urgent"
    assert remaining_count >= BACKLOG_SIZE - 2 * BATCH_SIZE


def test_due_backlog_runs_in_priority_order(queue, small_batches):
    add_backlog(queue, scheduled_at=-HOUR)
    last_id = queue.add_task("bulk", type="bulk", scheduled_at=-HOUR / 2, priority=1)
    assert count_due_tasks(get_runtime(queue).store, Selection(), 10_000) == BACKLOG_SIZE + 1
    queue.process_pending_tasks(succeed, limit=1)
    assert queue.get_task(last_id).status == "completed"


def test_unserved_due_backlog_does_not_hide_the_next_due_time(queue):
    add_backlog(queue, scheduled_at=-HOUR)
    queue.add_task("served", scheduled_at=HOUR)
    result = claim_batch(queue, Selection(None, ("served",)))
    assert not result.may_have_more_tasks
    assert result.seconds_until_next_due == pytest.approx(3600, abs=60)


def test_pause_and_resume_change_no_task(queue, engine):
    add_backlog(queue)
    queue.admin.pause_type("bulk")
    other_id = queue.add_task("other")
    assert [task.id for task in claim_batch(queue, Selection(), 10).tasks] == [other_id]
    query = "SELECT count(*) FROM tasks WHERE pending_group = 1"
    assert execute_sql(engine, query) == [BACKLOG_SIZE]
    queue.admin.resume_type("bulk")
    assert len(claim_batch(queue, Selection(), 10).tasks) == 10


def test_statement_count_does_not_grow_with_the_type_count(queue):
    statements, types = get_runtime(queue).store.statements, [f"t{n}" for n in range(400)]
    queue.add_task("job", type="other")
    queue.add_tasks(NewTask("job", type=task_type) for task_type in types[::100])
    assert queue.process_pending_tasks(succeed, only_type=types).completed == 4
    assert len(statements) < 50


def add_blocked_tasks(queue, task_types):
    """Add one task of each type under one lock key, and return the first, which holds the key."""
    queue.add_tasks(NewTask("job", type=task_type, lock_key="key") for task_type in task_types)
    [holder] = claim_batch(queue, Selection(), len(task_types)).tasks
    return holder


def complete_task(queue, task):
    store = get_runtime(queue).store
    store.write(lambda executor: complete_and_release(executor, store, [task]))


def test_lock_key_over_many_types_unblocks_few_tasks_and_keeps_their_order(queue, engine):
    task = add_blocked_tasks(queue, [f"t{n}" for n in range(200)])
    # Ids are not consecutive on Galera.
    task_ids = execute_sql(engine, "SELECT id FROM tasks ORDER BY id")
    for expected_id in task_ids[1:20]:
        complete_task(queue, task)
        result = claim_batch(queue, Selection(), 200)
        [task] = result.tasks
        assert (task.id, result.blocked_count < 10) == (expected_id, True)


def test_unserved_tasks_do_not_block_a_lock_key_for_ever(queue):
    complete_task(queue, add_blocked_tasks(queue, [*(f"t{n}" for n in range(30)), "served"]))
    Recovery(get_runtime(queue).store, 30).check_leases()
    assert queue.process_pending_tasks(succeed, only_type="served").completed == 1


@pytest.mark.only("postgresql", "mysql", reason="their polls scan uncommitted rows")
def test_one_runner_at_a_time_repeats_a_slow_poll(queue, monkeypatch):
    monkeypatch.setattr(poll_throttle, "_THROTTLE_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(poll_throttle, "_MAX_SKIP_SECONDS", 3600)
    throttles = [poll_throttle.PollThrottle(get_runtime(queue).store) for _ in range(3)]
    for throttle, duration in zip(throttles, (0.2, 0.2, 0.001), strict=True):
        throttle.record_poll(duration)
    for _ in range(2):
        assert [throttle.may_poll() for throttle in throttles] == [True, False, True]
    throttles[0].record_poll(0.001)
    assert throttles[1].may_poll()


def test_large_claim_skips_unhandled_tasks_at_the_head(queue):
    selection = Selection(None, ("served",))
    add_backlog(queue, "served")
    assert {task.name for task in claim_batch(queue, selection, 1500).tasks} == {"served"}
    queue.add_task("unhandled", priority=1)
    assert [task.name for task in claim_batch(queue, selection, 2000).tasks] == ["served"] * 1500


@pytest.mark.only("sqlite", reason="has one write lock")
def test_bulk_action_lets_another_sqlite_writer_in(queue, engine, engine_id):
    if engine_id == "generic":
        pytest.skip("the generic dialect doesn't know that there is one write lock")
    add_backlog(queue)
    is_done, deadline = threading.Event(), time.monotonic() + 30

    def repeat_bulk_actions():
        while not is_done.is_set() and time.monotonic() < deadline:
            queue.admin.cancel(TaskFilter(name="bulk"))
            queue.admin.retry(TaskFilter(name="bulk"))

    thread = threading.Thread(target=repeat_bulk_actions)
    thread.start()
    try:
        with closing(sqlite3.connect(engine.url.database, timeout=5, autocommit=True)) as writer:
            for _ in range(5):
                time.sleep(0.05)
                writer.execute("INSERT INTO tasks (name) VALUES ('plain')")
    finally:
        is_done.set()
        thread.join()
