import dataclasses
import json
import tracemalloc
from datetime import UTC, datetime, timedelta, timezone
from functools import reduce

import pytest

from taskqueue import InvalidTask, NewTask
from tests.support.queue_helpers import HOUR, drain, execute_sql, get_task_names, succeed

PAYLOADS = [
    {"z": 1, "a": 2, "m": {"y": [], "b": {}}},
    {"nul": "a\0b", "\0": "key", "emoji": "🎉", "quotes": "'\"\\ %s %(x)s :y ? \\u0000"},
    {"big": 2**64 + 1, "small": -(2**70), "floats": [0.1, 1.0, 1e300, 5e-324, -0.0]},
    {"text": "é" * 500_000},
    {"flags": [True, False, None], "tuple": (1, 2), 7: "integer key"},
    reduce(lambda inner, _: {"a": inner}, range(99), {}),
]


def test_a_new_task_has_the_documented_defaults(queue):
    task = queue.get_task(queue.add_task("welcome"))

    fields = dataclasses.asdict(task)
    for name in ("scheduled_at", "created_at"):
        assert abs(fields.pop(name) - datetime.now(UTC)) < timedelta(minutes=1)
        assert getattr(task, name).utcoffset() == timedelta(0)
    null_fields = "error result progress unique_key idempotency_key lock_key schedule scheduled_for"
    assert fields == {
        **dict.fromkeys(
            [*null_fields.split(), "fairness_key", "expires_at", "started_at", "finished_at"]
        ),
        "id": task.id,
        "app": "default",
        "name": "welcome",
        "type": "default",
        "payload": {},
        "metadata": {},
        "status": "pending",
        "priority": 0,
        "attempts": 0,
    }
    with pytest.raises(dataclasses.FrozenInstanceError):
        task.status = "completed"


def test_payloads_round_trip_like_json_module(queue):
    ids = [queue.add_task("single", payload) for payload in PAYLOADS]
    assert queue.add_tasks(NewTask("bulk", payload) for payload in PAYLOADS) == len(PAYLOADS)
    expected = [json.dumps(payload) for payload in PAYLOADS]

    assert [json.dumps(queue.get_task(task_id).payload) for task_id in ids] == expected
    assert [json.dumps(task.payload) for task in queue.get_pending_tasks(100)] == expected * 2
    received = []
    queue.process_pending_tasks(lambda _, payload: received.append(json.dumps(payload)), limit=None)
    assert received == expected * 2


def test_values_at_the_limits_are_kept(queue):
    label, key = "🎉" * 190, "k" * 100_000
    payload = {"a": '"' * (2 * 1024 * 1024 - 4)}  # 4 MiB of JSON, which each layer escapes again.
    options = {"type": label, "unique_key": key, "lock_key": key, "priority": -(2**31)}
    queue.add_task(label, payload, **options)
    queue.add_tasks([NewTask(label, payload, **options | {"unique_key": key + "2"})])

    first, second = queue.get_pending_tasks(only_type=label)
    assert (first.unique_key, second.unique_key) == (key, key + "2")
    for task in (first, second):
        assert (task.name, task.lock_key, task.priority) == (label, key, -(2**31))
        assert task.payload == payload
    assert drain(queue) == [label, label]


def test_type_precedence_is_task_then_handler_then_payload(queue):
    queue.handler("typed", type="of handler", priority=3)(lambda payload: None)
    tasks = [
        NewTask("typed", {"type": "of payload"}, type="own", priority=0),
        NewTask("typed", {"type": "of payload"}),
        NewTask("plain", {"type": "of payload"}),
        NewTask("plain", {"type": 7}),
    ]
    added = [
        queue.get_task(queue.add_task(task.name, task.payload, **task.options)) for task in tasks
    ]
    queue.add_tasks(tasks)

    expected = [("own", 0), ("of handler", 3), ("of payload", 0), ("default", 0)]
    assert [(task.type, task.priority) for task in added] == expected
    pending_tasks = sorted(queue.get_pending_tasks(), key=lambda task: task.id)
    assert [(task.type, task.priority) for task in pending_tasks] == expected * 2


def test_times_keep_their_instant_to_the_microsecond(queue, engine):
    scheduled_at = datetime(2041, 3, 4, 5, 6, 7, 123400, timezone(timedelta(hours=5, minutes=45)))
    queue.add_task("single", None, scheduled_at, scheduled_at + HOUR)
    queue.add_tasks([NewTask("bulk", None, scheduled_at, scheduled_at + HOUR), NewTask("now")])

    single, bulk, now = map(queue.get_task, execute_sql(engine, "SELECT id FROM tasks ORDER BY id"))
    for task in (single, bulk):
        assert (task.scheduled_at, task.expires_at) == (scheduled_at, scheduled_at + HOUR)
    assert now.expires_at is None
    assert drain(queue) == ["now"]


def test_minimum_and_maximum_datetimes_are_accepted(queue):
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    queue.add_task("always", None, first, last)
    queue.add_task("never", None, last)
    queue.add_tasks([NewTask("always", None, first, last), NewTask("never", None, last)])
    assert drain(queue) == ["always", "always"]


def test_ids_are_never_reused(queue, engine):
    first = queue.add_task("a", delete_on_success=True)
    queue.process_pending_tasks(succeed)
    assert get_task_names(engine) == []
    assert queue.add_task("b") > first


def test_a_bulk_add_keeps_its_order_across_chunks(queue):
    assert queue.add_tasks(NewTask(str(n)) for n in range(5200)) == 5200
    assert queue.add_tasks([]) == 0
    assert drain(queue) == [str(n) for n in range(5200)]


def test_invalid_task_in_bulk_add_is_reported_by_index_and_nothing_is_added(queue, engine):
    def generate_tasks(build_last_task):
        yield from (NewTask("good") for _ in range(5100))
        yield build_last_task()

    for build_last_task in (
        lambda: NewTask("bad", {"x": float("nan")}),
        lambda: NewTask("bad", {"x": "x" * 2**22}),
        lambda: NewTask("bad", None, datetime(2030, 1, 1)),
        lambda: {"name": "bad"},
    ):
        with pytest.raises(InvalidTask, match="index 5100"):
            queue.add_tasks(generate_tasks(build_last_task))
    with pytest.raises(ZeroDivisionError):
        queue.add_tasks(generate_tasks(lambda: 1 / 0))
    assert get_task_names(engine) == []


def test_bulk_add_iterator_can_read_the_queue(queue):
    task_id = queue.add_task("seed")
    assert queue.add_tasks(NewTask(queue.get_task(task_id).name) for _ in range(3)) == 3


@pytest.mark.only("sqlite")
def test_bulk_add_uses_bounded_memory(queue):
    count, size = 1000, 100_000
    tracemalloc.start()
    try:
        assert queue.add_tasks(NewTask("a", {"text": "x" * size}) for _ in range(count)) == count
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < count * size / 3


def test_special_characters_round_trip_through_bulk_statements(queue):
    texts = ["a\nb\t\x01\x7f", "\\n\\", '\\"{,}', "NULL", "null", " 😀 ", "\\u0041", "%s :x $1"]
    queue.add_tasks(NewTask(text, {"text": text}, type=text, lock_key=text) for text in texts)
    queue.process_pending_tasks(lambda name, payload: payload["text"], limit=None)
    stored = [
        (task.name, task.type, task.lock_key, task.payload["text"], task.result)
        for task in queue.admin.find()
    ]
    assert stored[::-1] == [(text,) * 5 for text in texts]
