"""Engines for each driver that an application may use."""

import os
from importlib import import_module

import pytest
import sqlalchemy as sa


def _build_param(name, family):
    return pytest.param(name, marks=pytest.mark.only(family, reason="the driver's database"))


# "url" is the queue's own Engine.
SERVER_DRIVERS = [
    pytest.param("url", marks=pytest.mark.only("postgresql", "mysql", reason="needs a server")),
    *(_build_param(name, "postgresql") for name in ("psycopg", "psycopg2", "pg8000")),
    *(_build_param(name, "mysql") for name in ("pymysql", "mysqldb", "mysqlconnector")),
]
ALL_DRIVERS = ["url", _build_param("pysqlite", "sqlite"), *SERVER_DRIVERS[1:]]
ASYNC_DRIVERS = {
    "sqlite": "sqlite+aiosqlite",
    "postgresql": "postgresql+asyncpg",
    "mysql": "mysql+aiomysql",
}
with_known_drivers = pytest.mark.only(*ASYNC_DRIVERS, reason="needs an async driver")


def create_database_argument(url, driver, **engine_options):
    """Return the `database` argument of a `TaskQueue` that connects with `driver`."""
    if driver == "url":
        return url
    if driver == "mysqldb":  # Optional outside CI, because it must be compiled.
        (import_module if os.environ.get("CI") == "true" else pytest.importorskip)("MySQLdb")
    parsed_url = sa.make_url(url)
    if driver == "pg8000" and "port" in parsed_url.query:  # It takes one host: use the primary.
        host, port = (parsed_url.query[name].partition(",")[0] for name in ("host", "port"))
        parsed_url = parsed_url.set(host=host, port=int(port), query={})
    connect_args = {"psycopg": {"prepare_threshold": None}, "mysqlconnector": {"use_pure": True}}
    return sa.create_engine(
        parsed_url.set(drivername=f"{parsed_url.get_backend_name()}+{driver}"),
        connect_args=connect_args.get(driver, {}),
        **engine_options,
    )
