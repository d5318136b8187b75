"""Runs subprocesses: commands that run to completion, and workers that must be stopped."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from scripts.benchmarks.peak_memory import get_peak_megabytes
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 600  # For each step.
SHUTDOWN_TIMEOUT_SECONDS = 15

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """A target failed, so the measurement is invalid."""


@dataclass(frozen=True)
class Worker:
    popen: subprocess.Popen

    def get_process_tree(self) -> list[psutil.Process]:
        """Return the top-level process, followed by its descendants."""
        parent = psutil.Process(self.popen.pid)
        return [parent, *parent.children(recursive=True)]

    def get_peak_megabytes(self) -> float:
        return max(get_peak_megabytes(process.pid) for process in self.get_process_tree())

    def get_cpu_seconds(self) -> float:
        cpu_times = [process.cpu_times() for process in self.get_process_tree()]
        # The children_* fields cover child processes that have exited.
        return sum(
            times.user + times.system + times.children_user + times.children_system
            for times in cpu_times
        )

    def wait_until_idle(self) -> None:
        """Wait until a taskqueue worker has started its child, and both have finished importing."""
        self.wait_until(lambda: self.get_process_tree()[1:], interval=0.1)
        self.wait_until(
            lambda: all(process.num_threads() > 2 for process in self._get_python_processes()),
            interval=0.1,
        )

    def _get_python_processes(self) -> list[psutil.Process]:
        return [process for process in self.get_process_tree() if process.name() != "sh"]

    def wait_until(self, condition: Callable[[], object], *, interval: float = 0.005) -> None:
        """Poll `condition`. Raise `BenchmarkError` if the worker exits or the wait times out."""

        def check_condition() -> bool:
            # Read the exit code first: the worker may satisfy the condition and then exit.
            exit_code = self.popen.poll()
            if condition():
                return True
            if exit_code is not None:
                raise BenchmarkError(f"the worker exited early with code {exit_code}")
            return False

        try:
            wait_until(check_condition, "the worker", timeout=TIMEOUT_SECONDS, interval=interval)
        except TimeoutError as error:
            raise BenchmarkError(str(error).strip()) from None


def run_command(command: Command, variables: Mapping[str, str] | None = None) -> str:
    """Run `command` to completion, and return its standard output."""
    with _start_process(command, variables or {}, stdout=subprocess.PIPE) as popen:
        try:
            output, _ = popen.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise BenchmarkError(f"the command timed out after {TIMEOUT_SECONDS} s") from None
        if popen.returncode:
            raise BenchmarkError(f"the command exited with code {popen.returncode}")
        return output


@contextmanager
def start_worker(command: Command, variables: Mapping[str, str]) -> Iterator[Worker]:
    with _start_process(command, variables) as popen:
        yield Worker(popen)


@contextmanager
def _start_process(
    command: Command, variables: Mapping[str, str], stdout: int | None = None
) -> Iterator[subprocess.Popen]:
    # Drop TASKQUEUE_ variables, which would override the default settings.
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("TASKQUEUE_")
    }
    with TemporaryFile("w+", errors="replace") as log:
        popen = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**inherited, "PYTHONPATH": str(ROOT), **variables},
            stdin=subprocess.DEVNULL,
            stdout=stdout or log,
            stderr=log,
            text=True,
            start_new_session=True,
        )
        try:
            yield popen
        except BenchmarkError as error:
            log.seek(0)
            command_line = " ".join(map(str, command))
            raise BenchmarkError(f"{error}\n$ {command_line}\n{log.read()[-4000:]}") from None
        finally:
            _stop_process(popen)


def _stop_process(popen: subprocess.Popen) -> None:
    # SIGINT is the only signal that every target handles as a graceful shutdown.
    popen.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        popen.wait(SHUTDOWN_TIMEOUT_SECONDS)
    if popen.returncode is None:
        os.killpg(popen.pid, signal.SIGKILL)
        popen.wait()
