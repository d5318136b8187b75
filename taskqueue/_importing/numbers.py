"""Parse numbers with either decimal mark, digit grouping and a currency symbol."""

import math
import re
from contextlib import suppress
from decimal import Decimal

lazy from babel.numbers import parse_decimal

from taskqueue._importing.conventions import ColumnConvention
from taskqueue._importing.errors import InvalidCell, UnrecognizedCell

_GROUP_SEPARATORS = {".": ",", ",": "."}
_LOCALES = {".": ("en", "en_IN"), ",": ("de",)}
_PLAIN_NUMBERS = {
    mark: re.compile(rf"[-+]?(?:\d++[{mark}]?\d*+|[{mark}]\d++)(?:[eE][-+]?\d{{1,6}})?", re.ASCII)
    for mark in ".,"
}
_GROUPED_NUMBER = re.compile(r"-?\d[\d.,]{0,60}", re.ASCII)
_NEUTRAL_SEPARATOR = re.compile(r"[\s'\u2019]")
_CURRENCY = r"[A-Z]{0,2}[$£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|CAD|AUD"
_AFFIXED_NUMBER = re.compile(
    rf"(?P<prefix>[-+(\s]*+(?:(?P<currency_before>{_CURRENCY})[-+(\s]*+)?)"
    r"(?P<digits>[\d.,]++(?:[\s'\u2019][\d.,]++)*+(?:[eE][-+]?\d++)?)"
    rf"(?P<suffix>[-)\s]*+(?:(?P<currency_after>{_CURRENCY})[-)\s]*+)?)"
)
# The minus sign, and the full-width forms of ASCII.
_ASCII_EQUIVALENTS = {0x2212: ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_NON_FINITE = re.compile(r"[-+]?(?:s?nan\d*|inf(?:inity)?)", re.IGNORECASE)
_NOT_FINITE_MESSAGE = "Write a finite number, or leave the cell empty."
DECIMAL_MARK_HINT = "Pass --decimal-mark ',' or --decimal-mark '.', whichever the file uses."


class NumberParser:
    """Parses the cells of one column, which share a decimal mark and a currency."""

    def __init__(self, decimal_mark: str | None) -> None:
        self.convention = ColumnConvention(decimal_mark, f"--decimal-mark {decimal_mark!r}")
        self._currency: str | None = None

    def parse_integer(self, cell: str) -> int:
        try:
            return int(cell)
        except ValueError:
            number = self._parse_number(cell)
        if "e" in cell.lower().replace("eur", ""):
            raise InvalidCell(
                "Scientific notation may have dropped digits. Export the column with all digits."
            )
        if number != number.to_integral_value() or number.adjusted() > 4000:
            raise UnrecognizedCell("Write an integer.")
        return int(number)

    def parse_float(self, cell: str) -> float:
        try:
            is_plain = self.convention.value == "." or "." not in cell
            number = float(cell if is_plain else self._parse_number(cell))
        except ValueError:
            number = float(self._parse_number(cell))
        if not math.isfinite(number):
            raise InvalidCell(_NOT_FINITE_MESSAGE)
        return number

    def parse_integer_or_float(self, cell: str) -> int | float:
        try:
            return int(cell)
        except ValueError:
            return self.parse_float(cell)

    def parse_decimal(self, cell: str) -> str:
        digits = cell.replace(".", "", 1) if self.convention.value == "." else cell
        if digits.isdigit() and digits.isascii():
            return cell
        return str(self._parse_number(cell))

    def _parse_number(self, cell: str) -> Decimal:
        if (mark := self.convention.value) and _PLAIN_NUMBERS[mark].fullmatch(cell):
            return Decimal(cell.replace(",", "."))
        if _NON_FINITE.fullmatch(cell):
            raise InvalidCell(_NOT_FINITE_MESSAGE)
        text = self._strip_affixes(cell)
        values = {
            mark: value for mark in ".," if (value := _parse_with_mark(text, mark)) is not None
        }
        if not values:
            raise UnrecognizedCell("Write a number, such as 1234.5.")
        return self.convention.select_value(cell, values, lambda: DECIMAL_MARK_HINT)

    def _strip_affixes(self, cell: str) -> str:
        """Remove the currency, and write the sign as a leading minus. Return "" for no number."""
        match = _AFFIXED_NUMBER.fullmatch(cell.translate(_ASCII_EQUIVALENTS))
        if match is None:
            return ""
        for currency in filter(None, match.group("currency_before", "currency_after")):
            self._currency = self._currency or currency
            if currency != self._currency:
                raise InvalidCell(
                    f"Earlier cells have the currency {self._currency}. "
                    "Put the currency in a column of its own."
                )
        sign = "".join(each for each in match["prefix"] + match["suffix"] if each in "+-()")
        return _SIGNS[sign] + match["digits"] if sign in _SIGNS else ""


def _parse_with_mark(text: str, decimal_mark: str) -> Decimal | None:
    if _PLAIN_NUMBERS[decimal_mark].fullmatch(text):
        return Decimal(text.replace(",", "."))
    separator = _GROUP_SEPARATORS[decimal_mark]
    if separator not in text:
        text = _NEUTRAL_SEPARATOR.sub(separator, text)
    integer_part, _, fraction = text.partition(decimal_mark)
    is_grouped = integer_part[-4:-3] == separator and separator not in fraction
    if is_grouped and _GROUPED_NUMBER.fullmatch(text):
        for locale in _LOCALES[decimal_mark]:
            with suppress(ValueError, ArithmeticError):
                return parse_decimal(text, locale, strict=True)
    return None
