import pytest

from taskqueue import TaskQueue


@pytest.fixture
def sqlite_queue(tmp_path):
    """A queue for behavior that does not depend on the database."""
    with TaskQueue(f"sqlite:///{tmp_path / 'tasks.db'}", backoff=3600) as queue:
        queue.install()
        yield queue


@pytest.fixture
def run_task(sqlite_queue):
    """Registers a function, runs one task with it, and returns that task."""

    def run_task(function, payload=None, concurrency=1):
        task_id = sqlite_queue.add_task(sqlite_queue.handler("job")(function), payload)
        sqlite_queue.process_pending_tasks(concurrency=concurrency)
        return sqlite_queue.get_task(task_id)

    return run_task
