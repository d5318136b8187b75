"""The MySQL family."""

from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import sqlalchemy as sa

from . import conda
from .process import HOST, Command, run_command
from .programs import find_executable
from .server import MAX_CONNECTIONS, USER, Daemon

NON_DURABLE_OPTIONS = (
    "--innodb-flush-log-at-trx-commit=2",  # Written but not synced: 0 would lose commits to a kill.
    "--innodb-doublewrite=0",
    "--innodb-buffer-pool-size=64M",
    "--innodb-file-per-table=0",  # Each test creates and drops its tables.
)
FAST_DDL_OPTIONS = (  # For MySQL only.
    "--sync-binlog=0",
    "--innodb-flush-method=nosync",
    "--innodb-log-writer-threads=OFF",
    "--performance-schema=OFF",
)


class MySQLFamily(Daemon):
    family = "mysql"
    maintenance_database = "mysql"

    def build_options(self) -> list[str]:
        return [
            "--no-defaults",  # It must come first.
            f"--datadir={self.data_directory}",
            f"--tmpdir={self.directory}",
            f"--socket={self.directory / 'socket'}",
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--max-connections={MAX_CONNECTIONS}",
            "--skip-name-resolve",
            *(() if self.durable else NON_DURABLE_OPTIONS),
        ]

    def build_account_sql(self) -> str:
        return (
            f"CREATE USER '{USER}'@'{HOST}' IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO '{USER}'@'{HOST}' WITH GRANT OPTION;\n"
        )

    def create_database(self, name: str) -> None:
        self.execute_sql(f"CREATE DATABASE {name}")

    def drop_database(self, name: str) -> None:
        self.kill_connections(name)
        self.execute_sql(f"DROP DATABASE IF EXISTS {name}")

    def kill_connections(self, database: str) -> None:
        """Kill the database's connections, since an open transaction would block the DROP."""
        query = sa.text("SELECT id FROM information_schema.processlist WHERE db = :db")
        with self.connect() as connection:
            for connection_id in connection.scalars(query, {"db": database}).all():
                with suppress(sa.exc.DBAPIError):  # It has already disconnected.
                    connection.exec_driver_sql(f"KILL {connection_id}")


class MariaDB(MySQLFamily):
    name = "mariadb"

    @classmethod
    def locate_installation(cls) -> Path:
        return find_executable(
            "mariadbd", "run `sudo apt install mariadb-server` or `brew install mariadb`."
        )

    def initialize_files(self) -> None:
        mariadbd = self.locate_installation()
        installer = find_executable("mariadb-install-db", "it comes with MariaDB's server.")
        options = self.build_options()
        run_command([installer, *options, "--skip-test-db"], self.directory)
        account = f"FLUSH PRIVILEGES;\n{self.build_account_sql()}"
        run_command([mariadbd, *options, "--bootstrap"], self.directory, stdin=account)

    def build_command(self) -> Command:
        return [
            self.locate_installation(),
            *self.build_options(),
            "--character-set-server=utf8mb4",  # As in Debian's stock configuration.
            *(() if self.durable else ["--debug-no-sync"]),  # DDL syncs several files.
        ]


class MySQL(MySQLFamily):
    package: ClassVar[str]

    @classmethod
    def locate_installation(cls) -> Path:
        return conda.install_package(cls.package) / "mysqld"

    def initialize_files(self) -> None:
        account = self.write_file("account.sql", self.build_account_sql())
        options = [*self.build_options(), "--initialize-insecure", f"--init-file={account}"]
        run_command([self.locate_installation(), *options], self.directory)

    def build_command(self) -> Command:
        return [
            self.locate_installation(),
            *self.build_options(),
            "--mysqlx=OFF",  # It would listen on a second port, on every address.
            *(() if self.durable else FAST_DDL_OPTIONS),
        ]


class MySQL84(MySQL):
    name = "mysql84"
    package = "mysql-server=8.4"


class MySQL9(MySQL):
    name = "mysql9"
    package = "mysql-server=9"
