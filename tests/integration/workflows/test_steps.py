"""Steps, sleeps, signals and subtasks."""

import asyncio
import time
from datetime import timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa

from taskqueue import (
    ConcurrencyLimit,
    Fail,
    NewTask,
    NotFound,
    TaskFilter,
    WaitTimeout,
    current_task,
    testing,
)
from tests.support.queue_helpers import HOUR, execute_sql, get_status_and_attempts


@pytest.fixture
def ledger(engine):
    execute_sql(engine, "CREATE TABLE ledger (entry INTEGER)")
    return lambda: sorted(execute_sql(engine, "SELECT entry FROM ledger"))


def write_entry(entry, fails=False):
    current_task().connection.execute(sa.text("INSERT INTO ledger VALUES (:n)"), {"n": entry})
    current_task().add_task("follow_up", {"entry": entry})
    if fails:
        raise ValueError("expected")
    return {"amount": Decimal("1.10"), "entry": (entry,)}


def run_due(queue, **options):
    return queue.process_pending_tasks(limit=None, **options)


@pytest.mark.parametrize("is_async", [False, True])
def test_finished_step_is_not_repeated_and_failed_step_leaves_nothing(queue, ledger, is_async):
    results = []

    def run_blocking(payload):
        task = current_task()
        results.append(task.run_step("first", write_entry, 1))
        task.run_step("second", write_entry, 2, fails=task.attempts == 1)

    async def run_async(payload):
        task = current_task()
        results.append(await task.run_step_async("first", write_entry, 1))
        await task.run_step_async("second", write_entry, 2, fails=task.attempts == 1)

    task_id = queue.add_task(queue.handler("job")(run_async if is_async else run_blocking))
    run_due(queue)
    assert get_status_and_attempts(queue, task_id) == ("completed", 2)
    assert results == [{"amount": "1.10", "entry": [1]}] * 2
    assert ledger() == [1, 2]
    assert [task.payload["entry"] for task in queue.get_pending_tasks()] == [1, 2]


def test_concurrent_steps_are_keyed_by_name_and_finish_before_a_suspension(queue):
    calls = []

    async def fetch(name, seconds):
        await asyncio.sleep(seconds)
        calls.append(name)
        return name

    @queue.handler(max_retries=0)
    async def job(payload):
        task = current_task()
        return await asyncio.gather(
            task.run_step_async("slow", fetch, "slow", 0.2),
            task.wait_for_signal_async("go"),
            task.run_step_async("fast", fetch, "fast", 0),
        )

    task_id = queue.add_task(job)
    run_due(queue)
    assert get_status_and_attempts(queue, task_id) == ("pending", 0)
    assert queue.send_signal(task_id, "go", 7)
    run_due(queue)
    assert (queue.get_task(task_id).result, calls) == (["slow", 7, "fast"], ["fast", "slow"])


def test_many_tasks_share_commits_and_keep_their_own_results(queue):
    @queue.handler
    def job(payload):
        return [current_task().run_step(str(n), int, payload["n"] + n) for n in range(3)]

    ids = [queue.add_task(job, {"n": 10 * n}) for n in range(40)]
    assert run_due(queue, concurrency=8).completed == 40
    assert [queue.get_task(task_id).result[2] for task_id in ids] == [10 * n + 2 for n in range(40)]


def test_sleep_keeps_its_deadline_and_its_lock_key_but_no_permit(queue):
    @queue.handler(limits=[ConcurrencyLimit("one", 1)], max_retries=0)
    def job(payload):
        if payload:
            current_task().sleep("pause", HOUR)

    queue.add_tasks(NewTask("job", lock_key="k") for _ in range(20))
    sleeper_id = queue.add_task(job, {"sleeps": True}, expires_at=HOUR / 2, lock_key="k")
    blocked_id, other_id = queue.add_task(job, lock_key="k"), queue.add_task(job)
    run_due(queue)
    sleeper = queue.get_task(sleeper_id)
    assert (sleeper.status, sleeper.attempts, sleeper.expires_at) == ("pending", 0, None)
    assert [queue.get_task(n).status for n in (blocked_id, other_id)] == ["pending", "completed"]
    queue.admin.retry(sleeper_id)
    run_due(queue)
    assert queue.get_task(sleeper_id).scheduled_at == sleeper.scheduled_at
    assert testing.run_all(queue).completed == 2


