"""A handler's statement carries BEGIN, and the completion carries COMMIT, with fencing intact."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sqlalchemy as sa

from taskqueue import NewTask, TaskQueue, current_task
from taskqueue._database.dialects import committer
from taskqueue._store.task_transaction import TaskTransaction
from tests.support.proxy import Proxy
from tests.support.queue_helpers import execute_sql, get_ledger_entries, ledger

pytestmark = [
    pytest.mark.only("postgresql", "mariadb", reason="needs a server that can combine statements"),
    pytest.mark.usefixtures("with_ledger"),
]

WARM_UP_COUNT = 6  # A connection first measures its latency, and prepares its statements.


@pytest.fixture
def proxy(url, queue, monkeypatch):
    monkeypatch.setattr(committer, "_MAX_IDLE_SECONDS", 60)  # The machine may be loaded.
    with Proxy(url, delay=0.0005) as proxy:
        yield proxy


def write_ledger_entry(n):
    current_task().connection.execute(ledger.insert().values(n=n))


def run_after_warm_up(proxy, handlers, *, warms_up_each=False):
    """Run each handler once on a warm connection, and return their tasks."""
    queue, task_ids = TaskQueue(proxy.url, backoff=3600), []
    for index in range(len(handlers)):
        if warms_up_each or index == 0:
            queue.add_tasks([NewTask("warm up")] * WARM_UP_COUNT)
        task_ids.append(queue.add_task(str(index)))

    def run_task(name, payload):
        return handlers[int(name)]() if name.isdigit() else write_ledger_entry(-current_task().id)

    queue.process_pending_tasks(run_task, limit=None)
    with contextlib.closing(queue):
        return [queue.get_task(task_id) for task_id in task_ids]


def get_entries(engine):
    return sorted(n for n in get_ledger_entries(engine) if n > 0)


def test_round_trips_of_a_task_that_writes_one_row(proxy, engine, server, monkeypatch):
    counts_at_start, counts_at_end = {}, {}
    complete_task = TaskTransaction.complete_task

    def complete_and_count(transaction, outcome):
        is_completed = complete_task(transaction, outcome)
        counts_at_end[outcome.task.id] = proxy.round_trips
        return is_completed

    def run_task(result):
        counts_at_start[current_task().id] = proxy.round_trips
        write_ledger_entry(current_task().id)
        return result

    monkeypatch.setattr(TaskTransaction, "complete_task", complete_and_count)
    results = [None] * 4 + ["text"] * 4
    tasks = run_after_warm_up(proxy, [partial(run_task, result) for result in results])

    # A background thread, or the preparation of a statement, may add to some of the counts.
    counts = [counts_at_end[task.id] - counts_at_start[task.id] for task in tasks]
    begin_count = 1 if server.name == "pgbouncer" else 0  # BEGIN is not pipelined behind a pooler.
    assert (min(counts[:4]), min(counts[4:])) == (2 + begin_count, 3 + begin_count)
    assert [(task.status, task.result) for task in tasks] == [("completed", r) for r in results]
    assert get_entries(engine) == [task.id for task in tasks]


def test_task_that_changes_while_it_runs_is_fenced(proxy, engine):
    def change_task(n, assignment):
        write_ledger_entry(n)
        execute_sql(engine, f"UPDATE tasks SET {assignment} WHERE id = {current_task().id}")

    assignments = ["cancel_requested = 1", "claim_token = 1", "is_linked = 1", "priority = 1"]
    handlers = [partial(change_task, *each) for each in enumerate(assignments, 1)]
    tasks = run_after_warm_up(proxy, handlers)

    assert [task.status for task in tasks] == ["cancelled", "running", "completed", "completed"]
    assert get_entries(engine) == [3, 4]


def test_failure_on_a_warm_connection_affects_only_its_task(proxy, engine):
    def roll_back_by_sql():
        write_ledger_entry(1)
        current_task().connection.exec_driver_sql("ROLLBACK")
        write_ledger_entry(1)

    def roll_back_on_driver():
        driver = current_task().connection.connection.dbapi_connection
        driver.cursor().execute("INSERT INTO ledger (n) VALUES (1)")
        driver.rollback()

    def roll_back_after_executemany():
        connection = current_task().connection
        connection.execute(sa.text("INSERT INTO ledger (n) VALUES (:n)"), [{"n": 1}, {"n": 3}])
        connection.exec_driver_sql("ROLLBACK")

    def fail_in_first_statement():
        current_task().connection.execute(sa.text("INSERT INTO missing VALUES (:n)"), {"n": 1})

    def fail_before_any_statement():
        raise ValueError(current_task().connection)

    expected_errors = {
        roll_back_by_sql: "rolled back or ended",
        roll_back_on_driver: "rolled back or ended",
        roll_back_after_executemany: "rolled back or ended",
        fail_in_first_statement: "missing",
        fail_before_any_statement: "ValueError",
    }
    handlers = [*expected_errors, lambda: write_ledger_entry(2)]
    *failed_tasks, last_task = run_after_warm_up(proxy, handlers, warms_up_each=True)

    for task, expected_error in zip(failed_tasks, expected_errors.values(), strict=True):
        assert expected_error in task.error
    assert (last_task.status, get_entries(engine)) == ("completed", [2])


@pytest.mark.only("mariadb", reason="its deadlock ends the transaction")
def test_swallowed_deadlock_on_a_warm_connection_fails_the_run(proxy, engine):
    def swallow_deadlock():
        write_ledger_entry(1)
        with engine.connect() as other, ThreadPoolExecutor() as pool:
            other.execution_options(isolation_level="READ COMMITTED")
            # InnoDB rolls back the transaction that has written less.
            other.execute(ledger.insert(), [{"n": n} for n in range(10, 30)])
            blocked_insert = pool.submit(other.execute, ledger.insert().values(n=1))
            with pytest.raises(sa.exc.OperationalError, match="Deadlock"):
                write_ledger_entry(10)
            blocked_insert.result()
        write_ledger_entry(2)

    [task] = run_after_warm_up(proxy, [swallow_deadlock])

    assert "rolled back or ended" in task.error
    assert get_entries(engine) == []


def test_any_first_use_of_a_warm_connection_commits(proxy, engine, server):
    def use_nothing():
        assert current_task().connection

    def stream_rows():
        query = sa.select(ledger).execution_options(stream_results=True)
        assert len(current_task().connection.execute(query).all()) == WARM_UP_COUNT
        write_ledger_entry(1)

    def discard_prepared_statements():
        if server.family == "postgresql":
            current_task().connection.exec_driver_sql("SELECT 1; DEALLOCATE ALL")
        write_ledger_entry(2)

    def roll_back_savepoint():
        with contextlib.suppress(ValueError), current_task().connection.begin_nested():
            write_ledger_entry(9)
            raise ValueError
        write_ledger_entry(3)

    handlers = [use_nothing, stream_rows, discard_prepared_statements, roll_back_savepoint]
    tasks = run_after_warm_up(proxy, [*handlers, lambda: write_ledger_entry(4)])

    assert [(task.status, task.error) for task in tasks] == [("completed", None)] * 5
    assert get_entries(engine) == [1, 2, 3, 4]


@pytest.mark.only("postgresql", reason="any error aborts its transaction")
def test_swallowed_error_before_the_deferred_begin_fails_the_run(proxy):
    def swallow_error(statement, parameters):
        with contextlib.suppress(sa.exc.DBAPIError):
            current_task().connection.execute(statement, parameters)

    streaming_query = sa.text("SELECT * FROM missing").execution_options(stream_results=True)
    handlers = [
        partial(swallow_error, sa.text("INSERT INTO ledger (n) VALUES (:n)"), [{"n": 1}] * 2),
        partial(swallow_error, streaming_query, {}),
    ]

    for task in run_after_warm_up(proxy, handlers, warms_up_each=True):
        assert "rolled back or ended" in task.error


@pytest.mark.only("postgresql", reason="caches the plans of prepared statements")
def test_completion_does_not_scan_a_table_that_has_grown(queue, engine):
    filler_count = 3000
    for sql in (
        "ALTER TABLE tasks SET (autovacuum_enabled = false)",
        "CREATE TABLE scans (row_count bigint)",
        "CREATE FUNCTION record_scan() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO "
        "scans VALUES (pg_stat_get_xact_tuples_returned(TG_RELID)); RETURN NULL; END $$",
        "CREATE TRIGGER record_scan AFTER UPDATE ON tasks FOR EACH ROW "
        "WHEN (NEW.status = 'completed') EXECUTE FUNCTION record_scan()",
    ):
        execute_sql(engine, sql)

    def run_task(name, payload):
        if name == "marks":
            with engine.begin() as connection:
                current_task().mark_completed(connection)
            return None
        write_ledger_entry(current_task().id)
        return "text" if name == "returns" else None

    tasks = [NewTask("writes"), NewTask("returns"), NewTask("marks")]
    queue.add_tasks(tasks * 14)
    execute_sql(engine, "ANALYZE tasks")
    queue.process_pending_tasks(run_task, limit=None)
    queue.add_tasks([*tasks, *[NewTask("filler")] * filler_count])
    queue.process_pending_tasks(run_task, limit=len(tasks))

    row_counts = execute_sql(engine, "SELECT row_count FROM scans")
    assert len(row_counts) == 45
    assert max(row_counts) < filler_count


def test_no_transaction_stays_open_between_tasks(proxy, engine, server):
    sql = {
        # A pooler may assign the task's session to this query.
        "postgresql": "SELECT count(*) FROM pg_stat_activity WHERE pid = {} AND state <> 'idle' "
        "AND pid <> pg_backend_pid()",
        "mysql": "SELECT count(*) FROM information_schema.innodb_trx "
        "WHERE trx_mysql_thread_id = {}",
    }[server.family]
    get_id = sa.func.pg_backend_pid() if server.family == "postgresql" else sa.func.connection_id()
    session_ids = []

    def record_session():
        write_ledger_entry(1)
        session_ids.append(current_task().connection.scalar(sa.select(get_id)))

    def count_transactions():
        with engine.connect() as connection:
            return connection.exec_driver_sql(sql.format(*session_ids)).scalar()

    assert run_after_warm_up(proxy, [record_session, count_transactions])[1].result == 0


def test_lost_reply_to_the_combined_commit_writes_once(proxy, engine):
    drop_events = []

    def lose_reply():
        write_ledger_entry(1)
        drop_events.append(proxy.drop_reply(rb"RELEASE SAVEPOINT"))

    [task] = run_after_warm_up(proxy, [lose_reply])

    assert (drop_events[0].is_set(), task.status, get_entries(engine)) == (True, "completed", [1])
