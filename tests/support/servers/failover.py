"""A PostgreSQL primary and its synchronous standby, which can swap roles repeatedly."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .postgresql import PostgreSQL
from .process import HOST, create_directory, run_command, wait_for_server
from .server import USER, Server, generate_database_name, generate_password


class Node(PostgreSQL):
    def build_settings(self) -> dict[str, object]:
        # The retained WAL lets a standby catch up after downtime.
        return super().build_settings() | {
            "synchronous_standby_names": "*",
            "wal_keep_size": "256MB",
        }

    def clone_primary(self, primary: Node) -> None:
        """Replace this node's data with a standby's copy of the primary's."""
        shutil.rmtree(self.data_directory, ignore_errors=True)
        options = [
            f"--dbname={primary.build_url('postgres')}",
            f"--pgdata={self.data_directory}",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ]
        run_command([self.locate_installation() / "pg_basebackup", *options], self.directory)


class Failover(Server):
    name = "failover"
    family = "postgresql"

    def __init__(self, directory: Path, *, durable: bool) -> None:
        super().__init__(directory, durable=durable)
        self.password = generate_password()
        self.nodes = [
            Node(create_directory(directory / name), durable=durable, password=self.password)
            for name in ("node1", "node2")
        ]
        self.primary, self.standby = self.nodes

    @classmethod
    def locate_installation(cls) -> Path:
        return Node.locate_installation()

    def initialize_files(self) -> None:
        self.primary.initialize_files()
        self.primary.start()
        self.standby.clone_primary(self.primary)

    def start(self) -> None:
        self.primary.start()
        self.standby.start()
        sync_count_sql = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'"
        wait_for_server(lambda: self.primary.execute_sql(sync_count_sql), "the standby to catch up")

    def fail_over(self) -> None:
        """Kill the primary, promote the standby, and rebuild the old primary as its standby.

        Commits wait until the new standby is synchronized, so none exists on one node only.
        """
        self.primary.kill()
        self.primary, self.standby = self.standby, self.primary
        if not self.primary.execute_sql("SELECT pg_promote()"):
            raise RuntimeError("pg_promote() returned false on the standby.")
        self.standby.clone_primary(self.primary)
        self.start()

    @contextmanager
    def create_temporary_database(self) -> Iterator[str]:
        name = generate_database_name()
        self.primary.create_database(name)
        # The only multi-host syntax that both libpq and SQLAlchemy parse.
        ports = ",".join(str(node.port) for node in self.nodes)
        query = f"host={HOST},{HOST}&port={ports}&target_session_attrs=read-write"
        try:
            yield f"postgresql://{USER}:{self.password}@/{name}?{query}"
        finally:
            if all(node.is_running for node in self.nodes):  # Otherwise DROP would block forever.
                self.primary.drop_database(name)

    def stop(self) -> None:
        self.primary.stop()
        self.standby.stop()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def close(self) -> None:
        for node in self.nodes:
            node.close()
