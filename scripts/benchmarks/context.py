"""The argument of every measure: one database server, and the command-line options."""

import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.benchmarks.database import Database
from scripts.benchmarks.targets import TASKQUEUE, Target
from scripts.benchmarks.trial import Trial
from tests.support.servers import Server


@dataclass(frozen=True)
class BenchmarkContext:
    database_name: str
    server: Server
    runs: int
    scale: float
    with_peers: bool
    case_filters: Sequence[str] = ()
    sample_size: int | None = None

    def select_cases(self, labels: list[str], seed: str) -> list[str]:
        """Return the `labels` that `--case` and `--sample` select, repeatably for each `seed`."""
        labels = [
            label
            for label in labels
            if not self.case_filters or any(text in label for text in self.case_filters)
        ]
        random.Random(f"{seed} {self.database_name}").shuffle(labels)
        return labels[: self.sample_size]

    def scale_count(self, full_count: int) -> int:
        """Return `full_count` multiplied by `--scale`, and at least 2."""
        return max(2, round(full_count * self.scale))

    @contextmanager
    def create_database(self) -> Iterator[Database]:
        with (
            self.server.create_temporary_database() as url,
            Database(self.database_name, url) as database,
        ):
            yield database

    @contextmanager
    def create_trial(
        self,
        target: Target = TASKQUEUE,
        *,
        task_count: int = 1,
        handler: str = "noop",
        times_every_task: bool = False,
    ) -> Iterator[Trial]:
        """Create a trial of `task_count` tasks for `target`, on a new database."""
        with self.create_database() as database, TemporaryDirectory(prefix="bench-") as directory:
            yield Trial(target, database, Path(directory), task_count, handler, times_every_task)

    def sample_interleaved[Case: Hashable, Sample](
        self, cases: Sequence[Case], take_sample: Callable[[Case], Sample]
    ) -> dict[Case, list[Sample]]:
        """Sample every case once per run, so that changes in machine speed affect all equally."""
        samples: dict[Case, list[Sample]] = {case: [] for case in cases}
        for run_index in range(self.runs):
            for case in reversed(cases) if run_index % 2 else cases:
                samples[case].append(take_sample(case))
        return samples
