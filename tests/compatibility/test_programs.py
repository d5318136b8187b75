"""The work that a program left unfinished under a released schema version continues correctly."""

import itertools

import pytest
import sqlalchemy as sa

from taskqueue import TaskFilter
from taskqueue._store.migrations import _RENAMED_COLUMNS
from tests.compatibility import version_1_program, version_2_program
from tests.compatibility.test_migrations import install_with_interruption
from tests.support.raw_sql import fetch_rows

pytestmark = pytest.mark.only("sqlite", "postgresql", "mariadb", reason="the dumped engines")

# The columns of version 1 that the migration converts or drops, by table suffix.
CONVERTED_COLUMNS = {
    "": {"lane", "sort_key", "ready_type", "unique_hash"},
    "_locks": {"claim", "lanes"},
}


def read_version_1_columns(engine):
    """Return the names of the columns whose values must not change, by table suffix."""
    inspector = sa.inspect(engine)
    return {
        suffix: [
            column["name"]
            for column in inspector.get_columns(f"tasks{suffix}")
            if column["name"] not in CONVERTED_COLUMNS.get(suffix, ())
        ]
        for suffix in ("", "_history", "_logs", "_leases", "_locks", "_pauses", "_schedules")
    }


def read_rows(engine, names_by_suffix, renamed_columns=frozendict()):
    rows_by_suffix = {}
    for suffix, names in names_by_suffix.items():
        new_names = renamed_columns.get(suffix, {})
        column_list = ", ".join(new_names.get(name, name) for name in names)
        rows = fetch_rows(engine, f"SELECT {column_list} FROM tasks{suffix}")
        rows_by_suffix[suffix] = sorted(
            repr(row).replace('"kept_run"', '"saved_next_run_at"') for row in rows
        )
    return rows_by_suffix


def test_version_1_work_continues_after_interrupted_upgrades(
    restore_dump, url, engine, make_queue, monkeypatch
):
    restore_dump("v1-program")
    column_names = read_version_1_columns(engine)
    expected_rows = read_rows(engine, column_names)
    assert all(expected_rows.values())
    monkeypatch.setattr("taskqueue._store.migrations._BATCH_ROW_COUNT", 2)
    # A conversion of rows that took effect twice would change the order, or release a unique key.
    for update_count in itertools.count(1, 3):
        if not install_with_interruption(url, "tasks", update_count, keywords="UPDATE"):
            break
    assert update_count > 7
    assert read_rows(engine, column_names, _RENAMED_COLUMNS) == expected_rows
    [(groups_json,)] = fetch_rows(engine, "SELECT blocked_groups FROM tasks_locks")
    assert "-" not in groups_json  # Version 1's conflict marker.

    queue, billing = make_queue(), make_queue(app="billing")
    runs, billing_runs = map(version_1_program.register_handlers, (queue, billing))
    task_ids = {task.payload.get("label"): task.id for task in queue.admin.find()}

    def add_task(label, **options):
        return queue.add_task("record", {"label": label}, **options)

    def process_tasks(only_type):
        runs.clear()
        queue.process_pending_tasks(limit=None, only_type=only_type)
        return runs

    assert add_task("duplicate", unique_key="paused") == task_ids["paused second"]
    add_task("new 2", type="ready", priority=2)
    add_task("new blocked 1", type="running", lock_key="account", priority=1)
    assert process_tasks("ready") == [
        *("ready 2147483647", "ready 5", "due 4", "plain SQL 3", "new 2"),
        *("ready 0", "ready -1", "ready -2147483648"),
    ]
    assert process_tasks("running") == [
        *("blocked 2147483647", "blocked 5", "new blocked 1", "key holder"),
        *("blocked 0", "blocked -1", "blocked -2147483648"),
    ]
    assert process_tasks("typed") == [version_1_program.INVOICE, version_1_program.CUSTOMER]
    assert process_tasks(None) == ["overdue schedule"]

    queue.admin.resume_type("interrupted")
    assert process_tasks(None) == ["interrupted"]
    queue.admin.resume_type("paused")
    assert process_tasks(None) == ["paused first", "paused second"]
    assert not billing.process_pending_tasks(only_type="paused").processed
    billing.admin.resume_type("paused")
    billing.process_pending_tasks(only_type="paused")
    assert billing_runs == ["paused first", "paused second"]

    assert {
        task.payload["label"]: (task.status, task.attempts)
        for task in queue.admin.find()
        if task.status != "completed"
    } == {
        "at most once": ("failed", 1),
        "cancel requested": ("cancelled", 0),
        "expired": ("expired", 0),
        "future": ("pending", 0),
        "retrying": ("pending", 1),
        "snoozed": ("pending", 0),
    }
    assert not fetch_rows(engine, "SELECT * FROM tasks_locks")
    report = queue.schedules.sync(version_1_program.SYNCED_SCHEDULES, source="file")
    assert (report.added, report.changed, report.removed) == (["removed"], [], [])
    assert [state.schedule.name for state in queue.schedules.all() if state.paused] == ["paused"]


def test_version_2_work_continues(restore_dump, make_queue):
    restore_dump("v2")
    queue = make_queue(app=version_2_program.APP)
    calls = version_2_program.register_handlers(queue)
    task_ids = {task.payload.get("label", task.name): task.id for task in queue.admin.find()}
    assert queue.add_task("record", idempotency_key="once") == task_ids["idempotent"]
    assert queue.admin.get_limits()[1].key_overrides == {"b": 3}

    queue.process_pending_tasks(limit=None)
    assert sorted(calls) == [
        "dependent",
        "hook",
        "permit holder",
        "permit waiter",
        "second subtask",
    ]
    assert queue.get_task(task_ids["run_subtasks"]).result == ["first subtask", "second subtask"]

    calls.clear()
    queue.send_signal(task_ids["approve_order"], "second", "yes")
    queue.process_pending_tasks(limit=None)
    assert calls == ["after order"]  # The finished step is not repeated.
    assert queue.get_task(task_ids["approve_order"]).result == [7, "charge", {"by": "ada"}, "yes"]

    def find_labels(status):
        tasks = queue.admin.find(TaskFilter(status=status))
        return {task.payload.get("label", task.name) for task in tasks}

    assert find_labels(["pending", "running"]) == {"rate second", "sleep"}
    assert find_labels("failed") == {"at most once", "fail", "fail_with_hook"}
    assert find_labels("cancelled") == {f"chain {depth}" for depth in range(4)}
