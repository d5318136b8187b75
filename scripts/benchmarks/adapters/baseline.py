"""The baseline: the minimal statements of a queue, on one SQLAlchemy connection.

It claims 2,000 tasks at a time and keeps finished rows, with no leases, options or validation.
"""

import json
from collections.abc import Iterable

import sqlalchemy as sa

from scripts.benchmarks.adapters import HANDLER_NAME, URL, WRITE_SQL, Payload, record_run
from scripts.benchmarks.adapters.baseline_sql import DIALECTS

url = sa.make_url(URL)
sql = DIALECTS[url.drivername]
engine = sa.create_engine(url.set(drivername=sql.driver), isolation_level="AUTOCOMMIT")
connection = engine.connect()
execute = connection.exec_driver_sql
for setting in sql.settings:
    execute(setting)


def install() -> None:
    for statement in sql.schema:
        execute(statement)


def add_each(payloads: Iterable[Payload]) -> None:
    for payload in payloads:
        execute(sql.add, (HANDLER_NAME, json.dumps(payload)))


def add_batches(batches: Iterable[list[Payload]]) -> None:
    for batch in batches:
        if sql.add_array:
            execute(sql.add_array, (HANDLER_NAME, json.dumps(batch)))
        else:  # PyMySQL combines the rows into one statement.
            execute(sql.add, [(HANDLER_NAME, json.dumps(payload)) for payload in batch])


def run_worker() -> None:
    run_tasks = {"noop": _run_batch, "write": _run_with_commit_per_task}[HANDLER_NAME]
    while tasks := _claim_tasks():
        run_tasks(tasks)


run_once = run_worker


def _claim_tasks() -> list[sa.Row]:
    if sql.claim:
        return execute(sql.claim).all()
    execute("BEGIN")
    if tasks := execute(sql.lock_due).all():
        execute(*sql.restrict_to_ids(sql.start, [task_id for task_id, _ in tasks]))
    execute("COMMIT")
    return tasks


def _run_batch(tasks: list[sa.Row]) -> None:
    for _, payload in tasks:
        record_run(json.loads(payload)["n"])
    execute(*sql.restrict_to_ids(sql.complete, [task_id for task_id, _ in tasks]))


def _run_with_commit_per_task(tasks: list[sa.Row]) -> None:
    write_statement = sa.text(WRITE_SQL)  # Executed in the same way as in the taskqueue adapter.
    complete = f"{sql.complete} WHERE id = {sql.parameter}"
    for task_id, payload in tasks:
        record_run(number := json.loads(payload)["n"])
        execute("BEGIN")
        connection.execute(write_statement, {"n": number})
        execute(complete, (task_id,))
        execute("COMMIT")
