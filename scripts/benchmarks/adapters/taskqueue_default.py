"""taskqueue with default settings. This is also the module that `taskqueue work -m` loads."""

import time
from collections.abc import Iterable

import sqlalchemy as sa

from scripts.benchmarks.adapters import (
    HANDLER_NAME,
    HANDLER_SLEEP_SECONDS,
    URL,
    WRITE_SQL,
    Payload,
    record_run,
)
from taskqueue import NewTask, TaskQueue, current_task

INSERT = sa.text(WRITE_SQL)

queue = TaskQueue(URL)


def noop(payload):
    record_run(payload["n"])


def write(payload):
    record_run(payload["n"])
    current_task().connection.execute(INSERT, {"n": payload["n"]})


def blocking(payload):
    record_run(payload["n"])
    time.sleep(HANDLER_SLEEP_SECONDS)


async def awaiting(payload):
    import asyncio  # Imported here to keep it out of the cold-start time.

    record_run(payload["n"])
    await asyncio.sleep(HANDLER_SLEEP_SECONDS)


@queue.handler
def background(payload):
    """Background load, which the run counter ignores."""


if HANDLER_NAME in globals():  # Otherwise another adapter registers the handler.
    queue.handler(globals()[HANDLER_NAME])


def install() -> None:
    queue.install()


def add_each(payloads: Iterable[Payload]) -> None:
    for payload in payloads:
        queue.add_task(HANDLER_NAME, payload)


def add_batches(batches: Iterable[Iterable[Payload]]) -> None:
    for batch in batches:
        queue.add_tasks(NewTask(HANDLER_NAME, payload) for payload in batch)


def run_worker() -> None:
    queue.process_pending_tasks(limit=None)
