"""The form for a handler's payload, generated from its type annotation."""

import re
from collections.abc import Mapping
from typing import Any

from taskqueue._handlers import BaseHandler
from taskqueue._model.errors import InvalidPayload, InvalidSetting
from taskqueue._model.json_schema import Schema, SchemaResolver
from taskqueue.web._formatting import format_json
from taskqueue.web._payload_fields import (
    OMITTED,
    PAYLOAD_INPUT,
    build_fields,
    convert_floats,
    parse_json,
)

# Replacements for the messages of msgspec and pydantic that match each pattern.
_PLAIN_MESSAGES = {
    "RFC3339 encoded date$|valid date( or|,)": "Enter a date such as 2030-01-31.",
    "RFC3339 encoded datetime|valid datetime|with a timezone|have timezone": (
        "Enter a date and time such as 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+01:00."
    ),
    "RFC3339 encoded time|valid time format": "Enter a time such as 09:00:00.",
    "ISO8601 duration|valid timedelta": "Enter a duration such as 1h30m, or in JSON PT1H30M.",
    "valid decimal": "Enter a number such as 19.90.",
}


class PayloadForm:
    """One input per payload field, or a single JSON input if `fields` is `None`."""

    def __init__(self, handler: BaseHandler | None, *, as_json: bool = False) -> None:
        self.handler = handler
        self._schema = _get_schema(handler)
        self.fields = None if as_json else build_fields(self._schema)

    @classmethod
    def from_payload(cls, handler: BaseHandler | None, payload: dict[str, Any]) -> PayloadForm:
        """Return a form that preserves a stored `payload`, which may predate the annotation."""
        form = cls(handler)
        fields = {field.key: field for field in form.fields or ()}
        is_lossless = all(
            key in fields and fields[key].can_round_trip(value) for key, value in payload.items()
        )
        return form if is_lossless else cls(handler, as_json=True)

    def format_inputs(self, payload: dict[str, Any]) -> dict[str, str]:
        """Return the text of each input for `payload`, with defaults for its missing keys."""
        if self.fields is None:
            return {PAYLOAD_INPUT: format_json(payload)}
        return {
            field.input_name: field.format_value(
                payload.get(field.key, field.schema.get("default"))
            )
            for field in self.fields
        }

    def parse_payload(self, inputs: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the payload, and error messages by input name."""
        payload, errors = {}, {}
        if self.fields is None:
            try:
                payload = parse_json(inputs.get(PAYLOAD_INPUT, "").strip() or "{}")
            except ValueError as error:
                return {}, {PAYLOAD_INPUT: str(error)}
            if not isinstance(payload, dict):
                return {}, {PAYLOAD_INPUT: 'Enter a JSON object, such as {"days": 30}.'}
        for field in self.fields or ():
            try:
                if (value := field.parse_value(inputs.get(field.input_name, ""))) is not OMITTED:
                    payload[field.key] = value
            except ValueError as error:
                errors[field.input_name] = str(error)
        try:
            payload = convert_floats(payload, [self._schema], SchemaResolver(self._schema))
        except RecursionError:
            return {}, {PAYLOAD_INPUT: "The payload is nested too deeply."}
        return payload, errors or self._validate_payload(payload)

    def _validate_payload(self, payload: dict[str, Any]) -> dict[str, str]:
        try:
            if self.handler:
                self.handler.convert_payload(payload)
        except InvalidSetting as error:
            return {PAYLOAD_INPUT: str(error)}
        except InvalidPayload as error:
            errors_by_key = _get_errors_by_key(error.__context__)
            field_errors = {
                field.input_name: _simplify_message(errors_by_key[field.key])
                for field in self.fields or ()
                if field.key in errors_by_key
            }
            return field_errors or {PAYLOAD_INPUT: str(error)}
        return {}


def _get_errors_by_key(error: BaseException | None) -> dict[str, str]:
    """Extract messages by key: pydantic lists its errors, and msgspec appends a JSON path."""
    if error is not None and hasattr(error, "errors"):
        return {each["loc"][0]: f"{each['msg']}." for each in error.errors() if each["loc"]}
    match = re.fullmatch(r"(.*) - at `\$\.([^.\[`]+).*", str(error), re.DOTALL)
    if not match:
        return {}
    message = re.sub("`(int|float)`", "a number", match[1]).replace("`str`", "text")
    return {match[2]: f"{message}."}


def _get_schema(handler: BaseHandler | None) -> Schema:
    try:
        return handler.build_form_schema() if handler else {}
    except InvalidSetting, TypeError, RuntimeError:  # The annotation has no JSON schema.
        return {}


def _simplify_message(message: str) -> str:
    matches = (
        text for pattern, text in _PLAIN_MESSAGES.items() if re.search(pattern, message.rstrip("."))
    )
    return next(matches, message)
