"""SQLite behind the `Server` interface, so that callers need no special case."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .server import Server


class SQLite(Server):
    name = "sqlite"
    family = "sqlite"

    @contextmanager
    def create_temporary_database(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(
            dir=self.directory, ignore_cleanup_errors=True
        ) as directory:
            yield f"sqlite:///{Path(directory, 'tasks.db').resolve()}"

    # There is no process to locate, start or stop.
    @classmethod
    def locate_installation(cls) -> None: ...
    def initialize_files(self) -> None: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def kill(self) -> None: ...
