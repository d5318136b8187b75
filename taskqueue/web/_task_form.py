"""The inputs that describe a task, which the schedule form and the New task form share."""

import functools
import inspect
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo, available_timezones

from taskqueue._model.durations import parse_duration
from taskqueue._model.errors import InvalidTask, TaskQueueError
from taskqueue._model.task import NewTask
from taskqueue._model.text import hash_strings, validate_label
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.web._payload_fields import PAYLOAD_INPUT
from taskqueue.web._payload_form import PayloadForm


class TaskForm:
    """A form's input values and validation errors, by input name."""

    def __init__(self, queue: TaskQueue, inputs: Mapping[str, str]) -> None:
        self.handlers = get_runtime(queue).registry.handlers
        self.inputs = dict(inputs)
        self.errors: dict[str, str] = {}
        self.handler = self.handlers.get(self.inputs.get("handler", ""))
        self.payload = PayloadForm(self.handler, as_json=PAYLOAD_INPUT in inputs)

    @property
    def handler_choices(self) -> dict[str, str]:
        """The first line of each handler's docstring, by handler name."""
        return {name: self.get_docstring(name).partition("\n")[0] for name in sorted(self.handlers)}

    def get_docstring(self, name: str) -> str:
        return inspect.cleandoc(self.handlers[name].__doc__ or "") if name in self.handlers else ""

    def fill_payload_defaults(self) -> Self:
        """Give each payload input that was not submitted its default."""
        self.payload = PayloadForm(self.handler)
        self.inputs = self.payload.format_inputs({}) | self.inputs
        return self

    def check_rendered_handler(self) -> bool:
        """Without JavaScript, changing the handler needs a round trip to render its fields."""
        if not self.handlers or self.inputs.get("rendered_handler") == self.inputs.get("handler"):
            return True
        self.fill_payload_defaults()
        self.errors[PAYLOAD_INPUT] = "Check this handler's payload, then submit the form again."
        return False

    def compute_request_id(self) -> str:
        """Return a value that is equal for both requests of a double submit."""
        return hash_strings(repr(sorted(self.inputs.items())))

    def _parse_task_inputs(self, *key_names: str) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """Return the handler's name, the payload, and the options, of which a blank one is None."""
        name = self._parse_input("handler", require_text, self._validate_handler)
        payload, errors = self.payload.parse_payload(self.inputs)
        self.errors |= errors
        parsers: dict[str, Callable[[str], Any]] = {
            "priority": _parse_integer,
            "max_retries": _parse_integer,
            "timeout": parse_duration,
        }
        options = {
            key: self._parse_input(key, allow_blank(parse), functools.partial(NewTask, "any"))
            for key, parse in (parsers | dict.fromkeys(("type", *key_names), str)).items()
        }
        return name, payload, options

    def _validate_handler(self, handler: str) -> None:
        if self.handlers and handler not in self.handler_choices:
            raise ValueError("Choose one of the handlers.")
        validate_label("The handler's name", handler, InvalidTask)

    def _parse_input(
        self, key: str, parse: Callable[[str], Any], validate: Callable[..., object] | None = None
    ) -> Any:
        """Return the value of the input `key`, or record its error and return `None`."""
        try:
            value = parse(self.inputs.get(key, ""))
            if validate:
                validate(**{key: value})
        except (ValueError, TaskQueueError) as error:
            self.errors[key] = str(error).removeprefix("Schedule 'any': ")
            return None
        return value


@functools.cache
def list_timezones() -> list[str]:
    return ["UTC", *sorted(zone for zone in available_timezones() if "/" in zone)]


def require_text(text: str) -> str:
    if not text.strip():
        raise ValueError("This field is required.")
    return text


def strip_required_text(text: str) -> str:
    return require_text(text).strip()


def allow_blank(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: parse(text.strip()) if text.strip() else None


def parse_local_time(text: str, zone: str) -> datetime:
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("Enter a time such as 2030-01-31 09:00.") from None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=ZoneInfo(zone))


def _parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError("Enter an integer.") from None
