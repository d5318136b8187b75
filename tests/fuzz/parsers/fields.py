"""The input format of the parsers that take several values: one `name=value` per line."""

import json
from collections.abc import Collection
from typing import Any


def split_fields(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def decode_fields(text: str, names: Collection[str]) -> dict[str, Any]:
    """Return the fields in `names`. A value that is not JSON stays a string."""
    fields = split_fields(text)
    return {name: _decode_value(fields[name]) for name in names if name in fields}


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # A surrogate produces invalid UTF-8.


def _decode_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text
