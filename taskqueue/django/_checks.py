"""The system checks of a backend's settings."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router

from taskqueue.django._connection_settings import build_url

if TYPE_CHECKING:
    from taskqueue.django._backend import Backend

APP_LABEL = "taskqueue"


def check_backend(backend: Backend) -> Iterator[checks.CheckMessage]:
    if not apps.is_installed("taskqueue.django"):
        yield checks.Error(
            f"TASKS[{backend.alias!r}] needs the app that imports tasks and installs tables.",
            hint='Add "taskqueue.django" to INSTALLED_APPS.',
            id="taskqueue.E001",
        )
    try:
        database_alias = backend.queue.database_alias
        build_url(connections[database_alias])
    except ImproperlyConfigured as error:
        yield checks.Error(str(error), id="taskqueue.E002")
        return
    if not router.allow_migrate(database_alias, APP_LABEL):
        yield checks.Warning(
            f"A database router keeps migrate from installing the tables in {database_alias!r}.",
            hint=f"Allow the app label {APP_LABEL!r} there, or set the backend's 'database'.",
            id="taskqueue.W001",
        )
    connection = connections[database_alias]
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or "DEFERRED"
    if connection.vendor == "sqlite" and mode.upper() == "DEFERRED":
        yield checks.Warning(
            "While a worker writes to SQLite, an atomic() block that reads before it writes "
            "fails with 'database is locked'.",
            hint=f'Add "transaction_mode": "IMMEDIATE" to DATABASES[{database_alias!r}]'
            "['OPTIONS'].",
            id="taskqueue.W002",
        )
