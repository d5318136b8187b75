"""Runs tasks on a temporary SQLite database, and prints their outcomes."""

import argparse
import contextlib
import logging
import subprocess
import sys
import tempfile
import time
from datetime import timedelta

from rich.console import Console
from rich.table import Table

from taskqueue import ConcurrencyLimit, RateLimit, Schedule, TaskQueue, current_task

COLORS = {"completed": "green", "expired": "yellow", "pending": "cyan"}

queue = TaskQueue()
console = Console(highlight=False)


@queue.handler(type="email")
def welcome(payload):
    console.print(f"  welcome: greeted {payload['name']}")
    return "sent"


@queue.handler(type="billing", backoff=0)
def charge(payload):
    attempt = current_task().attempts
    if attempt == 1:
        console.print("  charge: attempt 1 [red]fails[/], so the queue will retry it")
        raise ConnectionError("the payment gateway closed the connection")
    console.print(f"  charge: attempt {attempt} charged ${payload['dollars']}")
    return "paid"


@queue.handler(type="sms")
def send_code(payload):
    console.print(f"  send_code: texted {payload['code']}")


@queue.task(
    type="crm",
    limits=[RateLimit("crm", 5, period=60, key="tenant"), ConcurrencyLimit("connections", 4)],
)
def sync_contact(tenant: str, contact_id: int):
    time.sleep(0.002 * contact_id)


@queue.task(type="orders")
def reserve_item(item: str) -> str:
    return f"{item} is reserved"


@queue.task(type="orders")
def fulfil_order(order_id: int, items: list[str]) -> str:
    task = current_task()
    charge_id = task.run_step("charge", lambda: f"charge-{order_id}")
    task.run_subtasks("reserve", map(reserve_item.task, items))
    task.wait_for_signal("approval", timeout=timedelta(days=3))
    return f"shipped, {charge_id}"


@queue.task(type="webhooks", max_retries=0)
def deliver_webhook(event_id: int):
    """Send an event to a subscriber."""
    if event_id % 7 == 0:
        raise PermissionError(f"the subscriber rejected the signature of event {event_id}")
    if event_id % 3 == 0:
        raise TimeoutError(f"the subscriber did not acknowledge event {event_id}")


def add_tasks():
    """Add the tasks, and return a description for each task id."""
    add = queue.add_task
    return {
        add(welcome, {"name": "Ada"}): "an ordinary task",
        add(welcome, {"name": "Grace"}, priority=10): "a higher priority",
        add(charge, {"dollars": 25}): "fails once",
        add(send_code, {"code": 4711}, expires_at=timedelta(minutes=-1)): "already expired",
        add(welcome, {"name": "Alan"}, scheduled_at=timedelta(days=1)): "due tomorrow",
    }


def print_tasks(descriptions):
    table = Table("Id", "Task", "Added as", "Status", "Attempts", "Result")
    for task_id, description in descriptions.items():
        task = queue.get_task(task_id)
        status = f"[{COLORS.get(task.status, 'red')}]{task.status}[/]"
        table.add_row(str(task.id), task.name, description, status, str(task.attempts), task.result)
    console.print(table)


def show_task_options():
    descriptions = add_tasks()
    console.print(f"[bold]Added {len(descriptions)} tasks. Running those that are due:")
    summary = queue.process_pending_tasks(limit=None)
    console.print(
        f"\n[bold]{summary.completed} completed, {summary.retried} retried, "
        f"{summary.expired} expired, {summary.failed} failed:"
    )
    print_tasks(descriptions)


def show_limits():
    console.print("\n[bold]A rate limit starts 5 tasks a minute for each tenant:")
    queue.admin.set_limit("crm", 8, key="globex")
    for tenant, count in {"acme": 20, "globex": 12, "initech": 3}.items():
        queue.add_tasks(sync_contact.task(tenant, contact_id) for contact_id in range(count))
    queue.process_pending_tasks(limit=None)
    _, rate_limit = queue.admin.get_limits()
    for key in rate_limit.busiest_keys:
        note = f" (an override allows {key.count})" if key.key in rate_limit.key_overrides else ""
        console.print(f"  {key.key}: {key.used} started, {key.waiting} waiting{note}")


def show_workflow():
    console.print("\n[bold]Two workflows run a step and subtasks, then wait for a signal:")
    task_ids = [fulfil_order.enqueue(order_id, ["teapot", "cup", "tray"]) for order_id in (7, 8)]
    queue.process_pending_tasks(limit=None)
    queue.send_signal(task_ids[0], "approval", {"by": "Ada"})
    queue.process_pending_tasks(limit=None)
    for task in map(queue.get_task, task_ids):
        outcome = task.result or "no signal yet"
        console.print(f"  order {task.payload['order_id']}: {task.status} ({outcome})")


def show_failures():
    console.print("\n[bold]Failures are grouped by handler and exception:")
    queue.add_tasks(map(deliver_webhook.task, range(1, 25)))
    queue.process_pending_tasks(limit=None)
    for group in queue.admin.get_failures():
        console.print(f"  {group.name}: {group.count} failed with {group.exception}")


def serve_dashboard(url):
    queue.schedules.add(Schedule("heartbeat", "0 * * * *", deliver_webhook.task(1)))
    console.print("\n[bold]Open this link. Ctrl-C stops the server.")
    command = [sys.executable, "-m", "taskqueue", "web", "-m", __file__, "--url", url]
    with contextlib.suppress(KeyboardInterrupt):
        subprocess.run([*command, "--port", "0"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--web", action="store_true", help="then serve the dashboard")
    arguments = parser.parse_args()
    # Hide the tracebacks of the intentional failures.
    logging.getLogger("taskqueue").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as directory, queue:
        url = f"sqlite:///{directory}/demo.db"
        queue.bind(url)
        queue.install()
        show_task_options()
        show_limits()
        show_workflow()
        show_failures()
        if arguments.web:
            serve_dashboard(url)
    console.print("\nThe code is in examples/demo.py. Add --web to see its tasks in the dashboard.")


if __name__ == "__main__":
    main()
