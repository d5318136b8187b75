"""A runner retains no references to finished tasks."""

import gc
import logging
import sys

import pytest

from taskqueue import NewTask, current_task
from taskqueue._worker import bootstrap
from taskqueue._worker.maintenance import run_recorder

TASKS_PER_ROUND = 2000


@pytest.mark.parametrize("concurrency", [1, 4])
def test_memory_is_bounded_while_half_the_tasks_fail(sqlite_project, monkeypatch, concurrency):
    queue, block_counts = sqlite_project.queue, []
    # pytest would keep each record, with its traceback.
    monkeypatch.setattr(logging.getLogger("taskqueue"), "handlers", [logging.NullHandler()])
    monkeypatch.setattr(logging.getLogger("taskqueue"), "propagate", False)
    for module in (bootstrap, run_recorder):  # Each run's sample is kept until the next write.
        monkeypatch.setattr(module, "WRITE_INTERVAL_SECONDS", 0.1)

    @queue.handler(max_retries=1, backoff=0)
    def job(payload):
        current_task().log("running")
        current_task().set_progress(1)
        if payload["fails"]:
            raise RuntimeError("boom")

    @queue.handler(priority=-1)
    def measure_memory(payload):
        gc.collect()
        block_counts.append(sys.getallocatedblocks())
        if len(block_counts) < 5:
            add_round()

    def add_round():
        queue.add_tasks(NewTask(job, {"fails": n % 2}) for n in range(TASKS_PER_ROUND))
        queue.add_task(measure_memory)

    add_round()
    assert (
        queue.process_pending_tasks(limit=None, concurrency=concurrency).failed
        == 5 * TASKS_PER_ROUND / 2
    )
    # A batch in flight uses a few thousand blocks. A leak would add several blocks per task.
    assert min(block_counts[-2:]) - max(block_counts[:2]) < 5 * TASKS_PER_ROUND
