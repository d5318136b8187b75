"""Applies seeded random operations to the queue and to an in-memory model, and compares them."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from taskqueue import NewTask, Summary, current_task
from tests.support.queue_helpers import HOUR

PAST = datetime(2001, 1, 1, tzinfo=UTC)
FUTURE = datetime(2999, 1, 1, tzinfo=UTC)


@dataclass
class Entry:
    task: NewTask
    unique_key: str | None
    priority: int
    scheduled_at: datetime
    status: str = "pending"
    attempts: int = 0

    @property
    def serial(self):
        return self.task.payload["serial"]

    def mark_completed(self):
        self.attempts, self.unique_key = self.attempts + 1, None
        options = self.task.options
        is_deleted = options["delete_on_success"] and "idempotency_key" not in options
        self.status = "deleted" if is_deleted else "completed"
        return "completed"

    def mark_failed(self):
        self.attempts, self.unique_key, self.scheduled_at = self.attempts + 1, None, FUTURE
        if self.attempts <= self.task.options["max_retries"]:
            return "retried"
        self.status = "failed"
        return "failed"


def is_expired(task):
    return task.expires_at == -HOUR


class Model:
    def __init__(self):
        self.entries = []

    def get_pending(self):
        return [entry for entry in self.entries if entry.status == "pending"]

    def add_task(self, task):
        """Return the entry that holds the task, and whether that entry is new."""
        options = task.options
        unique_key, idempotency_key = options.get("unique_key"), options.get("idempotency_key")
        for entry in (entry for entry in self.entries if entry.task.name == task.name):
            if idempotency_key and entry.task.options.get("idempotency_key") == idempotency_key:
                return entry, False
            if unique_key and entry.unique_key == unique_key and not is_expired(entry.task):
                if not is_expired(task):
                    entry.priority = max(entry.priority, options["priority"])
                    entry.scheduled_at = min(entry.scheduled_at, task.scheduled_at)
                    if options.get("on_duplicate") == "replace":
                        entry.task, entry.scheduled_at = task, task.scheduled_at
                return entry, False
        self.entries.append(Entry(task, unique_key, options["priority"], task.scheduled_at))
        return self.entries[-1], True

    def expire_tasks(self):
        expired = [entry for entry in self.get_pending() if is_expired(entry.task)]
        for entry in expired:
            entry.status = "expired"
        return len(expired)

    def get_due(self, limit, types):
        due = [
            entry
            for entry in self.get_pending()
            if entry.scheduled_at < FUTURE and entry.task.options["type"] in types
        ]
        return sorted(due, key=lambda entry: (-entry.priority, entry.scheduled_at))[:limit]


def build_random_task(rng, serial):
    key = rng.choice("xyz")
    key_options = [
        {},
        {"unique_key": key},
        {"unique_key": key, "on_duplicate": "replace"},
        {"idempotency_key": str(rng.randrange(8))},
    ]
    return NewTask(
        rng.choice(["first", "second"]),
        {"serial": serial, "fails": rng.random() < 0.3},
        rng.choice([FUTURE, *(PAST + n * HOUR for n in range(4))]),
        rng.choice([None, None, None, 9 * HOUR, -HOUR]),
        type=rng.choice("abc"),
        priority=rng.randint(-1, 1),
        max_retries=rng.randint(0, 2),
        delete_on_success=rng.random() < 0.2,
        **rng.choice(key_options),
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_operations_agree_with_the_model(make_queue, seed):
    rng, serials = random.Random(seed), itertools.count()
    apps = [(make_queue(app=app, backoff=HOUR), Model()) for app in ("shop", "blog")]

    def add_one(queue, model):
        task = build_random_task(rng, next(serials))
        times = task.scheduled_at, task.expires_at
        task_id = queue.add_task(task.name, task.payload, *times, **task.options)
        entry, _ = model.add_task(task)
        assert queue.get_task(task_id).payload["serial"] == entry.serial

    def add_many(queue, model):
        tasks = [build_random_task(rng, next(serials)) for _ in range(rng.randint(0, 8))]
        assert queue.add_tasks(tasks) == sum(is_new for _, is_new in map(model.add_task, tasks))

    def read_due(queue, model):
        limit, types = rng.randint(1, 9), rng.choice([None, ["a"], ["b", "c"]])
        model.expire_tasks()
        expected = [entry.task.payload for entry in model.get_due(limit, types or "abc")]
        assert [task.payload for task in queue.get_pending_tasks(limit, types)] == expected

    def process_due(queue, model):
        limit, types, runs = rng.choice([None, 1, 4]), rng.choice([None, ["a"], ["b", "c"]]), []

        def record_run(name, payload):
            runs.append((payload["serial"], current_task().attempts))
            assert not payload["fails"]

        summary = queue.process_pending_tasks(record_run, limit, types)
        expired, due = model.expire_tasks(), model.get_due(limit, types or "abc")
        counts = Counter(
            entry.mark_failed() if entry.task.payload["fails"] else entry.mark_completed()
            for entry in due
        )
        assert runs == [(entry.serial, entry.attempts) for entry in due]
        assert summary == Summary(**counts, expired=expired, processed=len(due))

    def mark_manually(queue, model):
        ids = {task.payload["serial"]: task.id for task in queue.admin.find(limit=10_000)}
        for entry in rng.sample(model.entries, min(2, len(model.entries))):
            mark_task, mark_entry = rng.choice(
                [
                    (queue.mark_completed, entry.mark_completed),
                    (queue.mark_failed, entry.mark_failed),
                ]
            )
            assert mark_task(ids.get(entry.serial, 0)) == (entry.status == "pending")
            if entry.status == "pending":
                mark_entry()

    operations = [add_one, add_one, add_many, read_due, process_due, mark_manually]
    for _ in range(100):
        rng.choice(operations)(*rng.choice(apps))

    for queue, model in apps:
        tasks = reversed(queue.admin.find(limit=10_000))
        assert [
            (task.payload["serial"], task.status, task.attempts, task.priority) for task in tasks
        ] == [
            (entry.serial, entry.status, entry.attempts, entry.priority)
            for entry in model.entries
            if entry.status != "deleted"
        ]
