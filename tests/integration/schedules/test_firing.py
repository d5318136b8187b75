import dataclasses
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pydantic
import pytest
import sqlalchemy as sa

from taskqueue import InvalidSchedule, NewTask, NotFound, Schedule, TaskQueue, current_task
from taskqueue._runtime import get_runtime
from taskqueue.schedules import _expression, _firing
from taskqueue.schedules._due import DueScheduleReader
from tests.support.queue_helpers import execute_sql

HOUR = timedelta(hours=1)


def build_hourly_schedule(name="s", task=None, *, missed_count=1, **options):
    """The latest occurrence was half an hour ago, so the next is never due during a test."""
    start = datetime.now(UTC) - (missed_count - 0.5) * HOUR
    return Schedule(name, "@every 1h", task, start_at=start, **options)


def fire_schedules(queue):
    return [queue.get_task(task_id) for task_id in queue.schedules.enqueue_due()]


def test_occurrence_adds_one_task(queue):
    task = NewTask("mail", {"z": 1, "a": "é\0"}, type="bulk", priority=4, lock_key="k")
    schedule = build_hourly_schedule(task=task, description="😀", expires_after=2 * HOUR)
    queue.schedules.add(schedule)
    assert [state.schedule for state in get_runtime(queue).scheduler.find_due_schedules()] == [
        schedule
    ]
    (fired,) = fire_schedules(queue)
    assert (fired.name, fired.type, fired.priority, fired.lock_key) == ("mail", "bulk", 4, "k")
    assert list(fired.payload.items()) == [("z", 1), ("a", "é\0")]
    assert (fired.schedule, fired.scheduled_for) == ("s", schedule.start_at)
    assert fired.expires_at == schedule.start_at + 2 * HOUR
    state = queue.schedules.get("s")
    assert state.next_run_at == schedule.start_at + HOUR
    assert (state.last_task_id, state.last_status) == (fired.id, "pending")
    assert fire_schedules(queue) == get_runtime(queue).scheduler.find_due_schedules() == []


def test_a_year_of_missed_minutes_is_one_run_and_a_few_searches(queue):
    before = datetime.now(UTC)
    queue.schedules.add(Schedule("s", "* * * * *", start_at=before - timedelta(days=365)))
    search_count = sum(_expression._find_match.cache_info()[:2])
    (task,) = fire_schedules(queue)
    assert sum(_expression._find_match.cache_info()[:2]) - search_count < 20
    assert before - timedelta(minutes=1) < task.scheduled_for <= task.created_at
    assert queue.schedules.get("s").next_run_at == task.scheduled_for + timedelta(minutes=1)


def test_catch_up_fires_occurrences_sequentially(queue):
    schedule = build_hourly_schedule(missed_count=3, catch_up=True)
    queue.schedules.add(schedule)
    for n in range(3):
        (task,) = fire_schedules(queue)
        assert task.scheduled_for == schedule.start_at + n * HOUR
        assert fire_schedules(queue) == []
        queue.mark_completed(task.id)
    assert fire_schedules(queue) == []


def test_catch_up_with_overlap_fires_every_occurrence_at_once(queue):
    schedule = build_hourly_schedule(missed_count=230, catch_up=True, allow_overlap=True)
    queue.schedules.add(schedule)
    ids = queue.schedules.enqueue_due()
    tasks = queue.get_pending_tasks(None)
    assert [task.id for task in tasks] == ids
    assert [t.scheduled_for for t in tasks] == [schedule.start_at + n * HOUR for n in range(230)]
    assert queue.schedules.get("s").last_task_id == ids[-1]


def test_blocked_schedules_do_not_starve_others(queue):
    blocked_schedules = [
        build_hourly_schedule(f"s{n}", missed_count=5, catch_up=True) for n in range(600)
    ]
    queue.schedules.sync(blocked_schedules, source="test")
    assert len(queue.schedules.enqueue_due()) == 600
    owners = {task.id: task.schedule for task in queue.get_pending_tasks(None)}
    assert {s.last_task_id: s.schedule.name for s in queue.schedules.all()} == owners
    queue.schedules.add(build_hourly_schedule("late"))
    assert [task.schedule for task in fire_schedules(queue)] == ["late"]


