"""Normalizes the timestamps that plain SQL inserts, since SQLite compares them as text."""

from collections.abc import Sequence

import sqlalchemy as sa

_NORMALIZED_TIME_GLOB = "'????-??-?? ??:??:??.???[0-9][0-9][0-9]'"


def build_time_trigger(
    table: sa.Table, schema: str | None, column_names: Sequence[str], marker_name: str
) -> sa.DDL:
    """Rewrite a `T`, an offset, a Julian day or Unix time in rows whose `marker_name` is NULL."""
    name = f"{schema}.{table.name}_normalize_times" if schema else f"{table.name}_normalize_times"
    assignments = ",\n        ".join(map(_build_assignment, column_names))
    trigger = f"""CREATE TRIGGER IF NOT EXISTS {name} AFTER INSERT ON %(table)s
WHEN NEW.{marker_name} IS NULL
BEGIN
    UPDATE %(table)s SET
        {assignments}
    WHERE id = NEW.id;
END"""
    return sa.DDL(trigger).against(table)  # type: ignore[no-untyped-call]


def _build_assignment(column: str) -> str:
    value = f"NEW.{column}"
    return f"""{column} = CASE
            WHEN {value} IS NULL OR {value} GLOB {_NORMALIZED_TIME_GLOB} THEN {value}
            ELSE coalesce(
                CASE WHEN {value} GLOB '*[^0-9.]*' OR {value} + 0 BETWEEN 2000000 AND 5373484
                THEN strftime('%%Y-%%m-%%d %%H:%%M:%%f000', {value})
                ELSE strftime('%%Y-%%m-%%d %%H:%%M:%%f000', {value}, 'unixepoch') END,
                RAISE(ABORT, '{column} is not a time: write it as 2030-01-31 23:59:00, in UTC'))
            END"""
