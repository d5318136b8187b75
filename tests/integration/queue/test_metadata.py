"""Metadata, the `before_add` hook, and async `around` hooks."""

import asyncio
import contextlib
import gc
import logging
import threading
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from taskqueue import InvalidSetting, InvalidTask, NewTask, Schedule, current_task


def test_metadata_reaches_the_run_but_not_the_payload(queue):
    seen = []
    queue.handler("job")(lambda payload: seen.append((payload, current_task().metadata)))
    values = [{"n": 0}, None, {"text": "é'\\" * 3000}, {"n": [3]}, None, {"n": 5}]
    task_id = queue.add_task("job", {"a": 1}, metadata=values[0])
    queue.add_tasks(NewTask("job", {"a": 1}, metadata=value) for value in values[1:])
    assert queue.get_task(task_id).metadata == {"n": 0}
    assert queue.process_pending_tasks().completed == len(values)
    assert seen == [({"a": 1}, value or {}) for value in values]


def test_metadata_from_plain_sql(queue, engine):
    seen = []
    queue.handler("job")(lambda payload: seen.append(current_task().metadata))
    with engine.begin() as connection:
        insert = sa.text("INSERT INTO tasks (name, metadata) VALUES ('job', :text)")
        connection.execute(insert, [{"text": text} for text in ("{", '{"a": 1}', "[1]", "")])
    assert queue.process_pending_tasks().completed == 4
    assert seen == [{}, {"a": 1}, {}, {}]


def test_only_a_replacing_duplicate_changes_the_metadata(queue):
    task_id = queue.add_task("job", unique_key="k", metadata={"n": 1})
    queue.add_task("job", unique_key="k", metadata={"n": 2})
    assert queue.get_task(task_id).metadata == {"n": 1}
    queue.add_task("job", unique_key="k", on_duplicate="replace", metadata={"n": 3})
    assert queue.get_task(task_id).metadata == {"n": 3}


@pytest.mark.parametrize(
    ("metadata", "message"),
    [([1], "must be a dict"), ({"a": object()}, "field `a`"), ({"a": "x" * 65_536}, "64 KiB")],
)
def test_invalid_metadata_is_refused(metadata, message):
    with pytest.raises(InvalidTask, match=message):
        NewTask("job", metadata=metadata)


def test_before_add_is_called_for_every_kind_of_add(queue):
    @queue.before_add
    def record_name(name, metadata):
        metadata.setdefault("names", []).append(name)

    @queue.handler
    def parent(payload):
        current_task().run_subtasks("parts", NewTask("subtask"))
        current_task().add_task("follow_up")

    names = ["subtask", "follow_up", "bulk", "dependency", "scheduled"]
    for name in names:
        queue.handler(name)(lambda payload: None)
    queue.add_task(parent, depends_on=[NewTask("dependency")])
    queue.add_tasks([NewTask("bulk", metadata={"names": []})] * 2)
    queue.schedules.add(Schedule("nightly", "0 3 * * *", NewTask("scheduled")))
    queue.schedules.trigger("nightly")
    queue.process_pending_tasks(limit=None)
    tasks = queue.admin.find()
    assert {task.name for task in tasks} == {"parent", *names}
    assert all(task.metadata == {"names": [task.name]} for task in tasks)


def test_a_failing_before_add_hook_adds_nothing_and_stops_no_other_schedule(queue, caplog):
    @queue.before_add
    def check_name(name, metadata):
        if name == "forbidden":
            raise PermissionError("no tenant")
        return {"ignored": True} if name == "returned" else None

    with pytest.raises(PermissionError):
        queue.add_tasks([NewTask("allowed"), NewTask("forbidden")])
    with pytest.raises(InvalidTask, match="in place"):
        queue.add_task("returned")
    start_at = datetime.now(UTC) - timedelta(days=1)
    for name in ("forbidden", "allowed"):
        queue.schedules.add(Schedule(name, "* * * * *", NewTask(name), start_at=start_at))
    queue.schedules.enqueue_due()
    assert [task.name for task in queue.admin.find()] == ["allowed"]
    assert "PermissionError: no tenant" in caplog.text


@pytest.mark.parametrize("has_blocking_hook", [False, True])
def test_async_around_hooks_wrap_only_async_handlers(make_queue, has_blocking_hook):
    queue, events, tenant = make_queue(max_retries=1), [], ContextVar("tenant", default=None)

    @queue.around
    async def set_tenant(task):
        await asyncio.sleep(0)
        tenant.set(task.name)
        with suppress(ValueError):
            yield
        events.append("exit")

    queue.around(asynccontextmanager(set_tenant))
    if has_blocking_hook:
        queue.around(lambda task: nullcontext())

    @queue.handler
    async def fetch(payload):
        events.append(tenant.get())
        if payload:
            raise ValueError("refused")

    queue.handler("blocking")(lambda payload: events.append(tenant.get()))
    queue.add_tasks([NewTask(fetch), NewTask("blocking"), NewTask(fetch, {"fails": True})])
    summary = queue.process_pending_tasks()
    assert (summary.completed, summary.retried) == (2, 1)
    assert events == ["fetch", "exit", "exit", None, "fetch", "exit", "exit"]


def test_async_around_hooks_need_no_thread_for_each_task(queue):
    barrier, thread_counts = asyncio.Barrier(30), []

    @queue.around
    async def wrap_run(task):
        yield

    @queue.handler
    async def wait(payload):
        await barrier.wait()
        thread_counts.append(threading.active_count())

    queue.add_tasks([NewTask(wait)] * 30)
    thread_count = threading.active_count()
    assert queue.process_pending_tasks(limit=None, concurrency=30).completed == 30
    assert max(thread_counts) - thread_count < 15


def test_invalid_hooks_are_refused(queue):
    async def around_without_yield(task): ...

    async def async_before_add(name, metadata): ...

    with pytest.raises(InvalidSetting, match="yield"):
        queue.around(around_without_yield)
    with pytest.raises(InvalidSetting, match="plain function"):
        queue.before_add(async_before_add)
    with pytest.raises(InvalidSetting, match="metadata"):
        queue.before_add(lambda name: None)


def test_log_records_of_a_run_carry_the_task(queue, caplog):
    logger = logging.getLogger("shop")

    @queue.handler
    def blocking(payload):
        logger.warning("plain")
        logger.warning("own extra", extra={"task_id": "mine"})

    @queue.handler
    async def on_loop(payload):
        await asyncio.to_thread(logger.warning, "from a thread")

    first_id, second_id = queue.add_task(blocking), queue.add_task(on_loop)
    assert queue.process_pending_tasks().completed == 2
    logger.warning("afterwards")
    assert [
        (vars(record).get("task_id"), vars(record).get("task_name")) for record in caplog.records
    ] == [(first_id, "blocking"), ("mine", "blocking"), (second_id, "on_loop"), (None, None)]


def test_async_hook_that_raises_inside_a_blocking_hook_leaves_no_coroutine(queue, recwarn, caplog):
    queue.around(lambda task: contextlib.nullcontext())

    @queue.around
    async def refuse(task):
        raise ValueError("refused")
        yield

    @queue.handler(max_retries=0)
    async def job(payload):
        pass

    queue.add_task(job)
    with caplog.at_level("CRITICAL", "taskqueue"):  # A record would keep the traceback.
        assert queue.process_pending_tasks().failed == 1
    gc.collect()
    assert [str(each.message) for each in recwarn if each.category is RuntimeWarning] == []
