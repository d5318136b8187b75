"""Convert rows to payloads for a typed handler, and validate them as a worker will."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from taskqueue._importing.cells import CellParser, build_parser
from taskqueue._importing.columns import ColumnMatcher
from taskqueue._importing.csv_records import ESCAPED_NULL
from taskqueue._importing.errors import (
    AmbiguousCell,
    InvalidCell,
    ParseError,
    UnrecognizedCell,
    quote_cell,
)
from taskqueue._importing.fields import NULL_MARKERS, Field, PayloadFields
from taskqueue._importing.lookahead import LookaheadRows
from taskqueue._importing.numbers import DECIMAL_MARK_HINT, NumberParser
from taskqueue._importing.options import ImportOptions
from taskqueue._importing.rows import NumberedRow, RowStream
from taskqueue._model.errors import InvalidPayload

_MAX_CACHE_SIZE = 1024
_JSON_NUMBER_TYPES = {frozenset({"integer"}): float, frozenset({"boolean"}): int}


@dataclass(slots=True)
class _Column:
    name: str
    """The name in the file."""
    key: str
    """The key in the payload."""
    field: Field
    is_text: bool
    parse: CellParser
    numbers: NumberParser
    json_number_type: type | None
    """The type of JSON number that is converted: `float` in an int field, `int` in a bool field."""


class _RowPlan(NamedTuple):
    """The work for each row that has one sequence of columns."""

    renamed_keys: tuple[str, ...] | None
    rejected_keys: list[str]
    columns: list[_Column]


class RowConverter:
    def __init__(
        self,
        stream: RowStream,
        fields: PayloadFields,
        validate: Callable[[dict[str, Any]], object],
        options: ImportOptions,
        warn: Callable[[str], object],
    ) -> None:
        self._stream = stream
        self._is_csv = stream.format == "csv"
        self._rows = LookaheadRows(stream.rows)
        self._fields = fields
        self._validate = validate
        self._options = options
        self._matcher = ColumnMatcher(fields, options.allow_extra_columns, warn)
        self._columns: dict[str, _Column] = {}
        self._plans: dict[tuple[str, ...], _RowPlan] = {}
        self._unrecognized_cells: list[str] = []
        self._assumed_point_error: ParseError | None = None

    def convert_rows(self) -> Iterator[NumberedRow]:
        is_csv, validate, unrecognized = self._is_csv, self._validate, self._unrecognized_cells
        plan = self._build_plan(self._stream.columns, self._stream.header_line)
        renamed_keys, rejected_keys, columns = plan
        with closing(self._rows):
            for line_number, row in self._rows:
                if not is_csv:
                    names = tuple(row)
                    plan = self._plans.get(names) or self._build_plan(names, line_number)
                    renamed_keys, rejected_keys, columns = plan
                if renamed_keys:
                    row = dict(zip(renamed_keys, row.values(), strict=True))
                for key in rejected_keys:
                    del row[key]
                for column in columns:
                    cell = row[column.key]
                    if type(cell) is not str:
                        if is_csv:
                            _set_null(row, column)
                        elif type(cell) is column.json_number_type:
                            row[column.key] = _convert_json_number(cell)
                    elif not column.is_text and (text := cell.strip()):
                        try:
                            row[column.key] = column.parse(text)
                        except InvalidCell as error:
                            self._handle_parse_error(line_number, row, column, error)
                    elif is_csv:
                        self._convert_text(line_number, row, column)
                try:
                    validate(row)
                except InvalidPayload as error:
                    message = " ".join([f"{str(error).removesuffix('.')}.", *unrecognized])
                    raise ParseError(line_number, message) from None
                if unrecognized:
                    unrecognized.clear()
                yield line_number, row
        self._verify_assumed_point()

    def _verify_assumed_point(self) -> None:
        """Raise if a decimal point was assumed in one column, and another has decimal commas."""
        marks = {column.numbers.convention.value for column in self._columns.values()}
        if self._assumed_point_error and "," in marks:
            raise self._assumed_point_error

    def _build_plan(self, names: tuple[str, ...], line_number: int) -> _RowPlan:
        keys = self._matcher.match_columns(names, line_number)
        columns = map(self._get_column, names, keys, strict=True)
        rejected_keys = self._matcher.find_rejected_keys(keys)
        plan = _RowPlan(keys if keys != names else None, rejected_keys, list(filter(None, columns)))
        if len(self._plans) >= _MAX_CACHE_SIZE:
            self._plans.clear()
        self._plans[names] = plan
        return plan

    def _get_column(self, name: str, key: str) -> _Column | None:
        """Return the column's state, or `None` if its cells are never changed."""
        field = self._fields.get_field(key)
        if field is None:
            return None
        if name in self._columns:
            return self._columns[name]
        numbers = NumberParser(self._options.decimal_mark)
        parse = build_parser(field, numbers, self._options)
        if not (parse or (self._is_csv and (field.has_default or "null" in field.types))):
            return None
        number_type = _JSON_NUMBER_TYPES.get(frozenset(field.types - {"null"}))
        column = _Column(name, key, field, parse is None, parse or str, numbers, number_type)
        if self._is_csv or len(self._columns) < _MAX_CACHE_SIZE:
            self._columns[name] = column
        return column

    def _convert_text(self, line_number: int, row: dict[str, Any], column: _Column) -> None:
        """Convert a CSV cell that is blank or belongs to an optional text field."""
        text, is_nullable = row[column.key].strip(), "null" in column.field.types
        if not text:
            if column.field.has_default:
                del row[column.key]
            elif is_nullable:
                row[column.key] = None
            elif not column.is_text:
                self._unrecognized_cells.append(_describe_cell(column, "", "Enter a value."))
        elif text in ("NULL", ESCAPED_NULL) and self._options.null is None:
            hint = (
                f"It could be text or a missing value. Pass --null '{text}' to read it as missing, "
                "or --null '' to keep it."
            )
            raise ParseError(line_number, _describe_cell(column, text, hint))

    def _handle_parse_error(
        self, line_number: int, row: dict[str, Any], column: _Column, error: InvalidCell
    ) -> None:
        text = row[column.key].strip()
        if isinstance(error, UnrecognizedCell):
            is_null = self._is_csv and text.upper() in NULL_MARKERS
            if not (is_null and _set_null(row, column)):
                self._unrecognized_cells.append(_describe_cell(column, text, str(error)))
        elif isinstance(error, AmbiguousCell) and (
            self._assume_point(line_number, column, text) or self._resolve_ambiguity(column, text)
        ):
            row[column.key] = column.parse(text)
        else:
            raise ParseError(line_number, _describe_cell(column, text, str(error))) from None

    def _assume_point(self, line_number: int, column: _Column, text: str) -> bool:
        """Read `1.250` as a fraction in JSON or between commas, and return whether that applies.

        Locales with a decimal comma use another delimiter.
        """
        is_fraction = "." in text and column.field.types & {"number", "decimal"}
        if not is_fraction or (self._is_csv and self._stream.delimiter != ","):
            return False
        column.numbers.convention.set_value(".", text)
        hint = f"Another column has decimal commas. {DECIMAL_MARK_HINT}"
        self._assumed_point_error = ParseError(line_number, _describe_cell(column, text, hint))
        return True

    def _resolve_ambiguity(self, column: _Column, text: str) -> bool:
        """Parse later cells of the column, and return whether one makes `text` unambiguous."""

        def is_resolved_by(numbered_row: NumberedRow) -> bool:
            if isinstance(cell := numbered_row[1].get(column.name), str):
                with suppress(InvalidCell):
                    column.parse(cell.strip())
                    column.parse(text)
                    return True
            return False

        return self._rows.scan_until(is_resolved_by)


def _convert_json_number(number: Any) -> object:
    """Convert `7.0` to 7, as pandas writes it, and 0 or 1 to a bool, as SQLite writes it."""
    if isinstance(number, int):
        return bool(number) if number in (0, 1) else number
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _set_null(row: dict[str, Any], column: _Column) -> bool:
    """Store `None`, or else use the field's default. Return whether the field allows either."""
    if "null" in column.field.types:
        row[column.key] = None
    elif column.field.has_default:
        del row[column.key]
    else:
        return False
    return True


def _describe_cell(column: _Column, text: str, explanation: str) -> str:
    return f"Column {quote_cell(column.name)} contains {quote_cell(text)}. {explanation}"
