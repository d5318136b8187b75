"""The context of an attempt, and how its return value and exceptions become an outcome."""

import asyncio
import contextlib
import decimal
import functools
import signal
import threading
from contextvars import ContextVar

import pytest

from taskqueue import Fail, Retry, Snooze
from taskqueue._worker.runner import event_loop

each_concurrency = pytest.mark.parametrize("concurrency", [1, 2])


def generate(payload):
    yield


async def generate_async(payload):
    yield


async def do_nothing(payload): ...


async def forget_to_await(payload):
    return do_nothing(payload)


@pytest.mark.parametrize(
    ("function", "expected_cause"),
    [
        (generate, "generator generate"),
        (generate_async, "generator generate_async"),
        (forget_to_await, "coroutine do_nothing"),
        (lambda payload: [do_nothing(payload)], "coroutine do_nothing"),
        (lambda payload: map(print, "ab"), "lazy map"),
        (contextlib.contextmanager(generate), "lazy _GeneratorContextManager"),
    ],
)
def test_returning_work_that_never_ran_fails_the_attempt(run_task, function, expected_cause):
    task = run_task(functools.wraps(function)(lambda payload: function(payload)))
    assert (task.status, task.attempts) == ("pending", 1)
    assert expected_cause in task.error


def test_a_failure_hook_that_never_ran_is_logged(sqlite_queue, caplog):
    sqlite_queue.on_failure(lambda task, error: generate(None))
    sqlite_queue.mark_failed(sqlite_queue.add_task("job", max_retries=0))
    assert "generator generate" in caplog.text


@each_concurrency
@pytest.mark.parametrize("is_async", [False, True])
def test_each_attempt_has_its_own_copy_of_the_context(sqlite_queue, concurrency, is_async):
    tenant = ContextVar("tenant")
    tenant.set("from the module")

    def read_and_set(payload):
        previous = tenant.get()
        tenant.set("from a task")
        return previous

    async def read_and_set_async(payload):
        return read_and_set(payload)

    handler = sqlite_queue.handler(read_and_set_async if is_async else read_and_set)
    task_ids = [sqlite_queue.add_task(handler) for _ in range(6)]
    sqlite_queue.process_pending_tasks(concurrency=concurrency)
    assert {sqlite_queue.get_task(task_id).result for task_id in task_ids} == {"from the module"}
    assert tenant.get() == "from the module"


def test_decimal_context_change_is_local_to_attempt(sqlite_queue):
    @sqlite_queue.handler
    def read_and_set_precision(payload):
        precision, decimal.getcontext().prec = decimal.getcontext().prec, 2
        return precision

    task_ids = [sqlite_queue.add_task(read_and_set_precision) for _ in range(2)]
    with decimal.localcontext(prec=10):
        sqlite_queue.process_pending_tasks()
    assert [sqlite_queue.get_task(task_id).result for task_id in task_ids] == [10, 10]


@pytest.mark.parametrize(
    ("errors", "expected_state", "expected_error"),
    [
        ([Fail("no user")], ("failed", 1), "Fail: no user"),
        ([ValueError("x")], ("pending", 1), "ValueError: x"),
        ([Snooze(60)], ("pending", 0), None),
        ([Retry("busy", after=60), ValueError("x")], ("pending", 1), "Retry: busy"),
        ([ValueError("x"), Fail("no user")], ("failed", 1), "Fail: no user"),
        ([Snooze(60), ValueError("x")], ("pending", 1), "ValueError: x"),
        ([ValueError("x"), OSError("y")], ("pending", 1), "ValueError: x; OSError: y"),
    ],
)
def test_an_exception_in_a_task_group_applies(run_task, errors, expected_state, expected_error):
    async def raise_error(error):
        raise error

    async def run_nested_groups(payload):
        async with asyncio.TaskGroup(), asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(raise_error(error))

    task = run_task(run_nested_groups)
    assert ((task.status, task.attempts), task.error) == (expected_state, expected_error)


