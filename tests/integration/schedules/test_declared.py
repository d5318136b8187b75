"""Decorated schedules: which process stores, fires and retires them."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from taskqueue import InvalidSchedule, NewTask, Schedule, TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.schedules import _scheduler
from taskqueue.testing import run_all, temporary_database

HOUR = timedelta(hours=1)
START = datetime.now(UTC) - HOUR / 2


def build_handler(name, options=""):
    return f"@queue.handler({options})\ndef {name}(payload): ...\n"


def build_schedule(name, cron="@every 1h", options=""):
    """Source code of a handler whose schedule has been due for half an hour."""
    return f"@queue.schedules.cron({cron!r}, start_at=START, {options})\n" + build_handler(name)


@pytest.fixture
def load_program(make_queue):
    def load_program(*definitions, module="tasks"):
        queue = make_queue()
        exec("".join(definitions), {"__name__": module, "queue": queue, "START": START})
        return queue

    return load_program


def fire_schedules(queue):
    return [queue.get_task(task_id).name for task_id in queue.schedules.enqueue_due()]


def get_schedule_names(queue):
    return [state.schedule.name for state in queue.schedules.all()]


def set_next_run(queue, next_run_at):
    update = sa.update(get_runtime(queue).store.tables.schedules).values(next_run_at=next_run_at)
    get_runtime(queue).store.write(lambda executor: executor.execute(update))


def test_programs_with_one_module_name_fire_their_own_schedules(load_program):
    shop, billing = load_program(build_schedule("tidy")), load_program(build_schedule("invoice"))
    get_runtime(shop).scheduler.sync_declarations()
    assert fire_schedules(billing) == ["invoice"]
    assert get_schedule_names(billing) == ["invoice", "tidy"]
    assert get_runtime(billing).scheduler.find_due_schedules() == []
    assert fire_schedules(shop) == ["tidy"]


def test_starting_an_old_release_keeps_the_schedule_of_a_new_one(load_program):
    new_release = load_program(build_handler("mail"), build_schedule("tidy"))
    get_runtime(new_release).scheduler.sync_declarations()
    set_next_run(new_release, datetime.now(UTC) - timedelta(seconds=5))
    assert fire_schedules(load_program(build_handler("mail"))) == []
    assert get_schedule_names(new_release) == ["tidy"]
    assert fire_schedules(new_release) == ["tidy"]


def test_releases_that_alternate_with_different_expressions_lose_no_run(load_program):
    get_runtime(load_program(build_schedule("tidy"))).scheduler.sync_declarations()
    assert fire_schedules(load_program(build_schedule("tidy", "@every 2h"))) == []
    old_release = load_program(build_schedule("tidy"))
    (task_id,) = old_release.schedules.enqueue_due()
    assert old_release.get_task(task_id).scheduled_for == START
    old_release.mark_completed(task_id)
    for cron in ("@every 2h", "@every 1h"):
        assert fire_schedules(load_program(build_schedule("tidy", cron))) == []


def test_the_surviving_release_restores_its_definition(load_program, monkeypatch):
    new_release = load_program(build_schedule("tidy", "@every 2h"))
    new_release.schedules.enqueue_due()
    load_program(build_schedule("tidy")).schedules.enqueue_due()
    monkeypatch.setattr(_scheduler, "_SYNC_INTERVAL_SECONDS", 0)
    new_release.schedules.enqueue_due()
    assert new_release.schedules.get("tidy").schedule.cron == "@every 2h"


def test_other_program_cannot_replace_a_schedule_with_the_same_name(load_program, caplog):
    shop = load_program(build_schedule("tidy", options="name='nightly'"))
    get_runtime(shop).scheduler.sync_declarations()
    assert fire_schedules(load_program(build_schedule("invoice", options="name='nightly'"))) == []
    assert "'nightly' runs 'tidy' for another program" in caplog.text
    assert fire_schedules(shop) == ["tidy"]


@pytest.mark.parametrize("remaining", [[], [build_handler("mail")]])
def test_a_schedule_stops_when_its_handler_is_deleted(load_program, remaining):
    get_runtime(
        load_program(build_schedule("tidy"), module="maintenance")
    ).scheduler.sync_declarations()
    queue = load_program(*remaining)
    assert fire_schedules(queue) == []
    (problem,) = queue.admin.health().problems
    assert "'module:maintenance'" in problem
    assert "taskqueue schedule delete" in problem


def test_an_overdue_schedule_that_its_program_dropped_is_retired(load_program, monkeypatch):
    old_release = load_program(build_handler("mail"), build_schedule("tidy"))
    get_runtime(old_release).scheduler.sync_declarations()
    new_release = load_program(build_handler("mail"))
    assert fire_schedules(new_release) == get_schedule_names(new_release) == []
    assert new_release.admin.health().ok
    monkeypatch.setattr(_scheduler, "_SYNC_INTERVAL_SECONDS", 0)
    assert fire_schedules(old_release) == ["tidy"]


def test_a_schedule_that_waits_for_its_last_task_is_not_retired(load_program):
    old_release = load_program(build_handler("mail"), build_schedule("tidy"))
    assert fire_schedules(old_release) == ["tidy"]
    set_next_run(old_release, START)
    assert fire_schedules(load_program(build_handler("mail"))) == []
    assert get_schedule_names(old_release) == ["tidy"]


def test_a_row_of_the_first_release_keeps_its_next_run(load_program, make_queue):
    queue = make_queue()
    queue.schedules.add(Schedule("tidy", "@every 1h", start_at=START))
    update = sa.update(get_runtime(queue).store.tables.schedules).values(source="module:tasks")
    get_runtime(queue).store.write(lambda executor: executor.execute(update))
    assert fire_schedules(load_program(build_schedule("tidy"))) == ["tidy"]


def test_process_pending_tasks_fires_a_decorated_schedule(load_program):
    queue = load_program(build_schedule("tidy"))
    assert run_all(queue).processed == 0
    assert get_schedule_names(queue) == []
    assert queue.process_pending_tasks().completed == 1
    assert queue.process_pending_tasks().processed == 0


def test_process_pending_tasks_fires_a_schedule_that_its_queue_added(load_program):
    queue = load_program(build_handler("tidy"))
    queue.schedules.add(Schedule("tidy", "@every 1h", start_at=START))
    assert queue.process_pending_tasks().completed == 1


def test_process_pending_tasks_without_schedules_reads_no_schedule(queue, engine):
    plain_queue, statements = TaskQueue(engine), []
    plain_queue.handler("mail")(lambda payload: None)
    plain_queue.add_task("mail")
    sa.event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert plain_queue.process_pending_tasks().completed == 1
    assert statements
    assert not [statement for statement in statements if "tasks_schedules" in statement]


def test_a_later_declaration_and_a_new_database_are_synced(load_program):
    queue = load_program(build_schedule("tidy"))
    assert fire_schedules(queue) == ["tidy"]
    exec(build_schedule("invoice"), {"__name__": "tasks", "queue": queue, "START": START})
    assert fire_schedules(queue) == ["invoice"]
    with temporary_database(queue):
        assert sorted(fire_schedules(queue)) == ["invoice", "tidy"]


def test_trigger_and_pause_store_a_decorated_schedule_first(load_program):
    queue = load_program(build_schedule("tidy"))
    assert queue.get_task(queue.schedules.trigger("tidy")).name == "tidy"
    queue = load_program(build_schedule("invoice"))
    queue.schedules.pause("invoice")
    assert queue.schedules.get("invoice").paused


@pytest.mark.parametrize("method", ["add", "sync"])
def test_a_host_without_the_handler_applies_its_type_and_priority(load_program, method):
    author = load_program(build_handler("tidy", "type='slow', priority=3"))
    schedule = Schedule("nightly", "@every 1h", NewTask("tidy"), start_at=START)
    if method == "add":
        author.schedules.add(schedule)
    else:
        author.schedules.sync([schedule], source="deploy")
        assert not load_program().schedules.sync([schedule], source="deploy")
    host = load_program()
    assert host.schedules.get("nightly").schedule == schedule
    task_ids = [*host.schedules.enqueue_due(), host.schedules.trigger("nightly")]
    assert [(task.type, task.priority) for task in map(host.get_task, task_ids)] == [
        ("slow", 3)
    ] * 2
    new_release = load_program(build_handler("tidy"))
    assert new_release.get_task(new_release.schedules.trigger("nightly")).type == "default"


def test_sync_rejects_the_source_prefix_of_decorators():
    with pytest.raises(InvalidSchedule, match="source='module:tasks'"):
        TaskQueue().schedules.sync([], source="module:tasks")


def test_two_crontab_entries_with_one_module_name_both_fire(queue, url, tmp_path):
    for name in ("tidy", "invoice"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "tasks.py").write_text(
            "import datetime, taskqueue\n"
            f"queue, START = taskqueue.TaskQueue({url!r}), {START!r}\n{build_schedule(name)}"
        )

    def run_process(name):
        command = [sys.executable, "-m", "taskqueue", "process", "-m", f"{name}/tasks.py"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert result.stderr == ""

    run_process("tidy")
    set_next_run(queue, START + HOUR / 4)
    run_process("invoice")
    assert get_schedule_names(queue) == ["invoice", "tidy"]
    assert [task.name for task in queue.admin.find()] == ["invoice", "tidy"]
    run_process("tidy")
    assert [task.status for task in queue.admin.find()] == ["completed"] * 3


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    "statement",
    ["import lazy_shop.jobs", "from lazy_shop import jobs", "from lazy_shop.jobs import tidy"],
)
def test_a_schedule_in_an_unloaded_lazy_module_is_logged(queue, url, tmp_path, statement):
    package = tmp_path / "lazy_shop"
    package.mkdir()
    (package / "__init__.py").write_text("")
    (package / "reports.py").write_text("raise SystemExit('lazy_shop.reports was imported')")
    (package / "jobs.py").write_text("from __main__ import queue, START\n" + build_schedule("tidy"))

    def run_program(statement):
        source = (
            "from datetime import datetime\nfrom taskqueue import TaskQueue\n"
            f"queue, START = TaskQueue({url!r}), datetime.fromisoformat('{START}')\n"
            f"lazy import lazy_shop.reports as reports\n{statement}\nqueue.schedules.enqueue_due()"
        )
        command = [sys.executable, "-c", source]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    (error,) = run_program(f"lazy {statement}").stderr.splitlines()
    assert "'lazy_shop.jobs'" in error and "`lazy`" in error
    assert run_program(statement).stderr == ""
    assert get_schedule_names(queue) == ["tidy"]


@pytest.mark.only("sqlite")
def test_a_payload_that_the_handler_rejects_is_logged_before_the_first_run(queue, caplog):
    @queue.schedules.cron("@yearly", name="valid", payload={"days": 7})
    @queue.schedules.cron("@yearly", name="decorated")
    @queue.task
    def tidy(days: int): ...

    queue.schedules.enqueue_due()
    queue.schedules.add(Schedule("added", "@yearly", NewTask("tidy", {"days": "many"})))
    synced = Schedule("synced", "@yearly", NewTask("tidy", {"days": 7, "day": 1}))
    queue.schedules.sync([synced], source="tenants")
    get_runtime(queue).scheduler.sync_declarations()
    assert [message.split("'")[1] for message in caplog.messages] == [
        "decorated",
        "added",
        "synced",
    ]


@pytest.mark.only("sqlite")
def test_an_exception_in_a_payload_validator_does_not_stop_firing(queue):
    @dataclass
    class Settings:
        def __post_init__(self):
            raise KeyError("SHOP_HOME")

    @queue.schedules.cron("@every 1h", start_at=START)
    @queue.handler
    def tidy(payload: Settings): ...

    assert fire_schedules(queue) == ["tidy"]
