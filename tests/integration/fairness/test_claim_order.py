"""Within a priority, claims take tasks round-robin by fairness key."""

import itertools
import random
from collections import Counter
from datetime import timedelta

import pytest
import sqlalchemy as sa

from taskqueue import ConcurrencyLimit, NewTask, RateLimit, current_task
from taskqueue._database.dialects import TransactionMode
from taskqueue._runtime import get_runtime
from taskqueue._store.claim import ClaimRequest, claim_tasks
from taskqueue._store.selection import Selection
from tests.support.queue_helpers import execute_sql

claim_tokens = itertools.count(1)


def add_backlogs(queue, counts, name="job", **options):
    queue.add_tasks(
        NewTask(name, {"key": key, "host": "crm"}, fairness_key=key, **options)
        for key, count in counts.items()
        for _ in range(count)
    )


def build_claim(queue, count, selection=None, **fields):
    token = next(claim_tokens)
    request = ClaimRequest(selection or Selection(), 1, "w", token, count, count, **fields)
    return lambda executor: claim_tasks(executor, get_runtime(queue).store, request)


def claim_ids(queue, count, selection=None):
    result = get_runtime(queue).store.write(build_claim(queue, count, selection))
    return [task.id for task in result.tasks]


def register_recorder(queue, keys, name="job", **options):
    @queue.handler(name=name, **options)
    def record_key(payload):
        keys.append(current_task().fairness_key)


def assert_round_robin(tasks):
    """Check priority order, FIFO within a key, and that no key runs twice while another waits."""
    priorities = [task.priority for task in tasks]
    assert priorities == sorted(priorities, reverse=True)
    for _, group in itertools.groupby(tasks, lambda task: task.priority):
        served_counts, last_ids, rounds = Counter(), {}, []
        for task in group:
            assert task.id > last_ids.get(task.fairness_key, 0)
            last_ids[task.fairness_key] = task.id
            served_counts[task.fairness_key] += 1
            rounds.append(served_counts[task.fairness_key])
        assert rounds == sorted(rounds)


@pytest.mark.parametrize(
    "selection",
    [Selection(), Selection(names=("a", "b", "other")), Selection(names=("a", "b"))],
    ids=["every route", "every name", "some routes"],
)
def test_claims_of_any_size_continue_one_rotation(queue, selection):
    generator = random.Random(1)
    keys = [None, *range(30)]
    queue.add_tasks(
        NewTask(
            generator.choice(["a", "b", "other"]),
            fairness_key=keys[int(len(keys) * generator.random() ** 3)],
            priority=generator.choice([0, 0, 0, 0, -(2**31), 2**31 - 1]),
        )
        for _ in range(400)
    )
    tasks = {
        task.id: task
        for task in queue.get_pending_tasks(None)
        if selection.serves_names({task.name})
    }
    claimed_ids = []
    for count in itertools.cycle([1, 3, 70, 1, 20, 2, 45]):
        if not (task_ids := claim_ids(queue, count, selection)):
            break
        assert len(task_ids) == min(count, len(tasks) - len(claimed_ids))
        claimed_ids += task_ids
    assert sorted(claimed_ids) == sorted(tasks)
    assert_round_robin([tasks[task_id] for task_id in claimed_ids])


def test_separate_short_runs_share_the_cursor(make_queue):
    keys = []
    add_backlogs(make_queue(), {"large": 20, None: 20, "small": 2})
    for _ in range(6):
        queue = make_queue()
        register_recorder(queue, keys)
        queue.process_pending_tasks(limit=1)
    assert set(keys[:3]) == {"large", None, "small"}
    assert keys[3:] == keys[:3]


def test_pending_tasks_are_listed_in_the_order_of_the_next_claims(queue):
    add_backlogs(queue, {"a": 5, "b": 1, None: 3, "c": 4})
    claim_ids(queue, 2)
    listed_ids = [task.id for task in queue.get_pending_tasks(7)]
    assert listed_ids == claim_ids(queue, 7)


def test_runners_of_other_names_do_not_move_the_cursor(queue):
    add_backlogs(queue, {"large": 10, "small": 1})
    add_backlogs(queue, {"large": 10}, "other")
    keys = set()
    for _ in range(2):
        claim_ids(queue, 1, Selection(names=("other",)))
        [task_id] = claim_ids(queue, 1, Selection(names=("job",)))
        keys.add(queue.get_task(task_id).fairness_key)
    assert keys == {"large", "small"}


def test_paused_type_is_skipped(queue):
    add_backlogs(queue, {"large": 10, "paused": 10}, type="video")
    add_backlogs(queue, {"large": 10, "small": 1})
    queue.admin.pause_type("video")
    tasks = [*map(queue.get_task, claim_ids(queue, 2))]
    assert {(task.type, task.fairness_key) for task in tasks} == {
        ("default", "large"),
        ("default", "small"),
    }


