"""A `TaskQueue` that follows Django's settings, and adds tasks on Django's connection."""

import copy
from collections.abc import Iterable
from contextvars import copy_context
from dataclasses import replace
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from asgiref.sync import sync_to_async
from django.db import connections

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import NotFound, TaskContextError, WaitTimeout
from taskqueue._model.task import FINAL_STATUSES, NewTask, Summary, Task
from taskqueue._model.times import Duration
from taskqueue._queue import TaskQueue
from taskqueue._runtime import Runtime
from taskqueue._store.store import Store
from taskqueue._worker.config import RunnerConfig
from taskqueue.django._connection_cleanup import ConnectionCleanup, select_orm_thread
from taskqueue.django._connection_settings import build_url
from taskqueue.django._store import DJANGO_CONNECTION, DjangoStore
from taskqueue.django._test_database import (
    BorrowedDatabase,
    get_test_transaction,
    is_test_environment,
    share_connections,
)

_TEST_LEASE_SECONDS = 86_400.0  # Never renewed, since that would need a second connection.


class DjangoRuntime(Runtime):
    queue: DjangoQueue
    _explicit_store: Store | None = None  # Set by `bind`, which overrides the settings.
    _settings_store: tuple[object, DjangoStore] | None = None
    _test_transaction: object = None

    @property
    def bound_store(self) -> Store | None:
        return self._explicit_store or self._get_settings_store()

    @bound_store.setter
    def bound_store(self, store: Store | None) -> None:
        self._explicit_store = None if isinstance(store, DjangoStore) else store

    @property
    def is_connection_borrowed(self) -> bool:
        return isinstance(self.store.database, BorrowedDatabase)

    def resolve_connection(self, connection: object) -> object:
        is_default = connection is None and self._explicit_store is None
        return DJANGO_CONNECTION if is_default else connection

    def add_task(self, task: NewTask, connection: object) -> int:
        return super().add_task(task, self.resolve_connection(connection))

    def add_tasks(self, tasks: Iterable[NewTask], connection: object) -> int:
        return super().add_tasks(tasks, self.resolve_connection(connection))

    async def add_task_async(self, task: NewTask, connection: object) -> int:
        if connection is None:
            return await sync_to_async(self.add_task)(task, None)
        return await super().add_task_async(task, connection)

    def run_in_process(self, config: RunnerConfig) -> Summary:
        return copy_context().run(self._run_in_own_context, config)

    def reset_cached_state(self) -> None:
        """Replace the store with a copy, which invalidates caches such as the scheduler's."""
        if self._settings_store:
            key, store = self._settings_store[0], copy.copy(self._settings_store[1])
            store.clock_offset = timedelta()
            self._settings_store = key, store

    def _run_in_own_context(self, config: RunnerConfig) -> Summary:
        select_orm_thread()
        if self.is_connection_borrowed:
            config = replace(
                config, concurrency=1, lease=_TEST_LEASE_SECONDS, has_background_queries=False
            )
        elif not self._explicit_store and connections[self.queue.database_alias].in_atomic_block:
            raise TaskContextError(
                "Tasks can't run inside atomic(), because their claims must commit. Run them "
                "after the block, or mark the view with transaction.non_atomic_requests."
            )
        elif not is_test_environment():
            return super().run_in_process(config)
        with share_connections():
            return super().run_in_process(config)

    def _get_settings_store(self) -> DjangoStore:
        """A test runner changes the settings in place, and sends no signal."""
        queue = self.queue
        settings = connections.settings[queue.database_alias]
        is_test = is_test_environment()
        transaction = is_test and get_test_transaction(queue.database_alias)
        if transaction and transaction is not self._test_transaction:
            self._test_transaction = transaction
            self.reset_cached_state()
        key = settings["NAME"], settings["HOST"], settings["PORT"], is_test
        if self._settings_store is None or self._settings_store[0] != key:
            if self._settings_store:
                self._settings_store[1].database.close()
            dialect = self.create_dialect(build_url(connections[queue.database_alias]))
            store = DjangoStore(dialect, queue.table, queue.schema, queue.app, queue.database_alias)
            self._settings_store = key, store
        return self._settings_store[1]


class DjangoQueue(TaskQueue):
    _runtime_class = DjangoRuntime
    _runtime: DjangoRuntime

    def __init__(self, database_alias: str, **options: Any) -> None:
        super().__init__(**options)
        self.database_alias = database_alias
        self._runtime.queue = self
        self._runtime.registry.run_wrapper = ConnectionCleanup()

    def install(self, *, connection: object = None) -> None:
        store = self._runtime.store
        if connection is None and isinstance(store, DjangoStore):
            django_connection = connections[store.alias]
            if self._runtime.is_connection_borrowed or django_connection.in_atomic_block:
                connection = django_connection
        super().install(connection=connection)

    async def add_tasks_async(self, tasks: Iterable[NewTask], *, connection: object = None) -> int:
        if connection is None:
            return await sync_to_async(self.add_tasks)(tasks)
        return await super().add_tasks_async(tasks, connection=connection)

    async def get_task_async(self, task_id: int, *, connection: object = None) -> Task | None:
        if connection is None:
            return await sync_to_async(self.get_task)(task_id)
        return await super().get_task_async(task_id, connection=connection)

    def wait_for_task(self, task_id: int, timeout: Duration | None = None) -> Task:
        if not self._runtime.is_connection_borrowed:
            return super().wait_for_task(task_id, timeout)
        if (task := self.get_task(task_id)) is None:
            raise NotFound(f"There is no task {task_id}.")
        if task.status not in FINAL_STATUSES:
            raise WaitTimeout(
                f"Task {task_id} is {task.status}, and no worker runs in a Django test. "
                "Call taskqueue.testing.run_all(get_queue()) first."
            )
        return task

    async def wait_for_task_async(self, task_id: int, timeout: Duration | None = None) -> Task:
        if self._runtime.is_connection_borrowed:
            return await sync_to_async(self.wait_for_task)(task_id, timeout)
        return await super().wait_for_task_async(task_id, timeout)

    def delete_all_rows(self) -> None:
        """Empty the tables, as Django's `flush` does for those of models."""
        store = self._runtime.store

        def delete_rows(executor: SqlExecutor) -> None:
            for table in reversed(store.tables.metadata.sorted_tables):
                if table is not store.tables.schema:
                    executor.execute(sa.delete(table))

        store.write(delete_rows)
        self._runtime.reset_cached_state()
