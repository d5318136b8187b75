"""The application under test: the module that each worker loads."""

import asyncio
import faulthandler
import os
import signal
import time
from contextlib import suppress

from taskqueue import (
    ConcurrencyLimit,
    DatabaseUnavailable,
    Fail,
    NewTask,
    RateLimit,
    Retry,
    TaskInterrupted,
    TaskQueue,
    current_batch,
    current_task,
)
from tests.chaos.config import (
    FAILING_MAX_RETRIES,
    LIBRARY_CONCURRENCY,
    LIMITS,
    PAUSED_TYPE,
    POISON_MAX_RETRIES,
    STACK_DUMP_SIGNAL,
)
from tests.chaos.ledger import INSERT_ENTRY, build_entry_key
from tests.chaos.recording import (
    IntentionalError,
    kill_process,
    kill_process_if_requested,
    record_run,
    write_event,
)
from tests.support.servers import create_raw_engine

TIMEOUT_OPTIONS = {"timeout": 0.25, "max_retries": 1}
STUCK_SECONDS = 1.75  # Finite, because a library worker can't kill a handler.

faulthandler.register(STACK_DUMP_SIGNAL)

# `max_retries` is high enough that injected faults alone cannot make a task fail.
queue = TaskQueue(
    os.environ["CHAOS_URL"], lease=float(os.environ["CHAOS_LEASE"]), max_retries=100, backoff=[0.05]
)
engine = create_raw_engine(os.environ["CHAOS_URL"], pool_pre_ping=True)


def build_limit(handler_name):
    count, period, key = LIMITS[handler_name]
    if period:
        return RateLimit(handler_name, count, period, key=key)
    return ConcurrencyLimit(handler_name, count, key=key)


def register_handler(*handler_names, **options):
    """Register a blocking function under each name, with its limit, and record its runs."""

    def register(function):
        for name in handler_names:
            limits = [build_limit(name)] if name in LIMITS else None
            queue.handler(name, limits=limits, **options)(record_run()(function))
        return function

    return register


def write_entry(step_name=""):
    task = current_task()
    task.connection.execute(INSERT_ENTRY, {"entry": build_entry_key(task.id, step_name)})


def write_step_entry(step_name):
    write_entry(step_name)
    kill_process_if_requested(current_task().id)


async def sleep_async(payload):
    with record_run():
        await asyncio.sleep(payload["seconds"])


queue.handler("async_sleep")(sleep_async)
queue.handler("async_timeout", **TIMEOUT_OPTIONS)(sleep_async)


@register_handler("noop", "unique", "fair", "pausable", "expiring", "cancel_pending")
@register_handler("rate_limited", "keyed_rate_limited")
def do_nothing(payload):
    pass


@register_handler("locked", "slow_locked", "concurrency_limited", "keyed_concurrency_limited")
@register_handler("at_most_once", max_retries=0)
@register_handler("timeout", **TIMEOUT_OPTIONS)
def sleep_blocking(payload):
    time.sleep(payload["seconds"])


@register_handler("ledger_write", "tick", "dependent")
def write_ledger(payload):
    write_entry()


@register_handler("slow_ledger_write")
def sleep_and_write(payload):
    time.sleep(payload["seconds"])
    write_entry()


@register_handler("ledger_timeout", **TIMEOUT_OPTIONS)
def write_and_sleep(payload):
    write_entry()
    time.sleep(payload["seconds"])


@register_handler("stuck_timeout", **TIMEOUT_OPTIONS)
def ignore_interrupts(payload):
    """Outlast the stop timeout, so that a supervisor retires and then kills the process."""
    with suppress(TaskInterrupted):
        time.sleep(payload["seconds"])
    deadline = time.monotonic() + STUCK_SECONDS
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        with suppress(TaskInterrupted):
            time.sleep(remaining_seconds)


@register_handler("flaky")
def fail_first_attempt(payload):
    write_entry()
    if current_task().attempts == 1:
        raise Retry(after=0.05)


@register_handler("failing", max_retries=FAILING_MAX_RETRIES)
def fail_every_attempt(payload):
    write_entry()
    raise IntentionalError


@register_handler("expiring_retry")
def retry_after_expiry(payload):
    raise Retry(after=2 * payload["expires_after"])


@register_handler("chain")
def add_follow_up(payload):
    write_entry()
    queue.add_task("noop", {"key": build_entry_key(current_task().id)})


@register_handler("poison", max_retries=POISON_MAX_RETRIES)
def crash_process(payload):
    write_event("crash", current_task().id)
    kill_process()


@register_handler("cancel_running", "cancel_race")
def request_cancel(payload):
    write_event("cancel request", current_task().id)
    time.sleep(payload["seconds"])
    write_entry()


@register_handler("own_transaction")
def complete_in_own_transaction(payload):
    task = current_task()
    with engine.begin() as connection:
        connection.execute(INSERT_ENTRY, {"entry": build_entry_key(task.id)})
        task.mark_completed(connection)


@register_handler("parent")
def run_subtasks(payload):
    subtasks = [NewTask("ledger_write", {"key": key}) for key in payload["subtask_keys"]]
    current_task().run_subtasks("subtasks", subtasks)
    write_entry()


@register_handler("steps")
def run_steps(payload):
    task = current_task()

    def write_and_fail_once():
        write_step_entry("second")
        if task.attempts == 1:
            raise IntentionalError

    task.run_step("first", write_step_entry, "first")
    task.sleep("sleep", payload["seconds"])
    task.run_step("second", write_and_fail_once)
    write_entry()


@register_handler("signalled")
def wait_for_approval(payload):
    task = current_task()
    task.run_step("request", write_event, "signal request", task.id)
    task.run_step("write", write_step_entry, task.wait_for_signal("approval"))
    write_entry()


@queue.batch_handler("batch_write", max_size=10, limits=[build_limit("batch_write")])
def write_batch(payloads):
    batch = current_batch()
    behaviors = [payload.get("behavior") for payload in payloads]
    with record_run(batch.tasks) as end_fields:
        for task, behavior in zip(batch.tasks, behaviors, strict=True):
            if behavior == "batch_cancel":
                write_event("cancel request", task.id)
                time.sleep(0.02)
        entries = [{"entry": build_entry_key(task.id)} for task in batch.tasks]
        batch.connection.execute(INSERT_ENTRY, entries)
        if "batch_raise" in behaviors:
            raise IntentionalError
        if "batch_fail" in behaviors:
            end_fields["outcome"] = "raised"
        return [Fail("Intentional") if name == "batch_fail" else None for name in behaviors]


@queue.on_failure
def record_failure(task, error):
    time.sleep(0.01)  # A fault in this interval makes another worker repeat the call.
    write_event("failure hook", task.id)


def run_library_worker() -> None:
    was_interrupted = False

    def raise_interrupt(*_) -> None:
        # Python discards an exception that is raised in a finalizer. `process_pending_tasks` raises
        # it again, but the rest of this loop needs the flag.
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGINT, raise_interrupt)
        write_event("loaded", os.getppid())  # Until now, SIGINT may be ignored by inheritance.
        while not was_interrupted:
            with suppress(DatabaseUnavailable):
                queue.schedules.enqueue_due()
                queue.process_pending_tasks(
                    limit=None, only_type=["default", PAUSED_TYPE], concurrency=LIBRARY_CONCURRENCY
                )
            time.sleep(0.1)


@queue.on_worker_start
def report_loaded():
    write_event("loaded", os.getppid())
