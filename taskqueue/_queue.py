"""`TaskQueue`, the public API. Its methods validate their arguments and delegate."""

from collections.abc import Callable, Iterable
from typing import Any, Never, Self, Unpack, overload

import sqlalchemy as sa

from taskqueue._database import external
from taskqueue._database.dialects import TransactionMode
from taskqueue._handlers import FailureHook, Handler, Registry
from taskqueue._manual_consumer import ManualConsumer
from taskqueue._model.errors import InvalidSetting, InvalidTask
from taskqueue._model.options import (
    Backoff,
    HandlerOptions,
    Policy,
    TaskOptions,
    check_integer,
    check_options,
    reject_unknown_options,
)
from taskqueue._model.task import NewTask, Summary, Task
from taskqueue._model.text import format_value, validate_label
from taskqueue._model.times import Duration, TimeSpec, to_seconds
from taskqueue._runtime import Runtime, call_async, live_queues
from taskqueue._store import read, schema
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue._store.tables import TABLE_SUFFIXES, validate_table_names
from taskqueue._worker.config import Callback, TaskTypes, check_types
lazy from taskqueue._handlers.batch_handler import BatchHandler
lazy from taskqueue._handlers.plugin_loader import load_plugin
lazy from taskqueue._handlers.task_function import TaskFunction
lazy from taskqueue._model.limits import ConcurrencyLimit, RateLimit
lazy from taskqueue._waiting import calls as waiting
lazy from taskqueue.admin import Admin
lazy from taskqueue.schedules import Schedules

_MIN_LEASE_SECONDS = 0.1
# Compared by identity, which tells it from an explicit `timeout=300`.
_DEFAULT_TIMEOUT_SECONDS = 300.0


