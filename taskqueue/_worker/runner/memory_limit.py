"""Deciding when a child process exceeds `max_memory`."""

import psutil

from taskqueue._logging import logger
from taskqueue._worker.shared_state import SharedState

_BYTES_PER_MEBIBYTE = 1 << 20


class MemoryLimit:
    """Create it before the first task, when the process has its initial size."""

    def __init__(self, max_bytes: int, shared_state: SharedState) -> None:
        self._max_bytes = max_bytes
        self._slots = shared_state.slots
        self._process = psutil.Process()
        if description := self._describe_excess():
            logger.warning(
                "%s, before its first task. Raise the limit, or each process is replaced "
                "as soon as it has run a task.",
                description,
            )

    def is_exceeded(self) -> bool:
        """False until a run has ended, so that every process makes progress."""
        description = self._describe_excess()
        if not (description and any(slot.run_count for slot in self._slots)):
            return False
        logger.info("%s, and will be replaced.", description)
        return True

    def _describe_excess(self) -> str | None:
        resident_bytes = self._process.memory_info().rss
        if resident_bytes <= self._max_bytes:
            return None
        return (
            f"Worker process {self._process.pid} uses {resident_bytes / _BYTES_PER_MEBIBYTE:.1f} "
            f"MiB, more than --max-memory ({self._max_bytes / _BYTES_PER_MEBIBYTE:.1f} MiB)"
        )
