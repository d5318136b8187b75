"""The app's configuration: it imports the tasks, and installs the tables on `migrate`."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from django.apps import AppConfig
from django.db import router
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import autodiscover_modules

from taskqueue._model.errors import DatabaseError, SchemaError
from taskqueue.django._backend import get_backends
from taskqueue.django._checks import APP_LABEL
from taskqueue.django._test_database import is_test_environment


class TaskQueueConfig(AppConfig):
    name = "taskqueue.django"
    label = APP_LABEL
    verbose_name = "Task queue"

    def ready(self) -> None:
        pre_migrate.connect(_install_tables_for_migrations, sender=self)
        post_migrate.connect(_install_tables, sender=self)
        autodiscover_modules("tasks")
        for backend in get_backends():
            for module_name in backend.imports:
                import_module(module_name)


def _install_tables_for_migrations(using: str, **arguments: Any) -> None:
    """A data migration may enqueue tasks."""
    # A migration may create the schema, or rename a conflicting table. `post_migrate` retries.
    with suppress(DatabaseError, SchemaError):
        _install_tables(using, **arguments)


def _install_tables(using: str, **arguments: Any) -> None:
    for backend in get_backends():
        if backend.database_alias == using and router.allow_migrate(using, APP_LABEL):
            backend.queue.install()
            # `flush`, which ends each TransactionTestCase, sends the signal without a plan.
            if "plan" not in arguments and is_test_environment():
                backend.queue.delete_all_rows()
