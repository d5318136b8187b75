"""The generic path's SQL. No SQL Server or Oracle server is run: their SQL is only compiled."""

import re
from datetime import UTC, datetime, timedelta, timezone

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from taskqueue import InvalidSetting, NewTask, SchemaError, TaskQueue
from taskqueue._database import dialects
from taskqueue._database.dialects import Dialect
from taskqueue._runtime import get_runtime
from taskqueue._store import candidates, schema
from taskqueue._store.selection import Selection
from taskqueue.admin._exception_names import build_exception_condition
from tests.integration.dialects.workload import run_workload


def create_dialect(name):
    return dialects.create_dialect(f"{name}://", idle_timeout=1)


def compile_workload(name, engine):
    """Run the workload on `engine` with the query forms of `name`, and compile it for `name`.

    Returns the SQL of the locking reads, having compiled every other statement too.
    """
    dialect = create_dialect(name)
    compiler, locking_reads = dialect.create_offline_compiler(), set()
    compiler._supports_offset_fetch = True  # What connecting to a supported version sets.

    @sa.event.listens_for(engine, "before_execute")
    def compile_statement(connection, statement, *_):
        executed_sql = str(statement.compile(connection))
        if "pg_catalog" not in executed_sql and (statement.is_select or statement.is_dml):
            sql = str(statement.compile(dialect=compiler))
            if re.search("FOR (UPDATE|SHARE)", executed_sql):
                locking_reads.add(" ".join(sql.split()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("taskqueue._database.dialects.postgresql.DIALECT.queries", dialect.queries)
        with TaskQueue(engine) as queue:
            run_workload(queue, engine)
    assert len(locking_reads) >= 8
    return locking_reads


@pytest.mark.only("postgresql", reason="it executes the locking reads of both")
def test_sql_server_locking_reads_have_a_lock_hint(engine):
    for sql in compile_workload("mssql", engine):
        assert re.search(r"FROM \w+ WITH \((UPDLOCK|REPEATABLEREAD), ROWLOCK\)", sql), sql


@pytest.mark.only("postgresql", reason="it executes the locking reads of both")
def test_oracle_locking_reads_are_limited_in_a_subquery(engine):
    locking_reads = compile_workload("oracle", engine)
    assert any("FETCH FIRST" in sql for sql in locking_reads)
    for sql in locking_reads:
        assert sql.endswith("FOR UPDATE"), sql
        assert "FETCH FIRST" not in sql.rpartition(")")[2], sql


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mssql", "substring(tasks.error, 1, 11) ="),
        ("oracle", "TO_NCHAR(SUBSTR(tasks.error, 1, 11)) ="),
    ],
)
def test_exception_filter_uses_each_databases_function(name, expected):
    store = get_runtime(TaskQueue(f"{name}://")).store
    condition = build_exception_condition(store, "ValueError")
    assert expected in str(condition.compile(dialect=store.dialect.create_offline_compiler()))


def test_a_claim_by_id_compiles_for_sql_server():
    store = get_runtime(TaskQueue("mssql://")).store
    query = candidates._build_candidates_query(store, Selection(task_id=1), False).core
    assert "tasks.id = " in str(query.compile(dialect=store.dialect.create_offline_compiler()))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "mssql",
            (
                "IF @@TRANCOUNT = 0 BEGIN TRANSACTION; SAVE TRANSACTION s",
                None,
                "ROLLBACK TRANSACTION s",
            ),
        ),
        ("oracle", ("SAVEPOINT s", None, "ROLLBACK TO SAVEPOINT s")),
        ("postgresql", ("SAVEPOINT s", "RELEASE SAVEPOINT s", "ROLLBACK TO SAVEPOINT s")),
    ],
)
def test_savepoints_use_each_databases_syntax(name, expected):
    assert create_dialect(name).build_savepoint_sql("s") == expected


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("mssql", "created_at DATETIME2(6) NOT NULL DEFAULT SYSUTCDATETIME()"),
        ("oracle", "created_at TIMESTAMP DEFAULT SYS_EXTRACT_UTC(SYSTIMESTAMP) NOT NULL"),
    ],
)
def test_times_are_stored_in_utc_with_fractions(name, column):
    store = get_runtime(TaskQueue(f"{name}://")).store
    script = schema.build_install_script(store.dialect, store.tables)
    assert column in script
    assert "CURRENT_TIMESTAMP" not in script
    noon_in_tokyo = datetime(2030, 1, 1, 12, tzinfo=timezone(timedelta(hours=9)))
    stored = store.dialect.encode_time(noon_in_tokyo)
    assert stored == datetime(2030, 1, 1, 3)
    assert store.dialect.decode_time(stored) == noon_in_tokyo.astimezone(UTC)


class NoReleaseCompiler(PGCompiler):
    def visit_release_savepoint(self, *args, **kwargs):
        raise AssertionError("This dialect has no RELEASE SAVEPOINT.")


class UnknownDialect(PGDialect_psycopg):
    """PostgreSQL under a name that the queue does not know, with Oracle's savepoints."""

    statement_compiler = NoReleaseCompiler
    supports_statement_cache = True

    def connect(self, *args, **kwargs):
        return super().connect(*args, **kwargs, prepare_threshold=None)  # For PgBouncer.

    def do_release_savepoint(self, connection, name):
        pass


class LocklessDialect(SQLiteDialect_pysqlite):
    supports_statement_cache = True


@pytest.fixture
def unknown_url(url, monkeypatch):
    monkeypatch.setitem(registry.impls, "unknown", lambda: UnknownDialect)
    return sa.make_url(url).set(drivername="unknown")


@pytest.mark.only("postgresql")
def test_a_callers_transaction_needs_no_release_savepoint(unknown_url):
    engine = sa.create_engine(unknown_url, poolclass=sa.NullPool)
    with TaskQueue(engine) as queue:
        queue.install()
        with engine.begin() as connection:
            queue.add_tasks([NewTask("a")], connection=connection)
        assert [task.name for task in queue.get_pending_tasks()] == ["a"]


@pytest.mark.only("postgresql")
def test_the_generic_path_rejects_autocommit(unknown_url):
    engine = sa.create_engine(unknown_url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with pytest.raises(InvalidSetting, match="autocommit"):
        TaskQueue(engine).install()
    with TaskQueue(unknown_url) as queue, engine.connect() as connection:
        queue.install()
        with pytest.raises(InvalidSetting, match="autocommit"):
            queue.add_tasks([NewTask("a")], connection=connection)
        assert queue.get_pending_tasks() == []


@pytest.mark.only("postgresql")
def test_install_rejects_a_clock_in_local_time(unknown_url, engine, monkeypatch):
    monkeypatch.setattr(Dialect, "now_sql", "(CURRENT_TIMESTAMP AT TIME ZONE 'Asia/Tokyo')")
    with TaskQueue(unknown_url) as queue, pytest.raises(SchemaError, match="not UTC"):
        queue.install()
    assert sa.inspect(engine).get_table_names() == []


def test_install_rejects_a_dialect_without_row_locks(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.impls, "lockless", lambda: LocklessDialect)
    queue = TaskQueue(f"lockless:///{tmp_path}/tasks.db")
    with queue, pytest.raises(SchemaError, match="FOR UPDATE"):
        queue.install()
