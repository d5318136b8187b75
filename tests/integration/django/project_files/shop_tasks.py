"""The `shop/tasks.py` of the test project."""

import time

from django.db import connection, transaction
from django.tasks import task
from shop.models import Order

from taskqueue import ConcurrencyLimit, current_batch, current_task
from taskqueue.django import get_queue


class OutOfStock(Exception):
    pass


@task
def echo(first=None, /, second=None, *rest, **named):
    return [first, second, rest, named]


@task(max_retries=1)
def create_order(note, fails=False):
    Order.objects.create(note=note)
    if fails:
        raise OutOfStock(note)
    return note


@task(atomic=True, max_retries=0)
def create_order_atomically(note, fails=False):
    assert current_task().priority == 0  # On SQLite, a read must not wait for this transaction.
    echo.enqueue(note)
    return create_order.call(note, fails)


@task(max_retries=0)
async def create_order_async(note):
    await Order.objects.acreate(note=note)
    await echo.aenqueue(note)
    assert current_task().priority == 0  # A query from the event loop.
    return await current_task().run_step_async("count", Order.objects.count)


@task(takes_context=True, max_retries=2)
def succeed_on_retry(context, value):
    if context.attempt == 1:
        raise ValueError(value)
    return [context.attempt, context.task_result.id, context.task_result.status, value]


@task(limits=[ConcurrencyLimit("customer", 1, key="customer_id")])
def run_workflow(customer_id):
    running_task = current_task()
    note = running_task.run_step("create", create_order.call, f"step {customer_id}")
    running_task.sleep("pause", 3600)
    [subtask] = running_task.run_subtasks("echo", [echo.task(note)])
    return subtask.result[0]


@task(atomic=True, max_retries=0)
def run_step_atomically():
    current_task().run_step("step", int)


@task(max_retries=0)
def execute_sql(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


@task(max_retries=0)
async def execute_sql_async(sql):
    return await execute_sql.acall(sql)


def record_failure(stored_task, error):
    Order.objects.create(note=f"failure {stored_task.id}")


async def record_failure_async(stored_task, error):
    await Order.objects.acreate(note=f"failure {stored_task.id}")


@task(max_retries=0, on_failure=record_failure_async)
def fail_with_async_hook():
    raise OutOfStock


@task(max_retries=0, on_failure=record_failure)
async def fail_with_blocking_hook():
    raise OutOfStock


@get_queue().batch_handler
def create_orders(payloads):
    with transaction.atomic():
        Order.objects.bulk_create(Order(**payload) for payload in payloads)
        current_batch().mark_completed(connection)


@task(timeout=0.05, max_retries=0)
def run_forever():
    while True:
        time.sleep(0.01)


@get_queue().schedules.cron("@daily", payload={"second": "scheduled"})
@task
def report(second):
    Order.objects.create(note=second)
