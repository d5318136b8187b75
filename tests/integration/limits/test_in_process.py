"""Limits under `process_pending_tasks`, with several runners in threads."""

import asyncio
import threading
import time
from collections import defaultdict

import pytest

from taskqueue import ConcurrencyLimit, NewTask, RateLimit, current_task
from taskqueue._runtime import get_runtime
from taskqueue._store.claim import ClaimRequest, DeclaredLimits, claim_tasks
from taskqueue._store.constraints.limit_definitions import sync_definitions
from taskqueue._store.constraints.releases import (
    PermitRelease,
    release_permits,
    release_runner_permits,
)
from taskqueue._store.selection import Selection
from tests.integration.limits.intervals import get_max_overlap, get_max_window_count
from tests.support.queue_helpers import execute_sql, run_concurrently
from tests.support.waiting import wait_until


class Recorder:
    """Registers a blocking and an async handler, which record when each task ran."""

    def __init__(self, queue, limits, seconds=0.0):
        self.intervals_by_key = defaultdict(list)

        @queue.handler(limits=limits)
        def blocking(payload):
            started_at = time.monotonic()
            time.sleep(seconds)
            self._record_run(payload, started_at)

        @queue.handler(limits=limits)
        async def awaiting(payload):
            started_at = time.monotonic()
            await asyncio.sleep(seconds)
            self._record_run(payload, started_at)

    @property
    def intervals(self):
        return [each for intervals in self.intervals_by_key.values() for each in intervals]

    def _record_run(self, payload, started_at):
        self.intervals_by_key[str(payload.get("key"))].append((started_at, time.monotonic()))


def add_mixed_tasks(queue, keys):
    names = ("blocking", "awaiting")
    queue.add_tasks(NewTask(names[n % 2], {"key": key}) for n, key in enumerate(keys))


def drain_concurrently(queue, runner_count=3, **options):
    def drain():
        return queue.process_pending_tasks(limit=None, concurrency=4, **options)

    run_concurrently(*[drain] * runner_count)
    drain()


@pytest.mark.parametrize("seconds", [0, 0.02])
def test_global_and_keyed_concurrency_limits_both_hold(queue, engine, seconds):
    limits = [ConcurrencyLimit("all", 3), ConcurrencyLimit("customer", 2, key="key")]
    recorder, task_count = Recorder(queue, limits, seconds), 60 if seconds else 600
    add_mixed_tasks(queue, [(7, "7", 7.0, 8, 9)[n % 5] for n in range(task_count)])
    drain_concurrently(queue)
    assert len(recorder.intervals) == task_count
    by_key = recorder.intervals_by_key
    assert get_max_overlap(by_key["7"] + by_key["7.0"]) <= 2
    assert get_max_overlap(recorder.intervals) in ((3,) if seconds else (1, 2, 3))
    assert execute_sql(engine, "SELECT count(*) FROM tasks_locks") == [0]


@pytest.mark.parametrize("key", [None, "key"])
def test_rate_limit_holds_in_every_window(queue, engine, key):
    recorder = Recorder(queue, [RateLimit("api", 10, period=0.4, key=key)])
    add_mixed_tasks(queue, [1] * 45)
    drain_concurrently(queue, max_time=50)
    start_times = [started_at for started_at, _ in recorder.intervals]
    assert len(start_times) == 45
    assert get_max_window_count(start_times, 0.4) <= 10

    def is_row_deleted():
        queue.add_task("unlimited")
        queue.process_pending_tasks(lambda name, payload: None)
        return execute_sql(engine, "SELECT count(*) FROM tasks_locks") == [0]

    wait_until(is_row_deleted, interval=0.2)


@pytest.mark.parametrize("key", [None, "key"])
def test_call_does_not_wait_for_a_permit_that_comes_too_late(queue, key):
    Recorder(queue, [RateLimit("api", 2, period=3600, key=key)])
    add_mixed_tasks(queue, [1] * 5)
    assert queue.process_pending_tasks(limit=None).processed == 2
    assert queue.process_pending_tasks(limit=None, max_time=600).processed == 0
    assert {task.attempts for task in queue.admin.find() if task.status == "pending"} == {0}


def test_retries_count_as_starts(queue):
    @queue.handler(limits=[RateLimit("api", 2, period=3600)], backoff=0, max_retries=9)
    def fail(payload):
        raise ValueError

    queue.add_task(fail)
    assert queue.process_pending_tasks(limit=None).retried == 2


