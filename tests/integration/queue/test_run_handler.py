import pytest
import sqlalchemy as sa

from taskqueue import (
    InvalidSetting,
    NewTask,
    Snooze,
    TaskContextError,
    TaskQueue,
    current_task,
)
from taskqueue.testing import run_all, run_handler, temporary_database


def test_handler_has_a_context_and_leaves_the_real_database_unchanged(queue, url):
    @queue.handler(delete_on_success=True)
    def double(payload):
        task = current_task()
        result = task.run_step("double", lambda: 2 * payload["number"])
        task.sleep("pause", 3600)
        task.set_progress(1, 1)
        queue.add_task("direct")
        task.add_task("follow_up")
        return result + task.connection.scalar(sa.select(1))

    assert run_handler(double, {"number": 2}) == 5
    assert queue.admin.find() == []
    with temporary_database(queue, url):
        assert run_handler(double, {"number": 3}) == 7
        assert [task.name for task in queue.get_pending_tasks()] == ["direct", "follow_up"]


def test_results_and_errors():
    queue = TaskQueue()

    @queue.task
    async def divide(dividend: int, divisor: int = 2):
        await current_task().sleep_async("pause", 60)
        return dividend / divisor

    @queue.handler
    def wait(payload):
        if payload["kind"] == "snooze":
            raise Snooze(after=60)
        if payload["kind"] == "signal":
            current_task().wait_for_signal("approval")
        current_task().run_subtasks("parts", NewTask(divide, {"dividend": 1}))

    with temporary_database(queue):
        assert run_handler(divide, {"dividend": 6}) == 3
        with pytest.raises(ZeroDivisionError):
            run_handler(divide, {"dividend": 6, "divisor": 0})
        with pytest.raises(Snooze):
            run_handler(wait, {"kind": "snooze"})
        for kind in ("signal", "subtasks"):
            with pytest.raises(TaskContextError, match="add_task and run_all"):
                run_handler(wait, {"kind": kind})
        assert run_all(queue).processed == 0
    with pytest.raises(InvalidSetting, match="not registered"):
        run_handler(print)
