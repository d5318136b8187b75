"""Infer which of two conventions a column follows, such as day-first or month-first dates."""

from collections.abc import Callable

from taskqueue._importing.errors import AmbiguousCell, InvalidCell, quote_cell


class ColumnConvention:
    """The convention of one column. The first cell that is valid under only one determines it."""

    def __init__(self, value: str | None = None, source: str = "") -> None:
        self.value = value
        self.source = source
        """The option or the cell that determined `value`, for error messages."""

    def set_value(self, value: str, cell: str) -> None:
        self.value, self.source = value, f"the value {quote_cell(cell)} in the same column"

    def select_value[T](self, cell: str, values: dict[str, T], format_hint: Callable[[], str]) -> T:
        """Return the value of `cell`, given its `values` under each convention that allows it."""
        if self.value is None:
            (convention, first), *others = values.items()
            if not others:
                self.set_value(convention, cell)
            elif (second := others[0][1]) != first:
                raise AmbiguousCell(f"It could be {first} or {second}. {format_hint()}")
            return first
        if self.value not in values:
            raise InvalidCell(
                f"Its format contradicts {self.source}. Use one format in a column. {format_hint()}"
            )
        return values[self.value]
