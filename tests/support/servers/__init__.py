"""Temporary database servers, each on a free port of 127.0.0.1 and in a temporary directory.

with start_server("postgresql") as server, server.create_temporary_database() as url:
    ...
"""

from collections.abc import Iterator
from contextlib import contextmanager

from .failover import Failover
from .firebird import Firebird
from .galera import Galera
from .mysql import MariaDB, MySQL9, MySQL84
from .pgbouncer import PgBouncer
from .postgresql import PostgreSQL, PostgreSQL18
from .process import create_temporary_directory
from .programs import ServerNotInstalled
from .server import Server, create_raw_engine
from .sqlite import SQLite

__all__ = ["SERVER_CLASSES", "Server", "ServerNotInstalled", "create_raw_engine", "start_server"]

SERVER_CLASSES: dict[str, type[Server]] = {
    server_class.name: server_class
    for server_class in (
        SQLite,
        PostgreSQL,
        PostgreSQL18,
        PgBouncer,
        Failover,
        MariaDB,
        MySQL84,
        MySQL9,
        Galera,
        Firebird,
    )
}


@contextmanager
def start_server(name: str, *, durable: bool = True) -> Iterator[Server]:
    """Run a new, empty server for the duration of the block, then delete it.

    `durable=False` disables syncing for speed: commits survive `kill()`, but not a power failure.
    Raises `ServerNotInstalled` if the server's executables are not installed.
    """
    if name not in SERVER_CLASSES:
        raise ValueError(f"Unknown server name={name!r}. Choose from {', '.join(SERVER_CLASSES)}.")
    with create_temporary_directory(name) as directory:
        server = SERVER_CLASSES[name](directory, durable=durable)
        try:
            server.initialize_files()
            server.start()
            yield server
        finally:
            server.close()
