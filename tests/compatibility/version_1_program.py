"""A program for release 0.1.0 that leaves tasks and schedules in each state that is migrated.

That release runs `populate_database` for the dumps. The tests run the same handlers on the result.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pydantic
import sqlalchemy as sa

from taskqueue import NewTask, Schedule, Snooze, TaskFilter, TaskQueue, current_task
from tests.compatibility.programs import block_until_killed, run_until_killed
from tests.support.servers import create_raw_engine

FAR_FUTURE = datetime(2999, 1, 1, tzinfo=UTC)
PRIORITIES = (0, -(2**31), 5, 2**31 - 1, -1)
SYNCED_SCHEDULES = [
    Schedule(name, "0 0 1 1 *", NewTask("record", {"label": name}), start_at=FAR_FUTURE)
    for name in ("kept", "paused", "removed")
]


@dataclass
class Invoice:
    due_at: datetime
    amount: Decimal
    signature: bytes
    tags: frozenset[str]
    period: timedelta
    note: str | None = None


class Customer(pydantic.BaseModel):
    customer_id: int = pydantic.Field(alias="customerId")
    language: str = "en"


INVOICE = Invoice(FAR_FUTURE, Decimal("1.10"), b"\0\xff", frozenset({"a"}), timedelta(hours=1))
CUSTOMER = Customer(customerId=7)


def register_handlers(queue):
    """Return the list to which each run appends its label or its typed payload."""
    runs = []

    @queue.schedules.cron("0 0 1 1 *", start_at=datetime(2020, 1, 1, tzinfo=UTC))
    @queue.handler(type="yearly")
    def overdue_schedule(payload):
        runs.append("overdue schedule")

    @queue.handler
    def record(payload):
        runs.append(payload["label"])

    @queue.handler(type="typed")
    def send_invoice(payload: Invoice):
        runs.append(payload)

    @queue.handler(type="typed")
    def greet_customer(payload: Customer):
        runs.append(payload)

    return runs


def hold_tasks(url):
    def log_and_block(name, payload):
        current_task().log(f"started {payload['label']}")
        block_until_killed()

    TaskQueue(url, lease=1).process_pending_tasks(
        log_and_block, only_type=["interrupted", "running"], concurrency=4
    )


def fail_or_snooze(name, payload):
    current_task().log(f"started {payload['label']}")
    current_task().set_progress(1, 3)
    raise Snooze(timedelta(days=36_000)) if payload["label"] == "snoozed" else ValueError("failed")


def populate_database(url):
    queue, billing = TaskQueue(url), TaskQueue(url, app="billing")
    queue.install()

    def add_task(label, task_type, target_queue=queue, **options):
        return target_queue.add_task("record", {"label": label}, type=task_type, **options)

    def count_running_tasks():
        return len(queue.admin.find(TaskFilter(status="running")))

    add_task("interrupted", "interrupted")
    with run_until_killed(hold_tasks, url, is_ready=count_running_tasks):
        queue.admin.pause_type("interrupted")
    time.sleep(1.5)  # The lease expires, so the next call recovers the task.
    add_task("retrying", "delayed", backoff=timedelta(days=36_000), priority=3, lock_key="retry")
    add_task("snoozed", "delayed")
    queue.process_pending_tasks(fail_or_snooze, limit=None)

    add_task("key holder", "running", lock_key="account")
    add_task("at most once", "running", max_retries=0)
    cancelled_id = add_task("cancel requested", "running")
    with run_until_killed(hold_tasks, url, is_ready=lambda: count_running_tasks() == 3):
        for priority in PRIORITIES:
            add_task(f"blocked {priority}", "running", lock_key="account", priority=priority)
        for app_queue in (queue, billing):
            app_queue.admin.pause_type("paused")
            add_task("paused second", "paused", app_queue, lock_key="free", unique_key="paused")
            add_task("paused first", "paused", app_queue, lock_key="free", priority=1)
            # These claims run nothing. They move the tasks out of the ready group.
            assert not app_queue.process_pending_tasks(fail_or_snooze, limit=None).processed
        queue.admin.cancel(cancelled_id)

    register_handlers(queue)
    queue.schedules._sync_declared()  # A worker of 0.1.0 calls this at start-up.
    queue.schedules.sync(SYNCED_SCHEDULES, source="file")
    queue.schedules.sync(SYNCED_SCHEDULES[:2], source="file")
    queue.schedules.pause("paused")
    for priority in PRIORITIES:
        add_task(f"ready {priority}", "ready", priority=priority)
    add_task("due 4", "ready", priority=4, scheduled_at=timedelta(hours=-1), lock_key="due")
    add_task("expired", "ready", expires_at=timedelta(hours=-1))
    add_task("future", "delayed", scheduled_at=FAR_FUTURE, unique_key="future", priority=2)
    queue.add_task("send_invoice", INVOICE)
    queue.add_task("greet_customer", CUSTOMER)
    with create_raw_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(
            "INSERT INTO tasks (name, payload_type, priority, payload) "
            """VALUES ('record', 'ready', 3, '{"label": "plain SQL 3"}')"""
        )
    queue.close()
    billing.close()
