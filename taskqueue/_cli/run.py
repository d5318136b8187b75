"""`taskqueue process` and `taskqueue work`, which differ only in when they exit."""

import sys
import time
from typing import Any

import click

from taskqueue._cli.locator import QueueLocator
from taskqueue._cli.log_setup import configure_logging, set_log_format
from taskqueue._cli.options import environment_option, explicit_option, with_locator
from taskqueue._cli.output import print_stderr
from taskqueue._cli.streams import guard_output_streams
from taskqueue._cli.value_types import DURATION
from taskqueue._cli.worker import WorkerOptions, run_worker, worker_options
lazy from taskqueue._cli.dry_run import print_dry_run
lazy from taskqueue._cli.reload import connect_to_reloader, run_reloader
lazy from taskqueue._file_lock import LockGuard, read_lock_holder
lazy from taskqueue._model.durations import format_duration
lazy from taskqueue._worker.supervisor.processes import install_stop_handler

_OVERDUE_LOCK_FACTOR = 10  # Times --max-time. Its default then exceeds the default timeout.
_LOCK_WRITE_SECONDS = 0.2


@click.command()
@with_locator
@worker_options
@environment_option("--limit", type=click.IntRange(min=0), help="Maximum number of attempts.")
@environment_option(
    "--max-time",
    type=DURATION,
    default="55s",
    show_default=True,
    help="Stop claiming tasks after this duration.",
)
@explicit_option("--id", "task_id", type=int, help="Run only this task, even if it is not due.")
@explicit_option(
    "--in-process", is_flag=True, help="With --id: run it here with no timeout, for a debugger."
)
@environment_option("--dry-run", is_flag=True, help="List what would run, and run nothing.")
def process(locator: QueueLocator, lock_path: str | None, dry_run: bool, **values: Any) -> None:
    """Run the tasks that are due, then exit. Use this command in a crontab."""
    options = WorkerOptions(**values)
    if options.in_process and options.task_id is None:
        raise click.UsageError("--in-process runs one task. Select it with --id.")
    if dry_run:
        with locator.open_queue() as queue:
            print_dry_run(queue, options)
    else:
        _run_with_lock(locator, lock_path, options)


@click.command()
@with_locator
@worker_options
@environment_option(
    "--max-time", type=DURATION, help="Stop claiming tasks after this duration, then exit."
)
@environment_option("--reload", is_flag=True, help="Restart when a Python file changes.")
def work(locator: QueueLocator, lock_path: str | None, reload: bool, **values: Any) -> None:
    """Run tasks as they become due, until stopped."""
    options = WorkerOptions(run_forever=True, **values)
    if reload:
        click.get_current_context().call_on_close(install_stop_handler(sys.exit))
        if not connect_to_reloader():
            set_log_format(options.log_format)
            configure_logging(options.verbose)
            sys.exit(run_reloader(locator))
    _run_with_lock(locator, lock_path, options)


def _run_with_lock(locator: QueueLocator, lock_path: str | None, options: WorkerOptions) -> None:
    """Run a worker, unless another process holds `lock_path`. The lock is held until exit."""
    # PID 1 ignores a signal that has no handler. Exiting is safe here, because no task is claimed
    # before the supervisor installs its own handlers.
    stop_action = _raise_interrupt if options.in_process else sys.exit
    click.get_current_context().call_on_close(install_stop_handler(stop_action))
    if not options.in_process:  # A debugger needs the real streams.
        guard_output_streams()
    set_log_format(options.log_format)
    if lock_path is None or LockGuard(lock_path).acquire():
        with locator.open_queue() as queue:
            run_worker(queue, locator, options)
    elif options.max_time and not options.run_forever:
        _warn_about_overdue_lock(lock_path, options.max_time)


def _raise_interrupt() -> None:
    """Requeue the running task. `SystemExit` in a handler would count as its failure."""
    raise KeyboardInterrupt


def _warn_about_overdue_lock(lock_path: str, max_time: float) -> None:
    """Report a holder that seems to hang, since it silently stops every later run."""
    if not (holder := read_lock_holder(lock_path)):
        return
    age = time.time() - holder.acquired_at
    if age <= _OVERDUE_LOCK_FACTOR * max_time:
        return
    time.sleep(_LOCK_WRITE_SECONDS)  # A new holder may not have replaced the previous PID yet.
    if read_lock_holder(lock_path) == holder:
        print_stderr(
            f"Process {holder.pid} has held the lock {lock_path} for {format_duration(age)}, "
            f"although --max-time is {format_duration(max_time)}. This run did nothing. "
            "If that process hangs, stop it."
        )
