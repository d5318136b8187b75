"""The data of the overview's bar charts, which the template renders as SVG."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from taskqueue._model.durations import format_duration
from taskqueue.admin import Bucket

_AXIS_MAXIMA_SECONDS = (
    0.02,
    0.1,
    0.2,
    0.5,
    1,
    2,
    4,
    10,
    20,
    30,
    60,
    120,
    240,
    600,
    1200,
    1800,
    3600,
)


@dataclass(frozen=True)
class Bar:
    title: str
    segments: dict[str, float]  # Heights by CSS class, from the bottom up.


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    axis_max: float
    axis_labels: list[str]  # Top, middle and bottom.
    is_empty: bool


def build_finished_chart(buckets: Sequence[Bucket]) -> Chart:
    bars = [
        Bar(
            f"{_format_time_range(bucket)}: {bucket.completed} completed, {bucket.failed} failed",
            {"failed": bucket.failed.value, "completed": bucket.completed.value},
        )
        for bucket in buckets
    ]
    axis_maxima = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10))
    is_empty = not any(bucket.completed.value or bucket.failed.value for bucket in buckets)
    return _build_chart(bars, axis_maxima, lambda value: f"{value:,.0f}", is_empty)


def build_wait_chart(buckets: Sequence[Bucket]) -> Chart:
    bars = [
        Bar(
            f"{_format_time_range(bucket)}: {_format_wait(bucket.wait)}",
            {"pending": bucket.wait or 0},
        )
        for bucket in buckets
    ]
    axis_maxima = (*_AXIS_MAXIMA_SECONDS, *(3600 * 2**power for power in range(1, 30)))
    return _build_chart(
        bars, axis_maxima, format_duration, all(bucket.wait is None for bucket in buckets)
    )


def _build_chart(
    bars: list[Bar],
    axis_maxima: Iterable[float],
    format_label: Callable[[float], str],
    is_empty: bool,
) -> Chart:
    """Build a chart whose axis ends at the first of `axis_maxima` that fits every bar."""
    max_height = max(sum(bar.segments.values()) for bar in bars)
    axis_max = next(axis_max for axis_max in axis_maxima if axis_max >= max_height)
    return Chart(
        bars, axis_max, [format_label(axis_max), format_label(axis_max / 2), "0"], is_empty
    )


def _format_wait(seconds: float | None) -> str:
    return "no runs" if seconds is None else format_duration(seconds)


def _format_time_range(bucket: Bucket) -> str:
    return f"{bucket.start:%H:%M} to {bucket.end:%H:%M} UTC"
