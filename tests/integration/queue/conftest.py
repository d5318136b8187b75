import subprocess
import sys
import textwrap

import pytest

from tests.support.queue_helpers import ledger

# Precedes each script. Events are lines in a file, so they survive SIGKILL.
PREAMBLE = """
import os, signal, sys, time
import sqlalchemy as sa
from taskqueue import NewTask, TaskQueue, current_task

url, events_path = sys.argv[1:]
queue = TaskQueue(url, lease=1, backoff=0)

def record_event(event):
    with open(events_path, "a") as file:
        file.write(f"{event}\\n")

def wait_for_event(event):
    while event not in open(events_path).read().split():
        time.sleep(0.02)

def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)
"""


class ScriptRunner:
    """Starts Python processes that share the test's database and one events file."""

    def __init__(self, url, events_path):
        self.url, self.events_path, self.processes = url, events_path, []
        events_path.touch()

    def start(self, body, setup_source="", **options):
        code = textwrap.dedent(setup_source) + PREAMBLE + textwrap.dedent(body)
        command = [sys.executable, "-c", code, self.url, self.events_path]
        self.processes.append(subprocess.Popen(command, **options))
        return self.processes[-1]

    def run(self, body, **options):
        return self.start(body, **options).wait(90)

    def record_event(self, event):
        with self.events_path.open("a") as file:
            file.write(f"{event}\n")

    @property
    def recorded_events(self):
        return self.events_path.read_text().split()


@pytest.fixture
def script_runner(url, tmp_path):
    script_runner = ScriptRunner(url, tmp_path / "events")
    yield script_runner
    for process in script_runner.processes:
        process.kill()
        process.wait()


@pytest.fixture
def with_ledger(engine):
    """Creates `ledger`, an application table for tasks to write to."""
    ledger.create(engine)
