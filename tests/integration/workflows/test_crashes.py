"""A step's writes happen exactly once, whenever its worker dies or loses its lease."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import sqlalchemy as sa

from taskqueue import current_task
from tests.integration.workflows import crash_driver
from tests.support.project import Project
from tests.support.queue_helpers import execute_sql, get_task_names
from tests.support.waiting import TIMEOUT_SECONDS

ASYNC_PARAMETER = pytest.param(
    "async", marks=pytest.mark.only("postgresql", reason="it sends the same SQL as a blocking step")
)

# For each kill point in order, the steps whose functions that worker calls.
EXPECTED_CALLS = {
    "before 1": [],
    "inside 1": [1],
    "uncommitted 1": [1],
    "after 1": [1],
    "inside 2": [2],
    "uncommitted 2": [2],
    "after 2": [2],
}


@pytest.mark.parametrize("handler_kind", ["blocking", ASYNC_PARAMETER])
def test_sigkill_around_each_checkpoint_repeats_no_write(tmp_path, url, handler_kind):
    with Project(tmp_path, url) as project:
        task_id = project.add_job()
        command = [sys.executable, crash_driver.__file__, url, handler_kind, *EXPECTED_CALLS]
        output = project.start_process(command).wait()
        expected_events = [
            event
            for entries in EXPECTED_CALLS.values()
            for event in [*({"call": entry} for entry in entries), {"exit_code": -signal.SIGKILL}]
        ]
        events = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        assert events == [*expected_events, {"exit_code": 0}], output
        task = project.queue.get_task(task_id)
        assert (task.status, task.result) == ("completed", [10, 20])
        assert project.get_ledger_entries() == [1, 2]
        assert get_task_names(project.engine) == ["job", "follow_up", "follow_up"]


@pytest.mark.parametrize("step_kind", ["plain", "transaction", ASYNC_PARAMETER])
def test_runner_that_lost_its_lease_stores_no_checkpoint(queue, make_queue, engine, step_kind):
    """The stale runner finishes its step while the task is running under the successor's claim."""
    execute_sql(engine, "CREATE TABLE ledger (runner VARCHAR(20))")
    has_started = {"stale": Event(), "successor": Event()}
    has_stale_step_ended = Event()

    def write_entry(runner_name):
        has_started[runner_name].set()
        awaited_event = has_started["successor"] if runner_name == "stale" else has_stale_step_ended
        assert awaited_event.wait(TIMEOUT_SECONDS)
        if step_kind != "plain":
            statement = sa.text("INSERT INTO ledger VALUES (:runner)")
            current_task().connection.execute(statement, {"runner": runner_name})
        return runner_name

    def register_handler(runner_queue, runner_name):
        def run_blocking(payload):
            try:
                return current_task().run_step("write", write_entry, runner_name)
            finally:
                has_stale_step_ended.set()

        async def run_async(payload):
            try:
                return await current_task().run_step_async("write", write_entry, runner_name)
            finally:
                has_stale_step_ended.set()

        runner_queue.handler("job")(run_async if step_kind == "async" else run_blocking)

    stale_queue = make_queue()
    register_handler(stale_queue, "stale")
    register_handler(queue, "successor")
    task_id = queue.add_task("job")
    with ThreadPoolExecutor() as executor:
        stale_run = executor.submit(stale_queue.process_pending_tasks, limit=1)
        assert has_started["stale"].wait(TIMEOUT_SECONDS)
        crash_driver.recover_all_runners(queue)
        assert queue.process_pending_tasks().completed == 1
        assert stale_run.result().completed == 0
    assert queue.get_task(task_id).result == "successor"
    assert execute_sql(engine, "SELECT result FROM tasks_steps") == ['"successor"']
    expected_entries = [] if step_kind == "plain" else ["successor"]
    assert execute_sql(engine, "SELECT runner FROM ledger") == expected_entries
