"""One pass over the queue's statements, for tests that vary the server or the connection."""

from datetime import UTC, datetime

import sqlalchemy as sa

from taskqueue import NewTask, current_task
from taskqueue.admin import TaskFilter
from tests.support.queue_helpers import HOUR

PAYLOAD = {"text": "100% 'single' \"double\" \\ \U0001f40d", "empty": ""}
EXPIRES_AT = datetime(2100, 1, 2, 3, 4, 5, tzinfo=UTC)


def run_workload(queue, engine):
    """Install, add, run and delete tasks. `engine` supplies the caller's connections."""

    def handle_task(name, payload):
        assert payload == PAYLOAD
        task = current_task()
        if name == "transactional":
            assert task.connection.scalar(sa.select(sa.literal(1))) == 1
            assert task.priority == 0
            queue.add_tasks([NewTask("follow_up", PAYLOAD, -HOUR)])
        if name == "retried" and task.attempts == 1:
            raise RuntimeError("first attempt")
        task.set_progress(1, 2)
        return payload

    queue.install()
    queue.install()
    task_id = queue.add_task("transactional", PAYLOAD, -HOUR, EXPIRES_AT, unique_key="key")
    assert queue.add_task("transactional", PAYLOAD, None, HOUR, unique_key="key") == task_id
    queue.add_task("retried", PAYLOAD, backoff=0)
    queue.add_task("expired", PAYLOAD, -2 * HOUR, -HOUR)
    queue.add_task("deleted", PAYLOAD, delete_on_success=True)
    queue.add_tasks([NewTask("locked", PAYLOAD, lock_key="lock")] * 3 + [NewTask("a", PAYLOAD)])
    with engine.begin() as connection:
        queue.add_task("external", PAYLOAD, connection=connection)
        queue.add_tasks([NewTask("external", PAYLOAD, -HOUR)], connection=connection)
    assert queue.mark_completed(queue.add_task("manual"))
    queue.admin.pause_type("default")
    assert queue.process_pending_tasks(handle_task, None).completed == 0
    queue.admin.resume_type("default")

    assert queue.process_pending_tasks(handle_task, None).completed == 10
    task = queue.get_task(task_id)
    assert (task.result, task.expires_at) == (PAYLOAD, EXPIRES_AT)
    assert abs(task.finished_at - datetime.now(UTC)) < HOUR / 6
    assert queue.admin.counts()["completed"] == 10
    assert len(queue.admin.find(TaskFilter(name="transactional", text="100% 'single'"))) == 1
    assert "taskqueue" in queue.admin.metrics()
    assert len(queue.admin.activity(buckets=2)) == 2
    assert queue.admin.delete(TaskFilter(status="completed")) == 10
