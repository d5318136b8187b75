"""Reads a SQLite URL."""

import math
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa

from taskqueue._database.dialects import urls
from taskqueue._model.errors import InvalidSetting

_MAX_TIMEOUT_SECONDS = 86_400


class SqliteSettings(NamedTuple):
    path: Path | None  # `None` for an in-memory database.
    busy_timeout: float | None = None
    may_create_file: bool = True


def read_engine_settings(url: sa.URL) -> SqliteSettings:
    """Return the path of an application's Engine, which applies its own options."""
    if (path := _get_path(url)) is None:
        raise InvalidSetting(
            "An in-memory SQLite Engine can't serve a queue, whose threads each need a "
            "connection. Give the Engine a file, or pass the URL sqlite:///:memory: itself."
        )
    return SqliteSettings(Path(os.path.abspath(path)))


def read_url_settings(url: sa.URL) -> SqliteSettings:
    urls.check_driver(url, ("pysqlite", "aiosqlite"))
    parts = {"host": url.host, "port": url.port, "user": url.username, "password": url.password}
    for name, value in parts.items():
        if value:
            raise InvalidSetting(
                f"A SQLite URL has no {name}. Write sqlite:///relative.db or sqlite:////absolute.db."
            )
    options = urls.read_options(url)
    urls.pop_boolean(options, "uri")  # A name that starts with `file:` is always a URI.
    if urls.pop_boolean(options, "check_same_thread"):
        hint = "The queue's threads share connections, so use false or remove it."
        raise urls.build_option_error("check_same_thread", "true", hint)
    urls.reject_unknown_options(options, ("mode", "cache", "timeout"))
    urls.check_choice(options, "mode", ("rw", "rwc", "memory"))
    urls.check_choice(options, "cache", ("private",))
    path = _get_path(url)
    return SqliteSettings(
        None if path is None else Path(os.path.abspath(os.path.expanduser(path))),
        _parse_timeout(options["timeout"]) if "timeout" in options else None,
        may_create_file=path is None or options.get("mode") != "rw",
    )


def _get_path(url: sa.URL) -> str | None:
    name = url.database or ""
    if name.startswith("file:"):
        name = _get_uri_path(name)
    return None if name in ("", ":memory:") or url.query.get("mode") == "memory" else name


def _get_uri_path(uri: str) -> str:
    try:
        parts = urlsplit(uri)
    except ValueError:
        parts = None
    if parts is None or parts.netloc not in ("", "localhost") or parts.query or parts.fragment:
        raise InvalidSetting(
            "The SQLite URL's file: name has a host, a '#' or an escaped '?'. "
            "Write the path without file:, as in sqlite:////absolute.db."
        )
    return unquote(parts.path)


def _parse_timeout(value: str) -> float:
    try:
        seconds = float(value)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= _MAX_TIMEOUT_SECONDS:
        hint = f"Use a number of seconds above 0, up to {_MAX_TIMEOUT_SECONDS}."
        raise urls.build_option_error("timeout", value, hint)
    return seconds
