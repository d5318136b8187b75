"""Async handlers, on uvloop and on asyncio's own loop."""

import asyncio
import threading

import pytest

from taskqueue import NewTask
from tests.support.project import is_alive


@pytest.mark.only("sqlite")
def test_async_failures_and_counted_starts_need_no_thread_per_slot(queue):
    thread_names = set()

    @queue.handler(max_retries=0)
    async def fail(payload):
        await asyncio.sleep(0.01)
        thread_names.update(thread.name for thread in threading.enumerate())
        raise ValueError("refused")

    queue.add_tasks(NewTask("fail") for _ in range(60))
    assert queue.process_pending_tasks(limit=None, concurrency=30).failed == 60
    slot_names = {name for name in thread_names if name.startswith("taskqueue-slot")}
    assert slot_names == {"taskqueue-slot-shared"}


@pytest.mark.parametrize("uses_uvloop", [True, False])
def test_subprocesses_forks_and_timeouts(sqlite_project, monkeypatch, uses_uvloop):
    project = sqlite_project
    project.write_module("""
        @queue.handler(timeout=1, max_retries=0)
        async def start_processes(payload):
            first = await asyncio.create_subprocess_exec("sleep", "90")
            second = await asyncio.create_subprocess_shell("sleep 90")
            record_event("spawned", pids=[first.pid, second.pid])
            await first.wait()

        @queue.handler(max_retries=0)
        async def fork(payload):
            if not (pid := os.fork()):
                raise SystemExit(7)
            _, status = await asyncio.to_thread(os.waitpid, pid, 0)
            return [os.waitstatus_to_exitcode(status), type(asyncio.get_running_loop()).__name__]
    """)
    late_id, fork_id = map(project.queue.add_task, ("start_processes", "fork"))
    monkeypatch.setenv("TASKQUEUE_NO_UVLOOP", "" if uses_uvloop else "1")
    project.run_process_command("--concurrency", "2")
    assert project.get_state(late_id) == ("failed", 1)
    [event] = project.get_events("spawned")
    assert not any(map(is_alive, event["pids"]))
    exit_code, loop_class_name = project.queue.get_task(fork_id).result
    assert (exit_code, loop_class_name == "UvloopLoop") == (7, uses_uvloop)
