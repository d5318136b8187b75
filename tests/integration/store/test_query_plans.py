"""The number of rows that an operation reads doesn't grow with the table."""

from dataclasses import replace
from functools import partial

import pytest
import sqlalchemy as sa

from taskqueue import ConcurrencyLimit, NewTask
from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import DbapiExecutor
from taskqueue._runtime import get_runtime
from taskqueue._store import enqueue, leases, outcomes, schema
from taskqueue._store.claim import ClaimRequest, DeclaredLimits, claim_tasks, poll_for_tasks
from taskqueue._store.constraints.limit_definitions import sync_definitions
from taskqueue._store.selection import Selection
from tests.support.queue_helpers import (
    HOUR,
    complete_and_release,
    execute_sql,
    server_only,
    succeed,
)

pytestmark = pytest.mark.only("sqlite", "postgresql", "mysql", reason="reads their row counters")

FILLER_ROW_COUNT = 2000  # Rows in each state that a query must not read.
MAX_ROWS_READ = FILLER_ROW_COUNT // 8

COUNTER_QUERIES = {
    "postgresql": "SELECT 0, sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
    "WHERE relname LIKE 'tasks%'",
    "mysql": "SHOW SESSION STATUS LIKE 'Handler_read%'",
}
ANALYZE_SQL = {"sqlite": "ANALYZE", "postgresql": "ANALYZE tasks", "mysql": "ANALYZE TABLE tasks"}


def count_rows_read(queue, family, work, mode=TransactionMode.BACKGROUND):
    """Run `work` in a store transaction, and return about how many rows the database read."""

    def read_counters(executor):
        cursor = executor.dbapi_connection.cursor()
        cursor.execute(COUNTER_QUERIES[family])
        return sum(int(value) for _, value in cursor.fetchall())

    def measure_work(executor):
        assert isinstance(executor, DbapiExecutor)
        if family == "sqlite":  # SQLite counts instructions, and a row takes at least three.
            steps = []
            executor.dbapi_connection.set_progress_handler(lambda: steps.append(1), 3)
            work(executor)
            executor.dbapi_connection.set_progress_handler(None, 0)
            return len(steps)
        # PostgreSQL resets its counters between transactions.
        needs_transaction = family == "postgresql" and mode in (
            TransactionMode.READ,
            TransactionMode.STATEMENT,
        )
        if needs_transaction:
            executor.dbapi_connection.execute("BEGIN")
        before = read_counters(executor)
        work(executor)
        after = read_counters(executor)
        if needs_transaction:
            executor.dbapi_connection.execute("COMMIT")
        return after - before

    return get_runtime(queue).store.run(measure_work, mode)


def analyze_and_drop_statistics(queue, engine, family):
    execute_sql(engine, ANALYZE_SQL[family])
    schema.drop_statistics(get_runtime(queue).store.database, get_runtime(queue).store.tables)
    queue.get_task(1)  # On SQLite, the next statement reads the schema again.


def build_single_claim(queue, selection):
    def claim_task(executor):
        request = ClaimRequest(selection, 1, "w", 1, 1, 1)
        assert len(claim_tasks(executor, get_runtime(queue).store, request).tasks) == 1

    return claim_task


def add_filler_tasks(queue, other_app):
    def add_tasks_with(target_queue=queue, **options):
        target_queue.add_tasks(
            NewTask("filler", **{"type": "mail"} | options) for _ in range(FILLER_ROW_COUNT)
        )

    add_tasks_with()
    queue.process_pending_tasks(succeed, None)
    add_tasks_with(lock_key="busy")
    request = ClaimRequest(Selection(), 1, "w", 1, 1, FILLER_ROW_COUNT)
    for _ in range(10):  # The first claim takes the key, and the other tasks are blocked.
        get_runtime(queue).store.write(
            lambda executor: claim_tasks(executor, get_runtime(queue).store, request)
        )
    assert queue.get_pending_tasks() == []
    add_tasks_with(scheduled_at=HOUR)
    add_tasks_with(scheduled_at=HOUR, expires_at=2 * HOUR, priority=9)
    add_tasks_with(other_app, priority=9)


