"""Validation, formatting and hashing of text, so that every database can store and compare it."""

import hashlib
import re
import reprlib
from collections.abc import Iterator

from taskqueue._model.errors import TaskQueueError

MAX_LABEL_LENGTH = 190
MAX_ERROR_BYTES = 64 * 1024

_CONTROL_CHARACTER_PATTERN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_TRUNCATION_MARKER = "\n[... cut ...]\n"


def format_value(value: object) -> str:
    """Return a truncated `repr` of `value`, for an error message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # An integer with more digits than Python will print.
        return f"<{type(value).__name__}>"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def validate_label(parameter_name: str, value: object, error_type: type[TaskQueueError]) -> str:
    """Validate an app, name or type. Raises `error_type` unless it can be stored unchanged."""
    if not isinstance(value, str) or not value:
        raise error_type(
            f"{parameter_name} must be a string that isn't empty, not {format_value(value)}."
        )
    if len(value) > MAX_LABEL_LENGTH:
        raise error_type(
            f"{parameter_name} has {len(value):,} characters, and the limit is {MAX_LABEL_LENGTH}. "
            "Shorten it."
        )
    if not value.isprintable() and sanitize_text(value) != value:
        raise error_type(
            f"{parameter_name} {format_value(value)} contains a NUL or a lone surrogate. Remove it."
        )
    return str.__str__(value)  # The value of a string enum: drivers would send its name.


def sanitize_text(text: str, limit: int = MAX_ERROR_BYTES) -> str:
    """Escape NULs and lone surrogates, and remove the middle of a text of over `limit` bytes."""
    if len(text) > 2 * limit:
        text = text[:limit] + text[-limit:]
    data = text.replace("\0", "\\x00").encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    half_size = (limit - len(_TRUNCATION_MARKER)) // 2
    return (
        data[:half_size].decode(errors="ignore")
        + _TRUNCATION_MARKER
        + data[-half_size:].decode(errors="ignore")
    )


def escape_control_characters(text: str) -> str:
    """Escape control and bidirectional formatting characters, except line feeds and tabs."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def iterate_leaf_exceptions(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for child in error.exceptions:
            yield from iterate_leaf_exceptions(child)
    else:
        yield error


def format_exception(error: BaseException) -> str:
    """Return `Type: message`, even if `__str__` raises. A group lists its leaf exceptions."""
    if isinstance(error, BaseExceptionGroup):
        return sanitize_text(
            "; ".join(dict.fromkeys(map(format_exception, iterate_leaf_exceptions(error))))
        )
    try:
        message = str(error)
    except BaseException:
        message = "<its message could not be printed>"
    type_name = type(error).__name__
    return sanitize_text(f"{type_name}: {message}" if message else type_name)


def hash_strings(*parts: str) -> str:
    """Return a hash of 32 hex digits, for indexing strings of any length."""
    data = "\0".join(parts).encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def hash_to_integer(*parts: str) -> int:
    """Return the first 60 bits of `hash_strings`, which fit in a BIGINT column."""
    return int(hash_strings(*parts)[:15], 16)


def format_percentage(fraction: float) -> str:
    """Round to one decimal, but never to 0% or 100% unless that is exact."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{round(100 * fraction, 1):g}%"
