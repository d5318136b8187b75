"""The asyncpg pool and statement that pgqueuer's and taskqueue's async handlers both use."""

import asyncpg

from scripts.benchmarks.adapters import URL

INSERT_SQL = "INSERT INTO written (n) VALUES ($1)"


def create_pool() -> asyncpg.Pool:
    return asyncpg.create_pool(URL, min_size=4, max_size=4, reset=_skip_reset)


async def _skip_reset(connection: asyncpg.Connection) -> None:
    """Skip asyncpg's reset, which costs a round trip on each release to the pool."""
