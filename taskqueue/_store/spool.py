"""Validated rows of a bulk add, buffered before its transaction begins."""

import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Self

from taskqueue._model.errors import InvalidTask
from taskqueue._model.task import NewTask, build_bulk_add_error, check_new_task
from taskqueue._store import bulk
from taskqueue._store.rows import NewRow, RowBuilder, estimate_row_bytes, transpose_new_rows

_MAX_CHUNK_ROW_COUNT = 5000
_first_marks = itertools.count(0, 1 << 40)  # Each spool marks its tasks in a range of its own.


class Spool:
    """Chunks of validated rows. The last is in memory, and the others are in a temporary file.

    The caller's iterable is exhausted before the transaction begins. So an invalid task needs no
    rollback, a slow iterable holds no lock, and the insert can be retried after a deadlock.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._spilled_chunk_count = 0
        self._last_chunk: list[NewRow] = []
        self._last_chunk_bytes = self._spilled_row_count = 0
        self._first_mark = next(_first_marks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    @property
    def row_count(self) -> int:
        return self._spilled_row_count + len(self._last_chunk)

    @property
    def last_row(self) -> NewRow:
        return self._last_chunk[-1]

    def write_tasks(self, tasks: Iterator[NewTask], builder: RowBuilder) -> NewTask | None:
        """Validate and buffer `tasks`, up to one that has dependencies, which is returned.

        Raises `InvalidTask` with the index of an invalid one.
        """
        build_row, append_row = builder.build_own_row, self.append_row
        try:
            for task in tasks:
                if type(task) is not NewTask:
                    check_new_task(task)
                if "depends_on" in task.options:
                    return task
                append_row(task, build_row(task))
        except InvalidTask as error:
            raise build_bulk_add_error(self.row_count, error) from error
        return None

    def append_row(self, task: NewTask, row: NewRow) -> int:
        """Return the row's index."""
        chunk = self._last_chunk
        row_bytes = estimate_row_bytes(row) if row.optional_columns else row.payload_size
        self._last_chunk_bytes += row_bytes
        if chunk and (
            self._last_chunk_bytes > bulk.MAX_CHUNK_BYTES or len(chunk) == _MAX_CHUNK_ROW_COUNT
        ):
            self._spilled_row_count += self._spill_chunk()
            self._last_chunk_bytes = row_bytes
        index = self._spilled_row_count + len(chunk)
        task.spool_mark = self._first_mark + index
        chunk.append(row)
        return index

    def find_node(self, task: NewTask) -> int | None:
        """Return the index of the row that this very object was last buffered as."""
        index = task.spool_mark - self._first_mark
        return index if 0 <= index < self.row_count else None

    def read_chunks(self) -> Iterator[list[NewRow]]:
        """Yield the chunks in order. Each call starts again from the first."""
        if self._file:
            self._file.seek(0)
            for _ in range(self._spilled_chunk_count):
                yield list(map(NewRow, *pickle.load(self._file), strict=True))
        yield self._last_chunk

    def _spill_chunk(self) -> int:
        """Move the last chunk to the file, and return its row count."""
        row_count = len(self._last_chunk)
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)  # A follow-up task's spool has no `with`.
        # As columns, since pickle would call `__reduce__` for each struct.
        pickle.dump(transpose_new_rows(self._last_chunk), self._file, pickle.HIGHEST_PROTOCOL)
        self._spilled_chunk_count += 1
        self._last_chunk.clear()
        return row_count