@pytest.mark.parametrize("statistics", ["none", "stale", "fresh"])
def test_claim_add_and_idle_poll_read_few_rows(make_queue, engine, server, statistics):
    queue, family = make_queue(), server.family
    store, costs = get_runtime(queue).store, {}
    all_types, mail_type = Selection(), Selection(("mail",))
    selections = {
        "any": all_types,
        "type": mail_type,
        "types": Selection(("mail", "sms")),
        "handlers": Selection(None, ("target", "filler")),
    }

    def analyze_if(expected_statistics):
        if statistics == expected_statistics:
            execute_sql(engine, ANALYZE_SQL[family])
            if family == "sqlite":
                queue.close()  # A connection reads the statistics once.

    def record_cost(label, work, mode=TransactionMode.BACKGROUND):
        # PostgreSQL reads a dead index entry only once, so the second run is the steady state.
        costs[label] = [count_rows_read(queue, family, work, mode) for _ in range(2)][-1]

    if family == "postgresql":
        execute_sql(engine, "ALTER TABLE tasks SET (autovacuum_enabled = false)")
    queue.add_task("first", type="mail")
    # Without a lease, recovery would requeue the tasks that this test claims.
    store.write(lambda executor: leases.renew_lease(executor, store, 1, "w", 3600))
    analyze_if("stale")
    for selection in selections.values():  # Lets plans be cached while the table is small.
        for _ in range(4):
            queue.add_tasks(NewTask("target", type="mail") for _ in range(2))
            store.write(build_single_claim(queue, selection))
    add_filler_tasks(queue, make_queue(app="other"))
    analyze_if("fresh")

    for label, selection in selections.items():
        record_cost(
            f"poll {label}",
            lambda executor, s=selection: poll_for_tasks(executor, store, s, None),
            TransactionMode.READ,
        )
    queue.add_tasks(NewTask("filler", type="video", priority=5) for _ in range(FILLER_ROW_COUNT))
    analyze_if("fresh")
    record_cost(
        "poll beside another type",
        lambda executor: poll_for_tasks(executor, store, mail_type, None),
        TransactionMode.READ,
    )
    queue.add_tasks(NewTask("target", type="mail") for _ in range(FILLER_ROW_COUNT))
    analyze_if("fresh")
    for label, selection in selections.items():
        record_cost(f"claim {label}", build_single_claim(queue, selection))
    for options in ({}, {"unique_key": "k"}, {"unique_key": "k", "priority": 1}):
        row = get_runtime(queue).create_row_builder().build_row(NewTask("a", **options))
        mode = TransactionMode.WRITE if options else TransactionMode.STATEMENT
        record_cost(
            f"add {options}",
            lambda executor, row=row: enqueue.add_one(executor, store, row),
            mode,
        )

    assert {label: cost for label, cost in costs.items() if cost > MAX_ROWS_READ} == {}
    scan = sa.select(store.tasks.c.id).where(store.tasks.c.name == "absent")
    for mode in (TransactionMode.READ, TransactionMode.BACKGROUND):  # A full scan is detected.
        assert (
            count_rows_read(queue, family, lambda executor: executor.fetch_all(scan), mode)
            > FILLER_ROW_COUNT
        )


def test_claim_updates_one_row_despite_single_row_statistics(queue, engine, server):
    queue.add_task("first")
    execute_sql(engine, ANALYZE_SQL[server.family])
    queue.add_tasks(NewTask("more") for _ in range(100))
    get_runtime(queue).store.write(build_single_claim(queue, Selection()))
    assert execute_sql(engine, "SELECT name FROM tasks WHERE status <> 'pending'") == ["first"]


@server_only
def test_add_does_not_wait_for_uncommitted_claim(queue):
    queue.add_task("claimed")

    def add_during_claim(executor):
        claim_tasks(
            executor, get_runtime(queue).store, ClaimRequest(Selection(), 1, "w", 1, 10, 10)
        )
        queue.add_task("last")
        queue.add_task("first", priority=1, unique_key="k")

    get_runtime(queue).store.run(add_during_claim, TransactionMode.BACKGROUND)
    assert [task.name for task in queue.get_pending_tasks()] == ["first", "last"]


@pytest.mark.parametrize("analyzed_at", [1, FILLER_ROW_COUNT])
def test_recording_outcomes_reads_only_their_rows(queue, engine, engine_id, server, analyzed_at):
    if engine_id == "generic":
        pytest.skip("the generic dialect has no index hints")
    store, task_count = get_runtime(queue).store, 20
    queue.add_tasks(NewTask("a") for _ in range(analyzed_at))
    analyze_and_drop_statistics(queue, engine, server.family)
    queue.add_tasks(NewTask("a") for _ in range(FILLER_ROW_COUNT))
    request = ClaimRequest(Selection(), 1, "w", 1, task_count, task_count)
    tasks = store.write(lambda executor: claim_tasks(executor, store, request)).tasks
    completions = [task.build_completed_outcome(str(task.id)) for task in tasks]
    cost = count_rows_read(
        queue,
        server.family,
        lambda executor: outcomes.record_outcomes(executor, store, completions),
    )
    assert cost < (100 if server.family == "sqlite" else 10) * task_count
    assert [queue.get_task(task.id).result for task in tasks] == [task.id for task in tasks]


@pytest.mark.parametrize("analyzed", [False, True])
def test_releasing_keys_reads_only_heads_of_blocked_groups(queue, engine, server, analyzed):
    store, task_count = get_runtime(queue).store, 4
    queue.add_tasks(
        NewTask("a", {"n": n}, lock_key=str(n % task_count)) for n in range(FILLER_ROW_COUNT)
    )
    request = ClaimRequest(Selection(), 1, "w", 1, task_count, FILLER_ROW_COUNT)
    batches = [
        store.write(lambda executor: claim_tasks(executor, store, request)) for _ in range(2)
    ]
    if analyzed:
        analyze_and_drop_statistics(queue, engine, server.family)
    cost = count_rows_read(
        queue,
        server.family,
        lambda executor: complete_and_release(executor, store, batches[0].tasks),
    )
    assert cost < (3 * MAX_ROWS_READ if server.family == "sqlite" else MAX_ROWS_READ)
    assert [task.payload["n"] for task in queue.get_pending_tasks()] == [4, 5, 6, 7]


