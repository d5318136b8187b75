"""The exception name of a stored error, as a Python function and as the equivalent SQL condition.

An error is stored as `Type: message`, or for an exception group as several joined by `;`. A timeout
has the same form, with the type `Timed out`.
"""

import re
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import Function

from taskqueue._database.dialects import Expression
from taskqueue._model.text import MAX_LABEL_LENGTH
from taskqueue._store.store import Store

_DELIMITERS = ":;\n"
_NAME_PATTERN = re.compile(f"[^{_DELIMITERS}]{{0,{MAX_LABEL_LENGTH}}}")
_INTERRUPTED, _UNKNOWN = "Interrupted", "Unknown"
# How the errors of crashed attempts begin. The rest varies with the exit code or the worker.
_INTERRUPTION_PREFIXES = ("Its process ", "Its worker", "Its connection ")


def parse_exception_name(error: str) -> str:
    if error.startswith(_INTERRUPTION_PREFIXES):
        return _INTERRUPTED
    match = _NAME_PATTERN.match(error)
    return (match and match[0]) or _UNKNOWN


def build_exception_condition(store: Store, name: str) -> Expression:
    """Match the tasks for whose error `parse_exception_name` returns `name`."""

    def build_prefix_match(prefix: str, length: int) -> Expression:
        return store.dialect.build_exact_match(build_error_prefix(store, length), prefix)

    def build_name_matches(name: str) -> list[Expression]:
        length = min(len(name) + 1, MAX_LABEL_LENGTH)
        return [build_prefix_match(name + suffix, length) for suffix in ("", *_DELIMITERS)]

    conditions = build_name_matches(name)
    if name == _INTERRUPTED:
        conditions += [build_prefix_match(each, len(each)) for each in _INTERRUPTION_PREFIXES]
    elif name == _UNKNOWN:
        conditions += [sa.and_(store.tasks.c.status == "failed", store.tasks.c.error.is_(None))]
        conditions += build_name_matches("")
    return sa.or_(*conditions)


def build_error_prefix(store: Store, length: int) -> Expression:
    bounds = (sa.literal_column(str(number), sa.Integer()) for number in (1, length))
    return _Substring("substring", store.tasks.c.error, *bounds, type_=sa.Unicode())


class _Substring(Function[str]):
    inherit_cache = True


@compiles(_Substring, "oracle")
def _compile_oracle_substring(element: _Substring, compiler: SQLCompiler, **options: Any) -> str:
    """Oracle has only SUBSTR, whose result for a LOB is a LOB, which `=` does not accept."""
    return f"TO_NCHAR(SUBSTR({compiler.process(element.clauses, **options)}))"
