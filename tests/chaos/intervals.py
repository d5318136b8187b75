"""Sets of time intervals, with queries in logarithmic time."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

Interval = tuple[float, float]


class IntervalSet:
    """The union of `intervals`, in which gaps of up to `max_gap` are filled."""

    def __init__(self, intervals: Iterable[Interval], max_gap: float = 0) -> None:
        merged: list[Interval] = []
        for start, end in sorted(intervals):
            if merged and start <= merged[-1][1] + max_gap:
                merged[-1] = merged[-1][0], max(merged[-1][1], end)
            else:
                merged.append((start, end))
        self._intervals = merged
        self._end_times = [end for _, end in merged]

    def __iter__(self) -> Iterator[Interval]:
        return iter(self._intervals)

    def has_overlap(self, start: float, end: float) -> bool:
        index = bisect_left(self._end_times, start)
        return index < len(self._intervals) and self._intervals[index][0] <= end

    def find_gaps(self, start: float, end: float) -> Iterator[Interval]:
        """Yield the parts of the interval from `start` to `end` that are not in the set."""
        for index in range(bisect_left(self._end_times, start), len(self._intervals)):
            other_start, other_end = self._intervals[index]
            if other_start >= end:
                break
            if start < other_start:
                yield start, other_start
            start = other_end
        if start < end:
            yield start, end
