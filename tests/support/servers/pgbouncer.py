"""PgBouncer in transaction mode, in front of a dedicated PostgreSQL server."""

from pathlib import Path

from .postgresql import PostgreSQL
from .process import HOST, Command, create_directory
from .programs import find_executable
from .server import MAX_CONNECTIONS, USER, Daemon

CONFIGURATION = """\
[databases]
* = host={host} port={backend_port}

[pgbouncer]
pool_mode = transaction
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
max_client_conn = {max_connections}
auth_type = md5
auth_file = users.txt
"""


class PgBouncer(Daemon):
    """`stop`, `kill` and `start` act on both processes. `backend` is the PostgreSQL server."""

    name = "pgbouncer"
    family = "postgresql"
    maintenance_database = "postgres"

    def __init__(self, directory: Path, *, durable: bool) -> None:
        super().__init__(directory, durable=durable)
        self.backend = PostgreSQL(
            create_directory(directory / "backend"), durable=durable, password=self.password
        )

    @classmethod
    def locate_installation(cls) -> Path:
        PostgreSQL.locate_installation()
        return find_executable(
            "pgbouncer", "run `sudo apt install pgbouncer` or `brew install pgbouncer`."
        )

    def initialize_files(self) -> None:
        self.backend.initialize_files()
        configuration = CONFIGURATION.format(
            host=HOST,
            port=self.port,
            backend_port=self.backend.port,
            max_connections=MAX_CONNECTIONS,
        )
        self.write_file("pgbouncer.ini", configuration)
        self.write_file("users.txt", f'"{USER}" "{self.password}"\n')

    def build_command(self) -> Command:
        return [self.locate_installation(), "pgbouncer.ini"]

    def create_database(self, name: str) -> None:
        self.backend.create_database(name)

    def drop_database(self, name: str) -> None:
        if self.backend.is_running:
            self.backend.drop_database(name)

    def start(self) -> None:
        self.backend.start()
        super().start()

    def stop(self) -> None:
        self.backend.stop()
        # It is stateless, and the graceful shutdown signal differs between its versions.
        super().kill()

    def kill(self) -> None:
        super().kill()
        self.backend.kill()

    def close(self) -> None:
        super().kill()
        self.backend.close()
