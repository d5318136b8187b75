"""`depends_on`: order, failures, retries and retention."""

import threading

import pytest

from taskqueue import Fail, InvalidTask, NewTask, TaskQueue, current_task
from taskqueue._runtime import get_runtime
from tests.support.queue_helpers import HOUR, drain, execute_sql, run_concurrently


def get_statuses(queue, *task_ids):
    return [(task := queue.get_task(task_id)) and task.status for task_id in task_ids]


def fail_by_name(name, payload):
    if name.startswith("bad"):
        raise Fail("expected")


def test_dependent_runs_last_and_reads_results_in_the_order_given(queue):
    queue.handler("square")(lambda payload: payload["n"] ** 2)
    queue.handler("join")(
        lambda payload: [task.result for task in current_task().get_dependencies()]
    )
    stored_id = queue.add_task("square", {"n": 9}, priority=-1)
    new_tasks = (NewTask("square", {"n": n}) for n in range(450))
    join_id = queue.add_task("join", depends_on=[*new_tasks, stored_id], priority=9)
    assert queue.process_pending_tasks(limit=None).completed == 452
    assert queue.get_task(join_id).result == [n**2 for n in (*range(450), 9)]


def test_one_new_task_object_is_one_task(queue):
    top = NewTask("top")
    left, right = (NewTask(name, depends_on=[top]) for name in ("left", "right"))
    bottom = NewTask("bottom", depends_on=[left, right])
    assert queue.add_tasks([NewTask("plain"), top, bottom, left]) == 5
    assert drain(queue) == ["plain", "top", "left", "right", "bottom"]


@pytest.mark.only("sqlite", reason="recursion does not depend on the database")
def test_long_chain_needs_no_recursion(queue):
    def generate_chain():
        task = NewTask("bad")
        yield task
        for _ in range(1200):
            yield (task := NewTask("link", depends_on=task))

    queue.add_tasks(generate_chain())
    queue.process_pending_tasks(fail_by_name, limit=None)
    assert queue.admin.counts()["cancelled"] == 1200


@pytest.mark.parametrize("ending", ["fail", "expire", "cancel", "delete"])
def test_dependents_are_cancelled_transitively(queue, ending):
    first_id = queue.add_task("bad", expires_at=-HOUR if ending == "expire" else None)
    second_id = queue.add_task("second", depends_on=[first_id])
    third_id = queue.add_task("third", depends_on=[second_id])
    cleanup_id = queue.add_task(
        "cleanup", depends_on=[first_id, third_id], on_dependency_failure="run"
    )
    if ending in ("cancel", "delete"):
        getattr(queue.admin, ending)(first_id)
    queue.process_pending_tasks(fail_by_name)
    assert get_statuses(queue, second_id, third_id, cleanup_id) == [
        "cancelled",
        "cancelled",
        "completed",
    ]
    assert f"dependency {first_id}" in queue.get_task(second_id).error
    assert queue.get_task(third_id).error == f"Its dependency {second_id} 'second' was cancelled."


def test_retry_of_the_dependency_restores_only_what_it_cancelled(queue):
    first_id = queue.add_task("bad")
    second_id, withdrawn_id = (
        queue.add_task(name, depends_on=first_id) for name in ("second", "no")
    )
    third_id = queue.add_task("third", depends_on=second_id)
    queue.admin.cancel(withdrawn_id)
    queue.process_pending_tasks(fail_by_name)
    late_id = queue.add_task("late", depends_on=first_id)
    assert get_statuses(queue, late_id) == ["cancelled"]
    assert queue.admin.retry([second_id, third_id]) == 0
    queue.admin.retry(first_id)
    assert [task.id for task in queue.get_pending_tasks()] == [first_id]
    assert drain(queue) == ["bad", "second", "late", "third"]


def test_nothing_bypasses_a_dependency(queue, engine):
    first_id = queue.add_task("first", scheduled_at=HOUR)
    second_id = queue.add_task("second", depends_on=first_id, scheduled_at=HOUR)
    runtime = get_runtime(queue)
    queue.admin.retry(second_id)
    config = runtime.build_runner_config(fail_by_name, task_id=second_id)
    assert runtime.run_in_process(config).processed == 0
    assert not queue.mark_failed(second_id)
    queue.admin.cancel(second_id)
    queue.admin.retry(second_id)
    assert queue.get_pending_tasks() == []
    queue.mark_completed(first_id)
    assert drain(queue) == ["second"]


def test_released_task_still_waits_for_its_time(queue):
    queue.add_task("later", scheduled_at=HOUR, depends_on=[NewTask("first")])
    assert drain(queue) == ["first"]


def test_task_that_gains_a_dependent_while_it_runs_releases_it(queue, url):
    def add_dependent(name, payload):
        if name != "dependent":
            task_id = current_task().id
            with TaskQueue(url) as other:
                thread = threading.Thread(
                    target=lambda: other.add_task("dependent", depends_on=task_id)
                )
                thread.start()
                thread.join()
            if name == "transaction":
                assert current_task().connection is not None
            return name if name == "result" else None
        return None

    queue.add_tasks(NewTask(name) for name in ("plain", "result", "transaction"))
    assert queue.process_pending_tasks(add_dependent).completed == 6


