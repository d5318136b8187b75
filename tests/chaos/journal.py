"""A log of handler events, stored outside the database so that rollbacks do not affect it.

Events go through a named pipe: a short write is atomic, and survives SIGKILL and a full disk.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, Literal

import msgspec

EventType = Literal[
    "loaded",
    "start",
    "end",
    "crash",  # A poison task is about to kill its process.
    "kill",  # A fault is about to kill the process, after the return of a handler or a step.
    "failure hook",
    "cancel request",  # The handler asks the operator to cancel its task.
    "signal request",
]
RunOutcome = Literal[
    "returned",
    "raised",  # The handler failed its attempt intentionally.
    "error",  # Any other exception, such as that of a broken connection.
    "suspended",
    "stopped",  # By a timeout, a cancel, a lost claim or a shutdown.
]


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    event_type: EventType
    timestamp: float  # From the monotonic clock, which all processes share.
    worker: str
    pid: int
    subject_id: int  # The task id, or the parent pid for a "loaded" event.
    claim_token: int = 0
    # For "start": the time just before the worker counted the start against its rate limits.
    dispatched_at: float | None = None
    is_follower: bool = False  # For "start": the task is in a batch, and is not its first.
    outcome: RunOutcome = "returned"  # For "end".
    error: str | None = None  # For the outcome "error".


def open_writer(path: str, worker: str) -> Callable[..., None]:
    pipe = os.open(path, os.O_WRONLY)

    def write_event(event_type: EventType, subject_id: int, **fields: Any) -> None:
        event = Event(event_type, monotonic(), worker, os.getpid(), subject_id, **fields)
        os.write(pipe, msgspec.json.encode(event) + b"\n")

    return write_event


@contextmanager
def receive_events(path: Path, handle_event: Callable[[Event], None]) -> Iterator[None]:
    os.mkfifo(path)
    # O_RDWR prevents end-of-file while no worker has the pipe open.
    pipe = os.open(path, os.O_RDWR)
    decode = msgspec.json.Decoder(Event).decode

    def read_events() -> None:
        with open(pipe, "rb") as lines:
            for line in iter(lines.readline, b"\n"):
                handle_event(decode(line))

    reader_thread = threading.Thread(target=read_events, name="chaos-journal", daemon=True)
    reader_thread.start()
    try:
        yield
    finally:
        os.write(pipe, b"\n")
        reader_thread.join()
