"""The settings of a runner and of a supervisor."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from taskqueue._model.claimed_task import MAX_INTERRUPTION_COUNT
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.text import format_value, validate_label
from taskqueue._store.selection import Selection

MAX_CONCURRENCY = 2000

Callback = Callable[[str, dict[str, Any]], object]
TaskTypes = str | Iterable[str] | None


@dataclass(frozen=True)
class RunnerConfig:
    selection: Selection
    lease: float  # Seconds.
    callback: Any = None  # A `Callback` that runs every task, in place of the handlers.
    concurrency: int = 1
    limit: int | None = None  # The maximum number of runs.
    max_time: float | None = None  # Seconds after which it claims no more tasks.
    poll_interval: float | None = None  # Seconds. `None` selects a default for the database.
    max_memory: int | None = None  # Resident bytes above which a child process is replaced.
    is_supervised: bool = False
    raises_errors: bool = False  # Whether a task's error is raised once it has been recorded.
    raises_snoozes: bool = False  # The same for `Snooze`.
    # With one slot, whether handlers run on the caller's thread, which then can't abandon one.
    uses_calling_thread: bool = True
    # Until this time on the monotonic clock, it stays for tasks that a rate limit delays.
    limit_deadline: float = 0
    ignores_timeouts: bool = False  # For a debugger.
    skips_waits: bool = False  # For tests: ignore rate limits, and end a sleep once it resumes.
    has_background_queries: bool = True  # False if it shares one connection with its handlers.

    @property
    def runs_one_task_at_a_time(self) -> bool:
        """If so, a crash shows which task caused it."""
        return self.concurrency == 1 or self.selection.task_id is not None

    @property
    def waits_for_batches(self) -> bool:
        """Only `work` applies `max_wait`. Any other worker would exit and leave due tasks."""
        return self.is_supervised and not self.limit_deadline

    @property
    def max_interruption_count(self) -> int:
        """A task that was interrupted more often than this is left to an isolated runner."""
        if self.runs_one_task_at_a_time:
            return MAX_INTERRUPTION_COUNT
        # Without a supervisor there is no other process, so only a second crash isolates a task.
        return 0 if self.is_supervised and not self.selection.max_suspect_interruptions else 1

    def build_isolated_config(self, concurrency: int, limit: int | None) -> RunnerConfig:
        """Return the settings of a runner that takes only suspects."""
        max_count = MAX_INTERRUPTION_COUNT if concurrency == 1 else 1
        selection = replace(self.selection, max_suspect_interruptions=max_count)
        return replace(self, selection=selection, concurrency=concurrency, limit=limit)


@dataclass(frozen=True)
class SupervisorConfig:
    command: Sequence[str]  # Starts an interpreter that calls `bootstrap.run_child`.
    loader_config: Any  # JSON-serializable. `run_child` passes it to its `load_queue`.
    processes: int = 1
    grace: float = 8.0  # Seconds that a stopping child has to finish its tasks.
    max_tasks: int | None = None  # Runs after which a child is replaced.
    run_forever: bool = False  # Otherwise it ends when no task is due.


class RunnerIdentity(NamedTuple):
    runner_id: int
    worker_name: str


def check_concurrency(concurrency: object) -> int:
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InvalidSetting(
            f"concurrency must be from 1 to {MAX_CONCURRENCY:,}, not {format_value(concurrency)}."
        )
    return concurrency


def check_types(only_type: TaskTypes) -> tuple[str, ...] | None:
    if only_type is None:
        return None
    types = [only_type] if isinstance(only_type, str) else only_type
    if not isinstance(types, Iterable) or not (types := list(types)):
        raise InvalidSetting(
            f"only_type={format_value(only_type)} names no type. "
            "Pass one, several, or None for all."
        )
    labels = (validate_label("only_type", task_type, InvalidSetting) for task_type in types)
    return tuple(dict.fromkeys(labels))
