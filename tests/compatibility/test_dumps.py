"""A database of each released schema version upgrades without data loss, and its tasks run."""

import json

import pytest
import sqlalchemy as sa

from taskqueue._model.task import STATUSES
from taskqueue._store import schema
from tests.compatibility.make_dumps import PAYLOAD, read_public_state
from tests.support.raw_sql import fetch_rows

RELEASED_VERSIONS = [1, 2]

pytestmark = pytest.mark.only("sqlite", "postgresql", "mariadb", reason="the dumped engines")
for_each_version = pytest.mark.parametrize("version", RELEASED_VERSIONS)


def drop_new_fields(old, new):
    """Return `new` without the fields that were added since `old` was recorded."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: drop_new_fields(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(drop_new_fields, old, new, strict=True))
    return new


def read_triggers(engine, table):
    if engine.name != "sqlite":
        return []
    query = f"SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = '{table}'"
    return [sql.replace(table, "tasks") for (sql,) in fetch_rows(engine, query)]


@pytest.mark.parametrize("dump_name", ["v1-program", f"v{schema.VERSION}"])
def test_schema_changes_only_with_a_new_version(
    dump_name, restore_dump, engine, make_queue, inspect_schema
):
    assert [*range(1, schema.VERSION + 1)] == RELEASED_VERSIONS
    restore_dump(dump_name)
    # On the current version, `install` would hide a new table by creating it.
    if dump_name != f"v{schema.VERSION}":
        make_queue()
    make_queue(table="fresh")
    message = (
        f"Schema version {schema.VERSION} is frozen. Increment schema.VERSION, add a migration, "
        "and run `python -m tests.compatibility.make_dumps`."
    )
    assert inspect_schema("fresh") == inspect_schema("tasks"), message
    assert read_triggers(engine, "fresh") == read_triggers(engine, "tasks"), message


@for_each_version
def test_upgrade_keeps_data(version, restore_dump, url, engine, make_queue):
    expected_state = json.loads(restore_dump(f"v{version}").with_suffix(".json").read_bytes())
    assert {task["status"] for task in expected_state["default"]["tasks"]} == set(STATUSES)
    with engine.connect() as connection:
        for table in sa.inspect(connection).get_table_names():
            assert connection.scalar(sa.text(f"SELECT count(*) FROM {table}")), table

    make_queue()
    assert drop_new_fields(expected_state, read_public_state(url)) == expected_state


@for_each_version
def test_tasks_run_after_upgrade(version, restore_dump, make_queue):
    restore_dump(f"v{version}")
    queue = make_queue()
    task_ids = {task.name: task.id for task in queue.admin.find()}
    assert queue.add_task("ready", unique_key="once") == task_ids["ready"]
    assert queue.add_task("new") > task_ids["last"] + 1

    runs = []

    def process_all(queue):
        runs.clear()
        queue.process_pending_tasks(lambda name, payload: runs.append((name, payload)), limit=None)
        return sorted(name for name, _ in runs)

    due_names = ["last", "locked_out", "new", "plain_sql", "ready", "running", "scheduled"]
    assert process_all(queue) == due_names
    assert ("ready", PAYLOAD) in runs
    assert ("scheduled", PAYLOAD) in runs

    queue.admin.resume_type("paused")
    queue.admin.retry([task_ids["failed"], task_ids["retrying"]])
    queue.schedules.trigger("nightly")
    assert process_all(queue) == ["failed", "paused", "retrying", "scheduled"]
    assert process_all(make_queue(app="billing")) == ["other_app"]
    assert queue.get_task(task_ids["future"]).status == "pending"
