"""Keeping statements within MySQL's `max_allowed_packet`.

The server closes the connection on a larger statement, which would look like an outage.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import DatabaseError
from taskqueue._store.store import Store

_MIN_LIMIT_BYTES = 64 * 1024  # A smaller statement is sent without reading the server's limit.
_STATEMENT_OVERHEAD_BYTES = 4096
_ROW_OVERHEAD_BYTES = 150  # Numbers, times and separators.
_MAX_BYTES_PER_CHARACTER = 7  # A control character, escaped for JSON and then for SQL.
_ESCAPED_BYTES = b"\\\"'\n\r\0\x1a"


def split_to_fit[T](
    executor: SqlExecutor,
    store: Store,
    rows: Sequence[T],
    get_texts: Callable[[T], Iterable[str | None]],
    description: str,
) -> list[Sequence[T]]:
    """Split `rows` into one batch per statement. Raises `DatabaseError` if a row is too large."""
    if (limit_query := store.queries.statement_limit_query) is None:
        return [rows]
    max_text_bytes = _MAX_BYTES_PER_CHARACTER * sum(
        len(text) for row in rows for text in get_texts(row) if text
    )
    if _add_overhead(max_text_bytes, len(rows)) <= _MIN_LIMIT_BYTES:
        return [rows]
    limit = int(executor.fetch_scalar(limit_query))

    def split_batch(batch: Sequence[T]) -> Iterator[Sequence[T]]:
        texts = [text for row in batch for text in get_texts(row) if text]
        # Several rows are sent as one JSON value.
        encoded = msgspec.json.encode(texts) if len(batch) > 1 else "".join(texts).encode()
        size = _add_overhead(len(encoded) + sum(map(encoded.count, _ESCAPED_BYTES)), len(batch))
        if size <= limit:
            yield batch
        elif len(batch) > 1:
            middle = len(batch) // 2
            yield from split_batch(batch[:middle])
            yield from split_batch(batch[middle:])
        else:
            raise DatabaseError(
                f"{description} needs a statement of {size:,} bytes, and the server's "
                f"max_allowed_packet is {limit:,}. Store less, or raise that setting."
            )

    return list(split_batch(rows))


def _add_overhead(text_bytes: int, row_count: int) -> int:
    return text_bytes + row_count * _ROW_OVERHEAD_BYTES + _STATEMENT_OVERHEAD_BYTES
