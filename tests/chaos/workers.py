"""Runs a worker command and restarts it whenever it exits, like a service manager or cron."""

import math
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Self

import psutil

from tests.chaos.config import CONCURRENCY_LEVELS, STACK_DUMP_SIGNAL
from tests.chaos.journal import Event
from tests.chaos.record import ProcessLifetime, Record
from tests.support.proxy import Proxy
from tests.support.servers.process import run_script_if_killed
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
CRON_INTERVAL_SECONDS = 5
RESTART_DELAY_SECONDS = 0.2
STACK_DUMP_TIMEOUT_SECONDS = 5


class Worker:
    def __init__(
        self, index: int, url: str, proxy: Proxy | None, log_directory: Path, record: Record
    ) -> None:
        self.index = index
        self.role = record.config.worker_roles[index]
        self.name = f"{self.role}-{index}"
        self.proxy = proxy
        self.lifetime = ProcessLifetime(self.name, self.role, 0)
        # Earliest time of the next fault. A worker has one fault at a time.
        self.next_fault_at = 0.0
        self.started_task = threading.Event()
        self.kill_events: SimpleQueue[Event] = SimpleQueue()
        # The process that deletes this file kills itself after a handler's return.
        self.kill_request_path = log_directory / f"{self.name}.kill"
        self._slot_count = CONCURRENCY_LEVELS[index % len(CONCURRENCY_LEVELS)]
        if self.role == "library":
            # `process_pending_tasks` does not promise to poll while one of its tasks is running.
            self._slot_count = 1
        self._record = record
        self._log_path = log_directory / f"{self.name}.log"
        self._environment = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith("TASKQUEUE_")
            },
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
            "CHAOS_URL": proxy.url if proxy else url,
            "CHAOS_LEASE": str(record.config.lease),
            "CHAOS_JOURNAL": str(log_directory / "journal"),
            "CHAOS_KILL_REQUEST": str(self.kill_request_path),
            "CHAOS_WORKER": self.name,
        }
        self._process: psutil.Process | None = None
        self._runner: psutil.Process | None = None
        self._stop_requested = threading.Event()
        self._restart_thread = threading.Thread(
            target=self._restart_until_stopped, name=f"chaos-{self.name}", daemon=True
        )

    def __enter__(self) -> Self:
        self._restart_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._stop_requested.set()
        while self._restart_thread.is_alive():
            if self._process:
                self.lifetime.was_terminated = True
                with suppress(psutil.NoSuchProcess):
                    self._process.kill()
            self._restart_thread.join(0.1)

    @property
    def is_ready(self) -> bool:
        return self.lifetime.ready_at < math.inf and self.lifetime.end == math.inf

    @property
    def process(self) -> psutil.Process:
        """The top-level process: the supervisor, if there is one."""
        return self._process

    @property
    def runner(self) -> psutil.Process | None:
        """The process that runs the tasks, or that most recently did."""
        return self._runner

    def dump_stacks(self) -> str:
        """Return the stacks of all threads in the worker's Python processes."""
        sections = []
        with suppress(psutil.NoSuchProcess):
            for process in [self._process, *self._process.children()] if self._process else ():
                with suppress(psutil.NoSuchProcess):
                    if process.exe() == self._process.exe():
                        sections.append(self._dump_process_stacks(process))
        return "\n".join(sections) or f"{self.name} is not running."

    def _dump_process_stacks(self, process: psutil.Process) -> str:
        heading = f"{self.name}, process {process.pid} ({process.status()}):\n"
        with self._log_path.open(errors="replace") as log:
            log.seek(0, os.SEEK_END)
            process.send_signal(STACK_DUMP_SIGNAL)
            with suppress(TimeoutError):  # It may be frozen.
                heading += wait_until(log.read, timeout=STACK_DUMP_TIMEOUT_SECONDS)
                sleep(0.2)  # The dump is many small writes.
            return heading + log.read()

    def handle_event(self, event: Event) -> None:
        if event.event_type == "start":
            self.started_task.set()
        elif event.event_type == "kill":
            self.kill_events.put(event)
        elif event.event_type == "loaded":
            top_level_pid = event.pid if self.role == "library" else event.subject_id
            if top_level_pid == self.lifetime.pid:
                with suppress(psutil.NoSuchProcess):
                    self._runner = psutil.Process(event.pid)
                    self.lifetime.ready_at = min(self.lifetime.ready_at, event.timestamp)

    def _build_command(self) -> list[str]:
        module = self._record.config.module
        if self.role == "library":
            return [sys.executable, "-c", f"import {module} as app; app.run_library_worker()"]
        command = ["work"] if self.role == "work" else ["process", "--max-time=5"]
        options = ["-m", module, f"--concurrency={self._slot_count}"]
        return [sys.executable, "-m", "taskqueue", *command, *options]

    def _restart_until_stopped(self) -> None:
        while not self._stop_requested.is_set():
            self._run_process()
            self._stop_requested.wait(
                CRON_INTERVAL_SECONDS if self.role == "cron" else RESTART_DELAY_SECONDS
            )

    def _run_process(self) -> None:
        with self._log_path.open("a") as log:
            log_offset = log.tell()
            process = subprocess.Popen(
                self._build_command(),
                cwd=ROOT,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._process = psutil.Process(process.pid)
        lifetime = self.lifetime = ProcessLifetime(
            self.name, self.role, process.pid, slot_count=self._slot_count
        )
        self._record.lifetimes.append(lifetime)
        with run_script_if_killed('kill -s KILL "$1"', process.pid):
            lifetime.exit_code = process.wait()
            lifetime.end = monotonic()
        if lifetime.exit_code and not lifetime.was_terminated:
            output = self._log_path.read_bytes()[log_offset:]
            lifetime.log_tail = output[-1500:].decode(errors="replace")