@pytest.mark.only("postgresql", "mysql", reason="SQLite has one writer")
def test_stalled_claim_of_two_types_does_not_block_other_runners(queue):
    store, types = get_runtime(queue).store, ("x", "y")
    queue.add_tasks(NewTask("a", type=task_type) for task_type in types for _ in range(1000))
    store.write(lambda executor: leases.renew_lease(executor, store, 1, "w", 3600))

    def process_during_claim(executor):
        claim_tasks(executor, store, ClaimRequest(Selection(types), 1, "w", 1, 200, 200))
        assert queue.process_pending_tasks(succeed, None, types, max_time=15).completed > 1500

    store.run(process_during_claim, TransactionMode.BACKGROUND)


@pytest.mark.only("postgresql", "mysql", reason="SQLite has one writer")
def test_large_claims_are_serialized_unless_one_stalls(queue):
    store = get_runtime(queue).store
    queue.add_tasks(NewTask("a") for _ in range(1000))
    store.write(lambda executor: leases.renew_lease(executor, store, 1, "w", 3600))

    def claim_with_window(window):
        return store.write(
            lambda executor: claim_tasks(
                executor, store, ClaimRequest(Selection(), 1, "w", 2, 1, window)
            )
        )

    def process_during_claim(executor):
        request = ClaimRequest(Selection(), 1, "w", 1, 200, 200)
        assert len(claim_tasks(executor, store, request).tasks) == 200
        large_claim, small_claim = claim_with_window(200), claim_with_window(1)
        assert (large_claim.tasks, bool(large_claim.contended_task_id), len(small_claim.tasks)) == (
            [],
            True,
            1,
        )
        assert queue.process_pending_tasks(succeed, limit=None).completed == 799

    store.run(process_during_claim, TransactionMode.BACKGROUND)


@pytest.mark.parametrize("key_count", [1, 40])
def test_claim_under_lock_keys_reads_only_their_first_tasks(queue, server, key_count):
    store = get_runtime(queue).store
    queue.add_tasks(NewTask("a", lock_key=str(n % key_count)) for n in range(3 * FILLER_ROW_COUNT))
    request = ClaimRequest(Selection(), 1, "w", 1, key_count, key_count)
    cost = count_rows_read(
        queue, server.family, lambda executor: claim_tasks(executor, store, request)
    )
    assert queue.admin.counts()["running"] == key_count
    assert cost < MAX_ROWS_READ + key_count * (400 if server.family == "sqlite" else 30)


@pytest.mark.parametrize("key", [None, "customer"])
def test_tasks_that_wait_for_a_limit_are_not_read_again(queue, server, key):
    store, by_handler = get_runtime(queue).store, {"a": [ConcurrencyLimit("one", 1, key=key)]}
    sync_definitions(store, by_handler)
    queue.add_tasks(NewTask("a", {"customer": 7}) for _ in range(FILLER_ROW_COUNT))
    request = ClaimRequest(
        Selection(), 1, "w", 1, 1, FILLER_ROW_COUNT, limits=DeclaredLimits(by_handler, False)
    )
    while (
        result := store.write(partial(claim_tasks, store=store, request=request))
    ).tasks or result.may_have_more_tasks:
        pass
    other_id, request = queue.add_task("b"), replace(request, window=1)
    cost = count_rows_read(queue, server.family, partial(claim_tasks, store=store, request=request))
    assert queue.get_task(other_id).status == "running"
    assert cost < (4 * MAX_ROWS_READ if server.family == "sqlite" else MAX_ROWS_READ)


@pytest.mark.parametrize("key_count", [3, 10, 3 * FILLER_ROW_COUNT])
def test_fair_claim_reads_few_rows(queue, engine, engine_id, server, key_count):
    if engine_id == "generic":
        pytest.skip("the generic dialect has no index hints")
    store, task_count, costs = get_runtime(queue).store, 20, {}
    queue.add_tasks(NewTask("a", fairness_key=n % key_count) for n in range(9 * FILLER_ROW_COUNT))
    queue.add_tasks(NewTask("other", fairness_key=n % key_count) for n in range(FILLER_ROW_COUNT))
    for statistics in ("none", "fresh"):
        for selection in (Selection(), Selection(names=("a",))):
            request = ClaimRequest(selection, 1, "w", 1, task_count, task_count)

            def claim_batch(executor, request=request):
                assert len(claim_tasks(executor, store, request).tasks) == task_count

            costs[statistics, selection.names] = count_rows_read(queue, server.family, claim_batch)
        analyze_and_drop_statistics(queue, engine, server.family)
    # MySQL has no skip scan, so it reads up to a page of entries for each key.
    max_cost = {"sqlite": 3000, "postgresql": 400, "mysql": 7000}[server.family]
    assert max(costs.values()) < max_cost, costs
