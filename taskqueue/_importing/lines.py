"""Decode a byte stream into lines, in constant memory."""

import io
from collections.abc import Iterator
from typing import BinaryIO

import webencodings  # type: ignore[import-untyped, unused-ignore]

from taskqueue._importing.errors import ROW_TOO_LARGE, ParseError
from taskqueue._model.payload import MAX_BYTES

_CHUNK_BYTES = 64 * 1024


def read_line_batches(stream: BinaryIO, encoding: str) -> Iterator[list[str]]:
    """Yield lists of complete lines, each with its original line ending."""
    decoder = webencodings.IncrementalDecoder(encoding, errors="strict")
    line_number, partial_line = 1, ""
    while True:
        chunk = stream.read(_CHUNK_BYTES)
        try:
            lines = _split_lines(partial_line + decoder.decode(chunk, final=not chunk))
        except UnicodeDecodeError as error:
            valid_text = partial_line + error.object[: error.start].decode(
                error.encoding, "replace"
            )
            raise ParseError(
                line_number + sum(line[-1] in "\r\n" for line in _split_lines(valid_text)),
                f"the text is not {decoder.encoding.name}. Pass the file's encoding, such as "
                "--encoding windows-1252. Save a workbook as CSV, and decompress an archive first.",
            ) from None
        if lines and len(lines[0]) > MAX_BYTES:
            raise ParseError(line_number, ROW_TOO_LARGE)
        # A final CR is also held back, because the next chunk may start with its LF.
        partial_line = lines.pop() if chunk and lines and lines[-1][-1] != "\n" else ""
        line_number += len(lines)
        yield lines
        if not chunk:
            return


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()
