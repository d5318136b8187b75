"""Decompress the start of an HTTP body in bounded memory, which httpx's decoders cannot do."""

import codecs
import zlib
from collections.abc import Sequence
lazy from compression import zstd

_AUTODETECT_HEADER = zlib.MAX_WBITS | 32  # gzip or zlib.


def parse_encodings(header: str) -> list[str]:
    """Return the codings of a `Content-Encoding` header, in the order they were applied."""
    names = (name.strip() for name in header.lower().split(","))
    return [name for name in names if name not in ("", "identity")]


def decompress_prefix(data: bytes, encodings: Sequence[str], byte_limit: int) -> bytes:
    """Return up to `byte_limit` bytes of the body that starts with `data`.

    Raises `ValueError` if an encoding is unknown or corrupt, unless the data is already UTF-8 text:
    some servers put a character set in `Content-Encoding`.
    """
    for encoding in reversed(encodings):
        try:
            data = _decompress_encoding(data, encoding, byte_limit)
        except ValueError:
            codecs.getincrementaldecoder("utf-8")().decode(data)
    return data


def _decompress_encoding(data: bytes, encoding: str, byte_limit: int) -> bytes:
    if encoding == "zstd":
        try:
            return zstd.ZstdDecompressor().decompress(data, byte_limit)
        except zstd.ZstdError as error:
            raise ValueError("The body is not Zstandard data.") from error
    if encoding in ("gzip", "x-gzip"):
        return _decompress_deflate(data, _AUTODETECT_HEADER, byte_limit)
    if encoding != "deflate":
        raise ValueError("The encoding is not supported.")
    try:
        return _decompress_deflate(data, _AUTODETECT_HEADER, byte_limit)
    except ValueError:  # Some servers omit the zlib header.
        return _decompress_deflate(data, -zlib.MAX_WBITS, byte_limit)


def _decompress_deflate(data: bytes, window_bits: int, byte_limit: int) -> bytes:
    output = b""
    while data and len(output) < byte_limit:  # A gzip body may have several members.
        decompressor = zlib.decompressobj(window_bits)
        try:
            output += decompressor.decompress(data, byte_limit - len(output))
        except zlib.error as error:
            if output:  # Padding after the last member.
                break
            raise ValueError("The body is not DEFLATE data.") from error
        data = decompressor.unused_data
    return output
