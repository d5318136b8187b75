"""Parse JSON Lines."""

from collections.abc import Callable, Iterable, Iterator

import msgspec

from taskqueue._importing.annotations import DecimalLocator
from taskqueue._importing.errors import ParseError
from taskqueue._importing.rows import NumberedRow


def read_json_rows(
    lines: Iterable[str], get_decimal_locator: Callable[[str], DecimalLocator | None] | None
) -> Iterator[NumberedRow]:
    """Yield each object. A float for a `Decimal` becomes a string with all of its digits."""
    decode = msgspec.json.Decoder().decode
    decode_exactly = msgspec.json.Decoder(float_hook=str).decode
    for line_number, line in enumerate(lines, 1):
        try:
            row = decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            if line.isspace():
                continue
            raise _build_error(line_number, line, f"this is not valid JSON ({error}).") from None
        if not isinstance(row, dict):
            raise _build_error(line_number, line, "this is JSON, but not an object.")
        if get_decimal_locator:
            for key, value in row.items():
                if type(value) in (float, list, dict) and (locator := get_decimal_locator(key)):
                    row[key] = locator.restore_digits(value, decode_exactly(line)[key])
        yield line_number, row


def _build_error(line_number: int, line: str, reason: str) -> ParseError:
    hint = 'Write one complete object on each line, such as {"user_id": 7}.'
    if line.lstrip().startswith("["):
        hint += " To convert an array, run jq -c '.[]'."
    return ParseError(line_number, f"{reason} {hint}")
