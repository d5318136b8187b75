"""Whether a worker that has nothing ready should stay for tasks that wait for a limit."""

from dataclasses import replace
from time import monotonic

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._handlers import Registry
from taskqueue._store.store import Store
from taskqueue._worker.config import RunnerConfig
lazy from taskqueue._store.constraints.limit_state import (
    has_tasks_waiting_for_time,
    read_limit_state,
)
lazy from taskqueue._store.pauses import get_paused_types


def should_wait_for_limits(store: Store, registry: Registry, config: RunnerConfig) -> bool:
    """True if one may start by `config.limit_deadline`. Without limits, this reads nothing."""

    def check_waiting_tasks(executor: SqlExecutor) -> bool:
        state = read_limit_state(executor, store, registry.limits_by_handler)
        selection = replace(config.selection, paused_types=get_paused_types(executor, store))
        seconds = max(config.limit_deadline - monotonic(), 0)
        return has_tasks_waiting_for_time(executor, store, state, selection, seconds)

    return bool(registry.limits_by_handler) and store.read(check_waiting_tasks)
