"""Charge an order, wait for its approval, ship it, and request a review a week later.

python orders.py place teapot       # prints the task's id
taskqueue process -m orders.py      # charges the order, then suspends the task
python orders.py approve 1          # without this, the order is refunded after three days
taskqueue process -m orders.py      # ships it, then suspends the task for a week
"""

import os
import sys
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from taskqueue import TaskQueue, WaitTimeout, current_task

BASE_DIRECTORY = Path(__file__).resolve().parent
engine = sa.create_engine(os.environ.get("DATABASE_URL", f"sqlite:///{BASE_DIRECTORY}/tasks.db"))
queue = TaskQueue(engine)
shipments = sa.Table(
    "shipments",
    sa.MetaData(),
    sa.Column("charge_id", sa.String(50), primary_key=True),
    sa.Column("item", sa.String(100), nullable=False),
)


@queue.task
def fulfil_order(item: str) -> str:
    # This function runs again from here after each wait, so every side effect is in a step.
    task = current_task()
    charge_id = task.run_step("charge", charge_card, item, idempotency_key=f"order-{task.id}")
    try:
        task.wait_for_signal("approval", timeout=timedelta(days=3))
    except WaitTimeout:
        task.run_step("refund", refund_charge, charge_id)
        return "refunded"
    task.run_step("ship", create_shipment, charge_id, item)
    task.sleep("delivery", timedelta(days=7))
    task.run_step("request review", print, f"Requested a review of the {item}")
    return "delivered"


def charge_card(item, idempotency_key):
    """Simulate a payment API. A crash can repeat the call, so a real one needs the key."""
    print(f"Charged for the {item}")
    return f"charge-{idempotency_key}"


def refund_charge(charge_id):
    print(f"Refunded {charge_id}")


def create_shipment(charge_id, item):
    # The row commits with the step's checkpoint, so it is inserted exactly once.
    current_task().connection.execute(shipments.insert().values(charge_id=charge_id, item=item))
    print(f"Shipped the {item}")


def install_tables():
    queue.install()
    shipments.create(engine, checkfirst=True)


def main():
    match sys.argv[1:]:
        case ["place", item]:
            install_tables()
            print(fulfil_order.enqueue(item))
        case ["approve", task_id] if task_id.isdecimal():
            queue.send_signal(int(task_id), "approval")
        case _:
            sys.exit("usage: orders.py place ITEM | approve TASK_ID")


if __name__ == "__main__":
    main()
