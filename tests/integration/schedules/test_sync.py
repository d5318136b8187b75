import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from importlib.machinery import ModuleSpec

import pytest
import sqlalchemy as sa

from taskqueue import InvalidSchedule, NewTask, Schedule, TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.schedules import SyncReport

OVERDUE = Schedule("a", "@every 1d", start_at=datetime.now(UTC) - timedelta(hours=1))
HANDLER = "@queue.handler(type='slow')\ndef tidy(payload): ...\n"
DECORATED = "@queue.schedules.cron('@every 3650d', payload={'days': 7})\n" + HANDLER


def build_daily_schedules(*names):
    return [Schedule(name, "@daily") for name in names]


def get_sources(queue):
    return {state.schedule.name: state.source for state in queue.schedules.all()}


def load_module(queue, code, module="jobs", **names):
    """Execute `code` as the queue's module, then sync its declarations as a worker does."""
    # Each import or reload has its own spec, and a script has none.
    spec = None if module == "__main__" else ModuleSpec(module, None)
    exec(code, {"__name__": module, "__spec__": spec, "queue": queue, **names})
    get_runtime(queue).scheduler.sync_declarations()
    return queue


def test_sync_replaces_only_the_schedules_of_its_source(queue):
    sync = queue.schedules.sync
    queue.schedules.add(*build_daily_schedules("added"))
    sync(build_daily_schedules("other"), source="ONE")
    assert sync(build_daily_schedules("a", "b", "c"), source="one") == SyncReport(
        added=["a", "b", "c"]
    )
    desired_schedules = [
        *build_daily_schedules("a", "d"),
        Schedule("b", "@hourly", NewTask("t", None, timedelta(seconds=5))),
    ]
    report, before = SyncReport(["d"], ["b"], ["c"]), queue.schedules.all()
    assert sync(desired_schedules, source="one", dry_run=True) == report
    assert queue.schedules.all() == before
    assert sync(iter(desired_schedules), source="one") == report
    assert get_sources(queue) == {"added": None, "other": "ONE", "a": "one", "b": "one", "d": "one"}
    assert queue.schedules.get("b").schedule == desired_schedules[-1]
    assert not sync(desired_schedules, source="one")


@pytest.mark.parametrize(
    ("invalid_schedules", "cause"),
    [
        (build_daily_schedules("new"), "Two schedules"),
        (build_daily_schedules("taken"), "comes from 'two'"),
        (["x"], "not a sch"),
    ],
)
def test_sync_is_atomic(queue, invalid_schedules, cause):
    queue.schedules.sync(build_daily_schedules("old"), source="one")
    queue.schedules.sync(build_daily_schedules("taken"), source="two")
    with pytest.raises(InvalidSchedule, match=cause):
        queue.schedules.sync([*build_daily_schedules("new"), *invalid_schedules], source="one")
    assert get_sources(queue) == {"old": "one", "taken": "two"}


def test_a_rolling_deploy_keeps_the_next_run_and_the_pause(queue):
    schedules = [OVERDUE, *build_daily_schedules("paused")]
    queue.schedules.sync(schedules, source="one")
    queue.schedules.pause("paused")
    before = queue.schedules.all()
    queue.schedules.sync([], source="one")
    assert queue.schedules.all() == queue.schedules.enqueue_due() == []
    assert queue.schedules.sync(schedules, source="one").added == ["a", "paused"]
    assert queue.schedules.all() == before
    assert len(queue.schedules.enqueue_due()) == 1


def test_restored_schedule_repeats_no_occurrence(queue):
    schedule = dataclasses.replace(OVERDUE, allow_overlap=True, catch_up=True)
    queue.schedules.sync([schedule], source="one")
    assert len(queue.schedules.enqueue_due()) == 1
    queue.schedules.sync([], source="one")
    queue.schedules.sync([dataclasses.replace(schedule, cron="@every 2d")], source="two")
    assert queue.schedules.enqueue_due() == []


def test_concurrent_syncs_add_each_schedule_once(make_queue):
    hosts, barrier = [make_queue() for _ in range(4)], threading.Barrier(4)
    names = sorted(f"s{n}" for n in range(30))

    def sync(queue):
        barrier.wait(30)
        queue.schedules.add(*build_daily_schedules("added"))
        return queue.schedules.sync(build_daily_schedules(*names), source="one").added

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(sync, hosts)) == [[], [], [], names]


def test_decorated_schedule_is_stored_at_startup(make_queue):
    state = load_module(make_queue(), DECORATED).schedules.get("tidy")
    assert state.source == "module:jobs"
    assert state.schedule.task == NewTask("tidy", {"days": 7}, type="slow")


def test_an_unchanged_module_costs_one_read(make_queue, engine):
    load_module(make_queue(), DECORATED)
    queue, statements = load_module(TaskQueue(engine), DECORATED), []
    sa.event.listen(
        engine, "before_cursor_execute", lambda *call: statements.append(call[2].split()[0])
    )
    get_runtime(queue).scheduler.sync_declarations()
    assert statements == ["SELECT"]


@pytest.mark.only("sqlite")
def test_a_script_and_a_moved_handler_keep_their_schedule(make_queue):
    script = load_module(make_queue(), DECORATED, "__main__", __file__="/srv/shop/jobs.py")
    script.schedules.pause("tidy")
    assert get_sources(script) == {"tidy": "module:jobs"}
    moved = load_module(make_queue(), DECORATED, "shop.maintenance").schedules.get("tidy")
    assert (moved.source, moved.paused) == ("module:shop.maintenance", True)


@pytest.mark.only("sqlite")
def test_decorator_does_not_replace_schedule_of_another_source(queue, caplog):
    queue.schedules.sync(build_daily_schedules("tidy"), source="file:a.toml")
    load_module(queue, "@queue.schedules.cron('@daily', name='second')\n" + DECORATED)
    assert get_sources(queue) == {"tidy": "file:a.toml", "second": "module:jobs"}
    assert "'tidy' comes from 'file:a.toml'" in caplog.text


@pytest.mark.only("sqlite")
def test_a_reloaded_module_replaces_its_schedules(queue):
    load_module(queue, DECORATED)
    load_module(queue, DECORATED.replace("3650d", "1h"))
    assert queue.schedules.get("tidy").schedule.cron == "@every 1h"
    assert not get_runtime(load_module(queue, HANDLER)).scheduler.get_declarations()


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("@queue.handler\n@queue.schedules.cron('@daily')\ndef f(payload): ...", "above"),
        ("@queue.schedules.cron\n" + HANDLER, "takes an expression"),
        ("@queue.schedules.cron('@daily', timeout=5)\n" + HANDLER, "no option 'timeout'"),
        ("@queue.schedules.cron('@daily')\n" + DECORATED, "name="),
    ],
)
def test_invalid_decorator_use_is_rejected(code, hint):
    with pytest.raises(InvalidSchedule, match=hint):
        load_module(TaskQueue(), code)
