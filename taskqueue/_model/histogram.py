"""A sparse histogram of durations, with logarithmic buckets."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

import msgspec

# The R20 preferred numbers: each bound is at most 15% above the previous one.
_MANTISSAS = "1 1.12 1.25 1.4 1.6 1.8 2 2.24 2.5 2.8 3.15 3.55 4 4.5 5 5.6 6.3 7.1 8 9"
# Inclusive, in seconds. Stored histograms refer to these by index, so they must never change.
_UPPER_BOUNDS = tuple(
    float(f"{mantissa}e{exponent}") for exponent in range(-4, 8) for mantissa in _MANTISSAS.split()
)


class Histogram(msgspec.Struct, array_like=True, gc=False):
    total_microseconds: int = 0  # An integer, so that the order of merges can't change a sum.
    counts: dict[int, int] = {}  # By index in `_UPPER_BOUNDS`.

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    def add_values(self, values: Iterable[float], offset: float = 0) -> None:
        """Add `value + offset` for each value, clamped to the range of the buckets.

        Only the sort and the sum visit every value, and both run in C.
        """
        ordered = sorted(values)
        start = bisect_right(ordered, -offset)
        stop = bisect_right(ordered, _UPPER_BOUNDS[-1] - offset)
        self._add_count(0, start)
        self._add_count(len(_UPPER_BOUNDS) - 1, len(ordered) - stop)
        in_range_seconds = max(0, sum(ordered[start:stop]) + offset * (stop - start))
        clamped_seconds = _UPPER_BOUNDS[-1] * (len(ordered) - stop)
        self.total_microseconds += round(1e6 * (in_range_seconds + clamped_seconds))
        while start < stop:
            index = bisect_left(_UPPER_BOUNDS, ordered[start] + offset, hi=len(_UPPER_BOUNDS) - 1)
            end = bisect_right(ordered, _UPPER_BOUNDS[index] - offset, start + 1, stop)
            self._add_count(index, end - start)
            start = end

    def add_histogram(self, other: Histogram) -> None:
        self.total_microseconds += other.total_microseconds
        counts = self.counts
        for index, count in other.counts.items():
            counts[index] = counts.get(index, 0) + count

    def count_up_to(self, seconds: float) -> int:
        """Count the values of at most `seconds`, which must be the upper bound of a bucket."""
        last_index = _UPPER_BOUNDS.index(seconds)
        return sum(count for index, count in self.counts.items() if index <= last_index)

    def estimate_quantile(self, fraction: float) -> float | None:
        """Return the midpoint of the bucket that holds the quantile, or `None` if it is empty."""
        remaining_count = fraction * self.count
        for index, count in sorted(self.counts.items()):
            remaining_count -= count
            if remaining_count <= 0:
                lower_bound = _UPPER_BOUNDS[index - 1] if index else 0
                return float(f"{(lower_bound + _UPPER_BOUNDS[index]) / 2:.3g}")
        return None

    def _add_count(self, index: int, count: int) -> None:
        if count:
            self.counts[index] = self.counts.get(index, 0) + count
