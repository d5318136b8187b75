import asyncio
import contextlib
import logging
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from taskqueue import NewTask, Summary, TaskQueueError, current_task
from taskqueue._worker.runner.pacing import MAX_BATCH_AGE_SECONDS
from tests.support.queue_helpers import (
    HOUR,
    drain,
    fail,
    get_status_and_attempts,
    get_task_names,
    succeed,
)
from tests.support.waiting import wait_until


def test_order_is_priority_then_time_then_id(queue):
    scheduled_at = datetime.now(UTC) - HOUR
    queue.add_task("low", None, scheduled_at - HOUR, priority=-1)
    queue.add_task("now", type="b")
    queue.add_task("tie 1", None, scheduled_at, type="b")
    queue.add_task("tie 2", None, scheduled_at)
    queue.add_task("old", None, scheduled_at - HOUR)
    queue.add_task("urgent", priority=2**31 - 1)
    queue.add_task("future", None, HOUR, priority=9)

    expected = ["urgent", "old", "tie 1", "tie 2", "now", "low"]
    assert [task.name for task in queue.get_pending_tasks()] == expected
    assert [task.name for task in queue.get_pending_tasks(4, ["default", "b"])] == expected[:4]
    assert drain(queue, only_type=["default", "b"]) == expected


def test_tasks_released_from_an_expired_claim_keep_their_order(queue, monkeypatch):
    # The slot, and not the flusher thread, then releases them just before the next claim.
    monkeypatch.setattr("taskqueue._worker.runner.batch_flusher.MAX_BATCH_AGE_SECONDS", 3600)
    expected_names, names = [str(number) for number in range(400)], []
    queue.add_tasks(map(NewTask, expected_names))

    def record_name(name, payload):
        names.append(name)
        if name == "20":  # In the third claim, which has 272 tasks.
            time.sleep(MAX_BATCH_AGE_SECONDS)

    queue.process_pending_tasks(record_name, limit=None)
    assert names == expected_names


def test_limit_counts_runs_and_leaves_the_rest_untouched(queue):
    queue.add_tasks(NewTask("a") for _ in range(40))
    assert queue.process_pending_tasks(succeed) == Summary(completed=10, processed=10)
    assert queue.process_pending_tasks(succeed, 0) == Summary()
    assert queue.process_pending_tasks(succeed, 7).processed == 7
    assert [task.attempts for task in queue.get_pending_tasks(100)] == [0] * 23
    assert queue.process_pending_tasks(succeed, None).completed == 23
    assert queue.process_pending_tasks(succeed, None) == Summary()


def test_only_type_accepts_string_or_sequence(queue):
    for task_type in "abcd":
        queue.add_task(task_type, {"type": task_type})
    assert drain(queue, only_type="ab") == []
    assert drain(queue, only_type="b") == ["b"]
    assert drain(queue, only_type=("c", "a", "a")) == ["a", "c"]
    assert drain(queue, only_type=[*map(str, range(150)), "d"]) == ["d"]


def test_max_time_stops_claiming(queue):
    queue.add_tasks(NewTask("a") for _ in range(3))
    summary = queue.process_pending_tasks(lambda *_: time.sleep(0.3), None, max_time=0.25)
    assert summary.processed <= 1
    assert len(queue.get_pending_tasks()) == 3 - summary.processed


def test_a_task_is_running_in_the_callers_thread_and_then_completed(queue):
    task_id, observed = queue.add_task("a", priority=4), []

    def inspect_task(name, payload):
        task = current_task()
        observed.extend([threading.get_ident(), task.id, task.attempts, task.priority])
        observed.extend([queue.get_task(task_id).status, queue.get_pending_tasks()])
        observed.extend([queue.mark_completed(task_id), queue.mark_failed(task_id)])
        return {"sum": 3}

    queue.process_pending_tasks(inspect_task)

    assert observed == [threading.get_ident(), task_id, 1, 4, "running", [], False, False]
    task = queue.get_task(task_id)
    assert (task.status, task.attempts, task.result) == ("completed", 1, {"sum": 3})
    assert task.created_at <= task.started_at <= task.finished_at
    with pytest.raises(TaskQueueError, match="No task is running"):
        current_task()


