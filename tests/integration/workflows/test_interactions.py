"""Workflows combined with exception handling, `using`, `delete_on_success` and bulk retries."""

import asyncio
import threading

import pytest

from taskqueue import InvalidTask, TaskFilter, current_task, testing
from taskqueue.admin import _actions, _prune
from tests.support.queue_helpers import HOUR, execute_sql


def test_step_after_caught_suspension_runs_only_after_the_wait(queue):
    calls = []

    @queue.task
    def use_finally():
        try:
            current_task().wait_for_signal("approval")
        finally:
            current_task().run_step("release", calls.append, "release")

    @queue.task
    async def use_return_exceptions():
        task = current_task()
        await asyncio.gather(task.wait_for_signal_async("approval"), return_exceptions=True)
        await task.run_step_async("ship", calls.append, "ship")

    task_ids = [use_finally.enqueue(), use_return_exceptions.enqueue()]
    testing.run_all(queue)
    assert calls == []
    for task_id in task_ids:
        queue.send_signal(task_id, "approval")
    assert testing.run_all(queue).completed == 2
    assert sorted(calls) == ["release", "ship"]


def test_using_rejects_an_exhausted_depends_on_iterator(queue):
    function = queue.task("job")(lambda: None)
    enqueuer = function.using(depends_on=iter([function.enqueue()]))
    enqueuer.enqueue()
    with pytest.raises(InvalidTask, match="consumed"):
        enqueuer.enqueue()


@pytest.mark.parametrize("uses_transaction", [False, True])
def test_follow_up_can_depend_on_a_task_with_delete_on_success(queue, uses_transaction):
    results = []

    @queue.task
    def collect():
        results.extend(task.result for task in current_task().get_dependencies())

    @queue.task(delete_on_success=True)
    def produce(is_dependency: bool):
        task = current_task()
        if uses_transaction:
            assert task.connection
        task.add_task(collect.using(depends_on=task.id if is_dependency else collect.task()).task())
        return 7

    task_ids = [produce.enqueue(True), produce.enqueue(False)]
    assert testing.run_all(queue).completed == 5
    assert sorted(results, key=bool) == [None, 7]
    assert [queue.get_task(task_id) for task_id in task_ids] == [None, None]


@pytest.mark.parametrize("uses_filter", [False, True])
def test_one_retry_restores_a_chain_that_one_call_cancelled(queue, monkeypatch, uses_filter):
    task_ids = [queue.add_task("job")]
    for _ in range(4):
        task_ids.append(queue.add_task("job", depends_on=task_ids[-1]))
    queue.admin.cancel(task_ids)
    monkeypatch.setattr(_actions, "BATCH_SIZE", 2)
    assert queue.admin.retry(TaskFilter() if uses_filter else task_ids[::-1]) == 5
    assert queue.process_pending_tasks(lambda name, payload: None).completed == 5


def test_from_start_discards_the_checkpoints_of_a_restored_dependent(queue):
    calls = []

    @queue.task
    def record_call():
        current_task().run_step("record", calls.append, current_task().id)

    first_id = record_call.enqueue()
    task_ids = [first_id, record_call.using(depends_on=first_id).enqueue()]
    testing.run_all(queue)
    queue.admin.retry(task_ids)
    queue.admin.cancel(first_id)
    queue.admin.retry(task_ids, from_start=True)
    testing.run_all(queue)
    assert calls == task_ids * 2


def test_prune_does_not_cancel_a_dependent_that_is_retried_concurrently(queue, engine, monkeypatch):
    dependency_id = queue.add_task("job")
    dependent_id = queue.add_task("other", depends_on=dependency_id)
    queue.process_pending_tasks(lambda name, payload: None)
    execute_sql(engine, "UPDATE tasks SET finished_at = '2020-01-01 00:00:00' WHERE name = 'job'")
    retry_thread = threading.Thread(target=queue.admin.retry, args=[dependent_id])

    def retry_and_delete(*arguments):
        if retry_thread.ident is None:  # After a deadlock, this transaction may be repeated.
            retry_thread.start()
            retry_thread.join(0.2)  # It must wait for this transaction.
        return _actions.delete_tasks(*arguments)

    monkeypatch.setattr(_prune, "delete_tasks", retry_and_delete)
    pruned_count = queue.admin.prune(older_than=HOUR)
    retry_thread.join()
    assert pruned_count == (queue.get_task(dependency_id) is None)
    assert queue.get_task(dependent_id).status == "pending"
