"""Pruning and deleting tasks that have dependents, steps and signals."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskqueue import Fail, NewTask, current_task
from taskqueue.admin import _prune
from tests.integration.workflows.conftest import SIDE_TABLES
from tests.support.queue_helpers import HOUR, drain, execute_sql, get_task_names, server_only

sqlite_only = pytest.mark.only("sqlite", reason="the other case runs the same SQL on each server")


def prune_all(queue, **options):
    time.sleep(0.005)  # SQLite's clock has a resolution of 1 ms, and the cutoff is exclusive.
    return queue.admin.prune(older_than=0, **options)


def add_chain(queue, length):
    tasks = [NewTask("link")]
    for _ in range(length - 1):
        tasks.append(NewTask("link", depends_on=[tasks[-1]]))
    queue.add_tasks(tasks)
    return [task.id for task in reversed(queue.admin.find(limit=length))]


def count_side_rows(engine):
    return sum(execute_sql(engine, f"SELECT count(*) FROM tasks_{name}")[0] for name in SIDE_TABLES)


def test_dependency_is_kept_until_its_dependents_complete_or_are_deleted(queue, engine):
    first_id = queue.add_task("first")
    drain(queue)
    delayed_id = queue.add_task("delayed", None, HOUR, depends_on=[first_id])
    cancelled_id = queue.add_task("cancelled", depends_on=[first_id])
    queue.admin.cancel(cancelled_id)
    assert prune_all(queue, status="completed") == 0
    queue.admin.retry(delayed_id)
    assert drain(queue) == ["delayed"]
    assert prune_all(queue, status="completed") == 1
    assert get_task_names(engine) == ["first", "cancelled"]
    assert prune_all(queue) == 2
    assert count_side_rows(engine) == 0


@pytest.mark.parametrize("max_edge_count", [pytest.param(2, marks=sqlite_only), 100])
def test_one_call_prunes_a_cancelled_graph_up_to_a_needed_task(
    queue, engine, monkeypatch, max_edge_count
):
    monkeypatch.setattr(_prune, "BATCH_SIZE", 7)
    monkeypatch.setattr(_prune, "_MAX_EDGE_COUNT", max_edge_count)
    chain_ids = add_chain(queue, 30)
    queue.add_task("join", depends_on=chain_ids[10:])
    queue.add_task("cleanup", depends_on=[chain_ids[3]], on_dependency_failure="run")
    queue.admin.cancel(chain_ids[0])
    assert prune_all(queue) == 27
    assert get_task_names(engine) == ["link"] * 4 + ["cleanup"]
    assert drain(queue) == ["cleanup"]
    assert prune_all(queue) == 5
    assert count_side_rows(engine) == 0


@server_only
def test_dependent_added_after_the_scan_keeps_its_dependency(queue, engine):
    first_id = queue.add_task("first")
    drain(queue)
    with ThreadPoolExecutor(1) as executor:
        with engine.begin() as connection:
            queue.add_task("second", depends_on=[first_id], connection=connection)
            pruning = executor.submit(prune_all, queue)
            with pytest.raises(TimeoutError):  # It waits for the row lock.
                pruning.result(0.2)
        assert pruning.result() == 0
    assert drain(queue) == ["second"]


@pytest.mark.parametrize("action", ["prune", pytest.param("delete", marks=sqlite_only)])
def test_no_row_of_a_workflow_is_left(queue, engine, action):
    @queue.handler
    def parent(payload):
        current_task().run_step("step", int)
        current_task().run_subtasks("parts", [NewTask("part"), NewTask("part")])
        if payload["fails"]:
            raise Fail("expected")
        current_task().wait_for_signal("never")

    queue.handler("part", delete_on_success=True)(lambda payload: None)
    failed_id = queue.add_task(parent, {"fails": True}, lock_key="a")
    suspended_id = queue.add_task(parent, {"fails": False}, lock_key="b")
    queue.send_signal(failed_id, "unused")
    queue.process_pending_tasks(limit=None)
    assert execute_sql(engine, "SELECT count(*) FROM tasks_steps") == [5]
    if action == "prune":
        queue.admin.cancel(suspended_id)
        prune_all(queue)
    else:
        queue.admin.delete([failed_id, suspended_id])
    assert (get_task_names(engine), count_side_rows(engine)) == ([], 0)
