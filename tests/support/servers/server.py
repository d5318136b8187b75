"""The server interface, and the base class for a single process on a single port."""

import secrets
import signal
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import sqlalchemy as sa

from .process import HOST, Command, Process, find_free_port, wait_for_server

USER = "tester"
MAX_CONNECTIONS = 200
DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql"}


def create_raw_engine(url: str, **options: Any) -> sa.Engine:
    """A plain Engine for raw SQL. The options go to `create_engine`."""
    parsed = sa.make_url(url)
    if parsed.drivername == "sqlite":
        options["connect_args"] = {"timeout": 30, **options.get("connect_args", {})}
    driver = DRIVERS.get(parsed.drivername, parsed.drivername)
    engine = sa.create_engine(parsed.set(drivername=driver), **options)
    if engine.driver == "psycopg":
        sa.event.listen(engine, "connect", _disable_prepared_statements_behind_pooler)
    return engine


def _disable_prepared_statements_behind_pooler(connection: Any, _: object) -> None:
    """Required behind PgBouncer 1.18, which reports synthetic backend PIDs."""
    if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
        connection.prepare_threshold = None
    connection.rollback()


def generate_database_name() -> str:
    return f"db_{secrets.token_hex(6)}"


def generate_password() -> str:
    return f"secret-{secrets.token_hex(6)}"


class Server(ABC):
    name: ClassVar[str]
    family: ClassVar[str]  # "sqlite", "postgresql", "mysql" or "other"

    def __init__(self, directory: Path, *, durable: bool) -> None:
        self.directory = directory
        self.durable = durable

    @classmethod
    @abstractmethod
    def locate_installation(cls) -> object:
        """Locate the server's executables, or raise `ServerNotInstalled`."""

    @abstractmethod
    def initialize_files(self) -> None:
        """Initialize the server's files. Called once."""

    @abstractmethod
    def start(self) -> None:
        """Start with the same port and data as before, and wait until it accepts connections."""

    @abstractmethod
    def stop(self) -> None:
        """Shut down cleanly, disconnecting any clients."""

    @abstractmethod
    def kill(self) -> None:
        """Crash: SIGKILL all of the server's processes."""

    @abstractmethod
    def create_temporary_database(self) -> AbstractContextManager[str]:
        """The URL of a new, empty database, which is dropped after the block."""

    def close(self) -> None:
        """Terminate as quickly as possible, since the data is about to be deleted."""
        self.kill()


class Daemon(Server):
    """A server that is one program, listening on one port."""

    maintenance_database: ClassVar[str]
    stop_signal: ClassVar[int] = signal.SIGTERM

    def __init__(self, directory: Path, *, durable: bool, password: str | None = None) -> None:
        super().__init__(directory, durable=durable)
        self.data_directory = directory / "data"
        self.port = find_free_port()
        self.password = password or generate_password()
        self._process: Process | None = None
        self._extra_options: tuple[str, ...] = ()

    @abstractmethod
    def build_command(self) -> Command:
        """The command that runs the server in the foreground."""

    @abstractmethod
    def create_database(self, name: str) -> None: ...

    @abstractmethod
    def drop_database(self, name: str) -> None: ...

    @contextmanager
    def create_temporary_database(self) -> Iterator[str]:
        name = generate_database_name()
        self.create_database(name)
        try:
            yield self.build_url(name)
        finally:
            if self.is_running:
                self.drop_database(name)

    def build_environment(self) -> Mapping[str, str]:
        return {}

    def write_file(self, name: str, text: str) -> Path:
        """Write a file that the server's user can read, regardless of the umask."""
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o644)
        return path

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.is_running

    def build_url(self, database: str) -> str:
        return f"{self.family}://{USER}:{self.password}@{HOST}:{self.port}/{database}"

    def connect(self) -> sa.Connection:
        """Open an administrative connection in autocommit mode."""
        return self._maintenance_engine.connect()

    @cached_property
    def _maintenance_engine(self) -> sa.Engine:
        url = self.build_url(self.maintenance_database)
        return create_raw_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")

    def execute_sql(self, statement: str) -> Any:
        """Execute an administrative statement, and return its first value, if any."""
        with self.connect() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None

    def is_ready(self) -> bool:
        try:
            self.connect().close()
        except sa.exc.DBAPIError:
            return False
        return True

    def start(self) -> None:
        if self.is_running:
            return
        if self._process:
            self._process.kill()  # Cleans up after a server that exited by itself.
        command = [*self.build_command(), *self._extra_options]
        process = self._process = Process(command, self.directory, self.build_environment())
        wait_for_server(
            lambda: not process.is_running or self.is_ready(), f"{self.name} to accept connections"
        )
        if not process.is_running:
            log = process.log_path.read_text(errors="replace")
            raise RuntimeError(f"{self.name} did not start:\n{log[-4000:]}")

    def restart_with(self, *options: str) -> None:
        """Restart with additional command-line `options`, replacing those of an earlier call."""
        self.stop()
        self._extra_options = options
        self.start()

    def stop(self) -> None:
        if self._process:
            self._process.stop(self.stop_signal)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
