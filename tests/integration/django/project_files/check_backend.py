"""A script that uses the backend as a production process does."""

import asyncio
import logging
import pickle
import sys
from contextlib import nullcontext
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.tasks import task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from shop import tasks
from shop.models import Order

import taskqueue
from taskqueue.django import get_queue

queue = get_queue()


def run_tasks(*results, **options):
    queue.process_pending_tasks(limit=None, **options)
    for result in results:
        result.refresh()


def check_results():
    result = tasks.echo.using(priority=5, queue_name="mail").enqueue(
        1, (2,), 3, first="é😀", type="x"
    )
    assert (result.status, result.attempts) == ("READY", 0)
    assert queue.get_task(int(result.id)).type == "mail"
    run_tasks(result)
    assert result.return_value == [1, [2], [3], {"first": "é😀", "type": "x"}]
    stored = asyncio.run(tasks.echo.aget_result(result.id))
    assert (stored.args, stored.kwargs) == (result.args, result.kwargs)
    assert (stored.task.priority, stored.task.queue_name) == (5, "mail")
    assert stored.enqueued_at <= stored.started_at == stored.last_attempted_at <= stored.finished_at
    assert stored.attempts == 1 and all(stored.worker_ids)
    keyed = tasks.echo.enqueue({1: "a"})
    run_tasks(keyed)
    assert keyed.return_value[0] == {"1": "a"}
    with pytest.raises(taskqueue.InvalidTask):
        tasks.echo.enqueue({1: "a", "1": "b"})
    assert pickle.loads(pickle.dumps(tasks.run_workflow)) == tasks.run_workflow
    with pytest.raises(TaskResultMismatch):
        tasks.create_order.get_result(result.id)
    for result_id in "999999", "x", "", "9" * 5000, "-1":
        with pytest.raises(TaskResultDoesNotExist):
            tasks.echo.get_result(result_id)


def check_transactions():
    with transaction.atomic():
        tasks.echo.enqueue()
        queue.add_task(tasks.echo)
        queue.add_tasks([tasks.echo.task()])
        assert queue.admin.counts()["pending"] == 3
        with pytest.raises(taskqueue.TaskContextError, match="inside atomic"):
            run_tasks()
        transaction.set_rollback(True)
    assert queue.admin.counts()["pending"] == 0
    failed = tasks.create_order_atomically.enqueue("rolled back", fails=True)
    completed = tasks.create_order_atomically.enqueue("committed")
    run_tasks(failed, completed, concurrency=2)
    assert (failed.status, completed.return_value) == ("FAILED", "committed")
    assert [order.note for order in Order.objects.all()] == ["committed"]


def check_options():
    with pytest.raises(InvalidTask, match="run_after must be a datetime"):
        tasks.echo.using(run_after=timedelta(hours=1))
    delayed = tasks.echo.using(run_after=timezone.now() + timedelta(hours=1), unique_key="a")
    first = delayed.enqueue()
    assert delayed.enqueue().id == first.id == str(queue.add_task(delayed))
    dependent = tasks.echo.using(depends_on=[first, tasks.echo.task()]).enqueue()
    run_tasks(first, dependent)
    assert first.status == dependent.status == "READY"
    queue.admin.cancel(int(first.id))
    run_tasks(first, dependent)
    assert first.status == dependent.status == "FAILED"
    assert dependent.errors[0].exception_class is taskqueue.TaskFailed
    with pytest.raises(taskqueue.InvalidTask, match="unique_key"):
        tasks.echo.using(uniqe_key="a")
    with pytest.raises(TypeError):
        tasks.echo.enqueue(object())
    with pytest.raises(InvalidTask, match="max_retries"):
        task(max_retries=-1)(run_tasks)
    with pytest.raises(InvalidTask, match="async"):
        task(atomic=True)(asyncio.sleep)


def check_stored_names_are_not_imported():
    task_id = queue.add_task("this.s")
    run_tasks()
    with pytest.raises(TaskResultDoesNotExist, match="not an imported Django task"):
        tasks.echo.get_result(str(task_id))
    assert "this" not in sys.modules and queue.get_task(task_id).status == "pending"
    task(check_options).using(run_after=timezone.now() + timedelta(days=1)).enqueue()


