"""Transactions that change one graph, or one waiting task, at the same time."""

import asyncio
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Barrier, Event, Thread

import pytest
import sqlalchemy as sa

from taskqueue import Fail, NewTask, current_task
from taskqueue._store.workflows import propagation
from taskqueue._worker.runner import pacing
from tests.support.queue_helpers import HOUR, drain, execute_sql, run_concurrently, server_only
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

ROUND_COUNT = 3


def finish_by_variant(round_index):
    """Return a handler's result. Each variant writes the outcome by another code path."""
    if round_index % 3 == 1:
        assert current_task().connection is not None
    return "result" if round_index % 3 == 2 else None


def begin_snapshot(engine):
    connection = engine.connect().execution_options(isolation_level="REPEATABLE READ")
    connection.execute(sa.text("SELECT count(*) FROM tasks"))
    return connection


def write_after_snapshot(engine, change_tasks, write):
    """Call `write` in a transaction whose snapshot precedes `change_tasks`, and commit.

    PostgreSQL must raise a serialization failure, after which a caller repeats the transaction.
    """
    with begin_snapshot(engine) as connection:
        change_tasks()
        if engine.name == "postgresql":
            with pytest.raises(Exception, match="could not serialize"):
                write(connection)
            connection.rollback()
        result = write(connection)
        connection.commit()
    return result


def test_last_two_dependencies_finish_together(queue):
    """They are also the last two dependents of a task with `delete_on_success`."""
    barrier = Barrier(2)

    def finish_part(name, payload):
        barrier.wait(TIMEOUT_SECONDS)
        return finish_by_variant(payload["round"])

    for round_index in range(ROUND_COUNT):
        source_id = queue.add_task("source", delete_on_success=True)
        parts = [NewTask("part", {"round": round_index}, depends_on=source_id) for _ in range(2)]
        queue.add_task("join", depends_on=parts)
        assert queue.process_pending_tasks(lambda name, payload: None, limit=1).completed == 1
        run_concurrently(*[lambda: queue.process_pending_tasks(finish_part, limit=1)] * 2)
        assert drain(queue) == ["join"]
        assert queue.get_task(source_id) is None


@pytest.mark.parametrize("add_commits_last", [False, True])
def test_dependency_finishes_while_its_dependent_is_added(queue, engine, add_commits_last):
    barrier, has_started = Barrier(2), Event()
    if engine.name != "sqlite":
        engine = engine.execution_options(isolation_level="REPEATABLE READ")

    def finish_dependency(name, payload):
        has_started.set()
        barrier.wait(TIMEOUT_SECONDS)
        return finish_by_variant(payload["round"])

    for round_index in range(ROUND_COUNT):
        has_started.clear()
        task_id = queue.add_task("dependency", {"round": round_index})
        with ThreadPoolExecutor() as executor:
            run = executor.submit(queue.process_pending_tasks, finish_dependency, limit=1)
            assert has_started.wait(TIMEOUT_SECONDS)
            if add_commits_last:
                with engine.begin() as connection:
                    queue.add_task("dependent", depends_on=task_id, connection=connection)
                    barrier.wait(TIMEOUT_SECONDS)
                    # Usually the outcome's write is blocked by now. Either order must work.
                    with pytest.raises(TimeoutError):
                        run.result(timeout=0.05)
            else:
                barrier.wait(TIMEOUT_SECONDS)
                queue.add_task("dependent", depends_on=task_id)
            assert run.result().completed == 1
        assert drain(queue) == ["dependent"]


@server_only
def test_dependency_completes_after_the_callers_snapshot(queue, engine):
    task_id = queue.add_task("dependency")
    write_after_snapshot(
        engine,
        lambda: drain(queue),
        lambda connection: queue.add_task("dependent", depends_on=task_id, connection=connection),
    )
    assert drain(queue) == ["dependent"]


@server_only
def test_dependency_fails_after_the_callers_snapshot(queue, engine):
    task_id = queue.add_task("dependency", max_retries=0)
    queue.add_task("other_dependent", depends_on=task_id)
    dependent_id = write_after_snapshot(
        engine,
        lambda: queue.mark_failed(task_id),
        lambda connection: queue.add_task("dependent", depends_on=task_id, connection=connection),
    )
    dependent = queue.get_task(dependent_id)
    expected_error = f"Its dependency {task_id} 'dependency' failed."
    assert (dependent.status, dependent.error) == ("cancelled", expected_error)


@server_only
def test_task_suspends_after_the_senders_snapshot(queue, engine):
    queue.handler("job")(lambda payload: current_task().wait_for_signal("go"))
    task_id = queue.add_task("job")
    assert write_after_snapshot(
        engine,
        queue.process_pending_tasks,
        lambda connection: queue.send_signal(task_id, "go", 7, connection=connection),
    )
    queue.process_pending_tasks()
    assert queue.get_task(task_id).result == 7


@server_only
def test_task_awaits_two_signals_after_the_senders_snapshot(queue, engine):
    received_payloads = []

    async def receive_signal(name):
        received_payloads.append(await current_task().wait_for_signal_async(name))

    @queue.handler
    async def job(payload):
        await asyncio.gather(receive_signal("a"), receive_signal("b"))

    def send_other_signal(connection):
        [stored_name] = execute_sql(engine, "SELECT awaited_signal FROM tasks")
        queue.send_signal(task_id, "b" if stored_name == "a" else "a", 7, connection=connection)

    task_id = queue.add_task(job)
    write_after_snapshot(engine, queue.process_pending_tasks, send_other_signal)
    queue.process_pending_tasks()
    assert received_payloads == [7]


@server_only
def test_same_signal_is_sent_after_the_senders_snapshot(queue, engine):
    task_id = queue.add_task("job")
    assert not write_after_snapshot(
        engine,
        lambda: queue.send_signal(task_id, "go", "first"),
        lambda connection: queue.send_signal(task_id, "go", "second", connection=connection),
    )