@pytest.mark.parametrize("key", [None, "key"])
def test_exhausted_limit_does_not_delay_other_tasks(queue, key):
    has_started, may_end = threading.Event(), threading.Event()

    @queue.handler(limits=[ConcurrencyLimit("one", 1, key=key)])
    def limited(payload):
        if payload["key"] == "busy":
            has_started.set()
            may_end.wait(60)

    queue.handler("other")(lambda payload: None)
    queue.add_tasks(NewTask("limited", {"key": "busy"}) for _ in range(300))
    other_ids = [queue.add_task("other")]
    if key:
        other_ids.append(queue.add_task("limited", {"key": "idle"}))
    options = {"limit": None, "concurrency": 2}
    thread = threading.Thread(target=queue.process_pending_tasks, kwargs=options)
    thread.start()
    try:
        wait_until(lambda: {queue.get_task(n).status for n in other_ids} == {"completed"})
        assert has_started.wait(60)
        assert queue.admin.counts()["running"] == 1
    finally:
        may_end.set()
        thread.join()
    assert queue.admin.counts()["pending"] == 0


def test_callback_and_run_by_id_obey_limits(queue):
    Recorder(queue, [RateLimit("api", 1, period=3600)])
    _, second_id = queue.add_task("blocking"), queue.add_task("blocking")
    assert queue.process_pending_tasks(lambda name, payload: None).completed == 1
    runtime = get_runtime(queue)
    assert runtime.run_in_process(runtime.build_runner_config(task_id=second_id)).processed == 0


def test_key_is_read_from_plain_sql_and_large_payloads(queue, engine):
    Recorder(queue, [RateLimit("api", 1, period=3600, key="key")])
    queue.add_task("blocking", {"key": 1, "text": "x" * 100_000})
    execute_sql(engine, """INSERT INTO tasks (name, payload) VALUES ('blocking', '{"key": "1"}')""")
    missing_id = queue.add_task("awaiting", {"other": 1}, max_retries=0)
    summary = queue.process_pending_tasks(limit=None)
    assert (summary.completed, summary.failed) == (1, 1)
    assert "no value for 'key'" in queue.get_task(missing_id).error


def test_handlers_transaction_never_touches_a_limit(queue):
    @queue.handler(limits=[ConcurrencyLimit("one", 1, key="key")])
    def chain(payload):
        assert current_task().connection is not None
        if payload["count"]:
            queue.add_task(chain, {"key": 1, "count": payload["count"] - 1})

    queue.add_task(chain, {"key": 1, "count": 3})
    assert queue.process_pending_tasks(limit=None, concurrency=2).completed == 4


def test_release_by_a_runner_that_lost_its_permit_frees_nothing(queue):
    store, limits = get_runtime(queue).store, {"job": [ConcurrencyLimit("one", 1)]}
    sync_definitions(store, limits)
    queue.add_tasks(NewTask("job") for _ in range(3))

    def claim_for(runner_id):
        request = ClaimRequest(
            Selection(),
            runner_id,
            "worker",
            runner_id + 1,
            1,
            1,
            limits=DeclaredLimits(limits, False),
        )
        return store.write(lambda executor: claim_tasks(executor, store, request)).tasks

    [stale_task] = claim_for(100)
    assert claim_for(200) == []
    store.write(lambda executor: release_runner_permits(executor, store, 100))
    assert len(claim_for(200)) == 1
    release = PermitRelease(stale_task.permits[0].bucket_hash, stale_task.claim_token, 0)
    store.write(lambda executor: release_permits(executor, store, [release]))
    assert claim_for(300) == []


@pytest.mark.parametrize("key_count", [1, 40])
def test_tasks_under_a_lock_key_start_in_order_across_runners(queue, key_count):
    started_by_key = defaultdict(list)

    def record_start(name, payload):
        started_by_key[payload["key"]].append((-payload["priority"], current_task().id))

    queue.add_tasks(
        NewTask(
            f"job{n % 3}", {"key": key, "priority": priority}, lock_key=f"k{key}", priority=priority
        )
        for n in range(400)
        for key, priority in [(n % key_count, n % 7 // 5)]
    )
    drain_concurrently(queue, callback=record_start)
    assert sum(map(len, started_by_key.values())) == 400
    assert all(started == sorted(started) for started in started_by_key.values())


@pytest.mark.parametrize("backlog", ["finished", "paused"])
def test_caller_does_not_wait_for_a_key_without_runnable_tasks(queue, backlog):
    queue.handler("job", limits=[RateLimit("api", 1, period=20, key="key")])(lambda payload: None)
    queue.add_tasks(NewTask("job", {"key": 1}, type="sync") for _ in range(2))
    assert queue.process_pending_tasks(limit=None).completed == 1
    if backlog == "paused":
        queue.admin.pause_type("sync")
    else:
        queue.admin.set_limit("api", 2)
    started_at = time.monotonic()
    summary = queue.process_pending_tasks(limit=None, max_time=30)
    assert summary.completed == (backlog == "finished")
    assert time.monotonic() - started_at < 15
