"""Servers that Debian lacks, installed from conda-forge on first use."""

import os
import shutil
import subprocess
from pathlib import Path

from .process import IS_ROOT
from .programs import ServerNotInstalled, find_executable


def install_package(package: str) -> Path:
    """Install a package such as "postgresql=18" if necessary, and return its bin directory."""
    prefix = _get_cache_directory() / package.replace("=", "-")
    marker_path = prefix / ".installed"
    if marker_path.exists():
        return prefix / "bin"

    install_hint = f"put it on PATH, and it will fetch {package} from conda-forge."
    command = [
        find_executable("micromamba", install_hint),
        "create",
        "--yes",
        "--quiet",
        "--prefix",
        prefix,
    ]
    command += ["--override-channels", "--channel", "conda-forge", package]

    import fcntl  # Imported here because Windows lacks it, and runs the SQLite tests.

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker_path.exists():
            shutil.rmtree(prefix, ignore_errors=True)  # Left by an interrupted install.
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                reason = " ".join(result.stderr.split())[-300:]
                raise ServerNotInstalled(f"micromamba could not install {package}: {reason}")
            marker_path.touch()
    return prefix / "bin"


def _get_cache_directory() -> Path:
    if IS_ROOT:  # The servers run as another user, who cannot access root's home.
        return Path("/var/cache/taskqueue-servers")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "taskqueue-servers")
