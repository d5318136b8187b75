"""A directory with a tasks module, and the workers that run it. They are killed on exit."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from taskqueue import NewTask, TaskQueue
from tests.support.queue_helpers import get_status_and_attempts
from tests.support.servers import create_raw_engine
from tests.support.waiting import wait_until

TASKQUEUE_COMMAND = [sys.executable, "-P", "-m", "taskqueue"]
# Identifies the project's processes, so that cleanup never kills one that reused a PID.
_PROJECT_ENV_VARIABLE = "TEST_PROJECT"


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Worker:
    """A running command. Its standard output and error go to one file."""

    def __init__(self, command, log_path, **popen_options):
        self._log_path = log_path
        with log_path.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self.process = subprocess.Popen(
                command, start_new_session=True, **streams | popen_options
            )
        self.pid = self.process.pid

    @property
    def output(self):
        return self._log_path.read_text()

    @property
    def is_running(self):
        return self.process.poll() is None

    def get_process_tree(self):
        """Return the command's process, followed by its descendants."""
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def signal_process_tree(self, signal_number):
        for process in self.get_process_tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)

    def wait(self, exit_code=0):
        """Wait for the command to exit with `exit_code`, and return its output."""
        wait_until(
            lambda: not self.is_running, "the worker to exit", get_details=lambda: self.output
        )
        assert self.process.returncode == exit_code, self.output
        return self.output

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.wait()


class Project:
    """`queue` is the test's client. Workers run the handlers of `tasks_template.py`."""

    def __init__(self, directory, url=None):
        self.directory = directory
        self.module = directory / "tasks.py"
        self.url = url or f"sqlite:///{directory / 'tasks.db'}"
        self.queue = TaskQueue(self.url)
        self.queue.install()
        self.engine = create_raw_engine(self.url, pool_pre_ping=True)
        self._workers = []
        self.execute_sql("CREATE TABLE ledger (task_id INTEGER)")
        (directory / "events").touch()
        self.write_module()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self._workers:
            if worker.is_running:
                worker.signal_process_tree(signal.SIGKILL)
                worker.process.wait()
        for pid in {event["pid"] for event in self.get_events()}:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.environ().get(_PROJECT_ENV_VARIABLE) == str(self.directory):
                    process.kill()
        self.queue.close()
        self.engine.dispose()

    def write_module(self, source="", **options):
        """Write the tasks module: the template, then `source`. `options` go to its `TaskQueue`."""
        settings = {"database": self.url, "backoff": 0, **options}
        (self.directory / "settings.json").write_text(json.dumps(settings))
        template = Path(__file__).with_name("tasks_template.py").read_text()
        self.module.write_text(template + textwrap.dedent(source))

    def start_process(self, command, env=None, **popen_options):
        log_path = self.directory / f"worker-{len(self._workers)}.log"
        env = {**(os.environ if env is None else env), _PROJECT_ENV_VARIABLE: str(self.directory)}
        worker = Worker(
            [*map(str, command)], log_path, env=env, **{"cwd": self.directory} | popen_options
        )
        self._workers.append(worker)
        return worker

    def start_command(self, command, *arguments, prefix=(), **popen_options):
        return self.start_process(
            [*prefix, *TASKQUEUE_COMMAND, command, "-m", self.module, *arguments], **popen_options
        )

    def start_worker(self, *arguments, **popen_options):
        return self.start_command("work", *arguments, **popen_options)

    def start_entry_point(self, entry_point, concurrency=1):
        """Start `work`, `process`, or a script that calls `process_pending_tasks`."""
        if entry_point != "library":
            return self.start_command(entry_point, "--concurrency", concurrency)
        call = f"tasks.queue.process_pending_tasks(limit=None, concurrency={concurrency})"
        return self.start_process([sys.executable, "-c", f"import tasks; {call}"])

    def run_process_command(self, *arguments, code=0, **popen_options):
        """Run `taskqueue process` until it exits, and return its output."""
        return self.start_command("process", *arguments, **popen_options).wait(exit_code=code)

    def add_job(self, options=None, /, **payload):
        return self.queue.add_task("job", payload, **(options or {}))

    def add_jobs(self, count, options=None, /, **payload):
        self.queue.add_tasks(NewTask("job", payload, **(options or {})) for _ in range(count))
        rows = self.execute_sql("SELECT id FROM tasks ORDER BY id")
        return [task_id for (task_id,) in rows[-count:]]

    def suspend_worker(self, worker):
        """Send SIGSTOP between transactions: on SQLite, a suspended writer blocks all others."""
        if not self.url.startswith("sqlite"):
            return worker.signal_process_tree(signal.SIGSTOP)
        with self.engine.begin() as connection:
            connection.exec_driver_sql("DELETE FROM ledger")
            return worker.signal_process_tree(signal.SIGSTOP)

    def open_gate(self, gate):
        """Create the file that handlers with this `gate` wait for."""
        (self.directory / gate).touch()

    def execute_sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return [tuple(row) for row in result] if result.returns_rows else None

    def get_ledger_entries(self):
        return sorted(task_id for (task_id,) in self.execute_sql("SELECT task_id FROM ledger"))

    def get_state(self, task_id):
        return get_status_and_attempts(self.queue, task_id)

    def get_states(self, ids):
        """Return the distinct `(status, attempts)` pairs of these tasks."""
        rows = self.execute_sql("SELECT id, status, attempts FROM tasks")
        state_by_id = {task_id: (status, attempts) for task_id, status, attempts in rows}
        return {state_by_id[task_id] for task_id in ids}

    def get_events(self, event=None, **details):
        expected_fields = details if event is None else {"event": event, **details}
        *lines, _ = (self.directory / "events").read_text().split("\n")
        return [
            record
            for line in lines
            if expected_fields.items() <= (record := json.loads(line)).items()
        ]

    def get_started_ids(self):
        return [event["id"] for event in self.get_events("start")]

    def wait_until(self, condition, description):
        def get_details():
            return "\n".join(
                [str(self.get_events()[-20:]), *(worker.output for worker in self._workers)]
            )

        return wait_until(condition, description, get_details=get_details)

    def wait_until_started(self, task_id, start_count=1):
        """Wait for start number `start_count` of the task, and return the PID that runs it."""
        self.wait_until(
            lambda: self.get_started_ids().count(task_id) >= start_count, f"task {task_id} to start"
        )
        return self.get_events("start", id=task_id)[start_count - 1]["pid"]

    def wait_for_status(self, status, *ids):
        self.wait_until(
            lambda: {actual for actual, _ in self.get_states(ids)} == {status},
            f"{ids} to be {status}",
        )

    def wait_for_exit(self, *pids):
        self.wait_until(lambda: not any(map(is_alive, pids)), f"processes {pids} to exit")
