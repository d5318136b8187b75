"""A Galera cluster of three MariaDB nodes, all of which accept writes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from .mysql import MariaDB
from .process import HOST, Command, create_directory, find_free_port, run_command, wait_for_server
from .programs import ServerNotInstalled, find_executable
from .server import Server, generate_database_name, generate_password

LIBRARY_DIRECTORIES = ("/usr/lib/galera", "/usr/lib64/galera-4", "/usr/lib64/galera")


class ReplicationPosition(NamedTuple):
    cluster_id: str
    sequence_number: int


class Node(MariaDB):
    """A cluster member. `start` joins a running cluster. If none runs, use `Galera.start`."""

    def __init__(self, directory: Path, cluster: Galera) -> None:
        super().__init__(directory, durable=cluster.durable, password=cluster.password)
        self.cluster = cluster
        # The addresses for replication, incremental state transfer and full state transfer.
        self.group_address, self._ist_address, self._sst_address = (
            f"{HOST}:{find_free_port()}" for _ in range(3)
        )
        self._start_options: list[str] = []

    def build_command(self) -> Command:
        peers = ",".join(node.group_address for node in self.cluster.nodes)
        provider_options = [
            f"gmcast.listen_addr=tcp://{self.group_address}",
            f"ist.recv_addr={self._ist_address}",
            f"ist.recv_bind={self._ist_address}",
            "pc.recovery=false",  # `Galera.start` selects the bootstrap node.
        ]
        return [
            *super().build_command(),
            "--binlog-format=ROW",
            "--innodb-autoinc-lock-mode=2",
            "--wsrep-on=ON",
            f"--wsrep-provider={self.cluster.locate_installation()}",
            f"--wsrep-provider-options={';'.join(provider_options)}",
            f"--wsrep-cluster-name={self.cluster.directory.name}",
            f"--wsrep-cluster-address=gcomm://{peers}",
            f"--wsrep-node-name={self.directory.name}",
            f"--wsrep-node-address={self.group_address}",
            f"--wsrep-sst-receive-address={self._sst_address}",
            *self._start_options,
        ]

    def is_ready(self) -> bool:
        try:
            return self._get_status_variable("wsrep_local_state_comment") == "Synced"
        except sa.exc.DBAPIError:  # A joining node accepts connections, and rejects statements.
            return False

    def get_cluster_size(self) -> int:
        return int(self._get_status_variable("wsrep_cluster_size"))

    def _get_status_variable(self, name: str) -> str:
        table = "information_schema.global_status"
        return self.execute_sql(
            f"SELECT variable_value FROM {table} WHERE variable_name = '{name}'"
        )

    def start(self) -> None:
        if self.is_running:
            return
        if not self.cluster.get_running_nodes():
            raise RuntimeError(
                "No node is running, so there is no cluster to join. Call Galera.start()."
            )
        # With its start position, a crashed node needs only an incremental state transfer.
        self._start_with_options("--wsrep-start-position={}:{}".format(*self.recover_position()))

    def bootstrap_cluster(self) -> None:
        state_path = self.data_directory / "grastate.dat"
        if state_path.exists():
            state_path.write_text(state_path.read_text().replace("bootstrap: 0", "bootstrap: 1"))
        position = "--wsrep-start-position={}:{}".format(*self.recover_position())
        self._start_with_options(position, "--wsrep-new-cluster")

    def recover_position(self) -> ReplicationPosition:
        """Return the position of the last commit on this node, which must be stopped."""
        self._start_options = ["--wsrep-recover"]
        output = run_command(self.build_command(), self.directory)
        [(cluster_id, sequence_number)] = re.findall(
            r"Recovered position: ([\w-]+):(-?\d+)", output
        )
        return ReplicationPosition(cluster_id, int(sequence_number))

    def _start_with_options(self, *options: str) -> None:
        self._start_options = list(options)
        super().start()


class Galera(Server):
    name = "galera"
    family = "mysql"

    def __init__(self, directory: Path, *, durable: bool) -> None:
        super().__init__(directory, durable=durable)
        self.password = generate_password()
        self.nodes = [
            Node(create_directory(directory / f"node{number}"), self) for number in (1, 2, 3)
        ]

    @classmethod
    def locate_installation(cls) -> Path:
        MariaDB.locate_installation()
        find_executable("rsync", "run `sudo apt install rsync`.")
        for directory in LIBRARY_DIRECTORIES:
            if (library := Path(directory, "libgalera_smm.so")).exists():
                return library
        raise ServerNotInstalled("Galera is not installed: run `sudo apt install galera-4`.")

    def get_running_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.is_running]

    def initialize_files(self) -> None:
        for node in self.nodes:
            node.initialize_files()

    def start(self) -> None:
        if not self.get_running_nodes():
            # Bootstrapping from any other node would lose the latest commits.
            max(
                self.nodes, key=lambda node: node.recover_position().sequence_number
            ).bootstrap_cluster()
        for node in self.nodes:
            node.start()
        wait_for_server(
            lambda: all(node.is_ready() for node in self.nodes), "the nodes to synchronize"
        )

    def stop(self) -> None:
        for node in self.nodes:
            node.stop()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    @contextmanager
    def create_temporary_database(self) -> Iterator[str]:
        name = generate_database_name()
        self.get_running_nodes()[0].create_database(name)
        exists_sql = f"SHOW DATABASES LIKE '{name}'"
        wait_for_server(
            lambda: all(node.execute_sql(exists_sql) for node in self.get_running_nodes()),
            f"the database {name} to replicate",
        )
        try:
            yield self.nodes[0].build_url(name)
        finally:
            if all(node.is_running for node in self.nodes):  # Otherwise there may be no quorum.
                for node in self.nodes:
                    node.kill_connections(name)
                self.nodes[0].drop_database(name)

    def get_node_urls(self, url: str) -> list[str]:
        """The same database's URL on each node, in the order of `nodes`."""
        return [node.build_url(sa.make_url(url).database or "") for node in self.nodes]
