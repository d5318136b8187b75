"""The cost of a read must not depend on the number of tasks. The database counts the work."""

import pytest

from taskqueue import NewTask, TaskFilter
from taskqueue._runtime import get_runtime
from taskqueue.admin import _admin, _backlog, _search
from tests.integration.admin.support import add_finished_task, keep_task_running
from tests.support.queue_helpers import HOUR, drain


def count_sqlite_steps(driver, read):
    steps = []
    driver.set_progress_handler(lambda: steps.append(None), 10)
    read()
    driver.set_progress_handler(None, 0)
    return len(steps)


def count_mysql_row_reads(driver, read):
    def get_read_count():
        with driver.cursor() as cursor:
            cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%'")
            return sum(int(value) for _, value in cursor.fetchall())

    before = get_read_count()
    read()
    return get_read_count() - before


def grow_every_pending_group(queue, count):
    queue.add_tasks(NewTask("done", type="done") for _ in range(count))
    queue.add_tasks(NewTask("blocked", type="keyed", lock_key="k") for _ in range(count))
    queue.add_tasks(NewTask("paused", type="paused") for _ in range(count))
    drain(queue, only_type=["done", "keyed", "paused"])
    queue.add_tasks(NewTask("ready") for _ in range(count))
    queue.add_tasks(NewTask("later", None, HOUR) for _ in range(count))
    # Through the store, which waits for SQLite's write lock: the running worker also writes.
    store = get_runtime(queue).store
    insert = store.tasks.insert().values([{"name": "unpromoted"}] * count)
    store.write(lambda executor: executor.execute(insert))


@pytest.mark.only("sqlite", "mysql", reason="PostgreSQL prefers a sequential scan at this size")
def test_read_cost_is_independent_of_table_size(queue, make_queue, engine_id, monkeypatch):
    if engine_id == "generic":
        pytest.skip("The generic dialect has no index hints.")
    monkeypatch.setattr(_admin, "_MAX_OVERVIEW_COUNT", 5)
    monkeypatch.setattr(_backlog, "_SAMPLE_SIZE", 5)
    monkeypatch.setattr(_search, "_INITIAL_ID_SPAN", 5)
    monkeypatch.setattr(_search, "_MAX_INDEX_ENTRIES", 50)
    admin, store, worker_queue = queue.admin, get_runtime(queue).store, make_queue()
    reads = {
        "overview": admin.overview,
        "health": admin.health,
        "newest": lambda: admin.find(limit=5),
        "rare": lambda: admin.find(TaskFilter("failed")),
        "schedule": lambda: admin.find(TaskFilter(schedule="nightly")),
        "prune": lambda: get_runtime(queue).prune_batch(3600),
    }
    driver = store.read(lambda executor: executor.dbapi_connection)  # The queue's only connection.
    measure_cost = count_sqlite_steps if store.dialect.name == "sqlite" else count_mysql_row_reads

    def measure_costs_after_adding(count):
        grow_every_pending_group(worker_queue, count)
        return {name: measure_cost(driver, read) for name, read in reads.items()}

    add_finished_task(worker_queue, "failed")
    worker_queue.admin.pause_type("paused")
    worker_queue.add_task("holder", lock_key="k")
    with keep_task_running(worker_queue):
        small_table_costs, large_table_costs = (
            measure_costs_after_adding(60),
            measure_costs_after_adding(1000),
        )
    assert all(small_table_costs.values())
    assert {
        name: cost
        for name, cost in large_table_costs.items()
        if cost > small_table_costs[name] + 200
    } == {}
