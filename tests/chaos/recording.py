"""Writes the journal events of handler runs, inside a worker process."""

import asyncio
import os
import random
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from taskqueue import Retry, RunningTask, TaskInterrupted, current_task
from tests.chaos import journal

_MAX_KILL_DELAY_SECONDS = 0.005
_MAX_ERROR_LENGTH = 200  # An event must fit in one atomic write to the pipe.

write_event = journal.open_writer(os.environ["CHAOS_JOURNAL"], os.environ["CHAOS_WORKER"])


class IntentionalError(Exception):
    """A handler's own failure, as opposed to one that a fault caused."""


@contextmanager
def record_run(batch_tasks: Sequence[RunningTask] = ()) -> Iterator[dict[str, str]]:
    """Write the start and end events of a handler run. Yields the fields of the end events.

    This is not an `around` hook, because a hook would move async handlers off the event loop.
    """
    tasks, end_fields = batch_tasks or [current_task()], {}
    attempt = tasks[0]._attempt
    claim_token = attempt.task.claim_token
    try:
        for index, task in enumerate(tasks):
            write_event(
                "start",
                task.id,
                claim_token=claim_token,
                dispatched_at=attempt.started_at,
                is_follower=index > 0,
            )
        yield end_fields
    except BaseException as error:
        end_fields = _describe_exception(error)
        raise
    finally:
        for task in tasks:
            write_event("end", task.id, claim_token=claim_token, **end_fields)
    # Most tasks are these two. Their buffered outcomes are lost with the process in any case.
    if tasks[0].name not in ("noop", "async_sleep"):
        kill_process_if_requested(tasks[0].id)


def kill_process() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _describe_exception(error: BaseException) -> dict[str, str]:
    match error:
        case IntentionalError() | Retry():
            return {"outcome": "raised"}
        case TaskInterrupted() | asyncio.CancelledError() | KeyboardInterrupt():
            return {"outcome": "stopped"}
        case Exception():
            return {"outcome": "error", "error": repr(error)[:_MAX_ERROR_LENGTH]}
    return {"outcome": "suspended"}


def kill_process_if_requested(task_id: int) -> None:
    """Die before the outcome or checkpoint is written, or after a delay, during its commit."""
    try:
        os.unlink(os.environ["CHAOS_KILL_REQUEST"])
    except FileNotFoundError:
        return
    write_event("kill", task_id)
    if random.random() < 0.5:
        kill_process()
    threading.Timer(random.uniform(0, _MAX_KILL_DELAY_SECONDS), kill_process).start()
