"""Look ahead in a stream of rows in constant memory, by spooling them to a temporary file."""

import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import msgspec

from taskqueue._importing.rows import NumberedRow


class LookaheadRows:
    def __init__(self, rows: Iterator[NumberedRow]) -> None:
        self._rows = rows
        self._spool: IO[bytes] | None = None

    def __iter__(self) -> Iterator[NumberedRow]:
        for row in self._rows:
            yield row
            if self._spool:
                while line := self._spool.readline():
                    yield msgspec.json.decode(line)
                self.close()

    def scan_until(self, predicate: Callable[[NumberedRow], bool]) -> bool:
        """Return whether a later row satisfies `predicate`. Iteration still yields every row."""
        spool = self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
        offset = spool.tell()
        try:
            if any(predicate(msgspec.json.decode(line)) for line in spool):
                return True
            for row in self._rows:
                spool.write(msgspec.json.encode(row) + b"\n")
                if predicate(row):
                    return True
            return False
        finally:
            spool.seek(offset)

    def close(self) -> None:
        if self._spool:
            self._spool.close()
            self._spool = None
