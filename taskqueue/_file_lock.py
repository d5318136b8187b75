"""A lock file that prevents concurrent runs of a script."""

import os
import threading
from pathlib import Path
from typing import IO, NamedTuple, Self

import portalocker

from taskqueue._model.errors import InvalidSetting, LockHeld

# References to the open files, so that garbage collection of a guard does not release its lock.
_locked_files: set[IO[str]] = set()
_locked_files_mutex = threading.Lock()


class LockHolder(NamedTuple):
    pid: int
    acquired_at: float  # A Unix timestamp.


def read_lock_holder(path: str | os.PathLike[str]) -> LockHolder | None:
    """Return the last `LockGuard` holder of `path`, or `None` if the file does not name one."""
    try:
        with open(path, "rb") as file:
            return LockHolder(int(file.read(32)), os.fstat(file.fileno()).st_mtime)
    except OSError, ValueError:
        return None


class LockGuard:
    """An exclusive lock on a file, held until `release()` or until the process ends.

    It creates the parent directory, and writes the holder's PID to the file. The operating system
    releases the lock of a killed process, and a forked child does not inherit it. Entering a `with`
    block raises `LockHeld` if another guard holds the lock.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._file: IO[str] | None = None

    def acquire(self) -> bool:
        """Acquire the lock without blocking. Return True if this guard now holds it.

        Raises `InvalidSetting` if `path` cannot be used as a lock file.
        """
        with _locked_files_mutex:
            if self._file in _locked_files:
                return True
            try:
                self._file = self._open_and_lock()
            except portalocker.AlreadyLocked:
                return False
            except (OSError, ValueError, portalocker.LockException) as error:
                raise InvalidSetting(
                    f"Cannot use {self.path} as a lock file: {error}. Choose another path."
                ) from error
            _locked_files.add(self._file)
            return True

    def release(self) -> None:
        """Release the lock, if this guard holds it."""
        with _locked_files_mutex:
            if self._file and self._file in _locked_files:
                _locked_files.remove(self._file)
                # Do not unlink: two processes could then lock different inodes at the same path.
                with self._file:
                    self._file.truncate(0)
                    portalocker.unlock(self._file)

    def __enter__(self) -> Self:
        if not self.acquire():
            raise LockHeld(f"{self.path} is locked by another LockGuard. Retry after its release.")
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _open_and_lock(self) -> IO[str]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = self.path.open("a+", errors="replace")
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
            file.seek(0)
            if (content := file.read(32).strip()) and not content.isdigit():
                raise ValueError("its content is not a PID, and would be overwritten")
            file.truncate(0)
            file.write(str(os.getpid()))
            file.flush()
        except BaseException:
            file.close()
            raise
        return file


def _close_files_after_fork() -> None:
    """Close the inherited files. Unlocking them would also release the parent's locks."""
    _locked_files_mutex.release()
    while _locked_files:
        _locked_files.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_locked_files_mutex.acquire,
        after_in_parent=_locked_files_mutex.release,
        after_in_child=_close_files_after_fork,
    )
