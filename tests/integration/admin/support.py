"""Helpers for the tests of `queue.admin` and its commands."""

from contextlib import contextmanager
from datetime import UTC, datetime
from threading import Event, Thread

import sqlalchemy as sa

from taskqueue import Fail
from taskqueue._runtime import get_runtime
from tests.support.waiting import TIMEOUT_SECONDS


def get_ids(tasks):
    return [task.id for task in tasks]


def update_tasks(queue, task_ids, **columns):
    tasks = get_runtime(queue).store.tasks
    update = sa.update(tasks).where(tasks.c.id.in_(task_ids)).values(columns)
    get_runtime(queue).store.write(lambda executor: executor.execute(update))


def get_time_ago(delta):
    return datetime.now(UTC) - delta


def add_finished_task(queue, status, name="job", payload=None, **options):
    """Add a task and bring it to the final `status` through the public API.

    No other task may be due.
    """

    def run_task(name, payload):
        if status == "failed":
            raise Fail("no good")

    expires_at = datetime(2020, 1, 1, tzinfo=UTC) if status == "expired" else None
    task_id = queue.add_task(name, payload, expires_at=expires_at, **options)
    if status == "cancelled":
        queue.admin.cancel(task_id)
    else:
        queue.process_pending_tasks(run_task)
    assert queue.get_task(task_id).status == status
    return task_id


@contextmanager
def keep_task_running(queue, on_start=lambda: None, on_release=lambda: None):
    """Keep the next due task running on a thread until the block exits."""
    started, release = Event(), Event()

    def block_until_released(name, payload):
        on_start()
        started.set()
        release.wait(TIMEOUT_SECONDS)
        on_release()

    thread = Thread(
        target=queue.process_pending_tasks, args=(block_until_released, 1), name="test-worker"
    )
    thread.start()
    try:
        assert started.wait(TIMEOUT_SECONDS)
        yield
    finally:
        release.set()
        thread.join()