class TaskQueue:
    """A queue of tasks in a SQL database. It is thread-safe and fork-safe.

    `database` is a URL or a SQLAlchemy Engine; no connection is opened yet. `app` restricts the
    queue to its own tasks in a shared `table`. A crashed worker's tasks are requeued within 1.25
    times `lease`. `max_retries`, `delete_on_success`, `backoff` and `timeout` are the defaults of
    the task options. Durations are seconds or timedeltas. Raises `InvalidSetting` for an invalid
    value.

    Any method that uses the database may raise `SchemaError`, `DatabaseUnavailable` or
    `DatabaseError`.
    """

    _runtime_class = Runtime

    def __init__(
        self,
        database: str | sa.URL | sa.Engine | None = None,
        *,
        table: str = "tasks",
        app: str = "default",
        schema: str | None = None,
        lease: Duration = 20,
        max_retries: int = 3,
        delete_on_success: bool = False,
        backoff: Backoff = 10,
        timeout: Duration = _DEFAULT_TIMEOUT_SECONDS,
        **unknown_options: Never,
    ) -> None:
        reject_unknown_options(
            unknown_options, TaskQueue.__init__.__kwdefaults__ or (), InvalidSetting
        )
        validate_table_names(table, schema)
        self.table = table
        self.schema = schema
        self.app = validate_label("app", app, InvalidSetting)
        self.lease = to_seconds("lease", lease, InvalidSetting)
        if self.lease < _MIN_LEASE_SECONDS:
            raise InvalidSetting(f"lease={lease!r} must be at least {_MIN_LEASE_SECONDS} s.")
        default_options = {
            "max_retries": max_retries,
            "delete_on_success": delete_on_success,
            "backoff": backoff,
            "timeout": timeout,
        }
        defaults = check_options(default_options, HandlerOptions, InvalidSetting)
        if unset_names := default_options.keys() - defaults.keys():
            raise InvalidSetting(
                f"{min(unset_names)} must not be None. Pass a value (0 or False disables it), "
                "or omit the argument to use its default."
            )
        policy = Policy(**defaults, is_timeout_explicit=timeout is not _DEFAULT_TIMEOUT_SECONDS)
        self._runtime = self._runtime_class(self.app, self.lease, Registry(policy))
        self._manual_consumer = ManualConsumer(self._runtime)
        live_queues.add(self)
        if database is not None:
            self.bind(database)

    def __repr__(self) -> str:
        store = self._runtime.bound_store
        location = store.dialect.location if store else "no database"
        return f"<TaskQueue {self.app!r} in {location}, table {self.table!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Connection and schema

    def bind(self, database: str | sa.URL | sa.Engine) -> None:
        """Set or replace the queue's database, for example in an application factory.

        Raises `InvalidSetting` for a URL that cannot be parsed.
        """
        dialect = self._runtime.create_dialect(database)
        self.close()
        self._runtime.bound_store = Store(dialect, self.table, self.schema, self.app)

    def close(self) -> None:
        """Close the queue's idle connections. An Engine that was passed in is not disposed."""
        if self._runtime.bound_store:
            self._runtime.bound_store.database.close()

    def install(self, *, connection: object = None) -> None:
        """Create or upgrade the tables. It is safe to call at every start, from many processes.

        With a SQLAlchemy or Django `connection`, it uses its transaction, as in a migration.
        Raises `SchemaError` if an unrelated table has the name, or the schema version is too new.
        """
        store = self._runtime.store
        with store.database.translate_errors():
            if connection is None:
                schema.install(store.database, store.tables)
                return
            with external.open_sqlalchemy_executor(
                store.database, connection, self.schema
            ) as executor:
                schema.install(store.database, store.tables, executor)

    @property
    def table_names(self) -> frozenset[str]:
        """The names of the queue's tables, for a migration tool to exclude."""
        return frozenset(self.table + suffix for suffix in TABLE_SUFFIXES)

    # Adding tasks

    @overload
    def add_task(
        self,
        name: str | Handler[dict[str, Any], Any],
        payload: None = None,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        *,
        connection: object = None,
        **options: Unpack[TaskOptions],
    ) -> int: ...

    @overload
    def add_task[P](
        self,
        name: str | Handler[P, Any],
        payload: P,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        *,
        connection: object = None,
        **options: Unpack[TaskOptions],
    ) -> int: ...

    def add_task(
        self,
        name: str | Handler[Any, Any],
        payload: object = None,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        *,
        connection: object = None,
        **options: Unpack[TaskOptions],
    ) -> int:
        """Add a task, and return its id. Raises `InvalidTask` for an invalid argument.

        `payload` is a JSON object of up to 4 MiB. The task starts no sooner than `scheduled_at`,
        and never after `expires_at`: each is an aware datetime, or a timedelta from now. With
        `connection`, it commits or rolls back with your transaction.

        `options` are `type`, `priority`, `max_retries`, `backoff`, `timeout`, `delete_on_success`,
        `unique_key`, `on_duplicate`, `max_delay`, `idempotency_key`, `depends_on`,
        `on_dependency_failure`, `lock_key`, `fairness_key` and `metadata`.
        Durations are seconds or timedeltas. An omitted option defaults to the handler's, then the
        queue's.
        """
        task = NewTask(name, payload, scheduled_at, expires_at, **options)
        return self._runtime.add_task(task, connection)

    def add_tasks(self, tasks: Iterable[NewTask], *, connection: object = None) -> int:
        """Add the tasks atomically, in constant memory, and return how many were added.

        `InvalidTask` gives the index of an invalid task. Duplicates of a key are not counted.
        """
        if not isinstance(tasks, Iterable):
            raise InvalidTask(f"tasks must be an iterable of NewTask, not {format_value(tasks)}.")
        return self._runtime.add_tasks(tasks, connection)

    @overload
    async def add_task_async(
        self,
        name: str | Handler[dict[str, Any], Any],
        payload: None = None,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        *,
        connection: object = None,
        **options: Unpack[TaskOptions],
    ) -> int: ...

    @overload
    async def add_task_async[P](
        self,
        name: str | Handler[P, Any],
        payload: P,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        *,
        connection: object = None,
        **options: Unpack[TaskOptions],
    ) -> int: ...

    async def add_task_async(
        self, name: Any, *arguments: Any, connection: Any = None, **options: Any
    ) -> int:
        """Non-blocking `add_task`. `connection` is an `AsyncConnection` or `AsyncSession`."""
        return await self._runtime.add_task_async(NewTask(name, *arguments, **options), connection)

    async def add_tasks_async(self, tasks: Iterable[NewTask], *, connection: object = None) -> int:
        """Non-blocking `add_tasks`. `connection` is an `AsyncConnection` or `AsyncSession`."""
        return await call_async(
            lambda sync_connection: self.add_tasks(tasks, connection=sync_connection), connection
        )

    def send_signal(
        self, task_id: int, name: str, payload: object = None, *, connection: object = None
    ) -> bool:
        """Send a JSON value to a task's `wait_for_signal(name)`. An early signal is kept.

        Returns False if the task has completed, or already has a signal with this name. With
        `connection`, it commits with your transaction. Raises `NotFound` for an unknown id.
        """
        return self._runtime.send_signal(task_id, name, payload, connection)

    # Registering handlers and running tasks

    @overload
    def handler[P, R](self, name: Callable[[P], R], /) -> Handler[P, R]: ...

    @overload
    def handler[P, R](
        self,
        name: str | None = None,
        *,
        on_failure: FailureHook | None = None,
        limits: Iterable[ConcurrencyLimit | RateLimit] | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Callable[[P], R]], Handler[P, R]]: ...

    def handler(self, name: Any = None, *, on_failure: Any = None, **options: Any) -> Any:
        """Register a function, blocking or async, to run the tasks that have its name, or `name`.

        It takes the payload, converted to its annotation. Its return value is the task's result.
        `options` are `type`, `priority`, `max_retries`, `backoff`, `timeout` and
        `delete_on_success`. `limits` lists each `ConcurrencyLimit` and `RateLimit` that its tasks
        obey. Raises `InvalidSetting` for an invalid option or a duplicate name.
        """

        def register_function[P, R](
            function: Callable[[P], R], name: str | None = name
        ) -> Handler[P, R]:
            return self._runtime.registry.add_handler(Handler(function, name, on_failure, options))

        return _apply_or_return_decorator(register_function, name)

    @overload
    def task[**P, R](self, name: Callable[P, R], /) -> TaskFunction[P, R]: ...

    @overload
    def task[**P, R](
        self,
        name: str | None = None,
        *,
        on_failure: FailureHook | None = None,
        limits: Iterable[ConcurrencyLimit | RateLimit] | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Callable[P, R]], TaskFunction[P, R]]: ...

    def task(self, name: Any = None, *, on_failure: Any = None, **options: Any) -> Any:
        """Register a function with arguments, whose calls `function.enqueue(...)` adds as tasks.

        The payload is the arguments by name, converted by their annotations. It takes the
        arguments of `handler`, and raises `InvalidSetting` in the same cases.
        """

        def register_function[**P, R](
            function: Callable[P, R], name: str | None = name
        ) -> TaskFunction[P, R]:
            return self._runtime.registry.add_handler(
                TaskFunction(self._runtime, function, name, on_failure, options)
            )

        return _apply_or_return_decorator(register_function, name)

    @overload
    def batch_handler[P, R](self, name: Callable[[list[P]], R], /) -> BatchHandler[P, R]: ...

    @overload
    def batch_handler[P, R](
        self,
        name: str | None = None,
        *,
        max_size: int = 500,
        max_wait: Duration = 0,
        on_failure: FailureHook | None = None,
        limits: Iterable[ConcurrencyLimit | RateLimit] | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Callable[[list[P]], R]], BatchHandler[P, R]]: ...

    def batch_handler(
        self,
        name: Any = None,
        *,
        max_size: int = 500,
        max_wait: Duration = 0,
        on_failure: Any = None,
        **options: Any,
    ) -> Any:
        """Register a function, blocking or async, that takes a list of up to `max_size` payloads.

        It returns `None`, or a list with a result or an exception for each. `taskqueue work` delays
        a task by up to `max_wait`, in seconds or a timedelta, to fill its batch. It takes the
        arguments of `handler`, and also raises `InvalidSetting` for `max_retries=0`.
        """
        registry = self._runtime.registry

        def register_function[P, R](
            function: Callable[[list[P]], R], name: str | None = name
        ) -> BatchHandler[P, R]:
            return registry.add_batch_handler(
                BatchHandler(
                    function, name, on_failure, options, registry.defaults, max_size, max_wait
                )
            )

        return _apply_or_return_decorator(register_function, name)

    def on_failure[Hook: Callable[..., Any]](self, hook: Hook) -> Hook:
        """Register `hook(task, error)`, to be called when any task ends `failed`.

        Raises `InvalidSetting` if `hook` does not accept those arguments.
        """
        self._runtime.registry.add_failure_hook(hook)
        return hook

    def around[Hook: Callable[..., Any]](self, hook: Hook) -> Hook:
        """Register `hook(task)`, a context manager or a generator, to wrap every attempt.

        An async one wraps only async handlers. Raises `InvalidSetting` if `hook` does not accept
        that argument.
        """
        self._runtime.registry.add_around_hook(hook)
        return hook

    def before_add[Hook: Callable[[str, dict[str, Any]], Any]](self, hook: Hook) -> Hook:
        """Register `hook(name, metadata)`, which may change the metadata of each task being added.

        Raises `InvalidSetting` if `hook` does not accept those arguments.
        """
        self._runtime.registry.add_before_add_hook(hook)
        return hook

    def on_worker_start[Hook: Callable[[], Any]](self, hook: Hook) -> Hook:
        """Register `hook()`, blocking or async, to be called once in each process that runs tasks.

        Raises `InvalidSetting` if `hook` requires an argument.
        """
        self._runtime.registry.add_start_hook(hook)
        return hook

    def use(self, name: str, **options: Any) -> None:
        """Enable an installed plugin, which registers its handlers.

        Raises `NotFound`, or `InvalidSetting` for an invalid option.
        """
        load_plugin(name, self, options)

    def process_pending_tasks(
        self,
        callback: Callback | None = None,
        limit: int | None = 10,
        only_type: TaskTypes = None,
        *,
        concurrency: int = 1,
        max_time: Duration | None = None,
    ) -> Summary:
        """Run up to `limit` due tasks in this process, or with `None` until nothing is due.

        Each task is passed to `callback(name, payload)` if given, and otherwise to its handler.
        No task is claimed after `max_time`, in seconds or a timedelta. A task is interrupted if it
        is cancelled, or exceeds a `timeout` that was set explicitly. An invalid argument raises
        `InvalidSetting`; a task's exception is recorded and not raised. If this queue has defined
        a schedule, `schedules.enqueue_due()` is called first.
        """
        runtime = self._runtime
        config = runtime.build_runner_config(
            callback, limit=limit, only_type=only_type, concurrency=concurrency, max_time=max_time
        )
        runtime.fire_defined_schedules()
        return runtime.run_in_process(config)

    # Reading tasks and recording outcomes manually

    def get_task(self, task_id: int, *, connection: object = None) -> Task | None:
        """Return the task with this id, or `None` if this app has no such task.

        With `connection`, it reads in your transaction.
        """
        store = self._runtime.store
        if not read.is_possible_id(task_id):
            return None
        return store.run(
            lambda executor: read.get_task(executor, store, task_id),
            TransactionMode.READ,
            connection,
        )

    async def get_task_async(self, task_id: int, *, connection: object = None) -> Task | None:
        """Non-blocking `get_task`. `connection` is an `AsyncConnection` or `AsyncSession`."""
        return await call_async(
            lambda sync_connection: self.get_task(task_id, connection=sync_connection), connection
        )

    def wait_for_task(self, task_id: int, timeout: Duration | None = None) -> Task:
        """Block until the task is completed, failed, expired or cancelled, and return it.

        Raises `WaitTimeout` after `timeout`, in seconds or a timedelta. Raises `NotFound` if the
        task does not exist or is deleted, which includes deletion by `delete_on_success`. A wait
        that has begun continues through a database outage.
        """
        return waiting.wait_for_task(self._runtime.store, task_id, timeout)

    async def wait_for_task_async(self, task_id: int, timeout: Duration | None = None) -> Task:
        """Non-blocking `wait_for_task`. All of a queue's waiters share one connection."""
        return await waiting.wait_for_task_async(self._runtime.store, task_id, timeout)

    def get_pending_tasks(self, limit: int | None = 10, only_type: TaskTypes = None) -> list[Task]:
        """Return the due tasks in order. They are not claimed, so run one consumer at a time.

        `limit=None` returns all of them. Raises `InvalidSetting` for an invalid argument.
        """
        selection = Selection(check_types(only_type))
        if limit is not None:
            limit = check_integer("limit", limit, InvalidSetting)
        return self._manual_consumer.get_pending_tasks(selection, limit)

    def mark_completed(self, task_id: int) -> bool:
        """Mark a pending task as completed. Return False if it is not pending.

        Also return False if a duplicate replaced its payload after `get_pending_tasks`: the
        task then stays pending, so that the new payload is not lost.
        """
        return self._manual_consumer.mark_completed(task_id)

    def mark_failed(self, task_id: int, error: str | BaseException = "") -> bool:
        """Record a failed attempt, and apply the retry policy. Return False if not pending."""
        return self._manual_consumer.mark_failed(task_id, error)

    # Optional layers, imported on first use

    @property
    def schedules(self) -> Schedules:
        """The API for recurring tasks."""
        return self._runtime.schedules

    @property
    def admin(self) -> Admin:
        """The API to inspect, retry, cancel and delete tasks."""
        return self._runtime.admin


def _apply_or_return_decorator(register_function: Callable[..., Any], name: object) -> Any:
    """Without parentheses, a decorator receives the decorated object as `name`."""
    if callable(name):
        return register_function(name, None)
    if name is None or isinstance(name, str):
        return register_function
    raise InvalidSetting(
        f"The handler's name must be a string, and the decorated object must be callable, not "
        f"{type(name).__name__}. Remove any decorator that replaces the function, such as "
        "Django's @task."
    )
