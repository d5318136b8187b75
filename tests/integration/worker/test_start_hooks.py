"""`on_worker_start` hooks."""

import asyncio
import contextvars
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskqueue import InvalidSetting, TaskQueueError, testing

client = contextvars.ContextVar("client", default=None)

HOOKS = """
    import contextvars

    client = contextvars.ContextVar("client")

    @queue.on_worker_start
    async def connect():
        client.set(os.getpid())
        record_event("hook", loop=id(asyncio.get_running_loop()))

    @queue.handler
    def read_client(payload):
        return client.get()
"""


@pytest.fixture
def queue(sqlite_project):
    return sqlite_project.queue


def test_hook_runs_once_in_each_child_and_never_in_the_supervisor(sqlite_project):
    project = sqlite_project
    project.write_module(HOOKS)
    project.queue.add_task("async_job")
    task_ids = [project.queue.add_task("read_client") for _ in range(3)]
    project.run_process_command("--max-tasks", 2)
    first, second = project.get_events("hook")
    results = [project.queue.get_task(task_id).result for task_id in task_ids]
    assert results == [first["pid"], second["pid"], second["pid"]]
    assert project.get_events("start")[0]["loop"] == first["loop"]


def test_hook_runs_again_after_a_fork(sqlite_project):
    project = sqlite_project
    project.write_module(HOOKS)
    script = """if True:
        from tasks import *

        def run_task():
            task_id = queue.add_task(read_client)
            queue.process_pending_tasks()
            assert queue.get_task(task_id).result == os.getpid()

        run_task()
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
        run_task()
    """
    project.start_process([sys.executable, "-c", script]).wait()
    assert len(project.get_events("hook")) == 2


def test_failing_hook_ends_the_worker_before_any_claim(sqlite_project):
    project = sqlite_project
    project.write_module("""
        @queue.on_worker_start
        def connect():
            record_event("hook")
            raise ConnectionError("no route")
    """)
    task_id = project.add_job()
    output = project.start_worker().wait(exit_code=1)
    assert "on_worker_start hook connect raised ConnectionError: no route" in output
    assert len(project.get_events("hook")) == 1
    assert project.get_state(task_id) == ("pending", 0)


def test_variables_reach_handlers_in_every_thread_but_not_the_caller(queue):
    hook_calls, values = [], []

    @queue.on_worker_start
    def connect():
        hook_calls.append(threading.current_thread())
        client.set("blocking")

    @queue.on_worker_start
    async def extend_client():
        await asyncio.sleep(0)
        client.set(f"{client.get()} and async")

    def run_task(_=None):
        queue.add_task("a")
        queue.process_pending_tasks(lambda *_: values.append(client.get()), concurrency=2)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_task, range(3)))
    queue.add_task("a")
    testing.run_all(queue, lambda *_: values.append(client.get()))
    assert (len(hook_calls), values) == (1, ["blocking and async"] * 4)
    assert client.get() is None


def test_next_call_resumes_with_the_hook_that_failed(queue):
    calls, errors = [], [OSError("no route")]
    queue.on_worker_start(lambda: calls.append("first"))

    @queue.on_worker_start
    def connect():
        calls.append("second")
        if errors:
            raise errors.pop()

    task_id = queue.add_task("a")
    with pytest.raises(TaskQueueError, match=r"on_worker_start .* no route"):
        queue.process_pending_tasks(print)
    assert queue.get_task(task_id).status == "pending"
    assert queue.process_pending_tasks(print).completed == 1
    assert calls == ["first", "second", "second"]


def test_hook_may_run_tasks_itself(queue):
    queue.on_worker_start(lambda: queue.process_pending_tasks(print))
    task_id = queue.add_task("a")
    queue.process_pending_tasks(print)
    assert queue.get_task(task_id).status == "completed"


def test_hook_with_a_required_argument_is_refused(queue):
    with pytest.raises(InvalidSetting, match="on_worker_start"):
        queue.on_worker_start(lambda worker: None)