def test_join_runs_once_when_its_dependencies_finish_together(queue):
    for _ in range(10):
        queue.add_task("join", depends_on=(NewTask("part") for _ in range(12)))
    names = []

    def drain_with_transactions():
        def record_name(name, payload):
            assert current_task().connection is not None
            names.append(name)

        queue.process_pending_tasks(record_name, limit=None, concurrency=2)

    run_concurrently(*[drain_with_transactions] * 3)
    drain_with_transactions()
    assert (names.count("join"), queue.admin.counts()["completed"]) == (10, 130)


def test_large_release_and_cancellation_proceed_in_batches(queue):
    count = get_runtime(queue).store.queries.max_batch_size * 2 + 1
    first_id = queue.add_task("first")
    queue.add_tasks(NewTask("next", depends_on=first_id) for _ in range(count))
    queue.admin.cancel(first_id)
    assert queue.admin.counts()["cancelled"] == count + 1
    queue.admin.retry(first_id)
    assert len(drain(queue)) == count + 1


def test_delete_on_success_waits_for_the_dependents(queue):
    first_id = queue.add_task("first", delete_on_success=True)
    second_id = queue.add_task("second", depends_on=first_id, delete_on_success=True)
    bad_id = queue.add_task("bad", depends_on=first_id)
    queue.process_pending_tasks(fail_by_name)
    assert get_statuses(queue, first_id, second_id, bad_id) == ["completed", None, "failed"]
    queue.admin.delete(bad_id)
    assert get_statuses(queue, first_id) == [None]


def test_merged_task_is_a_valid_dependency(queue):
    queue.add_task("sync", unique_key="k")
    queue.add_task("report", depends_on=[NewTask("sync", unique_key="k")], priority=1)
    assert drain(queue) == ["sync", "report"]


def test_duplicate_idempotent_dependent_adds_no_dependencies(queue):
    ids = {
        queue.add_task("join", depends_on=[NewTask("part")], idempotency_key="k") for _ in range(2)
    }
    assert (len(ids), drain(queue)) == (1, ["part", "join"])


def test_follow_up_may_have_dependencies(queue):
    def add_follow_up(name, payload):
        if name == "start":
            current_task().add_task("join", depends_on=[NewTask("part"), current_task().id])
        elif name == "wrong":
            current_task().add_task("join", depends_on=[10**9])

    queue.add_task("start")
    wrong_id = queue.add_task("wrong", max_retries=0)
    assert queue.process_pending_tasks(add_follow_up, limit=None).completed == 3
    assert "does not exist" in queue.get_task(wrong_id).error


def test_invalid_dependencies_add_nothing(queue, make_queue, engine):
    other_apps_id = make_queue(app="other").add_task("theirs")
    nested = NewTask("deep")
    for _ in range(101):
        nested = NewTask("deep", depends_on=nested)
    for options, message in (
        ({"depends_on": [NewTask("part"), 10**9]}, "1000000000, which does not exist"),
        ({"depends_on": [other_apps_id]}, "does not exist"),
        ({"depends_on": ["7"]}, "task ids and NewTasks"),
        ({"depends_on": "7"}, "must list"),
        ({"depends_on": [nested]}, "nested more than 100"),
        ({"depends_on": [1], "unique_key": "k"}, "unique_key or depends_on"),
        ({"on_dependency_failure": "run"}, "without depends_on"),
    ):
        with pytest.raises(InvalidTask, match=message):
            queue.add_task("job", **options)
    assert execute_sql(engine, "SELECT count(*) FROM tasks") == [1]


def test_consumed_generator_is_not_taken_for_no_dependencies(queue):
    task = NewTask("join", depends_on=(NewTask("part") for _ in range(2)))
    queue.add_tasks([task])
    with pytest.raises(InvalidTask, match="consumed"):
        queue.add_tasks([task])


def test_plain_sql_that_revives_a_dependency_restores_its_dependent(queue, make_queue, engine):
    first_id = queue.add_task("bad")
    second_id = queue.add_task("second", depends_on=[first_id])
    queue.process_pending_tasks(fail_by_name)
    assert get_statuses(queue, first_id, second_id) == ["failed", "cancelled"]
    execute_sql(engine, f"UPDATE tasks SET status = 'pending' WHERE id = {first_id}")
    assert drain(make_queue()) == ["bad", "second"]


def test_released_task_is_due_from_its_release(queue):
    first_id = queue.add_task("first")
    second_id = queue.add_task("second", depends_on=[first_id], scheduled_at=-HOUR)
    queue.mark_completed(first_id)
    assert queue.get_task(second_id).scheduled_at >= queue.get_task(first_id).created_at
