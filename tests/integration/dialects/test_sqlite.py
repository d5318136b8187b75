"""SQLite: file paths, in-memory databases, durability and planner statistics."""

import re
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from taskqueue import InvalidSetting, SchemaError, TaskQueue, TaskQueueError
from taskqueue._runtime import get_runtime
from tests.support.queue_helpers import drain, run_concurrently, succeed


@pytest.mark.parametrize("as_engine", [False, True])
def test_only_install_creates_the_file_and_errors_include_its_path(
    tmp_path, monkeypatch, as_engine
):
    monkeypatch.chdir(tmp_path)
    url = "sqlite:///tasks.db"
    with TaskQueue(sa.create_engine(url, poolclass=sa.NullPool) if as_engine else url) as queue:
        for call in (lambda: queue.add_task("a"), lambda: queue.process_pending_tasks(succeed)):
            with pytest.raises(SchemaError, match=re.escape(str(tmp_path / "tasks.db"))):
                call()
        assert list(tmp_path.iterdir()) == []
        queue.install()
    assert (tmp_path / "tasks.db").exists()


def test_a_relative_path_is_unaffected_by_a_later_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with TaskQueue("sqlite:///my tâsks #1.db") as queue:
        monkeypatch.chdir(tmp_path.parent)
        queue.install()
        queue.add_task("a")
    assert (tmp_path / "my tâsks #1.db").exists()


@pytest.mark.parametrize("name", ["absent/tasks.db", "notes.txt", "."])
def test_an_invalid_database_path_is_reported_and_not_modified(tmp_path, name):
    (tmp_path / "notes.txt").write_text("Buy milk. " * 100)
    with pytest.raises(TaskQueueError, match=re.escape(str(tmp_path / name))):
        TaskQueue(f"sqlite:///{tmp_path / name}").install()
    assert (tmp_path / "notes.txt").read_text() == "Buy milk. " * 100


def test_an_in_memory_url_is_one_private_database_for_all_threads():
    with TaskQueue("sqlite:///:memory:") as queue, TaskQueue("sqlite://") as other:
        queue.install()
        other.install()
        run_concurrently(*[lambda: queue.add_task("a")] * 3)
        assert (drain(other), drain(queue)) == ([], ["a"] * 3)


def test_an_in_memory_engine_is_rejected():
    with pytest.raises(InvalidSetting, match="in-memory"):
        TaskQueue(sa.create_engine("sqlite://"))


def test_commits_are_durable_and_readers_block_no_writer(tmp_path):
    def read_pragmas(executor):
        return [executor.dbapi_connection.execute(f"PRAGMA {name}").fetchone()[0] for name in names]

    names, synchronous_full = ("journal_mode", "synchronous"), 2
    with TaskQueue(f"sqlite:///{tmp_path}/tasks.db") as queue:
        queue.install()
        assert get_runtime(queue).store.read(read_pragmas) == ["wal", synchronous_full]


def test_processing_drops_the_queue_tables_statistics_for_every_connection(tmp_path):
    path = tmp_path / "tasks.db"
    with TaskQueue(f"sqlite:///{path}") as queue, closing(sqlite3.connect(path)) as other:
        queue.install()
        queue.add_task("a")
        other.executescript("CREATE TABLE orders (n); INSERT INTO orders VALUES (1); ANALYZE")
        lookup = "EXPLAIN QUERY PLAN SELECT * FROM tasks WHERE id IN (1, 5, 9, 13) AND name = '{}'"
        assert "SCAN" in other.execute(lookup.format("before")).fetchone()[-1]
        queue.process_pending_tasks(succeed)
        assert other.execute("SELECT tbl FROM sqlite_stat1").fetchall() == [("orders",)]
        assert "SEARCH" in other.execute(lookup.format("after")).fetchone()[-1]


def test_processing_succeeds_when_a_lock_prevents_dropping_statistics(tmp_path, monkeypatch):
    for module in ("_database.dialects.sqlite.dialect", "_database.database"):
        monkeypatch.setattr(f"taskqueue.{module}.BUSY_TIMEOUT_SECONDS", 0.1)
    path = tmp_path / "tasks.db"
    with TaskQueue(f"sqlite:///{path}") as queue, closing(sqlite3.connect(path)) as other:
        queue.install()
        other.executescript("ANALYZE; BEGIN IMMEDIATE")
        assert queue.process_pending_tasks(succeed).processed == 0
        assert ("tasks_schema",) in other.execute("SELECT tbl FROM sqlite_stat1").fetchall()