def test_an_async_callback_is_awaited(queue):
    async def callback(name, payload):
        await asyncio.sleep(0)
        return 1 / payload["n"]

    completed_id, failed_id = queue.add_task("a", {"n": 2}), queue.add_task("a", {"n": 0})
    assert queue.process_pending_tasks(callback) == Summary(completed=1, retried=1, processed=2)
    assert queue.get_task(completed_id).result == 0.5
    assert "ZeroDivisionError" in queue.get_task(failed_id).error


def test_without_a_callback_only_names_with_handlers_run(queue):
    @queue.handler
    def known(payload):
        return payload["n"] + 1

    unknown_id, task_id = queue.add_task("unknown"), queue.add_task("known", {"n": 1})
    assert queue.process_pending_tasks().processed == 1
    assert queue.get_task(task_id).result == 2
    assert get_status_and_attempts(queue, unknown_id) == ("pending", 0)


def test_without_a_limit_tasks_added_by_tasks_run_too(queue):
    def count_down(name, payload):
        if payload["n"]:
            queue.add_task(name, {"n": payload["n"] - 1})

    queue.add_task("a", {"n": 5})
    assert queue.process_pending_tasks(count_down, None).completed == 6


def test_a_delayed_task_runs_once_it_is_due(queue):
    task_id = queue.add_task("a", scheduled_at=timedelta(seconds=0.2))
    wait_until(lambda: drain(queue))
    task = queue.get_task(task_id)
    assert task.started_at >= task.scheduled_at > task.created_at


def test_task_past_expires_at_becomes_expired(queue):
    expired_ids = [
        queue.add_task("late", None, scheduled_at, -HOUR)
        for scheduled_at in (None, -2 * HOUR, HOUR)
    ]
    queue.add_task("in time", expires_at=HOUR)
    assert queue.process_pending_tasks(succeed) == Summary(completed=1, expired=3, processed=1)
    assert {get_status_and_attempts(queue, task_id) for task_id in expired_ids} == {("expired", 0)}
    assert all(queue.get_task(task_id).finished_at for task_id in expired_ids)


def test_a_task_that_expires_in_a_claimed_batch_does_not_start(queue):
    queue.add_tasks(NewTask("quick") for _ in range(30))
    queue.add_task("slow")
    expired_id = queue.add_task("late", expires_at=timedelta(seconds=0.2))
    expires_at = queue.get_task(expired_id).expires_at

    def run_task(name, payload):
        if name == "slow":
            wait_until(lambda: datetime.now(UTC) > expires_at + timedelta(seconds=0.02))

    assert queue.process_pending_tasks(run_task, None) == Summary(
        completed=31, expired=1, processed=31
    )
    assert get_status_and_attempts(queue, expired_id) == ("expired", 0)


def test_three_retries_allow_four_attempts(make_queue):
    queue = make_queue(backoff=0)
    task_id = queue.add_task("a")
    assert queue.process_pending_tasks(fail, None) == Summary(retried=3, failed=1, processed=4)
    assert get_status_and_attempts(queue, task_id) == ("failed", 4)
    assert queue.get_task(task_id).error == "RuntimeError: boom"


def test_a_retry_waits_for_its_backoff_and_the_failure_is_logged(queue, caplog):
    default_backoff_id, listed_backoff_id = (
        queue.add_task("a"),
        queue.add_task("a", backoff=[0, HOUR]),
    )
    before = datetime.now(UTC)
    assert queue.process_pending_tasks(fail, None) == Summary(retried=3, processed=3)
    after = datetime.now(UTC)

    assert before + timedelta(seconds=8) < queue.get_task(default_backoff_id).scheduled_at
    assert queue.get_task(default_backoff_id).scheduled_at < after + timedelta(seconds=12)
    assert abs(queue.get_task(listed_backoff_id).scheduled_at - HOUR - after) < timedelta(minutes=1)
    warnings = [
        record
        for record in caplog.records
        if record.name == "taskqueue" and record.levelno >= logging.WARNING
    ]
    assert [record.exc_info[0] for record in warnings if record.exc_info] == [RuntimeError] * 3


def test_a_success_clears_the_error_of_an_earlier_attempt(queue):
    task_id = queue.add_task("a", backoff=0)
    queue.process_pending_tasks(fail, 1)
    queue.process_pending_tasks(succeed)
    assert (*get_status_and_attempts(queue, task_id), queue.get_task(task_id).error) == (
        "completed",
        2,
        None,
    )


