"""Makes a running PostgreSQL or MySQL server read-only, also for its open connections."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from tests.support.servers import Server, create_raw_engine
from tests.support.servers.process import HOST

_APPLICATION_USER = "application"


def create_application_account(server: Server, urls: Sequence[str]) -> Sequence[str]:
    """Return `urls` with an account that obeys `read_only`, which MySQL's administrator ignores."""
    if server.family != "mysql":
        return urls
    url, account = sa.make_url(urls[0]), f"'{_APPLICATION_USER}'@'{HOST}'"
    with create_raw_engine(urls[0], poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(f"CREATE USER {account} IDENTIFIED BY '{url.password}'")
        connection.exec_driver_sql(f"GRANT ALL ON {url.database}.* TO {account}")
    return [
        sa.make_url(node_url).set(username=_APPLICATION_USER).render_as_string(hide_password=False)
        for node_url in urls
    ]


@contextmanager
def reject_writes(server: Server) -> Iterator[None]:
    try:
        _set_read_only(server, "ON")
        yield
    finally:
        _set_read_only(server, "OFF")


def _set_read_only(server: Server, value: str) -> None:
    if server.family == "mysql":
        for node in server.nodes if server.name == "galera" else [server]:
            node.execute_sql(f"SET GLOBAL read_only = {value}")
    else:
        node = server.primary if server.name == "failover" else server
        node.execute_sql(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        node.execute_sql("SELECT pg_reload_conf()")
        # The reload is asynchronous. The server signals its backends before it accepts a new one.
        node.execute_sql("SELECT 1")
