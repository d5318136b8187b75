"""Match a file's columns to the payload's fields, and report those that match none."""

from collections.abc import Callable, Iterable

from taskqueue._importing.errors import ParseError, quote_cell
from taskqueue._importing.fields import PayloadFields
from taskqueue._model.misspelled_keys import is_misspelling

_MAX_WARNING_COUNT = 20
_ROUTING_KEY = "type"


class ColumnMatcher:
    def __init__(
        self, fields: PayloadFields, allow_extra_columns: bool, warn: Callable[[str], object]
    ) -> None:
        self._fields = fields
        self._allow_extra_columns = allow_extra_columns
        self._warn = warn
        self._reported_columns: set[str] = set()

    def match_columns(self, columns: Iterable[str], line_number: int) -> tuple[str, ...]:
        """Return each column's payload key: its field's name, or its own if it has no field."""
        columns_by_key: dict[str, str] = {}
        for column in columns:
            key = self._fields.match_name(column) or column
            if key in columns_by_key:
                raise ParseError(
                    line_number,
                    f"the columns {quote_cell(columns_by_key[key])} and {quote_cell(column)} both "
                    f"match the field {key!r}. Rename one, in a CSV file with --columns.",
                )
            columns_by_key[key] = column
        keys = tuple(columns_by_key)
        if not (self._allow_extra_columns or self._fields.extra_field):
            self._report_extra_columns(keys, line_number)
        return keys

    def find_rejected_keys(self, keys: tuple[str, ...]) -> list[str]:
        """Return the keys to remove from each row, because validation would fail for them."""
        absent_fields = [name for name in self._fields.by_name if name not in keys]
        return [
            key
            for key in self._find_extra_keys(keys)
            if self._fields.rejects_extra_keys
            or any(is_misspelling(key, name) for name in absent_fields)
        ]

    def _find_extra_keys(self, keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if key not in self._fields.by_name and key != _ROUTING_KEY]

    def _report_extra_columns(self, keys: tuple[str, ...], line_number: int) -> None:
        extra_columns = self._find_extra_keys(keys)
        unset_fields = [name for name in self._fields.by_name if name not in keys]
        if extra_columns and unset_fields:
            # The column may be a misspelling of the field, which would then take its default.
            raise ParseError(
                line_number,
                f"no field matches the column {_format_names(extra_columns)}, and no column "
                f"matches the field {_format_names(unset_fields)}. Correct the name, in a CSV file "
                "with --columns, or pass --allow-extra-columns if they are unrelated.",
            )
        if extra_columns and self._fields.rejects_extra_keys:
            raise ParseError(
                line_number,
                f"no field matches the column {_format_names(extra_columns)}, and the handler "
                "accepts no other keys. Pass --allow-extra-columns to skip such columns.",
            )
        for column in extra_columns:
            reported = self._reported_columns
            if column not in reported and len(reported) < _MAX_WARNING_COUNT:
                reported.add(column)
                self._warn(
                    f"no field matches the column {quote_cell(column)}, so the handler does not "
                    "receive it. Pass --allow-extra-columns if that is intended."
                )


def _format_names(names: list[str]) -> str:
    return " or ".join(map(quote_cell, names[:_MAX_WARNING_COUNT]))
