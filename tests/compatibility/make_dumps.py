"""Dump a small database of the current schema version for each engine, with its state as JSON.

    python -m tests.compatibility.make_dumps

Run it once for each new version. The dumps of a released version never change.

`--version-1-source DIRECTORY` instead dumps what `version_1_program.py` stores, when it runs on the
checkout of release 0.1.0 in that directory.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import sqlalchemy as sa

from taskqueue import Fail, NewTask, Schedule, TaskQueue, current_task
from taskqueue._runtime import get_runtime
from taskqueue._store import schema, throttles
from tests.compatibility import version_2_program
from tests.support.servers import create_raw_engine, start_server

DUMP_DIRECTORY = Path(__file__).with_name("dumps")
REPOSITORY_PREFIX = f"{DUMP_DIRECTORY.parents[2]}/"  # Removed from the tracebacks in the dumps.
APPS = ("default", "billing", version_2_program.APP)
FAR_FUTURE = datetime(2999, 1, 1, tzinfo=UTC)
PAYLOAD = {"z": "café 🐍 \0 ' \\ %", "a": [2**64 + 1, 0.1, None]}


def read_public_state(url):
    """Return everything that the public API reads from the database, as JSON values."""
    state = {}
    for app in APPS:
        with TaskQueue(url, app=app) as queue:
            tasks = queue.admin.find()
            state[app] = {
                "tasks": tasks,
                "history": {task.name: queue.admin.history(task.id) for task in tasks},
                "schedules": queue.schedules.all(),
                "paused": queue.admin.paused_types(),
                "limits": [
                    (limit.name, limit.kind, limit.count, limit.period, limit.key_overrides)
                    for limit in queue.admin.get_limits()
                ],
            }
    return msgspec.json.decode(msgspec.json.encode(state))


def run_task(name, payload):
    current_task().log(f"{name} is here")
    if name == "failed":
        raise Fail("for good")
    if name == "retrying":
        raise ValueError("for now")
    if name == "running":
        os._exit(0)  # Crash without releasing the lease or the lock key.


def run_and_crash(url):
    TaskQueue(url, lease=1).process_pending_tasks(run_task, only_type="crash")


def populate_database(url):
    with TaskQueue(url) as queue, TaskQueue(url, app="billing") as billing:

        @queue.handler
        def completed(payload):
            current_task().set_progress(1, 2)
            return payload

        queue.install()
        version_2_program.populate_database(url)
        add_task = queue.add_task
        add_task(completed, PAYLOAD)
        queue.process_pending_tasks()
        add_task("failed")
        add_task("retrying", backoff=timedelta(days=36_000))
        add_task("expired", expires_at=timedelta(hours=-1))
        queue.admin.cancel(add_task("cancelled"))
        queue.process_pending_tasks(run_task)

        add_task("running", type="crash", lock_key="account")
        crashing_process = multiprocessing.get_context("spawn").Process(
            target=run_and_crash, args=[url]
        )
        add_task("locked_out", type="locked", lock_key="account")
        add_task(
            "ready", PAYLOAD, expires_at=FAR_FUTURE, priority=5, unique_key="once", max_retries=1
        )
        add_task("future", scheduled_at=FAR_FUTURE)
        add_task("paused", type="paused")
        billing.add_task("other_app")
        queue.admin.pause_type("paused")
        task = NewTask("scheduled", PAYLOAD, type="reports")
        queue.schedules.add(Schedule("nightly", "0 3 * * *", task, timezone="Europe/Paris"))
        queue.schedules.trigger("nightly")
        throttles.acquire_throttle(get_runtime(queue).store, "lazy", 60)
        with create_raw_engine(url, poolclass=sa.NullPool).begin() as connection:
            connection.exec_driver_sql("INSERT INTO tasks (name) VALUES ('plain_sql')")
        crashing_process.start()
        crashing_process.join()
        add_task("last")
        queue.admin.delete(add_task("deleted"))  # Its id must not be reused.


def dump_database(url):
    url = sa.make_url(url)
    if url.drivername == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            return "\n".join(["PRAGMA journal_mode = WAL;", *connection.iterdump(), ""])
    if url.drivername == "postgresql":
        command = ["pg_dump", "--inserts", "--no-owner", f"--username={url.username}"]
    else:
        command = ["mariadb-dump", "--no-defaults", "--compact", f"--user={url.username}"]
        command += ["--skip-extended-insert", "--default-character-set=utf8mb4"]
    text = subprocess.check_output(
        [*command, f"--host={url.host}", f"--port={url.port}", url.database],
        env=os.environ | {"PGPASSWORD": url.password, "MYSQL_PWD": url.password},
        encoding="utf-8",
    )
    # Remove comments, client commands and session settings.
    ignored_line_pattern = r"^(--|\\|/\*|SET |SELECT pg_catalog.set_config|$).*\n"
    return re.sub(ignored_line_pattern, "", text, flags=re.MULTILINE)


def write_dump(path, text):
    path.write_text(text.replace(REPOSITORY_PREFIX, ""), encoding="utf-8")


def dump_current_version(url, server_name):
    populate_database(url)
    path = DUMP_DIRECTORY / f"v{schema.VERSION}-{server_name}.sql"
    write_dump(path, dump_database(url))
    state = msgspec.json.format(msgspec.json.encode(read_public_state(url)), indent=1)
    write_dump(path.with_suffix(".json"), state.decode() + "\n")


def dump_version_1_program(url, server_name, source_directory):
    code = f"from {__package__}.version_1_program import *; populate_database({url!r})"
    with TemporaryDirectory() as directory:  # The checkout's `tests` must not shadow this package.
        shutil.copytree(source_directory / "taskqueue", Path(directory, "taskqueue"))
        subprocess.run(
            [sys.executable, "-c", code],
            cwd=directory,
            env=os.environ | {"PYTHONPATH": REPOSITORY_PREFIX},
            check=True,
        )
        text = dump_database(url).replace(f"{directory}/", "")
    write_dump(DUMP_DIRECTORY / f"v1-program-{server_name}.sql", text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version-1-source", type=Path, metavar="DIRECTORY")
    source_directory = parser.parse_args().version_1_source
    for name in ("sqlite", "postgresql", "mariadb"):
        with start_server(name, durable=False) as server, server.create_temporary_database() as url:
            if source_directory:
                dump_version_1_program(url, name, source_directory)
            else:
                dump_current_version(url, name)


if __name__ == "__main__":
    main()
