"""Translates a PostgreSQL URL, as any client writes it, into libpq's parameters."""

from typing import NamedTuple

import sqlalchemy as sa
lazy from psycopg import pq

from taskqueue._database.dialects import urls
from taskqueue._database.dialects.dialect import CONNECT_TIMEOUT_SECONDS
from taskqueue._model.errors import InvalidSetting

_DRIVERS = ("psycopg", "psycopg_async", "psycopg2", "psycopg2cffi", "asyncpg", "pg8000")
_ASYNCPG_NAMES = {"ssl": "sslmode", "timeout": "connect_timeout"}
_CACHE_SIZE_NAMES = ("prepared_statement_cache_size", "statement_cache_size")
_CONNECT_DEFAULTS = {
    "client_encoding": "utf8",
    "connect_timeout": CONNECT_TIMEOUT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "taskqueue",
}


class PostgresSettings(NamedTuple):
    url: sa.URL
    is_pooled: bool = False  # The URL declares a pooler in transaction mode.
    statement_cache_size: int | None = None


def read_url_settings(url: sa.URL) -> PostgresSettings:
    urls.check_driver(url, _DRIVERS)
    options = urls.read_options(url, list_names=("host", "port"))
    options.pop("supa", None)  # Supabase's tag for the origin of a URL. It configures nothing.
    is_pooled = bool(urls.pop_boolean(options, "pgbouncer"))
    cache_sizes = [urls.pop_integer(options, name) for name in _CACHE_SIZE_NAMES]
    _rename_asyncpg_options(options)
    encoding = options.get("client_encoding", "utf8")
    if encoding.lower().replace("-", "").replace("_", "") not in ("utf8", "unicode"):
        raise urls.build_option_error("client_encoding", encoding, "Use utf8, or remove it.")
    urls.reject_overrides(
        options,
        {
            "user": url.username,
            "password": url.password,
            "dbname": url.database,
            "port": url.port,
            # `localhost` is the usual placeholder beside `host=/socket/directory`.
            "host": url.host != "localhost" and url.host,
        },
    )
    _expand_host_list(url, options)
    return PostgresSettings(
        url.set(drivername="postgresql+psycopg", query=options),
        is_pooled,
        min((size for size in cache_sizes if size is not None), default=None),
    )


def build_connect_arguments(url: sa.URL) -> dict[str, object]:
    """Check the options against the installed libpq, and return defaults for the unset ones."""
    keywords = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    urls.reject_unknown_options(url.query, keywords)
    return {name: value for name, value in _CONNECT_DEFAULTS.items() if name not in url.query}


def _rename_asyncpg_options(options: urls.Options) -> None:
    if "ssl" in options and (uses_tls := urls.parse_boolean(options["ssl"])) is not None:
        options["ssl"] = "require" if uses_tls else "disable"
    for asyncpg_name, libpq_name in _ASYNCPG_NAMES.items():
        value = options.pop(asyncpg_name, None)
        if value and options.setdefault(libpq_name, value) != value:
            raise InvalidSetting(
                f"The database URL's options {asyncpg_name} and {libpq_name} conflict. "
                "Remove one of them."
            )


def _expand_host_list(url: sa.URL, options: urls.Options) -> None:
    """Write several hosts as libpq's parallel lists, which SQLAlchemy prefers to `url.host`."""
    host_list = options.get("host") or url.host or ""
    if "," not in host_list:
        return
    hosts, ports = zip(*urls.split_hosts(host_list), strict=True)
    options["host"] = ",".join(hosts)
    if any(ports):
        urls.reject_overrides(options, {"port": ",".join(ports)})
        options["port"] = ",".join(ports)
    elif "," not in (port := options.get("port") or str(url.port or "")) and port:
        options["port"] = ",".join([port] * len(hosts))
    options.setdefault("target_session_attrs", "read-write")  # Skips a standby.
