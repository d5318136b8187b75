"""Applies an entry of `DATABASES` to the connections that the queue opens itself."""

from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa
from django.core.exceptions import ImproperlyConfigured
from django.db.backends.base.base import BaseDatabaseWrapper

from taskqueue._database.dialects.dbapi import execute

# These make a driver return the ORM's types, or a character set that can't hold every payload.
_ORM_PARAMETERS = ("context", "cursor_factory", "prepare_threshold", "conv", "charset")


def is_in_memory(connection: BaseDatabaseWrapper) -> bool:
    return connection.vendor == "sqlite" and bool(connection.is_in_memory_db())  # type: ignore[attr-defined]


def build_url(connection: BaseDatabaseWrapper) -> sa.URL:
    """Return the URL that selects the dialect, and names the database in messages."""
    settings, query = connection.settings_dict, {}
    options, name = settings["OPTIONS"], str(settings["NAME"] or "")
    if connection.vendor == "sqlite":
        if is_in_memory(connection):
            return sa.URL.create("sqlite")
        if name.startswith("file:") and (uri_options := urlsplit(name).query):
            name = name.partition("?")[0]
            query = dict(sa.make_url(f"sqlite://?{uri_options}").query)
        if options.get("timeout"):
            query["timeout"] = str(options["timeout"])
        return sa.URL.create("sqlite", database=name, query=query)
    if connection.vendor == "postgresql":
        driver_name = "postgresql"
        if options.get("prepare_threshold", 0) is None:
            query["statement_cache_size"] = "0"
    elif connection.vendor == "mysql":
        driver_name = f"mysql+{connection.Database.__name__.lower()}"  # type: ignore[attr-defined]
    else:
        raise ImproperlyConfigured(
            f"taskqueue.django supports SQLite, PostgreSQL, MySQL and MariaDB, but the ENGINE of "
            f"DATABASES[{connection.alias!r}] is {settings['ENGINE']!r}."
        )
    host = settings["HOST"]
    return sa.URL.create(
        driver_name,
        settings["USER"] or None,
        settings["PASSWORD"] or options.get("password") or None,  # So that errors redact it.
        None if not host or any(character in host for character in "/,@") else host,
        int(settings["PORT"]) if str(settings["PORT"]).isdecimal() else None,
        name or None,
        query,
    )


def configure_engine(connection: BaseDatabaseWrapper, engine: sa.Engine) -> None:
    """Make `engine` connect as `connection` does. This never uses its driver connection."""
    options = connection.settings_dict["OPTIONS"]

    def apply_parameters(
        dialect: object, record: object, arguments: object, parameters: dict[str, Any]
    ) -> None:
        # Read for each connection, since a custom backend may generate a short-lived password.
        overrides = connection.get_connection_params()
        if "client_flag" in overrides:
            overrides["client_flag"] |= parameters.get("client_flag", 0)
        parameters |= {
            name: value for name, value in overrides.items() if name not in _ORM_PARAMETERS
        }

    def run_init_command(dbapi_connection: Any, record: object) -> None:
        for statement in options.get("init_command", "").split(";"):
            execute(dbapi_connection, statement)

    def assume_role(dbapi_connection: Any, record: object) -> None:
        with closing(dbapi_connection.cursor()) as cursor:
            cursor.execute("SELECT set_config('role', %s, false)", [options["assume_role"]])
        dbapi_connection.commit()

    if connection.vendor == "sqlite":
        sa.event.listen(engine, "connect", run_init_command)
        return
    sa.event.listen(engine, "do_connect", apply_parameters)
    if options.get("assume_role"):
        sa.event.listen(engine, "connect", assume_role)
