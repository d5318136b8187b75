"""The internal API of a queue, for the commands, the dashboard, plugins and test helpers."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakSet
lazy import asyncio

import sqlalchemy as sa

from taskqueue._database import external
from taskqueue._database.dialects import Dialect, TransactionMode, create_dialect
from taskqueue._handlers import Registry
from taskqueue._handlers.signatures import check_callable
from taskqueue._model.errors import InvalidSetting, NotFound
from taskqueue._model.options import check_integer
from taskqueue._model.payload import encode_one_way
from taskqueue._model.task import FINAL_STATUSES, NewTask, Summary
from taskqueue._model.text import validate_label
from taskqueue._model.times import Duration, to_seconds
from taskqueue._store import enqueue
from taskqueue._store.read import is_possible_id
from taskqueue._store.rows import RowBuilder
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue._worker.config import (
    Callback,
    RunnerConfig,
    TaskTypes,
    check_concurrency,
    check_types,
)
lazy from taskqueue._bulk_enqueue import enqueue_tasks
lazy from taskqueue._store import throttles
lazy from taskqueue._store.workflows import steps
lazy from taskqueue._worker import bootstrap
lazy from taskqueue.admin import Admin, TaskFilter
lazy from taskqueue.admin._prune import Pruner
lazy from taskqueue.schedules import Schedules
lazy from taskqueue.schedules._scheduler import Scheduler

if TYPE_CHECKING:
    from taskqueue._queue import TaskQueue

_PRUNE_INTERVAL_SECONDS = 60.0
_MIN_IDLE_TIMEOUT_SECONDS = 2.0

live_queues: WeakSet[TaskQueue] = WeakSet()  # For `testing.run_handler` to find a handler's queue.


class Runtime:
    """The state behind one `TaskQueue`: its store, its registry and its optional layers."""

    def __init__(self, app: str, lease_seconds: float, registry: Registry) -> None:
        self.app = app
        self.lease_seconds = lease_seconds
        self.registry = registry
        self.bound_store: Store | None = None
        # Set by tracing. It takes the task, or `None` for a bulk add, and the function that adds.
        self.wrap_add: Callable[[NewTask | None, Callable[[], int]], int] | None = None
        self._pruners: dict[float, Pruner] = {}  # The unfinished passes, by `older_than_seconds`.

    @property
    def store(self) -> Store:
        if self.bound_store is None:
            raise InvalidSetting("This queue has no database. Pass one to it, or call bind().")
        return self.bound_store

    @property
    def is_connection_borrowed(self) -> bool:
        """Whether the store runs on the connection of a framework's test."""
        return False

    @cached_property
    def scheduler(self) -> Scheduler:
        return Scheduler(lambda: self.store, self.registry)

    @cached_property
    def schedules(self) -> Schedules:
        return Schedules(self.scheduler)

    @cached_property
    def admin(self) -> Admin:
        return Admin(lambda: self.store, self.registry.limits_by_handler)

    def create_dialect(self, database: str | sa.URL | sa.Engine) -> Dialect:
        idle_timeout = max(self.lease_seconds, _MIN_IDLE_TIMEOUT_SECONDS)
        return create_dialect(database, idle_timeout=idle_timeout)

    def get_now(self) -> datetime:
        """Return the database's current time."""
        return self.store.read(self.store.get_now)

    def create_row_builder(self) -> RowBuilder:
        return self.registry.create_row_builder(self.app)

    def add_task(self, task: NewTask, connection: object) -> int:
        def add() -> int:
            row = self.create_row_builder().build_row(task)
            return enqueue.add_task(store, row, connection)

        store = self.store
        return self.wrap_add(task, add) if self.wrap_add else add()

    def add_tasks(self, tasks: Iterable[NewTask], connection: object) -> int:
        add = partial(enqueue_tasks, self.store, self.create_row_builder(), tasks, connection)
        return self.wrap_add(None, add) if self.wrap_add else add()

    async def add_task_async(self, task: NewTask, connection: object) -> int:
        return await call_async(partial(self.add_task, task), connection)

    def send_signal(self, task_id: int, name: str, payload: object, connection: object) -> bool:
        store, payload_json = self.store, encode_one_way(payload, "signal's payload").decode()
        name = validate_label("The signal's name", name, InvalidSetting)
        if not is_possible_id(task_id):
            raise NotFound(f"There is no task {task_id}.")
        return store.run(
            lambda executor: steps.send_signal(executor, store, task_id, name, payload_json),
            TransactionMode.WRITE,
            connection,
        )

    def build_runner_config(
        self,
        callback: Callback | None = None,
        *,
        limit: int | None = None,
        only_type: TaskTypes = None,
        concurrency: int = 1,
        max_time: Duration | None = None,
        poll_interval: float | None = None,
        task_id: int | None = None,
    ) -> RunnerConfig:
        """Validate a worker's options. With `task_id`, run only that task, even if not due."""
        if callback is not None:
            check_callable("The callback", callback, "name", "payload")
        else:
            for handler in self.registry.handlers.values():
                handler.check_decorator_order()
        names = tuple(self.registry.handlers) if callback is None else None
        limit = None if limit is None else check_integer("limit", limit, InvalidSetting)
        return RunnerConfig(
            Selection(check_types(only_type), names, task_id),
            self.lease_seconds,
            callback,
            check_concurrency(concurrency),
            limit if task_id is None else 1,
            None if max_time is None else to_seconds("max_time", max_time, InvalidSetting),
            poll_interval,
        )

    def run_in_process(self, config: RunnerConfig) -> Summary:
        return bootstrap.run_in_process(self.store, self.registry, config)

    def acquire_throttle(self, name: str, interval_seconds: float) -> float:
        """Return 0 to at most one process per interval, and to others the seconds to wait."""
        return throttles.acquire_throttle(self.store, name, interval_seconds)

    def fire_defined_schedules(self) -> None:
        """Add the due tasks of schedules, if this queue has defined any."""
        # `scheduler` is cached on first use, so this check imports nothing.
        if "scheduler" in vars(self) and self.scheduler.has_definitions:
            self.scheduler.fire_all_due()

    def prune_batch(self, older_than_seconds: float) -> float:
        """Delete one batch of old tasks, and return the seconds until the next call."""
        if (pruner := self._pruners.pop(older_than_seconds, None)) is None:
            cutoff = self.get_now() - timedelta(seconds=older_than_seconds)
            pruner = Pruner(self.store, TaskFilter(FINAL_STATUSES, until=cutoff), skip_locked=True)
        if not pruner.prune_batch():
            return _PRUNE_INTERVAL_SECONDS
        self._pruners[older_than_seconds] = pruner
        return 0


async def call_async[T](function: Callable[[object], T], connection: object) -> T:
    """Call `function` with the blocking form of `connection`, or with `None` on a thread."""
    if connection is None:
        return await asyncio.to_thread(function, None)
    result: T = await external.get_async_connection(connection).run_sync(function)
    return result


def get_runtime(queue: TaskQueue) -> Runtime:
    return queue._runtime
