"""Detect and skip rows that are not data: units below the header, totals and footnotes."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice

from taskqueue._importing.csv_records import Record
from taskqueue._importing.errors import ParseError, quote_cell
from taskqueue._importing.fields import NULL_MARKERS

NUMERIC_CELL = re.compile(r"[-+]?[$€£]?\d[\d.,:/ \xa0\u202f-]*+[$€£%]?")
"""A number, a date or a time."""

_SAMPLE_ROW_COUNT = 20
_MAX_FOOTER_ROW_COUNT = 10
_SUBTOTAL_SUFFIXES = tuple(
    label + colon
    for label in ("Total", "TOTAL", "Totals", "Subtotal", "Grand total", "Summe")
    for colon in ("", ":")
)
_TOTAL_LABEL = re.compile(
    r"\W*(?:(?:grand|sub)[ -]?)?"
    r"(?:total(?:s|e|es)?|totaal|totalt|sum|summe|summa|somme|suma|gesamt(?:summe|ergebnis)?"
    r"|razem|итого|合计|合計|总计)(?![\w@-]|\.\w)",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(
    r"\(\d+ rows?\b|[#*] |(?:source|notes?):|(?:exported|generated|printed)\b|end of ",
    re.IGNORECASE,
)


def find_label_above_numbers(cells: list[str], following_rows: list[list[str]]) -> str | None:
    """If `cells` has no number, return a text cell whose column is numeric in `following_rows`."""
    cells = [cell.strip() for cell in cells]
    if any(map(NUMERIC_CELL.fullmatch, cells)):
        return None
    for index, cell in enumerate(cells):
        if cell and cell.upper() not in NULL_MARKERS and cell not in ("-", "?", "#N/A"):
            column = [row[index].strip() for row in following_rows if index < len(row)]
            values = list(filter(None, column))
            if len(values) > 1 and all(map(NUMERIC_CELL.fullmatch, values)):
                return cell
    return None


def skip_subheader(records: Iterator[Record], row_count: int | None) -> Iterator[Record]:
    """Skip the first `row_count` records. With `None`, raise if the first one is not data."""
    if row_count is not None:
        return islice(records, row_count, None)
    sample = list(islice(records, _SAMPLE_ROW_COUNT))
    if sample:
        line_number, cells = sample[0]
        if label := find_label_above_numbers(cells, [row for _, row in sample[1:]]):
            raise ParseError(
                line_number,
                f"{quote_cell(label)} is text in a column of numbers, so this row may not be data. "
                f"Pass --skip-rows 1 if it holds units, --header-line {line_number} if it is the "
                "header, or --skip-rows 0 to import it.",
            )
    return chain(sample, records)


def skip_footer(
    records: Iterator[Record], row_count: int | None, warn: Callable[[str], object]
) -> Iterator[Record]:
    """Skip the last `row_count` records. Unless that is 0, raise at any other that is not data."""
    if row_count == 0:
        return records
    if row_count:
        records = _drop_last_records(records, row_count, warn)
    return _reject_footer(records, row_count or 0)


def _drop_last_records(
    records: Iterator[Record], row_count: int, warn: Callable[[str], object]
) -> Iterator[Record]:
    footer = deque(islice(records, row_count))
    for record in records:
        footer.append(record)
        yield footer.popleft()
    if footer:
        line_number, cells = footer[0]
        warn(
            f"--footer-rows {row_count} skipped the rows from line {line_number}, "
            f"which starts with {quote_cell(_get_label(cells))}."
        )


def _reject_footer(records: Iterator[Record], skipped_count: int) -> Iterator[Record]:
    # Each record is yielded one step late, so that the last is checked before it is converted.
    record = next(records, None)
    if record is None:
        return
    previous, has_empty_first_cell = record, False
    for next_record in records:
        if not (label := record[1][0]):
            has_empty_first_cell = True
            label = _get_label(record[1])
        if label.endswith(_SUBTOTAL_SUFFIXES):
            remaining_count = sum(1 for _ in islice(records, _MAX_FOOTER_ROW_COUNT))
            raise _build_footer_error(record, skipped_count + remaining_count + 2)
        yield record
        previous, record = record, next_record
    label = _get_label(record[1])
    is_footer = bool(_TOTAL_LABEL.match(label)) or label.endswith(_SUBTOTAL_SUFFIXES)
    if not (is_footer or skipped_count or record is previous):
        is_footer = _is_footnote(record, previous) or (
            not has_empty_first_cell and _is_unlabelled_total(record[1])
        )
    if is_footer:
        raise _build_footer_error(record, skipped_count + 1)
    yield record


def _is_footnote(record: Record, previous: Record) -> bool:
    line_number, cells = record
    text, *other_values = filter(None, map(str.strip, cells))
    previous_end = previous[0] + "".join(previous[1]).count("\n")
    is_separated_sentence = len(cells) > 1 and " " in text and line_number > previous_end + 1
    return not other_values and (is_separated_sentence or bool(_FOOTNOTE.match(text)))


def _is_unlabelled_total(cells: list[str]) -> bool:
    return not cells[0] and all(map(NUMERIC_CELL.fullmatch, filter(None, map(str.strip, cells))))


def _get_label(cells: list[str]) -> str:
    return next(filter(None, map(str.strip, cells)))


def _build_footer_error(record: Record, row_count: int) -> ParseError:
    line_number, cells = record
    hint = (
        f"Pass --footer-rows {row_count} to skip the rows from here on"
        if row_count <= _MAX_FOOTER_ROW_COUNT
        else "Remove the subtotals from the file"
    )
    return ParseError(
        line_number,
        f"the row that starts with {quote_cell(_get_label(cells))} looks like a total or a "
        f"footer. {hint}, or pass --footer-rows 0 to import every row.",
    )
