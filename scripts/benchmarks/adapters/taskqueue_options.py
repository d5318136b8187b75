"""taskqueue with one combination of task options, which BENCH_HANDLER selects."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from scripts.benchmarks.adapters import HANDLER_NAME, Payload, record_run
from scripts.benchmarks.adapters.taskqueue_default import INSERT, noop, queue, write
from scripts.benchmarks.adapters.variants import (
    HANDLER_OPTIONS,
    add_root_task,
    build_task_options,
    run_durable_steps,
)
from scripts.benchmarks.limit_counts import CONCURRENCY_LIMIT
from taskqueue import NewTask, RateLimit, current_batch

SMALL_TASK_COUNT = 20_000  # Enough tasks for the claim batches to reach their maximum size.
_INSERT_ARRAY = sa.text(
    "INSERT INTO written (n) SELECT CAST(value AS integer) FROM json_array_elements_text(:numbers)"
)
_TEXTS = {"10 KB": "x" * 10_000, "1 MB": "x" * 1_000_000}


@dataclass
class TypedPayload:
    n: int
    text: str


def handle_typed(payload: TypedPayload):
    record_run(payload.n)


def return_result(payload):
    record_run(payload["n"])
    return {"seen": payload["n"]}


def fail_odd_tasks(payload):
    record_run(payload["n"])
    if payload["n"] % 2:
        raise RuntimeError("Intentional failure of an odd-numbered task.")


async def handle_async(payload):
    record_run(payload["n"])


def handle_arguments(n: int, text: str):
    record_run(n)


def write_batch(payloads):
    for payload in payloads:
        record_run(payload["n"])
    connection, numbers = current_batch().connection, [payload["n"] for payload in payloads]
    if connection.dialect.name == "postgresql":  # psycopg would execute a statement for each row.
        connection.execute(_INSERT_ARRAY, {"numbers": json.dumps(numbers)})
    else:
        connection.execute(INSERT, [{"n": number} for number in numbers])


_HANDLERS = {
    "typed payload": handle_typed,
    "task function": handle_arguments,
    "result": return_result,
    "half failing": fail_odd_tasks,
    "async handler": handle_async,
    "connection": write,
    "batch handler": write_batch,
    "steps": run_durable_steps,
}
_DECORATOR_NAMES = {"task function": "task", "batch handler": "batch_handler"}
# One start exhausts each of these for the rest of the trial.
_EXHAUSTED_LIMITS = {
    "waiting, no key": RateLimit("exhausted", 1, period=86_400),
    "waiting, one key": RateLimit("exhausted", 1, period=86_400, key="tenant"),
}

_decorator = getattr(queue, _DECORATOR_NAMES.get(HANDLER_NAME, "handler"))
_handler = _decorator("configured", **HANDLER_OPTIONS)(_HANDLERS.get(HANDLER_NAME, noop))

if HANDLER_NAME in _EXHAUSTED_LIMITS:

    @queue.handler(limits=[_EXHAUSTED_LIMITS[HANDLER_NAME]])
    def waiting(payload):
        """A task of the waiting backlog, which the run counter ignores."""


def install() -> None:
    queue.install()
    add_root_task(queue)


def add_batches(batches: Iterable[Iterable[Payload]]) -> None:
    for batch in batches:
        queue.add_tasks(map(build_task, batch))


def run_worker() -> None:
    """Run the tasks in this process, with a slot for each permit of the concurrency limit."""
    queue.process_pending_tasks(limit=None, concurrency=CONCURRENCY_LIMIT)


def build_task(payload: Payload) -> NewTask:
    number = payload["n"]
    size = HANDLER_NAME
    if HANDLER_NAME == "1 MB after small ones" and number >= SMALL_TASK_COUNT:
        size = "1 MB"
    if size in _TEXTS:
        payload = payload | {"text": _TEXTS[size]}
    if HANDLER_NAME == "task function":
        return _handler.task(**payload)
    return NewTask("configured", payload, **build_task_options(number))
