"""Batch handlers under a supervisor."""

from datetime import UTC, datetime, timedelta

import pytest

from taskqueue import NewTask
from taskqueue._runtime import get_runtime

BATCH_HANDLER = """
from taskqueue import current_batch

@queue.batch_handler(max_size=4, max_wait=3600, max_retries=1)
def index(payloads):
    batch = current_batch()
    task_ids = [task.id for task in batch.tasks]
    if payloads[0].get("write"):
        rows = [{"id": task_id} for task_id in task_ids]
        batch.connection.execute(sa.text("INSERT INTO ledger VALUES (:id)"), rows)
    record_event("call", ids=task_ids)
    for payload in payloads:
        wait_for_gate(payload.get("gate"), payload.get("wait_mode", "sleep"))
        if payload.get("crash"):
            os.kill(os.getpid(), signal.SIGKILL)

queue.batch_handler("brief_wait", max_wait=0.3)(index.function)
"""

BATCH_ONLY_MODULE = """
import threading
from taskqueue import TaskQueue

queue = TaskQueue({url!r})

@queue.batch_handler("oldest", max_wait=3600)
def describe_call(payloads):
    return [(len(payloads), threading.current_thread() is threading.main_thread())] * len(payloads)

queue.batch_handler("expiring", max_wait=3600)(describe_call.function)
"""


@pytest.fixture(autouse=True)
def _add_batch_handler(project):
    project.write_module(BATCH_HANDLER)


def get_calls(project):
    return [event["ids"] for event in project.get_events("call")]


def test_task_that_kills_its_process_uses_only_its_own_attempts(project):
    project.queue.add_tasks(NewTask("index", {"write": True, "crash": n == 2}) for n in range(4))
    project.run_process_command()
    assert get_calls(project)[0] == [1, 2, 3, 4]
    assert project.get_states([1, 2, 4]) == {("completed", 1)}
    assert project.get_state(3) == ("failed", 2)
    assert project.get_ledger_entries() == [1, 2, 4]
    assert [event["id"] for event in project.get_events("failure")] == [3]


def test_process_obeys_id_and_limit_and_ignores_max_wait(project):
    project.queue.add_tasks(NewTask("index") for _ in range(9))
    project.run_process_command("--id", 2)
    project.run_process_command("--limit", 6, "--concurrency", 2)
    assert sorted(get_calls(project)) == [[1, 3, 4, 5], [2], [6, 7]]
    assert project.get_states([8, 9]) == {("pending", 0)}


def test_work_fills_batches_finishes_them_despite_a_cancel_and_releases_at_shutdown(project):
    queue = project.queue
    task_ids = [queue.add_task("index", {"gate": "first"}) for _ in range(3)]
    worker = project.start_worker("--grace", 0.1)
    project.wait_for_status(
        "completed", project.add_job(), brief_id := queue.add_task("brief_wait")
    )
    brief_task = queue.get_task(brief_id)
    assert (brief_task.started_at - brief_task.scheduled_at).total_seconds() >= 0.29
    assert get_calls(project) == [[brief_id]]
    reason = queue.admin.get_wait_reason(task_ids[-1])
    wait_end = queue.get_task(task_ids[0]).scheduled_at + timedelta(hours=1)
    assert (reason.kind, reason.until) == ("batch", wait_end)

    task_ids.append(queue.add_task("index"))
    project.wait_until(lambda: task_ids in get_calls(project), "the full batch")
    full_batch_ids = [queue.add_task("index") for _ in range(4)]
    assert queue.admin.get_wait_reason(full_batch_ids[0]).kind == "backlog"
    assert queue.admin.delete(full_batch_ids) == 4
    waiting_ids = [queue.add_task("index"), project.add_job()]
    assert queue.admin.get_wait_reason(waiting_ids[0]).kind == "batch"
    assert queue.admin.get_wait_reason(waiting_ids[1]).position.value == 1
    waiting_ids.append(queue.add_task("index", expires_at=timedelta(minutes=10)))
    assert queue.admin.get_wait_reason(waiting_ids[0]).kind == "backlog"
    assert queue.admin.delete(waiting_ids) == 3
    queue.admin.cancel(task_ids[0])
    project.open_gate("first")
    project.wait_for_status("completed", *task_ids[1:])
    assert len(get_calls(project)) == 2

    task_ids = [queue.add_task("index", {"gate": "never", "write": True}) for _ in range(4)]
    project.wait_until(lambda: task_ids in get_calls(project), "the last batch")
    worker.stop()
    assert project.get_states(task_ids) == {("pending", 0)}
    assert project.get_ledger_entries() == []


def test_max_wait_ends_for_the_oldest_task_and_before_an_expiry(project):
    project.module.write_text(BATCH_ONLY_MODULE.format(url=project.url))
    queue, two_hours_ago = project.queue, datetime.now(UTC) - timedelta(hours=2)
    task_ids = [
        queue.add_task("oldest", scheduled_at=two_hours_ago),
        queue.add_task("oldest", priority=1),
        queue.add_task("expiring"),
        queue.add_task("expiring", expires_at=datetime.now(UTC) + timedelta(minutes=30)),
    ]
    project.start_worker()
    project.wait_for_status("completed", *task_ids)
    results = [queue.get_task(task_id).result for task_id in task_ids]
    assert {size for size, _ in results} == {2}
    # With only batch handlers, the main thread claims during a call, unless that would block.
    is_main_thread = results[0][1]
    assert is_main_thread == (not get_runtime(queue).store.queries.allows_concurrent_writers())


def test_call_that_holds_the_gil_keeps_its_tasks_until_it_is_killed_for_its_timeout(project):
    payloads = [{}, {"gate": "never", "wait_mode": "c_call"}]
    project.queue.add_tasks(NewTask("index", each, timeout=0.5, backoff=3600) for each in payloads)
    project.run_process_command()
    assert get_calls(project) == [[1, 2], [1], [2]]
    assert [project.get_state(task_id) for task_id in (1, 2)] == [("completed", 1), ("pending", 1)]
