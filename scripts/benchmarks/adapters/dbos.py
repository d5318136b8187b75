"""dbos, tuned: a short polling interval, and WAL on SQLite.

In the `limits` suite, a task is a workflow with no steps, under a global concurrency limit. In the
`workflows` suite, it has steps, and no limit.
"""

import signal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from dbos import DBOS, DBOSClient

from scripts.benchmarks.adapters import HANDLER_NAME, URL, Payload, record_run
from scripts.benchmarks.adapters.steps import record_step, run_steps
from scripts.benchmarks.limit_counts import CONCURRENCY_LIMIT, PEER_POLL_SECONDS

QUEUE_NAME = "bench"
WORKFLOW_NAME = "steps" if HANDLER_NAME == "steps" else "noop"
QUEUE_OPTIONS = {"noop": {"global_concurrency": CONCURRENCY_LIMIT}, "steps": {}}


@DBOS.workflow(name="noop")
def noop(payload: Payload) -> None:
    record_run(payload["n"])


durable_step = DBOS.step()(record_step)


@DBOS.workflow(name="steps")
def steps(payload: Payload) -> None:
    run_steps(payload, lambda name, index: durable_step(index))


def install() -> None:
    if URL.startswith("sqlite"):
        with closing(sqlite3.connect(URL.removeprefix("sqlite:///"))) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
    with _launch():
        DBOS.register_queue(
            QUEUE_NAME, polling_interval_sec=PEER_POLL_SECONDS, **QUEUE_OPTIONS[WORKFLOW_NAME]
        )


def add_batches(batches: Iterable[list[Payload]]) -> None:
    client = DBOSClient(system_database_url=URL)
    for batch in batches:
        for payload in batch:
            client.enqueue({"queue_name": QUEUE_NAME, "workflow_name": WORKFLOW_NAME}, payload)
    client.destroy()


def run_worker() -> None:
    with _launch():
        signal.pause()


@contextmanager
def _launch() -> Iterator[None]:
    DBOS(config={"name": "bench", "system_database_url": URL, "log_level": "WARNING"})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()
