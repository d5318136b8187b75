"""The query parameters that select tasks, as a `TaskFilter` or as an error for each field."""

from dataclasses import dataclass
from typing import Any

from flask import request

from taskqueue._model.durations import parse_duration
from taskqueue._model.errors import InvalidSetting
from taskqueue.admin import TaskFilter

_LABELS = {
    "status": "Status",
    "text": "Search",
    "name": "Name",
    "type": "Type",
    "within": "Time",
    "schedule": "Schedule",
    "exception": "Exception",
    "unique_key": "Unique key",
    "lock_key": "Lock key",
    "fairness_key": "Fairness key",
}


@dataclass(frozen=True)
class FilterForm:
    inputs: dict[str, str]  # Only those that are not empty.
    errors: dict[str, str]
    task_filter: TaskFilter  # Of the valid inputs.
    labels = _LABELS


def parse_filter_form() -> FilterForm:
    values = request.args.to_dict() | {"text": request.args.get("text", "").strip()}
    inputs = {name: values[name] for name in _LABELS if values.get(name)}
    fields, errors = dict[str, Any](), {}
    for name, text in inputs.items():
        try:
            field: dict[str, Any] = (
                {"since": -parse_duration(text)} if name == "within" else {name: text}
            )
            TaskFilter(**field)
        except InvalidSetting as error:
            message = str(error)
            has_name = message.startswith(f"{name} ")
            errors[name] = _LABELS[name] + message.removeprefix(name) if has_name else message
        else:
            fields |= field
    return FilterForm(inputs, errors, TaskFilter(**fields))
