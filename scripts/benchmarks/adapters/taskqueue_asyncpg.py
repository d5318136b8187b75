"""taskqueue with an async handler that writes through asyncpg, at least once like pgqueuer's."""

import asyncio
from functools import cache

from scripts.benchmarks.adapters import record_run
from scripts.benchmarks.adapters.asyncpg_pool import INSERT_SQL, create_pool
from scripts.benchmarks.adapters.taskqueue_default import add_batches, install, queue

__all__ = ["add_batches", "install", "queue"]


@cache
def _open_pool() -> asyncio.Future:
    """Return one future for all handlers, since the pool must be opened on their event loop."""
    return asyncio.ensure_future(create_pool())


@queue.handler
async def async_write(payload):
    pool = await _open_pool()
    record_run(payload["n"])
    await pool.execute(INSERT_SQL, payload["n"])
