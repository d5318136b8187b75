"""A program that leaves work unfinished in each feature that schema version 2 added."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from unittest import mock

from taskqueue import (
    ConcurrencyLimit,
    Fail,
    NewTask,
    RateLimit,
    Schedule,
    TaskFilter,
    TaskQueue,
    WaitTimeout,
    current_task,
)
from taskqueue._store.workflows import propagation
from tests.compatibility.programs import block_until_killed, run_until_killed

APP = "features"
START_AT = datetime(2020, 1, 1, tzinfo=UTC)
CENTURY = timedelta(days=36_000)


def register_handlers(queue, *, blocks=False):
    """Return the list to which each run, step and hook appends its name."""
    calls = []

    def record_call(name):
        calls.append(name)
        if blocks:
            block_until_killed()
        return name

    @queue.handler
    def record(payload):
        return record_call(payload["label"])

    @queue.handler(limits=[ConcurrencyLimit("tenant", 1, key="tenant")], type="limited")
    def concurrency_limited(payload):
        record_call(payload["label"])

    @queue.handler(limits=[RateLimit("api", 1, period=CENTURY)])
    def rate_limited(payload):
        record_call(payload["label"])

    @queue.handler(on_failure=lambda task, error: record_call("hook"), type="hooked")
    def fail_with_hook(payload):
        raise Fail("failed")

    @queue.handler(type="root")
    def fail(payload):
        raise Fail("failed")

    @queue.task
    def approve_order(order_id: int):
        task = current_task()
        charge = task.run_step("charge", record_call, "charge")
        return [order_id, charge, task.wait_for_signal("first"), task.wait_for_signal("second")]

    @queue.handler
    def sleep(payload):
        current_task().sleep("sleep", CENTURY)

    @queue.handler
    def run_subtasks(payload):
        subtasks = [
            NewTask("record", {"label": "first subtask"}, delete_on_success=True),
            NewTask("record", {"label": "second subtask"}, type="later"),
        ]
        return [task.result for task in current_task().run_subtasks("subtasks", subtasks)]

    return calls


def hold_tasks(url):
    queue = TaskQueue(url, app=APP, lease=1)
    register_handlers(queue, blocks=True)
    queue.process_pending_tasks(only_type=["limited", "hooked"], concurrency=4, limit=None)


def populate_database(url):
    with TaskQueue(url, app=APP) as queue:
        register_handlers(queue)

        def add_task(name, label, **options):
            return queue.add_task(name, {"label": label, "tenant": "a"}, **options)

        schedules = [
            Schedule(name, "0 0 1 1 *", NewTask("record", {"label": name}), start_at=START_AT)
            for name in ("fired", "removed")
        ]
        queue.schedules.sync(schedules, source="file")
        queue.schedules.sync(schedules[:1], source="file")
        queue.schedules.enqueue_due()
        queue.schedules.pause("fired")
        add_task("record", "idempotent", idempotency_key="once", metadata={"request": "é"})
        for fairness_key in "aab":
            add_task("record", f"fair {fairness_key}", fairness_key=fairness_key)
        add_task("rate_limited", "rate first", fairness_key="a")
        add_task("rate_limited", "rate second", fairness_key="b")
        order_id = queue.add_task("approve_order", {"order_id": 7}, lock_key="order")
        queue.send_signal(order_id, "first", {"by": "ada"})
        add_task("record", "after order", lock_key="order")
        queue.add_task("sleep")
        parent_id = queue.add_task("run_subtasks")
        add_task("record", "dependent", depends_on=[parent_id])
        queue.process_pending_tasks(limit=None, only_type="default")
        with suppress(WaitTimeout):
            queue.wait_for_task(parent_id, timeout=0.2)
        queue.admin.set_limit("tenant", 3, key="b")

        add_task("concurrency_limited", "permit holder")
        add_task("concurrency_limited", "permit waiter")
        add_task("record", "at most once", type="limited", max_retries=0)
        queue.add_task("fail_with_hook")

        def has_started_tasks():
            tasks = queue.admin.find(TaskFilter(status=["running", "failed"]))
            return sorted(task.attempts for task in tasks) == [0, 1, 1]

        with run_until_killed(hold_tasks, url, is_ready=has_started_tasks):
            task_id = queue.add_task("fail", type="root")
            for depth in range(4):
                task_id = add_task("record", f"chain {depth}", depends_on=[task_id])
            # One round for each transaction leaves the rest of the chain as a propagation.
            with mock.patch.object(propagation, "_MAX_ROUND_COUNT", 1):
                queue.process_pending_tasks(limit=1, only_type="root")
