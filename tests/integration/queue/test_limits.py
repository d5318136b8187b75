"""Each documented limit accepts its maximum, and quickly rejects any larger value."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Any, NamedTuple

import pytest
from click.testing import CliRunner

from taskqueue import (
    InvalidSchedule,
    InvalidSetting,
    InvalidTask,
    NewTask,
    Schedule,
    TaskFilter,
    TaskQueue,
    current_task,
)
from taskqueue._cli import cli
from tests.fuzz.resource_limits import limit_resources

KIB, MIB = 2**10, 2**20
CENTURY = timedelta(days=36_525)
SECOND = timedelta(seconds=1)
HUGE_SIZE = 50_000_000
NOW = datetime(2030, 1, 1, tzinfo=UTC)


def build_payload_of_size(size, character="x"):
    """Return a payload whose JSON has exactly `size` bytes."""
    count, remainder = divmod(size - len('{"a":""}'), len(character.encode()))
    return {"a": character * count + "x" * remainder}


def build_nested_payload(depth):
    return reduce(lambda inner, _: {"a": inner}, range(depth - 1), {})


def build_circular_payload():
    payload = {}
    payload["a"] = payload
    return payload


def add_task(queue, *arguments, **options):
    return queue.add_task("task", *arguments, **options)


def run_handler(queue, function, **options):
    """Run one task with `function` as its handler, and return the stored task."""
    queue.handler("task", **options)(function)
    task_id = add_task(queue)
    assert queue.process_pending_tasks().processed == 1
    return queue.get_task(task_id)


@pytest.fixture
def sqlite_queue(tmp_path):
    """A queue for the limits that do not depend on the database."""
    with TaskQueue(f"sqlite:///{tmp_path}/tasks.db") as queue:
        queue.install()
        yield queue


@pytest.fixture(autouse=True)
def _silence_logging(caplog):
    caplog.set_level(logging.CRITICAL, "taskqueue")


class Limit(NamedTuple):
    error_type: type[Exception]
    apply_value: Callable[[TaskQueue, Any], object]
    max_valid: object
    invalid_values: list[object]  # One slightly beyond the limit, and one far beyond it.


LIMITS = {
    "payload bytes": Limit(
        InvalidTask,
        lambda queue, size: add_task(queue, build_payload_of_size(size)),
        4 * MIB,
        [4 * MIB + 1, HUGE_SIZE],
    ),
    "payload in bulk": Limit(
        InvalidTask,
        lambda queue, size: queue.add_tasks(
            [NewTask("task"), NewTask("task", build_payload_of_size(size, "🐍"))]
        ),
        4 * MIB,
        [4 * MIB + 1, HUGE_SIZE],
    ),
    "payload items": Limit(
        InvalidTask,
        lambda queue, size: add_task(queue, {"a": [0] * size}),
        2 * MIB - 4,
        [2 * MIB, 10**7],
    ),
    "payload depth": Limit(
        InvalidTask,
        lambda queue, size: add_task(queue, build_nested_payload(size)),
        100,
        [101, 100_000],
    ),
    "name": Limit(
        InvalidTask, lambda queue, size: queue.add_task("x" * size), 190, [191, HUGE_SIZE]
    ),
    "type": Limit(
        InvalidTask, lambda queue, size: add_task(queue, type="x" * size), 190, [191, HUGE_SIZE]
    ),
    "payload's type": Limit(
        InvalidTask,
        lambda queue, size: add_task(queue, {"type": "x" * size}),
        190,
        [191, HUGE_SIZE],
    ),
    "priority": Limit(
        InvalidTask,
        lambda queue, size: add_task(queue, priority=size),
        2**31 - 1,
        [2**31, 10**5000],
    ),
    "low priority": Limit(
        InvalidTask,
        lambda queue, size: add_task(queue, priority=-size),
        2**31,
        [2**31 + 1, 10**5000],
    ),
    "max_retries": Limit(
        InvalidTask,
        lambda queue, size: add_task(queue, max_retries=size),
        2**31 - 1,
        [2**31, 10**5000],
    ),
    "backoff's delays": Limit(
        InvalidTask, lambda queue, size: add_task(queue, backoff=[1] * size), 1000, [1001, 10**7]
    ),
    "delay": Limit(
        InvalidTask,
        lambda queue, duration: add_task(queue, None, duration),
        CENTURY,
        [CENTURY + SECOND, timedelta.max],
    ),
    "expiry": Limit(
        InvalidTask,
        lambda queue, duration: add_task(queue, expires_at=duration),
        -CENTURY,
        [-CENTURY - SECOND, timedelta.min],
    ),
    "timeout": Limit(
        InvalidTask,
        lambda queue, duration: add_task(queue, timeout=duration),
        CENTURY,
        [CENTURY + SECOND, 10**5000],
    ),
    "app": Limit(
        InvalidSetting, lambda queue, size: TaskQueue(app="x" * size), 190, [191, HUGE_SIZE]
    ),
    "table": Limit(
        InvalidSetting, lambda queue, size: TaskQueue(table="x" * size), 40, [41, HUGE_SIZE]
    ),
    "schema": Limit(
        InvalidSetting, lambda queue, size: TaskQueue(schema="x" * size), 63, [64, HUGE_SIZE]
    ),
    "short lease": Limit(
        InvalidSetting, lambda queue, duration: TaskQueue(lease=duration), 0.1, [0.099, -1e300]
    ),
    "long lease": Limit(
        InvalidSetting,
        lambda queue, duration: TaskQueue(lease=duration),
        CENTURY,
        [CENTURY * 2, 1e300],
    ),
    "concurrency": Limit(
        InvalidSetting,
        lambda queue, size: queue.process_pending_tasks(concurrency=size),
        2000,
        [2001, 10**5000],
    ),
    "filter's text": Limit(
        InvalidSetting,
        lambda queue, size: queue.admin.find(TaskFilter(text="%" * size)),
        190,
        [191, HUGE_SIZE],
    ),
    "buckets": Limit(
        InvalidSetting, lambda queue, size: queue.admin.activity(buckets=size), 1000, [1001, 10**9]
    ),
    "schedule's name": Limit(
        InvalidSchedule, lambda queue, size: Schedule("x" * size, "@daily"), 190, [191, HUGE_SIZE]
    ),
    "cron": Limit(
        InvalidSchedule,
        lambda queue, size: Schedule("s", "1," * (size // 2 - 5) + "10 * * * *"),
        1000,
        [1002, HUGE_SIZE],
    ),
    "next runs": Limit(
        InvalidSchedule,
        lambda queue, size: Schedule("s", "@every 1m").next_runs(NOW, size),
        10_000,
        [10_001, 10**9],
    ),
}


@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS.keys())
def test_limit_accepts_maximum_and_rejects_larger_values(sqlite_queue, limit):
    for value in limit.invalid_values:
        with limit_resources(seconds=5, megabytes=400), pytest.raises(limit.error_type) as raised:
            limit.apply_value(sqlite_queue, value)
        assert len(str(raised.value)) < 1000
    assert sqlite_queue.admin.find() == []
    with limit_resources(seconds=10, megabytes=400):
        limit.apply_value(sqlite_queue, limit.max_valid)


def test_a_circular_payload_is_rejected(sqlite_queue):
    with limit_resources(seconds=5, megabytes=100), pytest.raises(InvalidTask):
        add_task(sqlite_queue, build_circular_payload())


def test_database_stores_task_at_every_limit(make_queue):
    label, key = "🐍" * 190, "🐍" * (MIB // 4)
    queue = make_queue(table="t" * 40, app=label)
    queue.handler(label)(lambda payload: payload)
    options = {"type": label, "expires_at": CENTURY, "timeout": CENTURY, "backoff": [1] * 1000}
    # Drivers double each quote, so this payload comes closest to a server's packet limit.
    payloads = [
        build_payload_of_size(4 * MIB, "'"),
        build_payload_of_size(4 * MIB, "🐍"),
        build_nested_payload(100),
    ]
    with limit_resources(seconds=30, megabytes=600):
        queue.add_task(label, payloads[0], priority=2**31 - 1, unique_key=key, lock_key=key)
        queue.add_tasks(
            NewTask(label, payload, priority=-(2**31), **options) for payload in payloads[1:]
        )
        assert queue.process_pending_tasks().completed == 3
        tasks = queue.admin.find()[::-1]
    assert [task.payload for task in tasks] == payloads
    assert [task.result for task in tasks] == payloads
    assert {(task.app, task.name) for task in tasks} == {(label, label)}
    assert (tasks[0].unique_key, tasks[0].lock_key, tasks[1].type) == (key, key, label)


def test_long_keys_that_differ_in_the_middle_are_distinct(queue):
    padding = "x" * 10 * MIB
    with limit_resources(seconds=20, megabytes=400):
        first, second, again = (
            add_task(queue, unique_key=f"{padding}{middle}{padding}") for middle in (1, 2, 1)
        )
    assert first == again != second
    assert len(queue.get_task(first).unique_key) <= MIB


@pytest.mark.parametrize(
    "result",
    [
        lambda: build_payload_of_size(4 * MIB + 1),
        lambda: build_payload_of_size(HUGE_SIZE),
        lambda: build_nested_payload(101),
        build_circular_payload,
    ],
    ids=["just over", "far over", "too deep", "circular"],
)
def test_a_result_past_the_limit_is_dropped_with_a_warning(sqlite_queue, caplog, result):
    caplog.set_level(logging.WARNING, "taskqueue")
    with limit_resources(seconds=10, megabytes=400):
        task = run_handler(sqlite_queue, lambda payload: result())
    assert (task.status, task.result) == ("completed", None)
    assert "result" in caplog.text


@pytest.mark.parametrize("size", [64 * KIB, 64 * KIB + 1, 20 * MIB])
def test_error_text_is_truncated_to_64_kib_keeping_both_ends(queue, size):
    message = "start" + "x" * (size - len("ValueError: startend")) + "end"

    def fail(payload):
        raise ValueError(message)

    with limit_resources(seconds=10, megabytes=400):
        task = run_handler(queue, fail, max_retries=0)
    assert (task.error == f"ValueError: {message}") == (size == 64 * KIB)
    (attempt,) = queue.admin.history(task.id)
    for text in (task.error, attempt.traceback):
        assert 63 * KIB < len(text) <= 64 * KIB
        assert "ValueError: start" in text and text.rstrip().endswith("end")


@pytest.mark.parametrize(("count", "expected_count"), [(1000, 1000), (50_000, 1001)])
def test_log_is_limited_to_1000_lines_of_2_kib(sqlite_queue, count, expected_count):
    def write_log_lines(payload):
        task = current_task()
        for line in ["x" * 2 * KIB, "x" * HUGE_SIZE, *map(str, range(count - 2))]:
            task.log(line)

    with limit_resources(seconds=10, megabytes=400):
        task = run_handler(sqlite_queue, write_log_lines)
    (attempt,) = sqlite_queue.admin.history(task.id)
    full_line, truncated_line, *_, last = lines = [line.message for line in attempt.logs]
    assert len(lines) == expected_count
    assert full_line == "x" * 2 * KIB
    assert len(truncated_line) <= 2 * KIB
    assert ("not kept" in last) == (count > 1000)


@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
def test_an_imported_row_has_the_limit_of_a_payload(sqlite_queue, tmp_path, file_format):
    def import_row(size):
        cell = build_payload_of_size(size)["a"]
        path = tmp_path / f"rows.{file_format}"
        path.write_text(f"a\n{cell}\n" if file_format == "csv" else f'{{"a":"{cell}"}}\n')
        command = ["import", str(path), "--name", "task", "--url", f"sqlite:///{tmp_path}/tasks.db"]
        with limit_resources(seconds=10, megabytes=200):
            return CliRunner().invoke(cli, command)

    for size in (4 * MIB + 1, HUGE_SIZE):
        result = import_row(size)
        assert result.exit_code != 0 and "4 MiB" in result.output
    assert import_row(4 * MIB - 1).exit_code == 0
    assert len(sqlite_queue.admin.find()) == 1
