"""Counts the runs of each task, in a file that the handlers and the benchmark memory-map.

Recording a run needs no system call, and survives a killed worker. Every target's process imports
this module, so it must use only the standard library.
"""

import mmap
import os
from time import monotonic

# By default only the first tasks store a start time, so that a million tasks need one megabyte.
TIMED_TASK_COUNT = 128
# The file holds the number of timed tasks, their start times, and a run count for every task.
HEADER_BYTES = 8


class RunCounter:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        with open(path, "r+b") as file:
            self._map = mmap.mmap(file.fileno(), 0)
        self._timed_count = int.from_bytes(self._map[:HEADER_BYTES])
        self._counts_offset = HEADER_BYTES + 8 * self._timed_count
        self.start_times = memoryview(self._map)[HEADER_BYTES : self._counts_offset].cast("d")
        self.run_counts = memoryview(self._map)[self._counts_offset :]
        self._first_unstarted_offset = self._counts_offset

    @classmethod
    def create(cls, path: str | os.PathLike[str], task_count: int, timed_count: int) -> RunCounter:
        with open(path, "wb") as file:
            file.write(timed_count.to_bytes(HEADER_BYTES) + bytes(8 * timed_count + task_count))
        return cls(path)

    def record_run(self, task_index: int) -> None:
        if task_index < self._timed_count:
            self.start_times[task_index] = monotonic()
        self.run_counts[task_index] += 1

    def get_first_start_time(self) -> float:
        return min(filter(None, self.start_times))

    def have_all_started(self, task_count: int) -> bool:
        """Return whether the first `task_count` tasks have started."""
        offset = self._map.find(
            b"\0", self._first_unstarted_offset, self._counts_offset + task_count
        )
        self._first_unstarted_offset = max(offset, self._first_unstarted_offset)
        return offset < 0

    def count_incorrect_runs(self) -> int:
        return len(self.run_counts) - bytes(self.run_counts).count(1)
