from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from taskqueue import InvalidSetting, NewTask, Snooze, Summary, TaskQueue, current_task
from taskqueue._runtime import get_runtime
from taskqueue.testing import TooManyRuns, run_all, temporary_database

DAY = timedelta(days=1)


@pytest.fixture
def temporary_queue():
    with temporary_database(TaskQueue()) as queue:
        yield queue


def test_original_database_is_unchanged_and_rebound(queue):
    queue.handler("echo")(lambda payload: payload)
    real_id = queue.add_task("echo", {"real": True})
    with pytest.raises(ZeroDivisionError), temporary_database(queue) as yielded_queue:
        assert yielded_queue is queue
        file = Path(get_runtime(queue).store.dialect.url.database)
        assert file.exists()
        task_id = queue.add_task("echo", {"n": 1})
        assert run_all(queue).completed == 1
        assert queue.get_task(task_id).result == {"n": 1}
        raise ZeroDivisionError
    assert not file.parent.exists()
    assert [task.id for task in queue.get_pending_tasks()] == [real_id]


@pytest.mark.parametrize("as_engine", [False, True])
def test_given_database_gets_temporary_tables(queue, url, engine, as_engine):
    real_id = queue.add_task("real")
    tables = sa.inspect(engine).get_table_names()
    with temporary_database(queue, engine if as_engine else url):
        with engine.begin() as connection:
            queue.add_task("later", scheduled_at=DAY, connection=connection)
        names = []
        run_all(queue, lambda name, payload: names.append(name))
        assert names == ["later"]
    assert sa.inspect(engine).get_table_names() == tables
    assert (queue.table, queue.get_task(real_id).status) == ("tasks", "pending")


def test_an_unbound_queue_with_a_schema_is_restored():
    queue = TaskQueue(schema="jobs")
    with temporary_database(queue):
        queue.add_task("outer")
        with temporary_database(queue):
            assert queue.get_pending_tasks() == []
        assert len(queue.get_pending_tasks()) == 1
    assert queue.schema == "jobs"
    with pytest.raises(InvalidSetting, match="no database"):
        queue.add_task("lost")


def test_invalid_database_leaves_queue_unchanged(temporary_queue):
    task_id = temporary_queue.add_task("kept")
    with pytest.raises(InvalidSetting), temporary_database(temporary_queue, "nonsense"):
        pass
    assert (temporary_queue.table, temporary_queue.get_task(task_id).name) == ("tasks", "kept")


def test_run_all_skips_delays(queue):
    steps_run = []

    @queue.handler
    def step(payload):
        steps_run.append(payload["n"])
        if payload["n"] == "due":
            queue.add_task(step, {"n": "added"}, 2 * DAY, lock_key="k")
        if steps_run == ["due", "delayed"]:
            raise Snooze(after=9 * DAY)

    queue.add_task(step, {"n": "delayed"}, DAY, priority=9, lock_key="k")
    queue.add_task(step, {"n": "due"})
    queue.add_task(step, {"n": "late"}, expires_at=-DAY)
    assert run_all(queue) == Summary(completed=3, retried=1, expired=1, processed=4)
    assert steps_run == ["due", "delayed", "added", "delayed"]


def test_run_all_records_and_raises_first_error(queue):
    @queue.handler
    def divide(payload):
        return 1 / payload["by"]

    ids = [queue.add_task(divide, {"by": by}) for by in (1, 0, 2)]
    with pytest.raises(ZeroDivisionError) as raised:
        run_all(queue)
    assert raised.traceback[-1].name == "divide"
    tasks = [queue.get_task(task_id) for task_id in ids]
    states = [(task.status, task.attempts) for task in tasks]
    assert states == [("completed", 1), ("pending", 1), ("pending", 0)]
    assert tasks[1].error.startswith("ZeroDivisionError")


def test_an_async_handlers_error_is_raised(temporary_queue):
    @temporary_queue.handler
    async def raise_error(payload):
        raise KeyError("x")

    temporary_queue.add_task(raise_error)
    with pytest.raises(KeyError):
        run_all(temporary_queue)


def test_retries_and_hooks_can_be_tested(temporary_queue):
    attempts, failed_attempts = [], []

    @temporary_queue.handler(
        backoff=3600, on_failure=lambda task, error: failed_attempts.append(task.attempts)
    )
    def raise_error(payload):
        attempts.append(current_task().attempts)
        raise ValueError

    temporary_queue.add_task(raise_error)
    assert run_all(temporary_queue, raise_errors=False) == Summary(retried=3, failed=1, processed=4)
    assert (attempts, failed_attempts) == ([1, 2, 3, 4], [4])


@pytest.mark.parametrize("delay", [timedelta(0), DAY])
@pytest.mark.parametrize("snoozes", [False, True])
def test_max_runs_stops_endless_task(temporary_queue, delay, snoozes):
    @temporary_queue.handler
    def repeat(payload):
        if snoozes:
            raise Snooze(after=delay)
        temporary_queue.add_task(repeat, {}, delay)

    temporary_queue.add_task(repeat)
    with pytest.raises(TooManyRuns, match="more than 5 runs"):
        run_all(temporary_queue, max_runs=5)


def test_exactly_max_runs_is_allowed(temporary_queue):
    temporary_queue.add_tasks(NewTask("a", {}, DAY) for _ in range(5))
    assert run_all(temporary_queue, lambda name, payload: None, max_runs=5).completed == 5


def test_other_tasks_keep_their_delays(temporary_queue):
    temporary_queue.handler("known")(lambda payload: None)
    for name, task_type in [("known", "mail"), ("known", "sms"), ("unknown", "mail")]:
        temporary_queue.add_task(name, {}, DAY, type=task_type)
    temporary_queue.add_task("other_type", type="sms")
    with pytest.warns(RuntimeWarning, match="No handler is named 'unknown'") as records:
        assert run_all(temporary_queue, only_type="mail").completed == 1
    assert [record.filename for record in records] == [__file__]
    assert [task.name for task in temporary_queue.get_pending_tasks()] == ["other_type"]


def test_an_application_factory_cannot_rebind_a_temporary_database(tmp_path):
    url = f"sqlite:///{tmp_path}/production.db"
    with TaskQueue(url) as production:
        production.install()
        queue = TaskQueue()
        with temporary_database(queue):
            with temporary_database(queue):
                queue.bind(url)
                queue.add_task("inner")
            queue.bind(url)
            assert queue.add_task("outer") == 1
        assert production.admin.find() == []
        queue.bind(url)
        with queue:
            assert production.get_task(queue.add_task("real")).name == "real"