def check_signals_and_errors():
    events = []

    def record_event(task_result, **_):
        events.append((task_result.status, task_result.attempts))

    for signal in task_enqueued, task_started, task_finished:
        signal.connect(record_event)
    result = tasks.succeed_on_retry.enqueue("a")
    run_tasks(result)
    assert result.return_value == [2, result.id, "RUNNING", "a"]
    assert result.errors[0].exception_class_path == "builtins.ValueError"
    assert events == [("READY", 0), ("RUNNING", 1), ("RUNNING", 2), ("SUCCESSFUL", 2)]
    result = tasks.create_order.enqueue("failed", fails=True)
    run_tasks(result)
    assert [error.exception_class for error in result.errors] == [tasks.OutOfStock, IntegrityError]
    assert "raise OutOfStock(note)" in result.errors[0].traceback
    assert events[4:] == [("READY", 0), ("RUNNING", 1), ("RUNNING", 2), ("FAILED", 2)]
    # As in an async view, `sync_to_async` must not wait for the thread that runs the tasks.
    async_to_sync(sync_to_async(run_tasks))(tasks.execute_sql_async.enqueue("SELECT 1"))
    assert events[8:] == [("READY", 0), ("RUNNING", 1), ("SUCCESSFUL", 1)]


def check_dropped_connections():
    id_sql, kill_sql = {
        "postgresql": ("SELECT pg_backend_pid()", "SELECT pg_terminate_backend({}, 5000)"),
        "mysql": ("SELECT CONNECTION_ID()", "KILL {}"),
    }[connection.vendor]
    other_connection = connection.copy()
    for function in tasks.execute_sql, tasks.execute_sql_async:
        first, second = function.enqueue(id_sql), function.enqueue(id_sql)
        run_tasks(first, second)
        assert first.return_value == second.return_value
        third = function.enqueue(id_sql)
        other_connection.cursor().execute(kill_sql.format(first.return_value))
        run_tasks(third)
        assert third.return_value != first.return_value
        killed = function.enqueue(kill_sql.format(third.return_value))
        fourth = function.enqueue(id_sql)
        run_tasks(killed, fourth)
        assert (killed.status, fourth.status) == ("FAILED", "SUCCESSFUL")
    # No async handler runs between the disconnection and the async hook.
    other_connection.cursor().execute(kill_sql.format(fourth.return_value))
    failed = tasks.fail_with_async_hook.enqueue()
    run_tasks(failed)
    assert Order.objects.filter(note=f"failure {failed.id}").exists()


def check_timeout_inside_around_hook():
    queue.around(lambda _: nullcontext())

    @queue.around
    async def count_orders(_):
        await Order.objects.acount()
        yield

    if connection.vendor != "sqlite":
        check_dropped_connections()
    results = tasks.run_forever.enqueue(), tasks.create_order_async.enqueue("inside a hook")
    run_tasks(*results)
    assert [result.status for result in results] == ["FAILED", "SUCCESSFUL"]


logging.basicConfig(level=logging.WARNING)
with pytest.raises(taskqueue.SchemaError):
    tasks.echo.enqueue()
call_command("migrate", run_syncdb=True, verbosity=0)
for table_name in "in_autocommit", "in_atomic":
    other_queue = taskqueue.TaskQueue(sys.argv[1], table=table_name)
    if table_name == "in_autocommit":
        other_queue.install(connection=connection)
        assert other_queue.add_task("a")
    elif connection.features.can_rollback_ddl:
        with transaction.atomic():
            other_queue.install(connection=connection)
            transaction.set_rollback(True)
        assert table_name not in connection.introspection.table_names()
check_results()
check_transactions()
check_options()
check_stored_names_are_not_imported()
if connection.vendor != "sqlite":
    check_dropped_connections()
check_signals_and_errors()
check_timeout_inside_around_hook()
