"""`--log-format json`: one JSON object on each line."""

import json
import logging
import sys
from datetime import UTC, datetime
from functools import cache
from typing import Any

_STANDARD_ATTRIBUTES = {*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        document: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if exception := record.exc_text or (
            record.exc_info and self.formatException(record.exc_info)
        ):
            document["exception"] = exception
        if record.stack_info:
            document["stack"] = record.stack_info
        for name, value in vars(record).items():
            if name not in _STANDARD_ATTRIBUTES:
                document.setdefault(str(name), _to_json_value(value))
        return json.dumps(document, default=str)


@cache
def use_json_format() -> None:
    """Format warnings, and the records of each handler of a standard stream, as JSON.

    It replaces `StreamHandler.format`, since a hook or a library may add a handler at any time.
    """
    formatter = JsonFormatter()

    def format_record(handler: logging.StreamHandler[Any], record: logging.LogRecord) -> str:
        if handler.stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            return formatter.format(record)
        return logging.Handler.format(handler, record)

    logging.StreamHandler.format = format_record  # type: ignore[assignment, method-assign]
    logging.captureWarnings(True)
    # `logging` would discard a warning while the root logger has no handler.
    fallback_handler = logging.StreamHandler()
    fallback_handler.addFilter(lambda record: not logging.root.handlers)
    logging.getLogger("py.warnings").addHandler(fallback_handler)


def _to_json_value(value: object) -> object:
    """Return `value`, or its text if it has a NaN, a cycle or a key that JSON does not allow."""
    try:
        json.dumps(value, default=str, allow_nan=False)
    except TypeError, ValueError, RecursionError:
        return str(value)
    return value
