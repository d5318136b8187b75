"""pgqueuer, tuned: asyncpg, uvloop, batches of 500, and a pool of four with no reset query."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta

import asyncpg
import pgqueuer
import uvloop
from pgqueuer.types import QueueExecutionMode

from scripts.benchmarks.adapters import HANDLER_NAME, URL, Payload, record_run
from scripts.benchmarks.adapters.asyncpg_pool import INSERT_SQL, create_pool
from scripts.benchmarks.limit_counts import CONCURRENCY_LIMIT, PEER_POLL_SECONDS

IS_LIMITED = HANDLER_NAME == "concurrency limit"
POLL_INTERVAL = timedelta(seconds=PEER_POLL_SECONDS)


def install() -> None:
    _run_with_queries(lambda queries: queries.install())


def add_each(payloads: Iterable[Payload]) -> None:
    async def add(queries: pgqueuer.Queries) -> None:
        for payload in payloads:
            await queries.enqueue(HANDLER_NAME, json.dumps(payload).encode())

    _run_with_queries(add)


def add_batches(batches: Iterable[list[Payload]]) -> None:
    async def add(queries: pgqueuer.Queries) -> None:
        for batch in batches:
            encoded = [json.dumps(payload).encode() for payload in batch]
            await queries.enqueue([HANDLER_NAME] * len(batch), encoded, [0] * len(batch))

    _run_with_queries(add)


def run_worker() -> None:
    # A job holds its permit until its completion is flushed, which a full batch triggers at once.
    limited_options = {"batch_size": CONCURRENCY_LIMIT, "dequeue_timeout": POLL_INTERVAL}
    options = limited_options if IS_LIMITED else {"batch_size": 500}
    uvloop.run(pgqueuer.run(_create_pooled_worker, **options))


def run_once() -> None:
    uvloop.run(
        pgqueuer.run(
            _create_single_connection_worker, batch_size=500, mode=QueueExecutionMode.drain
        )
    )


def _run_with_queries(function: Callable[[pgqueuer.Queries], Awaitable[object]]) -> None:
    async def main() -> None:
        async with _connect() as connection:
            await function(pgqueuer.Queries(pgqueuer.AsyncpgDriver(connection)))

    uvloop.run(main())


@asynccontextmanager
async def _connect() -> AsyncIterator[asyncpg.Connection]:
    connection = await asyncpg.connect(URL)
    try:
        yield connection
    finally:
        await connection.close()


@asynccontextmanager
async def _create_pooled_worker() -> AsyncIterator[pgqueuer.PgQueuer]:
    async with create_pool() as pool:
        yield _register_handler(pgqueuer.PgQueuer.from_asyncpg_pool(pool), pool)


@asynccontextmanager
async def _create_single_connection_worker() -> AsyncIterator[pgqueuer.PgQueuer]:
    """Use one connection, because filling a pool would slow the cold start."""
    async with _connect() as connection:
        yield _register_handler(pgqueuer.PgQueuer.from_asyncpg_connection(connection), connection)


def _register_handler(
    worker: pgqueuer.PgQueuer, database: asyncpg.Pool | asyncpg.Connection
) -> pgqueuer.PgQueuer:
    async def noop(job: pgqueuer.Job) -> None:
        record_run(json.loads(job.payload)["n"])

    async def write(job: pgqueuer.Job) -> None:
        record_run(number := json.loads(job.payload)["n"])
        await database.execute(INSERT_SQL, number)

    if IS_LIMITED:
        worker.qm.min_dequeue_poll_interval = POLL_INTERVAL
        worker.entrypoint(HANDLER_NAME, concurrency_limit=CONCURRENCY_LIMIT)(noop)
    else:
        worker.entrypoint(HANDLER_NAME)({"noop": noop, "write": write}[HANDLER_NAME])
    return worker
