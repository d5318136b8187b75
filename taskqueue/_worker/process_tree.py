"""Killing a process with its descendants."""

import contextlib
import os

lazy import psutil


def kill_process_tree(pid: int) -> None:
    """Kill a process and its descendants, also those that have left its process group."""
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        descendants = root.children(recursive=True)
        # The root goes first, or its handler would see its own children die, and continue.
        for process in [*descendants, root] if pid == os.getpid() else [root, *descendants]:
            with contextlib.suppress(psutil.Error):
                process.kill()
