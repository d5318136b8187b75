"""Firebird 3: a database that has no dedicated dialect."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

import sqlalchemy as sa

from .process import HOST, Command, create_directory, run_command
from .programs import ServerNotInstalled, find_executable
from .server import USER, Daemon, create_raw_engine

INSTALL_HINT = "run `sudo apt install firebird3.0-server firebird3.0-utils`."
TEMPLATE = "template"
SHARED_FILES = ("plugins", "plugins.conf", "intl", "firebird.msg")


class Firebird(Daemon):
    name = "firebird"
    family = "other"
    maintenance_database = "maintenance"

    @classmethod
    def locate_installation(cls) -> Path:
        """Return the installation's root directory."""
        find_executable("firebird", INSTALL_HINT)
        if not (roots := sorted(Path("/usr/lib").glob("*/firebird/3.0"))):
            raise ServerNotInstalled(f"Firebird 3 is not installed: {INSTALL_HINT}")
        if not importlib.util.find_spec("sqlalchemy_firebird"):
            raise ServerNotInstalled("Firebird's dialect is not installed: use `scripts/test`.")
        return roots[0]

    def build_environment(self) -> Mapping[str, str]:
        return dict.fromkeys(("FIREBIRD", "FIREBIRD_LOCK", "FIREBIRD_TMP"), str(self.directory))

    def initialize_files(self) -> None:
        # Firebird reads its configuration from its root directory, so each server has its own.
        for name in SHARED_FILES:
            (self.directory / name).symlink_to(self.locate_installation() / name)
        security_path = self.directory / "security.fdb"
        settings = {
            "RemoteBindAddress": HOST,
            "RemoteServicePort": self.port,
            "SecurityDatabase": security_path,
            "DeadlockTimeout": 1,  # Seconds before deadlock detection. The default is 10.
            "DatabaseAccess": f"Restrict {self.directory}",
        }
        self.write_file(
            "firebird.conf", "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        self.write_file("databases.conf", "")
        create_directory(self.data_directory)
        self._run_isql(
            f"CREATE DATABASE '{security_path}'; CREATE USER {USER} PASSWORD '{self.password}';"
        )
        # The largest page size, since an index key is limited to a quarter of a page.
        options = f"USER '{USER}' PAGE_SIZE 16384 DEFAULT CHARACTER SET UTF8"
        self._run_isql(f"CREATE DATABASE '{self._get_database_path(TEMPLATE)}' {options};")
        if not self.durable:
            gfix = [
                find_executable("gfix", INSTALL_HINT),
                "-user",
                USER,
                "-write",
                "async",
                self._get_database_path(TEMPLATE),
            ]
            run_command(gfix, self.directory, env=self.build_environment())
        self.create_database(self.maintenance_database)

    def build_command(self) -> Command:
        return [find_executable("firebird", INSTALL_HINT)]

    def connect(self) -> sa.Connection:
        # The dialect has no isolation levels, so no autocommit.
        return create_raw_engine(
            self.build_url(self.maintenance_database), poolclass=sa.NullPool
        ).connect()

    def build_url(self, database: str) -> str:
        address = f"{USER}:{self.password}@{HOST}:{self.port}"
        return f"firebird://{address}/{self._get_database_path(database)}?charset=UTF8"

    def create_database(self, name: str) -> None:
        # As the server's user.
        run_command(
            ["cp", self._get_database_path(TEMPLATE), self._get_database_path(name)], self.directory
        )

    def drop_database(self, name: str) -> None:
        self._get_database_path(
            name
        ).unlink()  # DROP DATABASE would wait for every client to disconnect.

    def _get_database_path(self, database: str) -> Path:
        return self.data_directory / f"{database}.fdb"

    def _run_isql(self, script: str) -> None:
        """Execute SQL in embedded mode, without a server."""
        command = [find_executable("isql-fb", INSTALL_HINT), "-bail", "-quiet", "-user", "SYSDBA"]
        run_command(
            command, self.directory, stdin=f"{script}\nCOMMIT;\n", env=self.build_environment()
        )
