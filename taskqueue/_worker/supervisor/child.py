"""A child process's end of its connection to the supervisor: shared memory, a pipe and signals."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

import msgspec

from taskqueue._worker.config import RunnerConfig, RunnerIdentity
from taskqueue._worker.process_tree import kill_process_tree
from taskqueue._worker.shared_state import SharedState
from taskqueue._worker.supervisor.processes import (
    STOP_SIGNALS,
    install_stop_handler,
    open_shared_memory,
)


class ChildConfig(msgspec.Struct):
    """The first line of a child's standard input. Each later line wakes its runner."""

    loader_config: Any
    memory_handle: int | str
    identity: RunnerIdentity
    runner_config: RunnerConfig


class SupervisorConnection:
    def __init__(self) -> None:
        self._control_pipe = _detach_standard_input()
        self.child_config = msgspec.json.decode(self._control_pipe.readline(), type=ChildConfig)
        slot_count = self.child_config.runner_config.concurrency
        size = SharedState.compute_size(slot_count)
        self.shared_state = SharedState(
            slot_count, open_shared_memory(self.child_config.memory_handle, size)
        )
        # Until there is a runner to stop.
        install_stop_handler(
            lambda: setattr(self.shared_state.runner, "is_stopped_by_runner", True)
        )
        if hasattr(os, "register_at_fork"):  # A handler must be able to end a process it forks.
            os.register_at_fork(after_in_child=_restore_default_signals)

    def forward_events(self, on_wakeup: Callable[[], None], on_stop: Callable[[], None]) -> None:
        # systemd signals every process of a service, and the module may have set its own handlers.
        install_stop_handler(on_stop)
        threading.Thread(
            target=self._read_control_pipe,
            args=(on_wakeup, on_stop),
            name="taskqueue-control-pipe",
            daemon=True,
        ).start()

    def _read_control_pipe(
        self, on_wakeup: Callable[[], None], on_stop: Callable[[], None]
    ) -> None:
        while os.read(self._control_pipe.fileno(), 1024):
            on_wakeup()
        on_stop()  # The supervisor has died, so nothing renews the lease.
        kill_process_tree(os.getpid())


def _detach_standard_input() -> IO[bytes]:
    """Hide the supervisor's pipe from handlers, and from the processes that they start."""
    control_pipe = os.fdopen(os.dup(0), "rb")
    with open(os.devnull) as null_device:
        os.dup2(null_device.fileno(), 0)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    return control_pipe


def _restore_default_signals() -> None:
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
