"""huey on SQLite, tuned: one thread and quiet logs, with durable commits like the others."""

import sys
from collections.abc import Iterable

from huey import SqliteHuey
from huey.bin.huey_consumer import consumer_main

from scripts.benchmarks.adapters import HANDLER_NAME, URL, Payload, record_run

huey = SqliteHuey(filename=URL.removeprefix("sqlite:///"), fsync=True)


@huey.task()
def noop(payload):
    record_run(payload["n"])


@huey.task()
def write(payload):
    record_run(payload["n"])
    # Use huey's connection: a second connection's page cache would be invalidated by every task.
    huey.storage.sql("INSERT INTO written (n) VALUES (?)", [payload["n"]])


task = globals()[HANDLER_NAME]


def install() -> None:
    huey.storage.initialize_schema()


def add_each(payloads: Iterable[Payload]) -> None:
    for payload in payloads:
        task(payload)


def add_batches(batches: Iterable[list[Payload]]) -> None:
    for batch in batches:
        task.map([(payload,) for payload in batch])


def run_worker() -> None:
    sys.argv[1:] = [f"{__name__}.huey", "--quiet", "--workers=1", "--worker-type=thread"]
    consumer_main()
