"""Choose the parser for a column from its field's types.

Parsers return JSON values. A round trip through the payload class would instead drop undeclared
columns, store its defaults, mask its secrets and apply its validators twice.
"""

from collections.abc import Callable

import msgspec

from taskqueue._importing.dates import DateParser, parse_duration, parse_time
from taskqueue._importing.errors import UnrecognizedCell
from taskqueue._importing.fields import Field
from taskqueue._importing.numbers import NumberParser
from taskqueue._importing.options import ImportOptions

type CellParser = Callable[[str], object]

_TRUE_WORDS = "true t yes y on 1 1.0 wahr ja vrai oui verdadero sí vero waar"
_FALSE_WORDS = "false f no n off 0 0.0 falsch nein faux non falso onwaar nee"
_BOOLEANS = dict.fromkeys(_TRUE_WORDS.split(), True) | dict.fromkeys(_FALSE_WORDS.split(), False)


def build_parser(field: Field, numbers: NumberParser, options: ImportOptions) -> CellParser | None:
    """Return the parser for a stripped, non-empty cell, or `None` if the cell stays text."""
    types = field.types
    if "string" in types:
        return None
    dates = DateParser(options.date_format)
    parsers: dict[str, CellParser] = {
        "enum": _build_choice_parser(field.choices),
        "integer": numbers.parse_integer,
        "number": numbers.parse_float,
        "decimal": numbers.parse_decimal,
        "boolean": _parse_boolean,
        "date": dates.parse_date,
        "date-time": dates.parse_datetime,
        "time": parse_time,
        "array": _build_json_parser(field, list, 'Write a JSON array, such as ["a", "b"].'),
        "object": _build_json_parser(field, dict, 'Write a JSON object, such as {"a": 1}.'),
        "duration": parse_duration,
        "uuid": str,
    }
    if {"integer", "number"} <= types:
        parsers["integer"] = numbers.parse_integer_or_float
    if "date-time" in types:
        del parsers["date"]
    selected = [parser for name, parser in parsers.items() if name in types]
    return _combine_parsers(selected) if selected else None


def _combine_parsers(parsers: list[CellParser]) -> CellParser:
    *alternatives, last = parsers

    def parse_union(cell: str) -> object:
        for parse in alternatives:
            try:
                return parse(cell)
            except UnrecognizedCell:
                pass
        return last(cell)

    return parse_union if alternatives else last


def _parse_boolean(cell: str) -> bool:
    try:
        return _BOOLEANS[cell.lower()]
    except KeyError:
        raise UnrecognizedCell("Write true or false.") from None


def _build_choice_parser(choices: list[str]) -> CellParser:
    exact_choices = set(choices)

    def parse_choice(cell: str) -> str:
        if cell in exact_choices:
            return cell
        matches = {choice for choice in choices if choice.strip().casefold() == cell.casefold()}
        if len(matches) != 1:
            raise UnrecognizedCell(f"Write one of {', '.join(map(repr, choices[:20]))}.")
        return matches.pop()

    return parse_choice


def _build_json_parser(field: Field, container_type: type, hint: str) -> CellParser:
    decode: CellParser = msgspec.json.Decoder(container_type).decode
    decode_exactly = msgspec.json.Decoder(float_hook=str).decode

    def parse_json(cell: str) -> object:
        try:
            if field.decimal_locator:
                return field.decimal_locator.restore_digits(decode(cell), decode_exactly(cell))
            return decode(cell)
        except ValueError, RecursionError, msgspec.DecodeError:
            raise UnrecognizedCell(hint) from None

    return parse_json