def test_blocked_schedule_causes_no_write_and_its_definition_is_read_once(queue, engine):
    queue.schedules.add(build_hourly_schedule(missed_count=3, catch_up=True))
    fire_schedules(queue)
    scheduler, statements = get_runtime(TaskQueue(engine)).scheduler, []
    sa.event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert all(scheduler.poll_once() > 0.5 for _ in range(3))
    assert not [each for each in statements if each.startswith(("INSERT", "UPDATE", "DELETE"))]
    assert sum("definition" in statement for statement in statements) == 1


def test_enabling_overlap_unblocks_a_schedule(queue):
    schedule = build_hourly_schedule(missed_count=3, catch_up=True)
    queue.schedules.add(schedule)
    assert len(fire_schedules(queue)) == 1
    assert fire_schedules(queue) == []
    queue.schedules.add(dataclasses.replace(schedule, allow_overlap=True))
    assert len(fire_schedules(queue)) == 2


def test_expired_task_does_not_block_its_schedule(queue):
    queue.schedules.add(build_hourly_schedule(missed_count=2, catch_up=True, expires_after=HOUR))
    (late,), (in_time,) = fire_schedules(queue), fire_schedules(queue)
    assert queue.process_pending_tasks(lambda *_: None).completed == 1
    assert [queue.get_task(t.id).status for t in (late, in_time)] == ["expired", "completed"]


def test_retry_preserves_scheduled_for(queue):
    start, observed_occurrences = datetime.now(UTC) - 2 * HOUR, []

    def fail_once(name, payload):
        observed_occurrences.append(current_task().scheduled_for)
        assert len(observed_occurrences) > 1

    queue.schedules.add(Schedule("s", "@every 1d", NewTask("t", backoff=0), start_at=start))
    fire_schedules(queue)
    queue.process_pending_tasks(fail_once, None)
    assert observed_occurrences == [start, start]


def test_last_status_is_retained_after_task_deletion(queue):
    for name in ("good", "bad", "dropped"):
        queue.schedules.add(
            build_hourly_schedule(name, NewTask(name, delete_on_success=True, max_retries=0))
        )
    ids = {task.name: task.id for task in fire_schedules(queue)}
    queue.mark_completed(ids["good"])
    queue.mark_failed(ids["bad"])
    queue.admin.delete(ids["bad"])
    queue.admin.delete(ids["dropped"])
    assert not any(map(queue.get_task, ids.values()))
    assert [s.last_status for s in queue.schedules.all()] == ["failed", "cancelled", "completed"]
    queue.mark_completed(queue.schedules.trigger("bad"))
    assert queue.schedules.get("bad").last_status == "completed"


def test_unique_key_merges_the_run_with_a_pending_task(queue):
    pending_id = queue.add_task("t", unique_key="k")
    queue.schedules.add(build_hourly_schedule("keyed", NewTask("t", unique_key="k")))
    queue.schedules.add(build_hourly_schedule("plain"))
    assert {task.schedule: task.id for task in fire_schedules(queue)}[None] == pending_id
    assert queue.schedules.get("keyed").last_task_id == pending_id
    assert len(queue.get_pending_tasks()) == 2


def test_concurrent_hosts_fire_each_occurrence_once(make_queue):
    hosts = [make_queue() for _ in range(3)]
    schedules = [
        build_hourly_schedule(f"s{n}", missed_count=110, catch_up=True, allow_overlap=True)
        for n in range(6)
    ]
    hosts[0].schedules.sync(schedules, source="test")
    barrier = threading.Barrier(4)

    def fire_after_barrier(queue):
        barrier.wait(30)
        return queue.schedules.enqueue_due()

    with ThreadPoolExecutor(4) as pool:
        ids = [
            task_id
            for host_ids in pool.map(fire_after_barrier, [*hosts, hosts[0]])
            for task_id in host_ids
        ]
    ids += hosts[0].schedules.enqueue_due()
    tasks = hosts[0].get_pending_tasks(None)
    assert sorted(ids) == sorted(task.id for task in tasks)
    assert len({(task.schedule, task.scheduled_for) for task in tasks}) == len(tasks) == 660


