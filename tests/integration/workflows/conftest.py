import pytest

from taskqueue import TaskFilter
from tests.support.queue_helpers import execute_sql

SIDE_TABLES = ("dependencies", "propagations", "steps", "signals", "locks")


@pytest.fixture
def queue(make_queue, engine):
    """Afterwards, deleting every task must leave no row in any table of workflows."""
    queue = make_queue(backoff=0)
    yield queue
    queue.admin.delete(TaskFilter())
    row_counts = {
        suffix: execute_sql(engine, f"SELECT count(*) FROM tasks_{suffix}")[0]
        for suffix in SIDE_TABLES
    }
    assert row_counts == dict.fromkeys(SIDE_TABLES, 0)
