"""Limits across worker processes that are killed and frozen, by the handlers' own times."""

import os
import signal
import time

import pytest

from taskqueue import NewTask
from tests.integration.limits.intervals import get_max_overlap, get_max_window_count
from tests.support.project import Project

HANDLER = """
    from taskqueue import ConcurrencyLimit, RateLimit

    @queue.handler(limits=[{limit}], max_retries=20)
    def limited(payload):
        record_event("start", id=current_task().id, at=time.monotonic())
        wait_for_gate(payload.get("gate"))
        time.sleep(payload.get("seconds", 0))
        record_event("end", id=current_task().id, at=time.monotonic())
"""


@pytest.fixture
def project(tmp_path, url):
    with Project(tmp_path, url) as project:
        yield project


def add_limited_tasks(project, count, **payload):
    project.queue.add_tasks(NewTask("limited", {"key": 1, **payload}) for _ in range(count))
    return [task_id for (task_id,) in project.execute_sql("SELECT id FROM tasks")]


@pytest.mark.parametrize("key", [None, "key"])
def test_concurrency_limit_holds_while_workers_are_killed(project, key):
    project.write_module(HANDLER.format(limit=f"ConcurrencyLimit('c', 3, key={key!r})"), lease=2)
    ids = add_limited_tasks(project, 60, seconds=0.06)
    workers = [project.start_worker("--concurrency", 3) for _ in range(2)]
    killed_at = {}
    project.wait_until(lambda: len(project.get_events("start")) > 10, "the first tasks")
    pid = project.get_events("start")[-1]["pid"]
    killed_at[pid] = time.monotonic()
    os.kill(pid, signal.SIGKILL)
    project.wait_until(lambda: len(project.get_events("start")) > 30, "more tasks")
    pid = project.get_events("start")[-1]["pid"]
    [worker] = [each for each in workers if pid in [p.pid for p in each.get_process_tree()]]
    killed_at |= {process.pid: time.monotonic() for process in worker.get_process_tree()}
    worker.signal_process_tree(signal.SIGKILL)
    project.wait_for_status("completed", *ids)
    end_times = {(event["pid"], event["id"]): event["at"] for event in project.get_events("end")}
    intervals = [
        (
            event["at"],
            end_times.get((event["pid"], event["id"])) or max(killed_at[event["pid"]], event["at"]),
        )
        for event in project.get_events("start")
    ]
    assert get_max_overlap(intervals) == 3
    project.wait_until(lambda: not project.execute_sql("SELECT 1 FROM tasks_locks"), "no rows")


def test_frozen_workers_permit_is_released_once(project):
    project.write_module(HANDLER.format(limit="ConcurrencyLimit('c', 1)"), lease=2)
    [first_id] = add_limited_tasks(project, 1, gate="go")
    frozen_worker = project.start_worker()
    project.wait_until_started(first_id)
    project.suspend_worker(frozen_worker)
    successor = project.start_worker()
    project.wait_until_started(first_id, start_count=2)
    second_id = project.queue.add_task("limited")
    frozen_worker.signal_process_tree(signal.SIGCONT)
    # It can run this only after it has ended its stale attempt, and has released that permit.
    project.wait_for_status("completed", project.add_job())
    project.wait_for_status("completed", project.add_job())
    assert project.get_state(second_id) == ("pending", 0)
    project.open_gate("go")
    project.wait_for_status("completed", first_id, second_id)
    for worker in (frozen_worker, successor):
        worker.stop()


@pytest.mark.parametrize("key", [None, "key"])
def test_process_waits_for_a_rate_limit_that_its_children_share(project, key):
    project.write_module(HANDLER.format(limit=f"RateLimit('r', 8, period=0.7, key={key!r})"))
    ids = add_limited_tasks(project, 30)
    project.run_process_command("--processes", 2, "--concurrency", 3)
    assert project.get_states(ids) == {("completed", 1)}
    assert get_max_window_count([event["at"] for event in project.get_events("start")], 0.7) <= 8


@pytest.mark.only("sqlite", reason="nothing here depends on the database")
@pytest.mark.parametrize("key", [None, "key"])
def test_suspect_gets_its_permit_before_later_tasks(project, key):
    project.write_module(HANDLER.format(limit=f"ConcurrencyLimit('c', 1, key={key!r})"))
    ids = add_limited_tasks(project, 10)
    project.execute_sql(f"UPDATE tasks SET interrupted = 1 WHERE id <= {ids[2]}")
    project.run_process_command("--concurrency", 2)
    assert project.get_started_ids() == ids
