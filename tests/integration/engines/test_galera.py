"""Galera's row locks are local to a node, so competing transactions must write a common row."""

from contextlib import contextmanager

import pytest

from taskqueue._database.dialects import TransactionMode
from taskqueue._runtime import get_runtime
from taskqueue._store.claim import ClaimRequest, claim_tasks
from taskqueue._store.selection import Selection
from tests.support.queue_helpers import execute_sql
from tests.support.servers import create_raw_engine

pytestmark = pytest.mark.only("mysql", reason="a write that changes nothing isn't replicated")


def claim_with_token(queue, token):
    store, request = get_runtime(queue).store, ClaimRequest(Selection(), 1, "worker", token, 1, 1)
    return store.run(lambda executor: claim_tasks(executor, store, request), TransactionMode.WRITE)


@contextmanager
def assert_table_changes(url, table):
    engine = create_raw_engine(url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        rows_before = connection.exec_driver_sql(f"SELECT * FROM {table}").all()
        yield
        assert connection.exec_driver_sql(f"SELECT * FROM {table}").all() != rows_before
    engine.dispose()


def test_blocking_on_a_lock_key_writes_the_same_row_as_releasing_it(queue, url):
    for _ in range(3):
        queue.add_task("job", lock_key="key")
    assert claim_with_token(queue, 1).tasks
    for token in (2, 3):
        with assert_table_changes(url, "tasks_locks"):
            assert claim_with_token(queue, token).blocked_count == 1


def test_merging_a_duplicate_writes_the_same_row_as_a_claim(queue, url):
    task_id = queue.add_task("job", unique_key="key")
    for _ in range(2):
        with assert_table_changes(url, "tasks"):
            assert queue.add_task("job", unique_key="key") == task_id


def test_signal_and_new_dependent_write_the_same_row_as_an_outcome(queue, engine):
    task_id = queue.add_task("job")
    queue.add_task("dependent", depends_on=[task_id])  # From here on, the task is linked.
    execute_sql(engine, "CREATE TABLE changes (id SERIAL PRIMARY KEY, task_id BIGINT)")
    execute_sql(
        engine,
        "CREATE TRIGGER record_change AFTER UPDATE ON tasks FOR EACH ROW INSERT INTO changes "
        "(task_id) SELECT NEW.id FROM DUAL WHERE NOT OLD.is_linked <=> NEW.is_linked",
    )
    for write in (
        lambda: queue.send_signal(task_id, "approval"),
        lambda: queue.add_task("dependent", depends_on=[task_id]),
    ):
        execute_sql(engine, "DELETE FROM changes")
        write()
        assert task_id in execute_sql(engine, "SELECT task_id FROM changes")
        assert execute_sql(engine, f"SELECT is_linked FROM tasks WHERE id = {task_id}") == [1]