def test_option_precedence_is_task_then_handler_then_worker_queue(make_queue):
    producer, worker = make_queue(max_retries=9), make_queue(max_retries=1, backoff=0)
    worker.handler("set", max_retries=2)(lambda payload: 1 / 0)
    worker.handler("unset")(lambda payload: 1 / 0)
    ids = [producer.add_task("set", max_retries=0), *map(producer.add_task, ("set", "unset"))]
    worker.process_pending_tasks(limit=None)
    assert [get_status_and_attempts(worker, task_id) for task_id in ids] == [
        ("failed", 1),
        ("failed", 3),
        ("failed", 2),
    ]


def test_delete_on_success_keeps_failures_and_tasks_that_opt_out(make_queue, engine):
    queue = make_queue(delete_on_success=True, max_retries=0)
    queue.add_task("deleted", {"n": 1})
    queue.add_task("kept", {"n": 1}, delete_on_success=False)
    queue.add_task("failed", {"n": 0})
    summary = queue.process_pending_tasks(lambda _, payload: 1 / payload["n"])
    assert summary == Summary(completed=2, failed=1, processed=3)
    assert get_task_names(engine) == ["kept", "failed"]


class Unprintable(Exception):
    def __str__(self):
        raise ValueError("no text")


def test_any_exception_is_recorded_as_failed_attempt(make_queue):
    queue = make_queue(backoff=HOUR)
    errors = {
        "SystemExit: 3": None,
        "first🎉": ValueError("first" + "🎉" * 5_000_000 + "last"),
        "a\\x00b": ValueError("a\0b"),
        "a\\ud800b": ValueError("a\ud800b"),
        "Unprintable": Unprintable(),
        "CancelledError": asyncio.CancelledError(),
        "GeneratorExit": GeneratorExit(),
        "StopIteration": StopIteration(),
    }
    ids = {text: queue.add_task(text) for text in errors}
    queue.add_task("next")

    def run_task(name, payload):
        if name in errors:
            raise errors[name] or sys.exit(3)

    summary = queue.process_pending_tasks(run_task, None)

    assert summary == Summary(completed=1, retried=len(errors), processed=len(errors) + 1)
    for text, task_id in ids.items():
        assert text in queue.get_task(task_id).error
    long_error = queue.get_task(ids["first🎉"]).error
    assert long_error.endswith("🎉last")
    assert 60_000 < len(long_error.encode()) <= 64 * 1024


def test_unserializable_result_is_dropped(queue, caplog):
    results = [float("nan"), object(), "x" * 2**22]
    ids = [queue.add_task("a", {"n": n}) for n in range(3)]
    assert queue.process_pending_tasks(lambda _, payload: results[payload["n"]]).completed == 3
    assert [queue.get_task(task_id).result for task_id in ids] == [None] * 3
    assert caplog.text.count("dropped") == 3


@pytest.mark.parametrize(
    ("max_retries", "expected_state"),
    [(3, ("pending", 0)), (0, ("failed", 1))],
    ids=["retryable", "at_most_once"],
)
def test_keyboard_interrupt_is_raised_after_releasing_unfinished_tasks(
    queue, max_retries, expected_state
):
    queue.add_tasks(NewTask("before") for _ in range(20))
    interrupted_id = queue.add_task("stop", max_retries=max_retries)
    queue.add_tasks(NewTask("after") for _ in range(20))

    def run_task(name, payload):
        if name == "stop":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        queue.process_pending_tasks(run_task, None)

    assert get_status_and_attempts(queue, interrupted_id) == expected_state
    assert {task.attempts for task in queue.get_pending_tasks(100)} == {0}
    assert drain(queue) == ["stop"] * bool(max_retries) + ["after"] * 20


def test_an_async_callback_is_awaited_when_the_caller_has_a_running_loop(queue):
    async def callback(name, payload):
        return name

    async def notebook_cell():
        return queue.process_pending_tasks(callback)

    task_id = queue.add_task("a")
    asyncio.run(notebook_cell())
    assert (queue.get_task(task_id).error, queue.get_task(task_id).result) == (None, "a")


def test_an_empty_list_of_types_does_not_mean_all_types(queue):
    task_id = queue.add_task("a")
    with contextlib.suppress(TaskQueueError):
        drain(queue, only_type=[])
    assert get_status_and_attempts(queue, task_id) == ("pending", 0)


def test_a_callback_that_is_a_generator_completes_nothing(queue):
    def callback(name, payload):
        yield

    task_id = queue.add_task("a")
    with contextlib.suppress(TaskQueueError):
        queue.process_pending_tasks(callback)
    assert queue.get_task(task_id).status == "pending"