@pytest.mark.parametrize("concurrent_change", ["fired and deleted", "paused", "replaced"])
def test_stale_plan_adds_no_task(make_queue, concurrent_change):
    stale_host, other_host = make_queue(), make_queue(delete_on_success=True)
    other_host.schedules.add(build_hourly_schedule())
    store, now = get_runtime(stale_host).store, datetime.now(UTC)
    context = _firing.FiringContext(get_runtime(stale_host).create_row_builder(), (), ())
    rows = store.read(lambda executor: DueScheduleReader().read_rows(executor, store, now))
    stale_plans = list(_firing._plan_firings(rows, context, now, pytest.fail))
    assert stale_plans
    if concurrent_change == "paused":
        other_host.schedules.pause("s")
    elif concurrent_change == "replaced":
        other_host.schedules.delete("s")
        other_host.schedules.add(Schedule("s", "@yearly"))
    else:
        other_host.mark_completed(*other_host.schedules.enqueue_due())
    store.write(lambda executor: _firing._apply_plans(store, stale_plans, executor))
    assert stale_host.get_pending_tasks() == []


@pytest.mark.only("postgresql", "mysql", reason="SQLite has one lock for all rows")
def test_locked_row_does_not_block_other_schedules(queue, engine):
    queue.schedules.sync(
        [build_hourly_schedule("held"), build_hourly_schedule("free")], source="test"
    )
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "UPDATE tasks_schedules SET paused = 0 WHERE app = 'default' AND name = 'held'"
        )
        assert [task.schedule for task in fire_schedules(queue)] == ["free"]
    assert [task.schedule for task in fire_schedules(queue)] == ["held"]


@pytest.mark.parametrize(
    "invalid_definition", ["'{'", "REPLACE(definition, 'UTC', 'Mars/Olympus')"]
)
def test_invalid_row_is_logged_once_and_does_not_block_others(
    queue, engine, caplog, invalid_definition
):
    queue.schedules.sync(
        [build_hourly_schedule("broken", missed_count=2), build_hourly_schedule("valid")],
        source="test",
    )
    execute_sql(
        engine,
        f"UPDATE tasks_schedules SET definition = {invalid_definition} WHERE name = 'broken'",
    )
    assert [task.schedule for task in fire_schedules(queue)] == ["valid"]
    assert get_runtime(queue).scheduler.poll_once() > 0.5
    assert [state.schedule.name for state in queue.schedules.all()] == ["valid"]
    assert ["'broken'" in message for message in caplog.messages] == [True]
    assert queue.schedules.sync([build_hourly_schedule("broken")], source="test").changed == [
        "broken"
    ]
    assert queue.schedules.get("broken").next_run_at


def test_trigger_does_not_change_next_run(queue):
    queue.schedules.add(Schedule("s", "@every 3650d", NewTask("t", {"a": 1})))
    next_run = queue.schedules.get("s").next_run_at
    task = queue.get_task(queue.schedules.trigger("s"))
    assert (task.payload, task.schedule, task.scheduled_for) == ({"a": 1}, "s", None)
    state = queue.schedules.get("s")
    assert (state.next_run_at, state.last_task_id) == (next_run, task.id)


def test_a_paused_schedule_fires_nothing_and_resumes_from_now(queue):
    schedule = build_hourly_schedule(missed_count=3, catch_up=True)
    queue.schedules.add(schedule)
    queue.schedules.pause("s")
    queue.schedules.add(schedule)
    assert queue.schedules.get("s").paused
    assert fire_schedules(queue) == []
    queue.schedules.resume("s")
    assert queue.schedules.get("s").next_run_at == schedule.start_at + 3 * HOUR


def test_schedules_are_isolated_by_exact_app_and_name(make_queue):
    queue, other_queue = make_queue(app="shop"), make_queue(app="Shop")
    queue.schedules.sync(
        [
            build_hourly_schedule("s"),
            build_hourly_schedule("S"),
            build_hourly_schedule("s ", missed_count=2),
        ],
        source="test",
    )
    assert other_queue.schedules.get("s") is None
    assert fire_schedules(other_queue) == other_queue.schedules.all() == []
    for action in ("pause", "resume", "trigger", "delete"):
        with pytest.raises(NotFound, match="no schedule 's'"):
            getattr(other_queue.schedules, action)("s")
    queue.schedules.pause("s")
    assert sorted(task.schedule for task in fire_schedules(queue)) == ["S", "s "]


