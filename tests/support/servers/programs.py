"""Locates a server's executables."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

# Server executables are installed here, outside an unprivileged user's PATH.
SYSTEM_DIRECTORIES = ("/usr/sbin", "/usr/local/sbin", "/usr/libexec")


class ServerNotInstalled(Exception):
    """A server's executables are not installed. The message says how to install them."""


def find_executable(
    program: str, install_hint: str, *, extra_directories: Iterable[Path] = ()
) -> Path:
    directories = [*os.get_exec_path(), *SYSTEM_DIRECTORIES, *map(str, extra_directories)]
    if path := shutil.which(program, path=os.pathsep.join(directories)):
        return Path(path)
    raise ServerNotInstalled(f"{program} is not installed: {install_hint}")
