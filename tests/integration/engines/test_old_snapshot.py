"""A long transaction prevents PostgreSQL from vacuuming the dead rows of finished tasks."""

import pytest
import sqlalchemy as sa

from taskqueue import NewTask
from taskqueue._store.selection import Selection
from tests.integration.store.test_query_plans import (
    MAX_ROWS_READ,
    build_single_claim,
    count_rows_read,
)
from tests.support.queue_helpers import succeed

pytestmark = pytest.mark.only("postgresql", reason="its vacuum waits for the oldest snapshot")

TASK_COUNT = 100_000


@pytest.mark.timeout(300)
def test_tasks_complete_during_an_old_snapshot_and_claim_cost_recovers_after_it(queue, engine):
    def measure_claim_cost():
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM tasks")  # As autovacuum would.
        queue.add_task("probe")
        return count_rows_read(queue, "postgresql", build_single_claim(queue, Selection()))

    count_query = sa.text("SELECT count(*) FROM tasks")
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader:
        assert reader.scalar(count_query) == 0
        queue.add_tasks(NewTask("job") for _ in range(TASK_COUNT))
        summary = queue.process_pending_tasks(succeed, limit=None)
        assert (summary.processed, summary.completed) == (TASK_COUNT, TASK_COUNT)
        cost_with_snapshot = measure_claim_cost()
        assert reader.scalar(count_query) == 0
    assert measure_claim_cost() < MAX_ROWS_READ < cost_with_snapshot
