"""The statistics table. Each row holds the totals of one app's runs in one interval.

Workers only insert rows, so they never wait for each other. Compaction replaces rows by their sum,
in intervals that widen with age. It discards no run, so the sum of all rows never decreases.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Select, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.histogram import Histogram
from taskqueue._store import bulk
from taskqueue._store.store import Store, cache_statement

MAX_PERIOD = timedelta(days=90)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The width of a row's interval, by the row's maximum age. Older rows merge into one at `_EPOCH`.
_RESOLUTIONS = {
    timedelta(minutes=90): timedelta(minutes=1),
    timedelta(hours=50): timedelta(hours=1),
    MAX_PERIOD + timedelta(days=2): timedelta(days=1),
}
# The writer of a row whose id is a multiple of this compacts the table, which needs no
# coordination. It is prime because a cluster increments ids by its number of nodes.
_ROWS_PER_COMPACTION = 53
# A fallback handler may see any number of task names. A row sums the excess under one name.
_MAX_ROUTES_PER_ROW = 1000
_OVERFLOW_ROUTE = ("(other)", "(other)")


class _ConcurrentCompaction(Exception):
    """Rolls back a merge of rows, some of which another worker has already merged."""


class RunTotals(msgspec.Struct, array_like=True, gc=False):
    """The histograms omit a run whose duration or wait is unknown, as after a crash."""

    run_count: int = 0
    completed_count: int = 0
    failed_count: int = 0
    durations: Histogram = msgspec.field(default_factory=Histogram)
    waits: Histogram = msgspec.field(default_factory=Histogram)

    def add_totals(self, other: RunTotals) -> None:
        self.run_count += other.run_count
        self.completed_count += other.completed_count
        self.failed_count += other.failed_count
        self.durations.add_histogram(other.durations)
        self.waits.add_histogram(other.waits)


Route = tuple[str, str]  # A task name and a type.
RouteTotals = tuple[Route, RunTotals]
Entry = tuple[datetime, Route, RunTotals]

_decoder = msgspec.json.Decoder(list[RouteTotals])
_route_decoder = msgspec.json.Decoder(list[tuple[Route, msgspec.Raw]])


def sum_by_key[Key](entries: Iterable[tuple[Key, RunTotals]]) -> dict[Key, RunTotals]:
    sums: defaultdict[Key, RunTotals] = defaultdict(RunTotals)
    for key, totals in entries:
        sums[key].add_totals(totals)
    return dict(sums)


def floor_time(time: datetime, width: timedelta) -> datetime:
    return time - (time - _EPOCH) % width


def get_interval_start(time: datetime, now: datetime) -> datetime:
    """Return the start of the interval into which a row of `time` may be merged by `now`."""
    for max_age, width in _RESOLUTIONS.items():
        if now - time <= max_age:
            return floor_time(time, width)
    return _EPOCH


def insert_totals(executor: SqlExecutor, store: Store, entries: Iterable[RouteTotals]) -> bool:
    """Insert one row at the database's time. Return whether the caller must `compact_rows`."""
    row_id = executor.insert_row(_build_insert(store), {"new_totals": _encode_totals(entries)})
    return row_id % _ROWS_PER_COMPACTION == 0


def read_totals(executor: SqlExecutor, store: Store, since: datetime = _EPOCH) -> list[Entry]:
    """Read with one statement, so that a concurrent compaction does not change the sum."""
    return [
        (recorded_at, route, totals)
        for recorded_at, text in executor.fetch_all(_build_totals_query(store), {"since": since})
        for route, totals in _decoder.decode(text)
    ]


def read_types(executor: SqlExecutor, store: Store, since: datetime) -> set[str]:
    """Return the task types that have run, without decoding their totals."""
    rows = executor.fetch_all(_build_totals_query(store), {"since": since})
    return {task_type for _, text in rows for (_, task_type), _ in _route_decoder.decode(text)}


def compact_rows(store: Store) -> None:
    """Merge the rows of each interval, in one short transaction per interval."""
    c = store.tables.statistics.c
    query = sa.select(c.id, c.recorded_at).where(c.app == store.app).order_by(c.recorded_at, c.id)
    now, rows = store.read(lambda executor: (store.get_now(executor), executor.fetch_all(query)))
    ids_by_start = defaultdict(list)
    for row_id, recorded_at in rows:
        ids_by_start[get_interval_start(recorded_at, now)].append(row_id)
    for start, row_ids in ids_by_start.items():
        for batch in store.split_into_batches(row_ids):
            if len(batch) > 1:
                _merge_rows(store, list(batch), start)


def _merge_rows(store: Store, row_ids: list[int], start: datetime) -> None:
    table, parameters = store.tables.statistics, store.bind_in_values(row_ids)
    is_listed = store.queries.build_in_clause(table.c.id)
    query = sa.select(table.c.totals).where(is_listed)
    # Rows are immutable, so they are summed before the write transaction begins.
    texts = store.read(lambda executor: executor.fetch_column(query, parameters))
    merged = _encode_totals(entry for text in texts for entry in _decoder.decode(text))

    def replace_rows(executor: SqlExecutor) -> None:
        delete = store.queries.add_index_hint(sa.delete(table).where(is_listed), table, None)
        if executor.execute(delete, parameters) != len(row_ids):
            raise _ConcurrentCompaction
        row = {"app": store.app, "recorded_at": start, "totals": merged}
        bulk.insert_rows(executor, store, table, [row])

    with contextlib.suppress(_ConcurrentCompaction):
        store.run(replace_rows, TransactionMode.BACKGROUND)


def _encode_totals(entries: Iterable[RouteTotals]) -> str:
    sums = sum_by_key(entries).items()
    capped = sum_by_key(
        (route if index < _MAX_ROUTES_PER_ROW else _OVERFLOW_ROUTE, totals)
        for index, (route, totals) in enumerate(sums)
    )
    return msgspec.json.encode(list(capped.items())).decode()


@cache_statement
def _build_insert(store: Store) -> sa.Insert:
    table = store.tables.statistics
    insert = sa.insert(table).values(
        app=store.app, recorded_at=store.tables.now, **bulk.bind_new_values(table, ("totals",))
    )
    return insert.returning(table.c.id) if store.dialect.insert_needs_returning else insert


@cache_statement
def _build_totals_query(store: Store) -> Select:
    c = store.tables.statistics.c
    query = sa.select(c.recorded_at, c.totals)
    return query.where(c.app == store.app, c.recorded_at >= sa.bindparam("since"))
