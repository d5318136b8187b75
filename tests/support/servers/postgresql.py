"""PostgreSQL."""

import signal
import sys
from pathlib import Path
from typing import Any

from . import conda
from .process import HOST, Command, run_command
from .programs import find_executable
from .server import MAX_CONNECTIONS, USER, Daemon

LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
NON_DURABLE_SETTINGS = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "32MB"}


class PostgreSQL(Daemon):
    name = "postgresql"
    family = "postgresql"
    maintenance_database = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to disconnect.

    @classmethod
    def locate_installation(cls) -> Path:
        debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        install_hint = "run `sudo apt install postgresql` or `brew install postgresql`."
        return (
            find_executable("initdb", install_hint, extra_directories=debian_directories)
            .resolve()
            .parent
        )

    def initialize_files(self) -> None:
        initdb = self.locate_installation() / "initdb"
        options = [
            f"--username={USER}",
            f"--pwfile={self.write_file('password', self.password)}",
            "--auth=md5",  # SCRAM is slow by design, and tests connect thousands of times.
            "--encoding=UTF8",
            f"--locale={LOCALE}",
            "--no-sync",
        ]
        run_command([initdb, *options, self.data_directory], self.directory)

    def build_settings(self) -> dict[str, object]:
        return {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": MAX_CONNECTIONS,
            "max_prepared_transactions": 4,  # The default, 0, disables two-phase commits.
            **({} if self.durable else NON_DURABLE_SETTINGS),
        }

    def build_command(self) -> Command:
        options = [f"--{name}={value}" for name, value in self.build_settings().items()]
        return [self.locate_installation() / "postgres", "-D", self.data_directory, *options]

    def create_database(self, name: str) -> None:
        self._create_janitor(name).init()

    def drop_database(self, name: str) -> None:
        self._create_janitor(name).drop()

    def _create_janitor(self, name: str) -> Any:
        from pytest_postgresql.janitor import DatabaseJanitor

        return DatabaseJanitor(
            user=USER, password=self.password, host=HOST, port=self.port, dbname=name
        )

    def close(self) -> None:
        # Unlike SIGKILL, an immediate shutdown frees the server's shared memory.
        if self._process:
            self._process.stop(signal.SIGQUIT)


class PostgreSQL18(PostgreSQL):
    name = "postgresql18"

    @classmethod
    def locate_installation(cls) -> Path:
        return conda.install_package("postgresql=18")
