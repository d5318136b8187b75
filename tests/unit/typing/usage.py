"""Checked by mypy, and never run. Each `type: ignore` marks a call that mypy must reject."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict, assert_type
from uuid import UUID, uuid4

import sqlalchemy as sa
from sqlalchemy.orm import Session

from taskqueue import Handler, NewTask, Summary, Task, TaskQueue, current_task

queue = TaskQueue()


@dataclass
class Welcome:
    user_id: int


class Invoice(TypedDict):
    number: int


@queue.handler
def send(payload: Welcome) -> str:
    assert_type(current_task().connection, sa.Connection)
    assert_type(current_task().attempts, int)
    current_task().atempts  # type: ignore[attr-defined]  # noqa: B018
    return "sent"


@queue.handler("billing", timeout=timedelta(minutes=1), backoff=[1, 60])
def bill(payload: Invoice) -> None: ...


@queue.handler(max_retries=0)
async def notify(payload: Welcome) -> int:
    return payload.user_id


@queue.handler
def tidy(payload: dict[str, Any]) -> None: ...


@queue.task(max_retries=5)
def send_mail(user_id: UUID, language: str = "en") -> bool:
    assert_type(current_task().session, Session)
    current_task().add_task(send, Welcome(7), priority=1)
    current_task().add_task(resize.task(1, width=2))
    current_task().add_task(send, "seven")  # type: ignore[misc]
    return True


@queue.task
async def resize(image_id: int, *, width: int) -> None: ...


async def use_task_functions(session: Session) -> None:
    assert_type(send_mail(uuid4()), bool)
    assert_type(send_mail.enqueue(uuid4(), language="fr"), int)
    assert_type(await resize.enqueue_async(1, width=2), int)
    assert_type(send_mail.using(priority=5, connection=session).enqueue(uuid4()), int)
    assert_type(send_mail.using(unique_key="k", on_duplicate="replace").task(uuid4()), NewTask)

    send_mail.enqueue()  # type: ignore[call-arg]
    send_mail.enqueue("not a UUID")  # type: ignore[arg-type]
    send_mail.enqueue(uuid4(), langauge="fr")  # type: ignore[call-arg]
    send_mail.enqueue(uuid4(), priority=5)  # type: ignore[call-arg]
    send_mail.enqueue(uuid4(), "fr", "extra")  # type: ignore[call-arg]
    send_mail.task(7)  # type: ignore[arg-type]
    send_mail.using(priority="high")  # type: ignore[arg-type]
    send_mail.using(prority=5)  # type: ignore[call-arg]
    send_mail.using(on_duplicate="merge")  # type: ignore[arg-type]
    send_mail.using(priority=5).enqueue(7)  # type: ignore[arg-type]
    await resize.enqueue_async(1, 2)  # type: ignore[call-arg]
    queue.task(unique_key="k")  # type: ignore[call-overload]


async def make_valid_calls() -> None:
    assert_type(send, Handler[Welcome, str])
    assert_type(bill, Handler[Invoice, None])
    assert_type(send(Welcome(7)), str)
    assert_type(await notify(Welcome(7)), int)
    assert_type(queue.add_task(send, Welcome(7), timedelta(hours=1), priority=1), int)
    assert_type(await queue.add_task_async(notify, Welcome(7), lock_key="k"), int)
    assert_type(send.task(Welcome(7), unique_key="u"), NewTask)
    assert_type(queue.get_task(1), Task | None)
    assert_type(queue.process_pending_tasks(concurrency=2), Summary)
    queue.add_task(bill, Invoice(number=1))
    bill.task({"number": 1})
    queue.add_task(tidy)
    queue.add_task("send")
    queue.add_task("send", {"user_id": 7})
    queue.add_tasks(send.task(Welcome(n)) for n in range(3))


async def make_invalid_calls() -> None:
    send({"user_id": 7})  # type: ignore[arg-type]
    send.task("seven")  # type: ignore[arg-type]
    send.task()  # type: ignore[call-arg]
    send.task(Welcome(7), priority="high")  # type: ignore[arg-type]
    bill.task({"number": "one"})  # type: ignore[typeddict-item]
    queue.add_task(send)  # type: ignore[arg-type]
    queue.add_task(send, None)  # type: ignore[arg-type]
    queue.add_task(send, Invoice(number=1))  # type: ignore[misc]
    queue.add_task(bill, Welcome(7))  # type: ignore[misc]
    queue.add_task(send, Welcome(7), prority=1)  # type: ignore[call-overload]
    queue.add_task(send, Welcome(7), "tomorrow")  # type: ignore[call-overload]
    await queue.add_task_async(notify, "seven")  # type: ignore[misc]
    queue.add_tasks([Welcome(7)])  # type: ignore[list-item]
    queue.handler(lock_key="k")  # type: ignore[call-overload]
