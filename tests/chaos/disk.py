"""Simulates a full disk under a SQLite database."""

import os
import resource
import shutil
import sqlite3
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.servers.process import IS_ROOT, run_script_if_killed


class Disk:
    def __init__(self, database: Path, *, is_tmpfs: bool) -> None:
        self.is_tmpfs = is_tmpfs
        self._database = database

    def block_writes(self, writers: Sequence[psutil.Process]):
        """Return a context manager inside which writes fail.

        Without a dedicated tmpfs, only the writes of `writers` fail, through RLIMIT_FSIZE.
        """
        return self._fill_file_system() if self.is_tmpfs else _limit_file_size(writers)

    @contextmanager
    def _fill_file_system(self) -> Iterator[None]:
        # Truncate the WAL, or SQLite would keep reusing the space that it has allocated.
        connection = sqlite3.connect(self._database, timeout=1)
        with closing(connection), suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        filler_path = self._database.with_name("filler")
        with filler_path.open("wb") as file:
            while free_bytes := shutil.disk_usage(filler_path).free:
                with suppress(OSError):  # Another process allocated space concurrently.
                    os.posix_fallocate(file.fileno(), filler_path.stat().st_size, free_bytes)
        try:
            yield
        finally:
            filler_path.unlink()


@contextmanager
def create_disk(database: Path, megabytes: int) -> Iterator[Disk]:
    """Mount a small tmpfs on the directory of `database`, if permitted.

    The database file must not exist yet.
    """
    directory = database.parent
    mount_command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", directory]
    with ExitStack() as stack:
        is_tmpfs = IS_ROOT and subprocess.run(mount_command, capture_output=True).returncode == 0
        if is_tmpfs:
            stack.enter_context(run_script_if_killed('umount --lazy "$1"', directory))
            stack.callback(subprocess.run, ["umount", "--lazy", directory], check=True)
        yield Disk(database, is_tmpfs=is_tmpfs)


@contextmanager
def _limit_file_size(processes: Sequence[psutil.Process]) -> Iterator[None]:
    original_soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)

    def set_soft_limit(soft_limit: int) -> None:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.rlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))

    set_soft_limit(0)
    try:
        yield
    finally:
        set_soft_limit(original_soft_limit)
