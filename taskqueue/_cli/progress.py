"""The progress bars that `process` and `import` show on a terminal."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from taskqueue._model.task import Summary
from taskqueue._store.store import Store
lazy from taskqueue._store.due_counts import count_due_tasks
lazy from taskqueue._worker.config import RunnerConfig

_MAX_DUE_COUNT = 200_000
_ROWS_PER_UPDATE = 1000


@contextmanager
def show_task_progress(store: Store, config: RunnerConfig) -> Iterator[Callable[[Summary], None]]:
    """Display a progress bar, and yield a function that updates it from a `Summary`."""
    due_count = count_due_tasks(
        store, config.selection, min(config.limit or _MAX_DUE_COUNT, _MAX_DUE_COUNT)
    )
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bar = progress.add_task("" if due_count else "No task is due.", total=due_count)

        def show_summary(summary: Summary) -> None:
            names = ("completed", "retried", "failed", "expired")
            description = ", ".join(
                f"{count:,} {name}" for name in names if (count := getattr(summary, name))
            )
            processed_count = summary.processed
            progress.update(
                bar,
                completed=processed_count,
                total=max(due_count, processed_count),
                description=description,
            )

        yield show_summary


@contextmanager
def show_import_progress[T](file: BinaryIO, rows: Iterator[T]) -> Iterator[Iterator[T]]:
    """Yield an iterator over `rows` that displays how much of `file` has been read."""
    file_size = os.fstat(file.fileno()).st_size if file.seekable() else None
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Reading", total=file_size or None)

        def track_rows() -> Iterator[T]:
            row_count = 0
            for row_count, row in enumerate(rows, 1):
                if row_count % _ROWS_PER_UPDATE == 0:
                    offset = file.tell() if file_size else 0
                    progress.update(bar, completed=offset, description=f"Read {row_count:,} rows")
                yield row
            progress.remove_task(bar)
            progress.add_task(f"Saving {row_count:,} tasks", total=None)

        yield track_rows()