@server_only
@pytest.mark.parametrize("is_other_completed", [False, True])
def test_completion_in_a_snapshot_applies_delete_on_success_by_current_rows(
    queue, engine, is_other_completed
):
    source_id = queue.add_task("source", delete_on_success=True)
    queue.add_task("first", depends_on=source_id)
    other_ids = [queue.add_task("other", depends_on=source_id)] if is_other_completed else []

    @queue.handler
    def first(payload):
        with begin_snapshot(engine) as connection:
            if is_other_completed:
                assert queue.mark_completed(*other_ids)
            else:
                queue.add_task("other", depends_on=source_id)
            current_task().mark_completed(connection)
            connection.commit()

    queue.handler("source")(lambda payload: None)
    summary = queue.process_pending_tasks(limit=None)
    assert (summary.completed, summary.processed) == (2, 2)
    assert (queue.get_task(source_id) is None) == is_other_completed
    assert drain(queue) == ([] if is_other_completed else ["other"])


def test_signal_races_with_the_suspension(queue):
    barrier = Barrier(2)

    @queue.handler(max_retries=0)
    def job(payload):
        task = current_task()
        if payload["races_with_check"]:
            task.run_step("synchronize", barrier.wait, TIMEOUT_SECONDS)
        try:
            return task.wait_for_signal("go", timeout=HOUR if payload["has_timeout"] else None)
        except BaseException:
            if not payload["races_with_check"]:
                barrier.wait(TIMEOUT_SECONDS)
            raise

    for round_index in range(4):
        payload = {"races_with_check": round_index % 2, "has_timeout": round_index // 2 % 2}
        task_id = queue.add_task(job, payload)
        with ThreadPoolExecutor() as executor:
            run = executor.submit(queue.process_pending_tasks)
            barrier.wait(TIMEOUT_SECONDS)
            assert queue.send_signal(task_id, "go", round_index)
            run.result()
        queue.process_pending_tasks()
        task = queue.get_task(task_id)
        assert (task.status, task.attempts, task.result) == ("completed", 1, round_index)


def test_prune_races_with_a_retry(queue):
    """Either the retry wins and the whole chain runs, or the prune wins and nothing is left."""

    def fail_task(name, payload):
        raise Fail("expected")

    for _ in range(ROUND_COUNT):
        first_id = queue.add_task("first")
        second_id = queue.add_task("second", depends_on=first_id)
        queue.process_pending_tasks(fail_task)
        retried_count, _ = run_concurrently(
            lambda: queue.admin.retry(first_id),  # noqa: B023
            lambda: queue.admin.prune(older_than=0),
        )
        expected_names = ["first"] * retried_count + ["second"] * bool(queue.get_task(second_id))
        assert drain(queue) == expected_names


def complete_first_dependent(queue):
    """Return the ids of a retained task, its completed dependent and its pending dependent."""
    source_id = queue.add_task("source", delete_on_success=True)
    first_id, last_id = (queue.add_task(name, depends_on=source_id) for name in ("first", "last"))
    assert queue.process_pending_tasks(lambda name, payload: None, limit=2).completed == 2
    return source_id, first_id, last_id


@server_only
def test_retry_of_a_dependent_races_with_delete_on_success(queue, monkeypatch):
    source_id, first_id, last_id = complete_first_dependent(queue)
    finish_tasks, retries = propagation.finish_tasks, []

    def retry_before_deletion(*arguments):
        if not retries:
            retries.append(executor.submit(queue.admin.retry, first_id))
            wait(retries, timeout=0.2)  # It may wait for the row lock of `source_id`.
        return finish_tasks(*arguments)

    monkeypatch.setattr(propagation, "finish_tasks", retry_before_deletion)
    with ThreadPoolExecutor(1) as executor:
        assert queue.mark_completed(last_id)
        assert retries[0].result() == 1
    assert drain(queue) == ["first"]
    assert queue.get_task(source_id) is None


def test_retry_of_a_dependent_precedes_the_propagation_of_a_deletion(queue, monkeypatch):
    source_id, first_id, last_id = complete_first_dependent(queue)
    with monkeypatch.context() as patch:
        patch.setattr(propagation, "_MAX_ROUND_COUNT", 1)
        assert queue.mark_completed(last_id)
    assert queue.get_task(source_id) is None
    assert queue.admin.retry(first_id) == 1
    assert drain(queue) == ["first"]


@server_only
def test_completion_in_a_handlers_transaction_locks_no_dependent(queue, engine):
    first_id = queue.add_task("first", max_retries=0)
    second_id = queue.add_task("second", depends_on=[first_id])
    queue.handler("first")(lambda payload: current_task().connection.scalar(sa.select(1)))
    queue.handler("second")(lambda payload: None)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"SELECT id FROM tasks WHERE id = {second_id} FOR UPDATE")
        worker = Thread(target=queue.process_pending_tasks)
        worker.start()
        wait_until(lambda: queue.get_task(first_id).status == "completed", "the completion")
    worker.join()
    queue.process_pending_tasks()
    assert queue.get_task(second_id).status == "completed"


@pytest.mark.only("postgresql", "mysql", reason="Their claims skip locked rows.")
def test_a_brief_row_lock_does_not_end_a_run_early(queue, engine, monkeypatch):
    queue.handler("job")(lambda payload: None)
    task_id = queue.add_task("job")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"SELECT id FROM tasks WHERE id = {task_id} FOR UPDATE")
        assert queue.process_pending_tasks().completed == 0
        monkeypatch.setattr(pacing, "sleep", lambda seconds: connection.rollback())
        assert queue.process_pending_tasks().completed == 1
