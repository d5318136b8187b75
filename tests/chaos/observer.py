"""Reads the database with plain SQL, over direct connections that bypass the proxies."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tests.chaos.archive import ARCHIVE_TABLE, ARCHIVED_COLUMNS
from tests.chaos.record import ClaimInterval, Record, TaskRow
from tests.support.servers import Server, create_raw_engine

_RUNNING_TASKS_QUERY = (
    "SELECT id, claim_token, runner_id, worker_name FROM tasks"
    " WHERE app = 'default' AND status = 'running' AND runner_id IS NOT NULL"
)
_WRITING_TRANSACTIONS_QUERIES = {
    "postgresql": "SELECT backend_xid::text FROM pg_stat_activity"
    " WHERE backend_xid IS NOT NULL AND state = 'idle in transaction'",
    "mysql": "SELECT trx_id FROM information_schema.innodb_trx"
    " WHERE trx_lock_structs > 0 AND trx_query IS NULL",
}
# Only a suspended process keeps a transaction open for this long.
_LOCK_HOLD_THRESHOLD_SECONDS = 0.4
_CONNECT_TIMEOUT_SECONDS = 5


class Observer:
    def __init__(self, server: Server, urls: Sequence[str], record: Record) -> None:
        self._family = server.family
        self._record = record
        self._open_intervals: dict[int, ClaimInterval] = {}  # By runner id.
        options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "pool_pre_ping": True}
        # Make a Galera node apply the other nodes' commits before each read.
        if len(urls) > 1:
            options["connect_args"] = {"init_command": "SET wsrep_sync_wait = 1"}
        # A PostgreSQL server that is shutting down waits for its black-holed connections, and
        # leaves new ones unanswered. The fault that closes the former must not wait for the latter.
        elif server.family == "postgresql":
            options["connect_args"] = {"connect_timeout": _CONNECT_TIMEOUT_SECONDS}
        self._engines = [create_raw_engine(url, **options) for url in urls]

    def close(self) -> None:
        for engine in self._engines:
            engine.dispose()

    def poll_claims(self) -> None:
        """Record which tasks are running, and which runners have them."""
        polled_at = time.monotonic()
        for engine in self._engines:
            with suppress(sa.exc.DBAPIError):
                self._record_claims(_fetch_all(engine, _RUNNING_TASKS_QUERY), polled_at)
                return

    def _record_claims(self, running_rows: Sequence[Any], polled_at: float) -> None:
        # A runner's interval ends when it has no running tasks. A runner that is resumed and claims
        # again starts a new interval.
        open_intervals, fetched_at = {}, time.monotonic()
        for task_id, claim_token, runner_id, worker_name in running_rows:
            pid = int(worker_name.rpartition(":")[2])
            if not (interval := self._open_intervals.get(runner_id)):
                interval = self._open_intervals[runner_id] = ClaimInterval(
                    pid, fetched_at, polled_at
                )
                self._record.claim_intervals.append(interval)
            interval.last_seen_at, open_intervals[runner_id] = polled_at, interval
            claims = self._record.task_claims.setdefault(task_id, {})
            claim = claims.setdefault(claim_token, ClaimInterval(pid, polled_at, polled_at))
            claim.last_seen_at = polled_at
        self._open_intervals = open_intervals

    def has_idle_lock_holder(self) -> bool:
        """Return whether an idle transaction holds write locks, as that of a frozen process may."""
        if self._family == "sqlite":
            path = self._engines[0].url.database
            with closing(sqlite3.connect(path, timeout=0)) as connection:
                deadline = time.monotonic() + _LOCK_HOLD_THRESHOLD_SECONDS
                while time.monotonic() < deadline:
                    with suppress(sqlite3.OperationalError):
                        connection.execute("BEGIN IMMEDIATE")
                        return False
                    time.sleep(0.002)
            return True
        time.sleep(0.15)  # MySQL caches innodb_trx for up to 0.1 s.
        earlier_transactions = self._get_writing_transactions()
        time.sleep(_LOCK_HOLD_THRESHOLD_SECONDS)
        return bool(earlier_transactions & self._get_writing_transactions())

    def count_unfinished_work(self) -> int:
        """Count the unfinished tasks, and the `on_failure` calls that have not returned."""
        query = (
            "SELECT count(*) + (SELECT count(*) FROM tasks_hook_calls)"
            " FROM tasks WHERE status IN ('pending', 'running')"
        )
        [(count,)] = _fetch_all(self._engines[0], query)
        return count

    def read_tables(self) -> None:
        engine, record = self._engines[0], self._record
        for table in ("tasks", ARCHIVE_TABLE):
            for row in _fetch_all(engine, f"SELECT {', '.join(ARCHIVED_COLUMNS)} FROM {table}"):
                fields = row._asdict()
                fields["payload"] = json.loads(row.payload or "{}")
                fields["key"] = fields["payload"].pop("key", None)
                fields["scheduled_for"] = row.scheduled_for and _to_timestamp(row.scheduled_for)
                record.rows[row.id] = TaskRow(**fields, is_pruned=table == ARCHIVE_TABLE)
        record.entries = Counter(
            entry for (entry,) in _fetch_all(engine, "SELECT entry FROM ledger")
        )

    def _get_writing_transactions(self) -> set[Any]:
        transactions = set()
        for engine in self._engines:
            with suppress(sa.exc.DBAPIError):
                transactions |= {
                    (engine, *row)
                    for row in _fetch_all(engine, _WRITING_TRANSACTIONS_QUERIES[self._family])
                }
        return transactions


def _fetch_all(engine: sa.Engine, query: str) -> Sequence[Any]:
    with engine.connect() as connection:
        return connection.exec_driver_sql(query).all()


def _to_timestamp(stored: datetime | str) -> float:
    parsed = datetime.fromisoformat(str(stored))
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
