"""`taskqueue import`, compared with the `add_tasks` call that it makes."""

from collections.abc import Iterator

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.targets import Target

IMPORTER = Target("taskqueue", "scripts.benchmarks.adapters.taskqueue_import")
ACTION_LABELS = {
    "add_tasks": "add_tasks",
    "import_csv": "CSV",
    "import_annotated_csv": "CSV for a dataclass",
    "import_jsonl": "JSON Lines",
}


def measure_rows(context: BenchmarkContext) -> Iterator[Measurement]:
    """A million rows in one call or command: rows per second excluding startup, and peak RSS."""
    row_count = context.scale_count(1_000_000)

    def take_sample(action: str) -> tuple[float, float]:
        with context.create_trial(IMPORTER) as trial:
            trial.run_action("install")
            seconds, megabytes = trial.run_action(action, row_count)
            trial.check_row_count("tasks", row_count)
        return row_count / seconds, megabytes

    samples = context.sample_interleaved(list(ACTION_LABELS), take_sample)
    rates = {
        action: Measurement(ACTION_LABELS[action], [rate for rate, _ in samples[action]], "/s")
        for action in ACTION_LABELS
    }
    yield (reference := rates.pop("add_tasks"))
    for action, rate in rates.items():
        yield rate
        yield compute_speedup(rate, reference, 0.5)
        peaks = [megabytes for _, megabytes in samples[action]]
        yield Measurement(f"{rate.label}, peak", peaks, "MB", ("under", 150))


MEASURES = [measure_rows]
