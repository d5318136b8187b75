"""The command line and the entry point of a supervisor's child process."""

import gc
import sys
import threading
from dataclasses import dataclass
from typing import Any

lazy import msgspec

from taskqueue._cli.exiting import THREAD_TIMEOUT_SECONDS, get_blocking_threads, run_and_exit
from taskqueue._cli.locator import QueueLocator
from taskqueue._cli.log_setup import configure_logging, set_log_format
from taskqueue._cli.streams import guard_output_streams
from taskqueue._model.errors import InvalidSetting, TaskQueueError
from taskqueue._model.text import escape_control_characters
lazy from taskqueue._handlers import Registry
lazy from taskqueue._runtime import get_runtime
lazy from taskqueue._store.store import Store, current_attempt
lazy from taskqueue._worker.bootstrap import run_child

_EXIT_SECONDS = 1.0


@dataclass(frozen=True)
class LoaderConfig:
    """How a child loads its queue. It is sent through a pipe, so `ps` shows no URL or password."""

    locator: QueueLocator
    timeout: float | None
    verbose: bool
    log_format: str
    grace: float


def build_command(locator: QueueLocator) -> list[str]:
    """Start the child with the directory and `sys.path` from before the user's module loaded."""
    if locator.child_error:
        raise InvalidSetting(locator.child_error)
    code = (
        f"import os, sys; os.chdir({locator.working_directory!r}); "
        f"sys.path[:] = {locator.import_path!r}; "
        f"from {__name__} import main; main()"
    )
    return [sys.executable, "-u", "-P", "-c", code]


def main() -> None:
    gc.disable()  # For the imports. `QueueLocator.open_queue` enables the collector again.
    guard_output_streams(may_block=current_attempt.get)  # A handler has a timeout.
    child = _Child()
    run_and_exit(child.run, child.get_thread_timeout)


class _Child:
    def __init__(self) -> None:
        self._grace = 0.0
        self._startup_threads: set[threading.Thread] | None = None

    def run(self) -> None:
        try:
            run_child(self._load_queue, self._record_startup_threads)
        except TaskQueueError as error:
            sys.exit(f"Error: {escape_control_characters(str(error))}")

    def get_thread_timeout(self) -> float:
        """A thread that a handler started may use the grace period, less the time to exit."""
        if self._startup_threads is None or get_blocking_threads() <= self._startup_threads:
            return THREAD_TIMEOUT_SECONDS
        return max(self._grace - _EXIT_SECONDS, THREAD_TIMEOUT_SECONDS)

    def _record_startup_threads(self) -> None:
        self._startup_threads = get_blocking_threads()

    def _load_queue(self, encoded_config: Any) -> tuple[Store, Registry]:
        config = msgspec.convert(encoded_config, LoaderConfig)
        self._grace = config.grace
        set_log_format(config.log_format)
        queue = config.locator.open_queue()
        configure_logging(config.verbose)
        registry = get_runtime(queue).registry
        if config.timeout is not None:
            registry.defaults = registry.defaults.apply_overrides({"timeout": config.timeout})
        return get_runtime(queue).store, registry
