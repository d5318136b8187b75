"""absurd-sdk with durable steps, tuned: a short polling interval, and several connections.

A client runs all its statements on one connection, so each worker thread has its own client.
"""

import signal
import threading
from collections.abc import Iterable

import psycopg
from absurd_sdk import Absurd, TaskContext

from scripts.benchmarks.adapters import URL, Payload
from scripts.benchmarks.adapters.steps import record_step, run_steps
from scripts.benchmarks.limit_counts import PEER_POLL_SECONDS

CLIENT_COUNT = 4
CLAIM_BATCH_SIZE = 10


def handle_steps(payload: Payload, context: TaskContext) -> None:
    run_steps(payload, lambda name, index: context.step(name, lambda: record_step(index)))


def install() -> None:
    from absurdctl import BUNDLED_SCHEMA_SQL  # The SDK does not include the schema.

    with psycopg.connect(URL, autocommit=True) as connection:
        connection.execute(BUNDLED_SCHEMA_SQL)
        _create_client(connection).create_queue()


def add_batches(batches: Iterable[list[Payload]]) -> None:
    with psycopg.connect(URL) as connection:
        client = _create_client(connection)
        for batch in batches:
            for payload in batch:
                client.spawn("steps", payload)
            connection.commit()


def run_worker() -> None:
    options = {"batch_size": CLAIM_BATCH_SIZE, "poll_interval": PEER_POLL_SECONDS}
    for client in [_create_client(URL) for _ in range(CLIENT_COUNT)]:
        threading.Thread(target=client.start_worker, kwargs=options, daemon=True).start()
    signal.pause()


def _create_client(database: psycopg.Connection | str) -> Absurd:
    client = Absurd(database)
    client.register_task("steps")(handle_steps)
    return client
