"""A store whose database is an entry of `DATABASES`."""

import asyncio
import warnings
from collections.abc import Callable
from functools import partial

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from taskqueue._database.dialects import Dialect, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import DatabaseError
from taskqueue._store.store import Store, current_attempt
from taskqueue.django._connection_settings import configure_engine, is_in_memory
from taskqueue.django._test_database import BorrowedDatabase, is_test_environment

# As `connection=`, it selects Django's connection even outside `atomic()`.
DJANGO_CONNECTION = object()

_SETUP_WARNING = (
    "The task queue's database was accessed during django.setup(), which runs in every command, "
    "worker process and test run, before a test database exists. Move the call out of "
    "AppConfig.ready() and of module-level code."
)


class DjangoStore(Store):
    """Inside `atomic()`, every operation joins Django's transaction."""

    program_name = "manage.py taskqueue"

    def __init__(
        self, dialect: Dialect, table: str, schema: str | None, app: str, alias: str
    ) -> None:
        super().__init__(dialect, table, schema, app)
        self.alias = alias
        connection = connections[alias]
        dialect.configure_engine = partial(configure_engine, connection)
        if is_in_memory(connection):
            dialect.create_database()  # Otherwise each error is reported as a missing file.
        if is_in_memory(connection) or is_test_environment():
            self.database = BorrowedDatabase(dialect, alias)
        database_option = "" if alias == DEFAULT_DB_ALIAS else f" --database {alias}"
        self.database.install_hint = f"Run `manage.py migrate{database_option}`."
        self.database.settings_description = f"DATABASES[{alias!r}]"

    def run[T](
        self, work: Callable[[SqlExecutor], T], mode: TransactionMode, connection: object = None
    ) -> T:
        if not (apps.ready or apps.stored_app_configs):  # As Django's own cursors check.
            warnings.warn(_SETUP_WARNING, RuntimeWarning, stacklevel=1)
        if connection is not None and connection is not DJANGO_CONNECTION:
            if isinstance(self.database, BorrowedDatabase):
                self.database.get_connection()
            return super().run(work, mode, connection)
        django_connection = self._select_connection(is_requested=connection is not None)
        if django_connection is None:
            return super().run(work, mode)
        django_connection.validate_no_broken_transaction()
        django_connection.close_if_health_check_failed()
        try:
            return super().run(work, mode, django_connection)
        except DatabaseError:
            # Django sees only the errors of its own cursors.
            django_connection.errors_occurred = True
            django_connection.needs_rollback = django_connection.in_atomic_block
            raise

    def try_acquire_throttle(self, interval: float, key: str) -> bool:
        """A test's rollback undoes the work that a throttle would skip."""
        is_borrowed = isinstance(self.database, BorrowedDatabase)
        return is_borrowed or super().try_acquire_throttle(interval, key)

    def _select_connection(self, *, is_requested: bool) -> BaseDatabaseWrapper | None:
        if isinstance(self.database, BorrowedDatabase) or asyncio._get_running_loop():
            return None
        if (attempt := current_attempt.get()) and attempt.get_open_connection(self):
            return None
        connection = connections[self.alias]
        return connection if is_requested or connection.in_atomic_block else None