def test_cancel_of_a_suspended_task_frees_its_lock_key(queue):
    queue.handler("waits")(lambda payload: current_task().wait_for_signal("never"))
    queue.handler("other")(lambda payload: None)
    waiting_id = queue.add_task("waits", lock_key="k")
    queue.add_task("other", lock_key="k")
    assert run_due(queue).completed == 0
    queue.admin.cancel(waiting_id)
    assert run_due(queue).completed == 1


def test_early_signal_is_kept_and_the_first_wins(queue):
    queue.handler("job")(lambda payload: current_task().wait_for_signal("approval", timeout=HOUR))
    task_id = queue.add_task("job")
    assert [queue.send_signal(task_id, "approval", {"by": by}) for by in "ab"] == [True, False]
    assert run_due(queue).processed == 1
    assert queue.get_task(task_id).result == {"by": "a"}
    assert not queue.send_signal(task_id, "other")
    with pytest.raises(NotFound):
        queue.send_signal(task_id + 1, "approval")


def test_signal_that_arrives_during_the_suspension_resumes_the_task(queue):
    @queue.handler
    def job(payload):
        try:
            return current_task().wait_for_signal("go")
        finally:
            queue.send_signal(current_task().id, "go", "sent")

    task_id = queue.add_task(job)
    run_due(queue)
    assert queue.get_task(task_id).result == "sent"


def test_replay_sees_the_timeout_and_not_a_late_signal(queue):
    seen = []

    @queue.handler
    def job(payload):
        try:
            seen.append(current_task().wait_for_signal("go", timeout=timedelta(seconds=0.01)))
        except WaitTimeout:
            seen.append("timeout")
        current_task().wait_for_signal("end")

    task_id = queue.add_task(job)
    while not seen:
        time.sleep(0.02)
        run_due(queue)
    queue.send_signal(task_id, "go", "late")
    queue.send_signal(task_id, "end")
    run_due(queue)
    assert (set(seen), queue.get_task(task_id).status) == ({"timeout"}, "completed")


@pytest.mark.parametrize("is_async", [False, True])
def test_nested_subtasks_run_once_in_one_slot(queue, is_async):
    def generate_subtasks(payload):
        return (
            NewTask("node", {"depth": payload["depth"] - 1})
            for _ in range(3 * (payload["depth"] > 0))
        )

    def run_blocking(payload):
        subtasks = current_task().run_subtasks("split", generate_subtasks(payload))
        return 1 + sum(task.result for task in subtasks)

    async def run_async(payload):
        subtasks = await current_task().run_subtasks_async("split", generate_subtasks(payload))
        return 1 + sum(task.result for task in subtasks)

    queue.handler("node", max_retries=0, delete_on_success=True)(
        run_async if is_async else run_blocking
    )
    task_id = queue.add_task("node", {"depth": 2}, delete_on_success=False)
    assert run_due(queue).completed == 13
    assert [(task.id, task.result) for task in queue.admin.find()] == [(task_id, 13)]


def test_cancel_reaches_subtasks_and_retry_restores_them(queue):
    @queue.handler
    def parent(payload):
        tasks = [NewTask("fails"), NewTask("unserved")]
        return [task.status for task in current_task().run_subtasks("parts", tasks)]

    @queue.handler
    def fails(payload):
        raise Fail("expected")

    parent_id = queue.add_task(parent)
    run_due(queue)
    queue.admin.cancel(parent_id)
    [subtask] = queue.admin.find(TaskFilter(name="unserved"))
    assert "parent" in queue.get_task(subtask.id).error
    queue.admin.retry(parent_id)
    assert run_due(queue).processed == 0
    assert queue.mark_completed(subtask.id)
    run_due(queue)
    assert queue.get_task(parent_id).result == ["failed", "completed"]


