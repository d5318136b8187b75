"""Format values for templates."""

import json
from datetime import datetime
from math import inf

from markupsafe import Markup

from taskqueue._model.text import escape_control_characters

_PREVIEW_CHARACTERS = 120


def escape_output(value: object) -> object:
    """Escape control characters in every template expression. Jinja escapes only markup."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_control_characters(value.replace("\r\n", "\n"))
    return value


def format_json(value: object, indent: int | None = 2) -> str:
    """Return JSON that `escape_output` does not alter.

    The browser does not parse it, so large integers stay exact.
    """
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    if escape_control_characters(text) == text:
        return text
    return json.dumps(value, indent=indent)


def preview_json(value: object) -> str:
    """Return the start of `value` as JSON, without encoding the rest, which may be megabytes."""
    text = ""
    for chunk in json.JSONEncoder(ensure_ascii=False).iterencode(value):
        text += chunk
        if len(text) > _PREVIEW_CHARACTERS:
            return text[:_PREVIEW_CHARACTERS] + "…"
    return text


def format_relative_time(timestamp: datetime, now: datetime) -> str:
    """Return text such as "5 min ago" or "in 2 h"."""
    seconds = (timestamp - now).total_seconds()
    if abs(seconds) < 1:
        return "now"
    for unit, unit_seconds, max_count in (
        ("s", 1, 59),
        ("min", 60, 99),
        ("h", 3600, 47),
        ("d", 86400, inf),
    ):
        if (count := round(abs(seconds) / unit_seconds)) <= max_count:
            duration = f"{count:,} {unit}"
            break
    return f"in {duration}" if seconds > 0 else f"{duration} ago"


def format_number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) else f"{value:,.6g}"
