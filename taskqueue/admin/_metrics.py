"""Format an `Overview` and run totals in the Prometheus text format."""

from collections.abc import Iterable, Iterator

from taskqueue._model.histogram import Histogram
from taskqueue._model.text import escape_control_characters
from taskqueue._store.run_statistics import RunTotals
from taskqueue.admin._overview import Overview

Sample = tuple[dict[str, str], float]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
# Each is also the upper bound of a bucket of `Histogram`, so the counts are exact.
_BUCKET_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 100, 250, 1000, 10_000)


def format_prometheus_metrics(overview: Overview, totals_by_name: dict[str, RunTotals]) -> str:
    def format_sample(name: str, labels: dict[str, str], value: float) -> str:
        label_text = ",".join(
            f'{key}="{escape_control_characters(label).translate(_ESCAPES)}"'
            for key, label in ({"app": overview.app} | labels).items()
        )
        return f"taskqueue_{name}{{{label_text}}} {value}\n"

    def format_metric(
        name: str, help_text: str, samples: Iterable[Sample], kind: str = "gauge"
    ) -> Iterator[str]:
        yield f"# HELP taskqueue_{name} {help_text}\n# TYPE taskqueue_{name} {kind}\n"
        yield from (format_sample(name, *sample) for sample in samples)

    def format_histogram(
        name: str, help_text: str, samples: Iterable[tuple[dict[str, str], Histogram]]
    ) -> Iterator[str]:
        yield from format_metric(name, help_text, (), "histogram")
        for labels, histogram in samples:
            for bound in _BUCKET_BOUNDS:
                count = histogram.count_up_to(bound)
                yield format_sample(f"{name}_bucket", labels | {"le": str(float(bound))}, count)
            yield format_sample(f"{name}_bucket", labels | {"le": "+Inf"}, histogram.count)
            yield format_sample(f"{name}_sum", labels, histogram.total_microseconds / 1e6)
            yield format_sample(f"{name}_count", labels, histogram.count)

    handlers = [({"handler": name}, totals) for name, totals in sorted(totals_by_name.items())]
    runs = [(labels, totals.run_count) for labels, totals in handlers]
    failures = [(labels, totals.failed_count) for labels, totals in handlers]
    durations = [(labels, totals.durations) for labels, totals in handlers]
    waits = [(labels, totals.waits) for labels, totals in handlers]
    tasks = [
        ({"type": state.type, "status": status}, count.value)
        for state in overview.types
        for status, count in state.counts.items()
    ]
    capped = [
        ({"status": str(status)}, int(status in overview.capped_statuses))
        for status in overview.counts
    ]
    ages = [({"type": state.type}, state.oldest_due_age or 0) for state in overview.types]
    paused = [({"type": state.type}, int(state.paused)) for state in overview.types]
    lines = (
        *format_metric("tasks", "Tasks in the table.", tasks),
        *format_metric("tasks_capped", "1 if the counts of a status are lower bounds.", capped),
        *format_metric("oldest_due_age_seconds", "How long the oldest due task has waited.", ages),
        *format_metric("paused", "1 if a type is paused.", paused),
        *format_metric("workers", "Workers with a live lease.", [({}, len(overview.workers))]),
        *format_metric(
            "lapsed_leases", "Workers with an expired lease.", [({}, len(overview.lapsed_workers))]
        ),
        *format_metric("runs_total", "Runs that have ended.", runs, "counter"),
        *format_metric("failed_runs_total", "Runs that have failed.", failures, "counter"),
        *format_histogram("run_duration_seconds", "Duration of runs.", durations),
        *format_histogram("run_wait_seconds", "Time from due to started.", waits),
    )
    return "".join(lines)
