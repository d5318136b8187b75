"""Add a task for each row of a file, atomically."""

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from taskqueue._importing.conversion import RowConverter
from taskqueue._importing.errors import ParseError
from taskqueue._importing.fields import PayloadFields
from taskqueue._importing.options import ImportOptions
from taskqueue._importing.reader import read_rows
from taskqueue._importing.rows import NumberedRow
from taskqueue._model.errors import InvalidSetting, InvalidTask
from taskqueue._model.json_schema import Schema
from taskqueue._model.limits import format_key
from taskqueue._model.options import suggest_name
from taskqueue._model.task import NewTask
from taskqueue._model.text import format_exception
lazy from taskqueue._handlers import BaseHandler
lazy from taskqueue._handlers.task_function import TaskFunction


def read_payloads(
    stream: BinaryIO,
    file_name: str,
    handler: BaseHandler | None,
    options: ImportOptions,
    warn: Callable[[str], object],
) -> Iterator[NumberedRow]:
    """Yield each row as a payload. If `handler` is typed, the rows are converted and validated."""
    if handler is None or handler.payload_type is None:
        _reject_conversion_options(options)
        yield from read_rows(stream, file_name, options, warn).rows
        return
    try:
        fields = PayloadFields(_build_schema(handler), handler.payload_type)
    except (TypeError, RuntimeError, NameError) as error:
        row_stream = read_rows(stream, file_name, options, warn)
        if row_stream.format == "csv":
            raise InvalidSetting(
                f"The payload annotation of {handler.name!r} has no JSON Schema, so cells cannot "
                f"be converted ({format_exception(error)}). Import JSON Lines, "
                "or pass --url instead of -m to keep the cells as text."
            ) from None
        fields = PayloadFields({}, None)
    else:
        row_stream = read_rows(stream, file_name, options, warn, fields)
    yield from RowConverter(
        row_stream, fields, handler.convert_payload, options, warn
    ).convert_rows()


def add_payloads(
    add_tasks: Callable[[Iterable[NewTask]], int],
    template: NewTask,
    payloads: Iterable[NumberedRow],
    file_name: str,
    fairness_field: str | None = None,
) -> int:
    """Add a copy of `template` for each payload, and return the count. Errors name the line."""
    line_number = 0  # 0 while `payloads` runs, whose errors carry their own line number.

    def build_tasks() -> Iterator[NewTask]:
        nonlocal line_number
        payload, has_fairness_field = None, False
        for line_number, payload in payloads:
            task = NewTask(template.name, payload)
            task.options = template.options  # Validated once, not for each row.
            if fairness_field is not None:
                has_fairness_field = has_fairness_field or fairness_field in payload
                if (key := payload.get(fairness_field)) not in (None, ""):
                    task.options = task.options | {"fairness_key": format_key(key)}
            yield task
            line_number = 0
        # Checked last, since a row omits an empty cell whose field has a default.
        if payload and fairness_field is not None and not has_fairness_field:
            raise InvalidTask(
                f"No row has the field {fairness_field!r} that --fairness-key-column names. "
                + suggest_name(fairness_field, payload)
            )

    try:
        return add_tasks(build_tasks())
    except InvalidTask as error:
        cause = error.__cause__ or error  # `add_tasks` wraps the error to add an index.
        if line_number:
            cause = ParseError(line_number, str(cause))
        message = f"{file_name}, {cause}" if isinstance(cause, ParseError) else str(cause)
    raise InvalidTask(f"{message.removesuffix('.')}. Nothing was added.")


def _build_schema(handler: BaseHandler) -> Schema:
    """Return the payload's JSON Schema, which for a function states if it takes other keywords."""
    schema = handler.json_schema()
    if isinstance(handler, TaskFunction):
        arguments = schema["$defs"].get("Arguments", schema)
        arguments["additionalProperties"] = handler._accepts_any_keyword
    return schema


def _reject_conversion_options(options: ImportOptions) -> None:
    if options.decimal_mark or options.date_format:
        raise InvalidSetting(
            f"{'--decimal-mark' if options.decimal_mark else '--date-format'} has no effect "
            "without a payload annotation, because cells stay text. Pass -m with a module whose "
            "handler annotates its payload, or remove the option."
        )
