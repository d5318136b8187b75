"""`install()` on a large database of schema version 1.

The rows are copies of eight tasks that release 0.1.0 stored. Four are finished, one is delayed, one
has a lock key, one has a priority, a unique key and an expiry, and one has no options.
"""

import hashlib
import json
import sys
from collections.abc import Iterator

import sqlalchemy as sa

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement
from scripts.benchmarks.process import ROOT, BenchmarkError, run_command
from taskqueue import TaskQueue
from taskqueue._store.index_columns import KEYS_PER_PRIORITY
from tests.support.raw_sql import run_script
from tests.support.servers import create_raw_engine

TEMPLATE_NAMES = "completed failed expired cancelled future locked_out ready last".split()  # noqa: SIM905
PRESERVED_COLUMNS = (
    "id, app, name, payload_type, status, priority, attempts, scheduled_at, expires_at, created_at,"
    " started_at, finished_at, options, progress, unique_key, lock_key, error, result, payload"
)
UPGRADE_CODE = """
import json, os, time
from scripts.benchmarks.peak_memory import get_peak_megabytes
from taskqueue import TaskQueue

started_at = time.monotonic()
TaskQueue(os.environ["BENCH_URL"]).install()
print(json.dumps([time.monotonic() - started_at, get_peak_megabytes()]))
"""


def measure_upgrade(context: BenchmarkContext) -> Iterator[Measurement]:
    """The upgrade of a million tasks, half of them pending, from schema version 1."""
    row_count = context.scale_count(1_000_000)
    seconds, megabytes = zip(
        *(_take_sample(context, row_count) for _ in range(context.runs)), strict=True
    )
    yield Measurement(f"{row_count:,} tasks", seconds, "s")
    yield Measurement("peak memory", megabytes, "MB", ("under", 150))


def _take_sample(context: BenchmarkContext, row_count: int) -> list[float]:
    dump_path = ROOT / "tests" / "compatibility" / "dumps" / f"v1-{context.database_name}.sql"
    with context.create_database() as database:
        engine = create_raw_engine(database.url, poolclass=sa.NullPool)
        run_script(engine, dump_path.read_text(encoding="utf-8"))
        _copy_templates(engine, max(row_count // len(TEMPLATE_NAMES), 1))
        database.analyze()
        checksum = _compute_checksum(engine)
        output = run_command([sys.executable, "-c", UPGRADE_CODE], {"BENCH_URL": database.url})
        if _compute_checksum(engine) != checksum:
            raise BenchmarkError("the upgrade changed or lost tasks")
        _check_derived_columns(engine)
        with TaskQueue(database.url) as queue:
            first_names = [task.name for task in queue.get_pending_tasks(limit=2)]
        if first_names != ["ready", "ready"]:
            raise BenchmarkError(f"the tasks with the highest priority are {first_names}")
    return json.loads(output)


def _copy_templates(engine: sa.Engine, copy_count: int) -> None:
    numbers = sa.Table("bench_numbers", sa.MetaData(), sa.Column("n", sa.Integer()))
    with engine.begin() as connection:
        tasks = sa.Table("tasks", sa.MetaData(), autoload_with=connection)
        numbers.create(connection)
        connection.execute(sa.insert(numbers), [{"n": n} for n in range(copy_count)])
        values = {column.name: column for column in tasks.c if column.name != "id"}
        values["unique_hash"] = sa.case(
            (tasks.c.unique_hash.is_not(None), sa.cast(numbers.c.n, sa.String(32)))
        )
        rows = sa.select(*values.values()).join_from(numbers, tasks, sa.true())
        rows = rows.where(tasks.c.name.in_(TEMPLATE_NAMES)).order_by(numbers.c.n, tasks.c.id)
        connection.execute(sa.insert(tasks).from_select(list(values), rows))
        numbers.drop(connection)


def _compute_checksum(engine: sa.Engine) -> str:
    digest = hashlib.sha256()
    with engine.connect().execution_options(yield_per=10_000) as connection:
        for row in connection.exec_driver_sql(f"SELECT {PRESERVED_COLUMNS} FROM tasks ORDER BY id"):
            digest.update(repr(tuple(row)).encode())
    return digest.hexdigest()


def _check_derived_columns(engine: sa.Engine) -> None:
    query = f"""
        SELECT count(*) FROM tasks WHERE pending_group = 1 AND (
            sort_key <> -priority * {KEYS_PER_PRIORITY}
            OR length(unique_hash) <> 32
            OR coalesce(pending_lock_hash, 0) <> coalesce(lock_hash, 0)
        )
    """
    with engine.connect() as connection:
        if row_count := connection.exec_driver_sql(query).scalar():
            raise BenchmarkError(f"the upgrade did not convert {row_count:,} ready tasks")


MEASURES = [measure_upgrade]
