"""The options of an import, validated before the file is read."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import webencodings  # type: ignore[import-untyped, unused-ignore]

from taskqueue._model.errors import InvalidSetting

_CSV_OPTIONS = (
    "delimiter",
    "header_line",
    "columns",
    "skip_rows",
    "footer_rows",
    "null",
    "backslash_escapes",
)


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """One field per command-line option. `None` means that the value is inferred from the file."""

    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    header_line: int | None = None
    columns: tuple[str, ...] | None = None
    skip_rows: int | None = None
    footer_rows: int | None = None
    null: str | None = None
    backslash_escapes: bool | None = None
    decimal_mark: str | None = None
    date_format: str | None = None
    allow_extra_columns: bool = False

    def __post_init__(self) -> None:
        if self.format not in (None, "csv", "jsonl"):
            raise InvalidSetting(f"--format {self.format!r} is unknown. Pass csv or jsonl.")
        if not self.encoding.isascii() or webencodings.lookup(self.encoding) is None:
            raise InvalidSetting(
                f"--encoding {self.encoding!r} is unknown. "
                "Pass a name such as utf-8, windows-1252, latin1, shift_jis or utf-16le."
            )
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InvalidSetting(
                f"--delimiter {self.delimiter!r} is invalid. "
                "Pass tab, or one character other than a quote or a line break."
            )
        for name in ("header_line", "skip_rows", "footer_rows"):
            if not 0 <= (value := getattr(self, name) or 0) < 2**31:
                raise InvalidSetting(
                    f"{_format_flag(name)} {value} is out of range. Pass 0 to {2**31 - 1}."
                )
        if self.header_line == 0 and self.columns is None:
            raise InvalidSetting(
                "--header-line 0 means no header. Name the columns with --columns."
            )
        if self.decimal_mark not in (None, ".", ","):
            raise InvalidSetting(f"--decimal-mark {self.decimal_mark!r} is invalid. Pass . or ,")
        if self.columns is not None:
            _validate_columns(self.columns)
        if self.date_format is not None:
            _validate_date_format(self.date_format)

    def reject_csv_options(self) -> None:
        """Raise `InvalidSetting` if an option is set that JSON Lines would ignore."""
        for name in _CSV_OPTIONS:
            if getattr(self, name) is not None:
                raise InvalidSetting(
                    f"{_format_flag(name)} applies only to CSV, and the file is JSON Lines. "
                    "Remove the option, or pass --format csv."
                )


def _format_flag(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def _validate_columns(columns: tuple[str, ...]) -> None:
    if set(Counter(filter(None, columns)).values()) != {1}:
        raise InvalidSetting(
            f"--columns {','.join(columns)!r} is invalid. Pass distinct names, such as id,email."
        )


def _validate_date_format(date_format: str) -> None:
    sample = datetime(2031, 11, 25, tzinfo=UTC)
    # strptime parses %Z and then discards the zone.
    if "%Z" not in date_format:
        with suppress(ValueError, re.PatternError):
            if datetime.strptime(sample.strftime(date_format), date_format).date() == sample.date():
                return
    raise InvalidSetting(
        f"--date-format {date_format!r} is invalid. Pass a strptime format with a year, "
        "a month and a day, and without %Z, such as '%d/%m/%Y'."
    )