@pytest.mark.parametrize("source", ["scheduled", "plain SQL"])
def test_small_key_passes_a_backlog_that_needs_promotion(queue, engine, source):
    keys = []
    register_recorder(queue, keys)
    if source == "scheduled":
        add_backlogs(queue, {"large": 300, "small": 1}, scheduled_at=timedelta(seconds=-1))
    else:
        insert = sa.text("INSERT INTO tasks (name, fairness_key) VALUES ('job', :key)")
        with engine.begin() as connection:
            connection.execute(insert, [{"key": "large"}] * 300 + [{"key": "small"}])
    add_backlogs(queue, {"large": 1})
    queue.process_pending_tasks(limit=4)
    assert "small" in keys[:2]
    assert len(set(execute_sql(engine, "SELECT fairness_hash FROM tasks"))) == 2


@pytest.mark.parametrize("small_key", ["small", "tiny", None])
def test_key_keeps_its_turn_while_a_rate_limit_is_exhausted(queue, engine, small_key):
    limited_keys, unlimited_keys = [], []
    register_recorder(queue, limited_keys, limits=[RateLimit("crm", 1, period=3600)])
    register_recorder(queue, unlimited_keys, "unlimited")
    add_backlogs(queue, {"large": 20, small_key: 1})
    add_backlogs(queue, {"large": 20}, "unlimited")
    for _ in range(2):
        queue.process_pending_tasks(limit=4)
        execute_sql(engine, "DELETE FROM tasks_locks")  # The period has passed.
    assert Counter(limited_keys) == {"large": 1, small_key: 1}
    assert len(unlimited_keys) == 6


def test_limited_and_unlimited_handlers_alternate(queue):
    keys = []
    register_recorder(queue, keys, limits=[ConcurrencyLimit("crm", 2)])
    register_recorder(queue, keys, "unlimited")
    add_backlogs(queue, {"a": 10, "b": 10})
    add_backlogs(queue, {"c": 10}, "unlimited")
    for _ in range(9):
        queue.process_pending_tasks(limit=1)
    assert Counter(keys) == {"a": 3, "b": 3, "c": 3}


def test_waiters_of_a_keyed_limit_take_turns(queue, engine):
    keys = []
    register_recorder(queue, keys, limits=[ConcurrencyLimit("host", 1, key="host")])
    add_backlogs(queue, {"a": 10, "b": 10, None: 10})
    queue.admin.set_limit("host", 0, key="crm")
    queue.process_pending_tasks(limit=None)
    assert min(execute_sql(engine, "SELECT pending_group FROM tasks")) > 1
    queue.admin.reset_limit("host", key="crm")
    for _ in range(6):
        queue.process_pending_tasks(limit=1)
    assert Counter(keys) == {"a": 2, "b": 2, None: 2}
    queue.process_pending_tasks(limit=None)
    assert len(keys) == 30
    assert execute_sql(engine, "SELECT count(*) FROM tasks_locks") == [0]


@pytest.mark.parametrize("limit", [1, None])
def test_lock_key_keeps_its_order_across_fairness_keys(queue, limit):
    task_ids = []
    queue.handler(name="job")(lambda payload: task_ids.append(current_task().id))
    keys = ["a", "a", None, "c", "b", "a", None, "b", "c"]
    expected_ids = [queue.add_task("job", fairness_key=key, lock_key="k") for key in keys]
    expected_ids.insert(0, queue.add_task("job", fairness_key="c", lock_key="k", priority=1))
    while queue.process_pending_tasks(limit=limit).processed:
        pass
    assert task_ids == expected_ids


def test_idle_keys_leave_no_rows(queue, engine):
    register_recorder(queue, [])
    add_backlogs(queue, dict.fromkeys(range(50), 1))
    assert queue.process_pending_tasks(limit=None).completed == 50
    assert execute_sql(engine, "SELECT count(*) FROM tasks_cursors") == [1]


@pytest.mark.only("postgresql", "mysql", reason="SQLite has one writer")
def test_claims_are_serialized_unless_one_stalls(queue, engine_id):
    if engine_id == "generic":
        pytest.skip("the generic dialect cannot skip locked rows")
    store = get_runtime(queue).store
    add_backlogs(queue, {"a": 20, "b": 20})
    claim_ids(queue, 1)

    def claim_during_claim(executor):
        held_ids = {task.id for task in build_claim(queue, 10)(executor).tasks}
        waiting = store.write(build_claim(queue, 2))
        assert not waiting.tasks
        claim = build_claim(queue, 2, ignored_lock_task_id=waiting.contended_task_id)
        assert len({task.id for task in store.write(claim).tasks} - held_ids) == 2

    store.run(claim_during_claim, TransactionMode.BACKGROUND)