def test_every_call_uses_one_loop_that_also_runs_between_tasks(sqlite_queue):
    loops, ran_between_calls = [], threading.Event()

    @sqlite_queue.handler
    async def remember_loop(payload):
        loops.append(asyncio.get_running_loop())

    for concurrency in (1, 3, 1):
        sqlite_queue.add_task(remember_loop)
        sqlite_queue.process_pending_tasks(concurrency=concurrency)
        ran_between_calls.clear()
        loops[0].call_soon_threadsafe(ran_between_calls.set)
        assert ran_between_calls.wait(30)
    assert loops == [loops[0]] * 3


def test_an_async_handler_can_process_other_async_tasks(sqlite_queue):
    sqlite_queue.handler("inner", type="inner")(do_nothing)

    @sqlite_queue.handler(type="outer")
    async def outer(payload):
        sqlite_queue.add_task("inner")
        return sqlite_queue.process_pending_tasks(only_type="inner").completed

    task_id = sqlite_queue.add_task(outer)
    sqlite_queue.process_pending_tasks(only_type="outer")
    assert sqlite_queue.get_task(task_id).result == 1


def test_keyboard_interrupt_cancels_async_handler_without_counting_attempt(sqlite_queue):
    was_cancelled, caller_thread_id = threading.Event(), threading.get_ident()

    @sqlite_queue.handler
    async def wait_forever(payload):
        signal.pthread_kill(caller_thread_id, signal.SIGINT)
        try:
            await asyncio.Event().wait()
        finally:
            was_cancelled.set()

    task_id = sqlite_queue.add_task(wait_forever)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sqlite_queue.process_pending_tasks()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert was_cancelled.wait(30)
    task = sqlite_queue.get_task(task_id)
    assert (task.status, task.attempts) == ("pending", 0)


@pytest.mark.parametrize("should_cancel", [False, True])
def test_async_handler_finds_no_task_of_the_worker(run_task, should_cancel):
    async def finish_other_tasks(payload):
        other_tasks = asyncio.all_tasks() - {asyncio.current_task()} - preexisting_tasks
        for task in other_tasks if should_cancel else ():
            task.cancel()
        await asyncio.wait_for(asyncio.gather(*other_tasks, return_exceptions=True), 10)
        return len(other_tasks)

    async def get_all_tasks():
        return asyncio.all_tasks()

    preexisting_tasks = event_loop.run_awaitable(get_all_tasks())
    assert run_task(finish_other_tasks).result == 0


def test_ctrl_c_neither_waits_for_nor_completes_a_handler_that_ignores_it(sqlite_queue):
    has_returned, caller_thread_id = threading.Event(), threading.get_ident()

    @sqlite_queue.handler
    async def block_the_loop(payload):
        signal.pthread_kill(caller_thread_id, signal.SIGINT)
        has_returned.wait(30)

    task_id = sqlite_queue.add_task(block_the_loop)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sqlite_queue.process_pending_tasks()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        has_returned.set()
    task = sqlite_queue.get_task(task_id)
    assert (task.status, task.attempts) == ("pending", 0)


def test_failure_to_start_a_slot_thread_is_raised(sqlite_queue, monkeypatch):
    start_thread = threading.Thread.start

    def refuse_slot_threads(thread):
        if thread.name.startswith("taskqueue-slot"):
            raise RuntimeError("can't start new thread")
        start_thread(thread)

    sqlite_queue.handler("async")(do_nothing)
    sqlite_queue.handler("blocking")(lambda payload: None)
    for name in ["async"] * 20 + ["blocking"]:
        sqlite_queue.add_task(name)
    monkeypatch.setattr(threading.Thread, "start", refuse_slot_threads)
    with pytest.raises(RuntimeError, match="can't start"):
        sqlite_queue.process_pending_tasks(limit=None, concurrency=2)
    assert sqlite_queue.admin.counts()["running"] == 0
