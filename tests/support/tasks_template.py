"""The template of a `Project`'s tasks module. Its handlers append their events to a file.

A gate is a file name: a handler blocks until the test creates that file.
"""

import asyncio
import ctypes
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import sqlalchemy as sa

from taskqueue import TaskInterrupted, TaskQueue, current_task

HERE = Path(__file__).parent
MAX_WAIT_SECONDS = 100  # Bounds the lifetime of a process that a failed test leaves running.

queue = TaskQueue(**json.loads((HERE / "settings.json").read_text()))


def record_event(event, **details):
    with open(HERE / "events", "a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


def is_gate_closed(gate, started_at):
    return gate and not (HERE / gate).exists() and time.monotonic() < started_at + MAX_WAIT_SECONDS


def wait_for_gate(gate, wait_mode="sleep"):
    """Block until the file `gate` exists. `wait_mode` is "sleep", "c_call" or "loop" (busy)."""
    started_at = time.monotonic()
    while is_gate_closed(gate, started_at):
        if wait_mode == "sleep":
            time.sleep(0.02)
        elif wait_mode == "c_call":  # PyDLL holds the GIL for the whole call.
            loop = f"for _ in $(seq 500); do [ -e '{HERE / gate}' ] && break; sleep 0.2; done"
            ctypes.PyDLL(None).system(loop.encode())


@queue.handler
def job(payload):
    """Perform the steps that the payload's keys enable, in the order below."""
    task = current_task()
    if payload.get("write"):
        task.connection.execute(sa.text("INSERT INTO ledger VALUES (:id)"), {"id": task.id})
    for detached in payload.get("spawn", ()):
        child = subprocess.Popen(["sleep", str(MAX_WAIT_SECONDS)], start_new_session=detached)
        record_event("spawned", pid=child.pid)
    record_event("start", id=task.id, attempt=task.attempts)
    try:
        wait_for_gate(payload.get("gate"), payload.get("wait_mode", "sleep"))
        time.sleep(payload.get("seconds", 0))
    except TaskInterrupted:
        record_event("interrupted", id=task.id)
        raise
    if payload.get("crash"):
        os.kill(os.getpid(), signal.SIGKILL)
    if payload.get("error"):
        raise RuntimeError(payload["error"])
    record_event("end", id=task.id)
    return payload.get("result")


@queue.handler
async def async_job(payload):
    task, started_at = current_task(), time.monotonic()
    record_event("start", id=task.id, attempt=task.attempts, loop=id(asyncio.get_running_loop()))
    try:
        while is_gate_closed(payload.get("gate"), started_at):
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        record_event("interrupted", id=task.id)
        raise
    record_event("end", id=current_task().id)


@queue.on_failure
def record_failure(task, error):
    record_event("failure", id=task.id, status=task.status, error=str(error))


record_event("import")
