"""One target on one new database, with the operations that measures are built from."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scripts.benchmarks import process
from scripts.benchmarks.database import Database
from scripts.benchmarks.process import BenchmarkError, Worker
from scripts.benchmarks.run_counter import TIMED_TASK_COUNT, RunCounter
from scripts.benchmarks.targets import Target

HANDLER_SLEEP_SECONDS = 0.05  # Duration of the "blocking" and "awaiting" handlers.

PollCallback = Callable[[Worker], object]


class Trial:
    def __init__(
        self,
        target: Target,
        database: Database,
        directory: Path,
        task_count: int,
        handler: str,
        times_every_task: bool,
    ) -> None:
        self.target = target
        self.database = database
        self.task_count = task_count
        self.run_counter = RunCounter.create(
            directory / "run_counter",
            task_count,
            task_count if times_every_task else TIMED_TASK_COUNT,
        )
        self._variables = {
            "BENCH_RUN_COUNTER": str(directory / "run_counter"),
            "BENCH_HANDLER": handler,
            "BENCH_SLEEP_SECONDS": str(HANDLER_SLEEP_SECONDS),
        }

    def run_action(self, action: str, *arguments: object, url: str | None = None) -> Any:
        """Run one of the target's actions in a new process, and return its result."""
        command = self.target.build_action_command(action, *arguments)
        return json.loads(process.run_command(command, self._build_environment(url)))

    def prefill(self, task_count: int | None = None) -> None:
        """Install the schema, add `task_count` tasks (default: all), and update statistics."""
        self.run_action("prefill", self.task_count if task_count is None else task_count)
        self.database.analyze()

    def create_written_table(self) -> None:
        """Create the table that the "write" handler inserts into."""
        self.database.execute("CREATE TABLE written (n INTEGER NOT NULL)")

    def time_command(self, name: str, *options: str) -> float:
        """Return the duration of a command in seconds, including process startup."""
        started_at = time.monotonic()
        process.run_command(self.target.build_command(name, *options), self._build_environment())
        return time.monotonic() - started_at

    @contextmanager
    def start_worker(
        self, *options: str, url: str | None = None, command_name: str = "work"
    ) -> Iterator[Worker]:
        """Run a worker. After stopping it, check that each task ran exactly once."""
        command = self.target.build_command(command_name, *self.target.worker_options, *options)
        with process.start_worker(command, self._build_environment(url)) as worker:
            yield worker
        self.check_each_ran_once()

    def drain(
        self, *options: str, url: str | None = None, on_poll: PollCallback | None = None
    ) -> float:
        """Start a worker, and return the result of `time_drain`."""
        with self.start_worker(*options, url=url) as worker:
            return self.time_drain(worker, on_poll)

    def time_drain(self, worker: Worker, on_poll: PollCallback | None = None) -> float:
        """Return the seconds from the first handler's start until all tasks have finished.

        `on_poll` is called at least once, and ten times a second while tasks are starting.
        """
        next_callback_at = 0.0

        def have_all_started() -> bool:
            nonlocal next_callback_at
            done = self.run_counter.have_all_started(self.task_count)
            if (
                on_poll
                and any(self.run_counter.start_times)
                and time.monotonic() >= next_callback_at
            ):
                on_poll(worker)
                next_callback_at = time.monotonic() + 0.1
            return done

        # Do not query the database until the last task has started, to avoid slowing the worker.
        worker.wait_until(have_all_started)
        return self.wait_until_finished(worker) - self.run_counter.get_first_start_time()

    def collect_start_times(self, worker: Worker, task_indexes: range) -> list[float]:
        """Wait for these tasks to start, and return the sorted times. Needs `times_every_task`."""
        worker.wait_until(lambda: self.run_counter.have_all_started(task_indexes.stop))
        return sorted(self.run_counter.start_times[index] for index in task_indexes)

    def wait_until_finished(self, worker: Worker) -> float:
        """Return the monotonic time at which another connection saw no unfinished task."""
        # Scan from the newest task, so that a poll that finds one is fast. The final poll scans the
        # whole table as of its start, so the start is the time to return.
        query = f"SELECT id FROM {self.target.unfinished_sql} ORDER BY id DESC LIMIT 1"
        polled_at = 0.0

        def have_all_finished() -> bool:
            nonlocal polled_at
            polled_at = time.monotonic()
            return not self.database.execute(query)

        worker.wait_until(have_all_finished)
        return polled_at

    def check_each_ran_once(self) -> None:
        if incorrect_count := self.run_counter.count_incorrect_runs():
            name = self.target.name
            raise BenchmarkError(
                f"{name}: {incorrect_count} of {self.task_count} tasks did not run exactly once"
            )

    def check_row_count(self, rows_sql: str, expected_count: int) -> None:
        """`rows_sql` is the FROM and WHERE clauses that select the rows."""
        [(row_count,)] = self.database.execute(f"SELECT count(*) FROM {rows_sql}")
        if row_count != expected_count:
            raise BenchmarkError(
                f"{self.target.name}: {row_count} rows in {rows_sql}; expected {expected_count}"
            )

    def _build_environment(self, url: str | None = None) -> dict[str, str]:
        return {**self._variables, "BENCH_URL": url or self.database.url}
