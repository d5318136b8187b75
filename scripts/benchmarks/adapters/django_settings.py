"""Configures Django for the `django.tasks` adapters, with persistent connections."""

from urllib.parse import unquote, urlsplit

import django
import pymysql
from django.conf import settings

from scripts.benchmarks.adapters import URL

_ENGINES = {"sqlite": "sqlite3", "postgresql": "postgresql", "mysql": "mysql", "mariadb": "mysql"}
# The usual settings for concurrent writers.
_SQLITE_OPTIONS = {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode=WAL"}


def configure_django(installed_apps: list[str], task_backend: dict[str, object]) -> None:
    pymysql.install_as_MySQLdb()
    url = urlsplit(URL)
    engine = _ENGINES[url.scheme.partition("+")[0]]
    settings.configure(
        INSTALLED_APPS=installed_apps,
        TASKS={"default": task_backend},
        DATABASES={
            "default": {
                "ENGINE": f"django.db.backends.{engine}",
                "NAME": url.path.removeprefix("/"),
                "USER": unquote(url.username or ""),
                "PASSWORD": unquote(url.password or ""),
                "HOST": url.hostname,
                "PORT": url.port,
                "CONN_MAX_AGE": 600,
                "OPTIONS": _SQLITE_OPTIONS if engine == "sqlite3" else {},
            }
        },
    )
    django.setup()