def test_edits_in_a_handlers_transaction_roll_back_with_it(queue):
    def edit_then_fail(name, payload):
        current_task().connection.execute(sa.select(1))
        queue.schedules.add(build_hourly_schedule())
        queue.schedules.trigger("s")
        raise RuntimeError("after the edits")

    task_id = queue.add_task("t", max_retries=0)
    queue.process_pending_tasks(edit_then_fail)
    assert "after the edits" in queue.get_task(task_id).error
    assert queue.schedules.all() == queue.get_pending_tasks() == []


def test_payloads_that_exceed_one_statement_all_fire(queue):
    task = NewTask("t", {"text": "x" * 600_000})
    queue.schedules.sync([build_hourly_schedule(f"s{n}", task) for n in range(3)], source="test")
    assert [fired.payload for fired in fire_schedules(queue)] == [task.payload] * 3


def test_an_idle_check_is_one_query_on_the_index(queue, engine):
    start = datetime.now(UTC) + HOUR
    schedules = [Schedule(f"s{n}", f"@every {n}m", start_at=start) for n in range(1, 1001)]
    queue.schedules.sync(schedules, source="test")
    observed_queue, statements = TaskQueue(engine), []
    observed_queue.schedules.enqueue_due()
    sa.event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2:4]))
    assert get_runtime(observed_queue).scheduler.poll_once() > 0.5
    ((statement, parameters),) = statements
    explain = "EXPLAIN QUERY PLAN " if engine.name == "sqlite" else "EXPLAIN "
    with engine.connect() as connection:
        plan = str(connection.exec_driver_sql(explain + statement, parameters).all())
    assert "tasks_by_next_run" in plan
    assert not any(word in plan.lower() for word in ("sort", "temp b-tree")), plan


@pytest.mark.only("sqlite")
def test_poll_delay_is_shorter_during_catch_up(queue):
    assert 0.5 < get_runtime(queue).scheduler.poll_once() < 1
    queue.schedules.add(build_hourly_schedule(missed_count=3, catch_up=True))
    assert get_runtime(queue).scheduler.poll_once() < 0.1


def test_an_idle_check_imports_no_croniter(tmp_path):
    url = f"sqlite:///{tmp_path}/tasks.db"
    with TaskQueue(url) as queue:
        queue.install()
        queue.schedules.add(Schedule("s", "@yearly", start_at=datetime.now(UTC) + HOUR))
    script = f"""if True:
        import sys, taskqueue
        from taskqueue._runtime import get_runtime
        queue = taskqueue.TaskQueue({url!r})
        queue.add_task("t")
        assert "taskqueue.schedules" not in sys.modules
        queue.handler("t")(lambda payload: None)
        scheduler = get_runtime(queue).scheduler
        scheduler.sync_declarations(), scheduler.poll_once(), scheduler.find_due_schedules()
        assert "croniter" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_occurrence_with_truncated_timestamp_fires_once(queue):
    schedule = build_hourly_schedule(catch_up=True, allow_overlap=True)
    queue.schedules.add(schedule)
    truncated_run = schedule.start_at - timedelta(milliseconds=1)
    update = sa.update(get_runtime(queue).store.tables.schedules).values(next_run_at=truncated_run)
    get_runtime(queue).store.write(lambda executor: executor.execute(update))
    assert len(fire_schedules(queue)) == 1


def test_a_schedule_runs_a_function_with_typed_arguments(queue):
    class Report(pydantic.BaseModel):
        day: datetime | None = None
        title: str = "Sales"

    @queue.task
    def report(spec: Report):
        return spec.model_dump(exclude_unset=True)

    queue.schedules.add(
        build_hourly_schedule(task=report.task(Report(day=datetime(2030, 1, 1, tzinfo=UTC))))
    )
    assert queue.process_pending_tasks().completed == 1
    assert queue.admin.find()[0].result == {"day": "2030-01-01T00:00:00Z"}


def test_schedule_rejects_an_idempotency_key():
    with pytest.raises(InvalidSchedule, match="only the first run"):
        build_hourly_schedule(task=NewTask("job", idempotency_key="k"))
