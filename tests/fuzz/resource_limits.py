"""Limits the memory and CPU time of a block. Unlike wall time, CPU time ignores machine load."""

import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import psutil


class CpuTimeExceeded(BaseException):
    """Derives from `BaseException`, so that `except Exception` in the block cannot catch it."""


@contextmanager
def limit_resources(*, seconds: float, megabytes: int) -> Iterator[None]:
    """Limit the block to `seconds` of CPU time, and `megabytes` above the current memory use.

    Exceeding a limit raises `CpuTimeExceeded` or `MemoryError`.
    """

    def raise_timeout(*_: object) -> None:
        raise CpuTimeExceeded(f"The block exceeded its CPU time limit of {seconds} s.")

    memory = psutil.Process().memory_info()
    used_bytes = getattr(memory, "data", memory.vms)  # Only Linux and the BSDs report `data`.
    original_limits = resource.getrlimit(resource.RLIMIT_DATA)
    original_handler = signal.signal(signal.SIGPROF, raise_timeout)
    resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + megabytes * 2**20, original_limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, original_limits)
        signal.signal(signal.SIGPROF, original_handler)