def test_stale_attempt_stores_no_checkpoint(queue, engine, ledger):
    def lose_claim():
        execute_sql(engine, "UPDATE tasks SET cancel_requested = 1")

    @queue.handler
    def job(payload):
        lose_claim()
        current_task().run_step("write", write_entry if payload else int, 1)

    for payload in ({}, {"writes": True}):
        queue.add_task(job, payload)
        run_due(queue)
    assert (ledger(), execute_sql(engine, "SELECT count(*) FROM tasks_steps")) == ([], [0])
    assert queue.admin.counts()["cancelled"] == 2


def test_timeout_interrupts_a_step_and_rolls_it_back(queue, ledger):
    def write_and_sleep():
        write_entry(1)
        time.sleep(60)

    queue.handler("job", timeout=0.3, max_retries=0)(
        lambda payload: current_task().run_step("s", write_and_sleep)
    )
    task_id = queue.add_task("job")
    run_due(queue)
    assert (queue.get_task(task_id).error[:9], ledger()) == ("Timed out", [])


@pytest.mark.only("sqlite", reason="nothing here depends on the database")
@pytest.mark.parametrize(
    ("misuse", "expected_message"),
    [
        (lambda task: [task.run_step("a", int) for _ in range(2)], "'a' was used twice"),
        (lambda task: task.run_step("a", task.run_step, "b", int), "'b' was called inside"),
        (lambda task: (task.connection, task.sleep("a", 1)), "outside a step"),
        (lambda task: task.run_step("a", task.mark_completed, None), "inside a step"),
        (lambda task: task.run_step("a", object), "result of step 'a'"),
        (lambda task: task.run_step("a", lambda: "x" * 5_000_000), "result of step 'a'"),
        (lambda task: task.run_step("a", lambda: asyncio.sleep(0)), "result of step 'a'"),
        (lambda task: task.run_subtasks("a", [NewTask("x", lock_key="k")]), "lock_key='k'"),
        (
            lambda task: task.run_subtasks("a", [NewTask("x", depends_on=task.id)]),
            "could ever finish",
        ),
        (lambda task: task.run_subtasks("a", [NewTask("x", depends_on=task.id + 1)]), "could ever"),
        (lambda task: task.sleep("a", -1), "duration"),
    ],
)
def test_misuse_fails_the_attempt_and_names_the_cause(queue, misuse, expected_message):
    queue.handler("job", max_retries=0)(lambda payload: misuse(current_task()))
    task_id = queue.add_task("job", lock_key="k")
    queue.add_task("dependent", depends_on=task_id)
    assert run_due(queue).failed == 1
    assert expected_message in queue.get_task(task_id).error
    assert len(queue.admin.find()) == 2


async def do_nothing():
    pass


@pytest.mark.parametrize(
    ("call", "expected_error"),
    [
        (lambda task: task.run_step("a", len([])), "Step 'a' got a value of type int"),
        (lambda task: task.run_step_async("a", do_nothing()), "type coroutine"),
        (lambda task: task.run_step("a", do_nothing), "Await run_step_async"),
        (lambda task: task.sleep_async("a", HOUR).close(), "Step 'a' never ran"),
    ],
)
def test_mistaken_call_fails_the_attempt(queue, call, expected_error):
    queue.handler("job", max_retries=0)(lambda payload: call(current_task()))
    task_id = queue.add_task("job")
    assert run_due(queue).failed == 1
    assert expected_error in queue.get_task(task_id).error


def test_async_handler_that_omits_an_await_does_not_complete(queue):
    @queue.handler
    async def job(payload):
        current_task().wait_for_signal_async("approval").close()

    task_id = queue.add_task(job, max_retries=0)
    assert run_due(queue).failed == 1
    assert "Step 'approval' never ran" in queue.get_task(task_id).error


def test_signal_with_another_name_does_not_resume_the_task(queue):
    queue.handler("job")(lambda payload: current_task().wait_for_signal("approval"))
    task_id = queue.add_task("job")
    run_due(queue)
    queue.send_signal(task_id, "other")
    assert list(queue.get_pending_tasks()) == []
    queue.send_signal(task_id, "approval")
    assert run_due(queue).completed == 1
