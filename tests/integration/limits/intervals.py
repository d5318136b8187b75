"""Measuring limits from the start and end times that handlers record."""

from bisect import bisect_left
from itertools import accumulate


def get_max_overlap(intervals):
    changes = sorted(change for start, end in intervals for change in ((start, 1), (end, -1)))
    return max(accumulate(step for _, step in changes))


def get_max_window_count(start_times, period):
    times = sorted(start_times)
    return max(bisect_left(times, time + period) - index for index, time in enumerate(times))
