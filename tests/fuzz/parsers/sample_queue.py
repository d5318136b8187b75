"""A SQLite queue with a handler of each kind, which the parsers share."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Literal
from uuid import UUID

import pydantic
import sqlalchemy as sa

from taskqueue import ConcurrencyLimit, TaskQueue, current_task
from taskqueue._runtime import get_runtime


@dataclass
class Order:
    count: int = 0
    price: Decimal | None = None
    weight: float = 0
    day: date | None = None
    at: datetime | None = None


@dataclass
class Shipment:
    orders: list[Order] = field(default_factory=list)
    delay: timedelta | None = None
    carrier: Literal["post", "courier"] = "post"
    tracking_id: UUID | None = None
    labels: dict[int, str] = field(default_factory=dict)


class Invoice(pydantic.BaseModel):
    total: Decimal = pydantic.Field(ge=0)
    due_at: datetime | None = None
    order: Order | None = None


@cache
def get_queue() -> TaskQueue:
    queue = TaskQueue("sqlite:///:memory:")
    queue.install()
    queue.use("opentelemetry")

    @queue.handler
    def plain(payload): ...

    @queue.handler(limits=[ConcurrencyLimit("customer", 2, key="customer_id")])
    def limited(payload): ...

    @queue.batch_handler
    def batch(payloads): ...

    @queue.handler
    def order(payload: Order) -> None: ...

    @queue.handler
    def shipment(payload: Shipment) -> None: ...

    @queue.handler
    def invoice(payload: Invoice) -> None: ...

    @queue.task
    def function(user_id: int, day: date | None = None, tags: tuple[str, ...] = ()) -> None: ...

    @queue.task
    def workflow(name, value=None, duration=0):
        task = current_task()
        step_result = task.run_step(name, lambda: value)
        task.sleep("pause", duration)
        return [step_result, task.wait_for_signal("approval")]

    return queue


def reset_queue() -> TaskQueue:
    """Delete the rows that earlier inputs left, so that each input is reproducible by itself."""
    queue = get_queue()
    store = get_runtime(queue).store
    with store.database.get_engine().begin() as connection:
        for table_name in set(queue.table_names) - {"tasks_schema", "tasks_throttles"}:
            connection.execute(sa.text(f"DELETE FROM {table_name}"))
        connection.execute(sa.text("DELETE FROM sqlite_sequence"))  # Task ids restart at 1.
    return queue
