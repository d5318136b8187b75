"""The input for one payload field: its label, its hint, and the conversion of its text."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import msgspec

from taskqueue._model.durations import parse_duration
from taskqueue._model.json_schema import Schema, SchemaResolver, exclude_null
from taskqueue._model.text import escape_control_characters
from taskqueue.web._formatting import format_json

# The name of the input for the entire payload as JSON. Also the key of errors that belong to no
# single field.
PAYLOAD_INPUT = "payload"

_CONSTRAINT_HINTS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "more than {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "{} characters or more",
    "maxLength": "up to {} characters",
    "minItems": "{} items or more",
    "maxItems": "up to {} items",
    "pattern": "matches {}",
}
_JSON_HINTS = {"array": 'a JSON list, such as ["a", "b"]', "object": "a JSON object"}
_EXAMPLES = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "duration": "1h30m",
    "decimal": "19.90",
}
OMITTED: Any = sentinel("OMITTED")


class _FloatLiteral(float):
    """A JSON number that retains its text, which a `Decimal` needs."""

    def __init__(self, text: str) -> None:
        self.text = text


@dataclass(frozen=True)
class Field:
    key: str
    schema: Mapping[str, Any]
    required: bool
    nullable: bool

    @property
    def input_name(self) -> str:
        return f"{PAYLOAD_INPUT}.{self.key}"

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or self.key.replace("_", " ").capitalize())

    @property
    def input_type(self) -> str:
        json_type = self.schema.get("type")
        if "enum" in self.schema or json_type == "boolean":
            return "choice"
        return str(json_type) if json_type in ("string", "integer", "number") else "json"

    @property
    def choices(self) -> dict[str, str]:
        """The label of each option, by input value."""
        if "enum" not in self.schema:
            return {"true": "Yes", "false": "No"}
        return {self.format_value(value): str(value) for value in self.schema["enum"]}

    @property
    def hint(self) -> str:
        constraints = [
            text.format(self.schema[key])
            for key, text in _CONSTRAINT_HINTS.items()
            if key in self.schema
        ]
        if self.input_type == "json":
            constraints.insert(0, _JSON_HINTS.get(str(self.schema.get("type")), "any JSON value"))
        sentence = ", ".join(constraints) + "." if constraints else ""
        return f"{self.schema.get('description', '')} {sentence[:1].upper()}{sentence[1:]}".strip()

    @property
    def example(self) -> str:
        return _EXAMPLES.get(str(self.schema.get("format")), "")

    def format_value(self, value: object) -> str:
        if value is None:
            return ""
        if self.schema.get("format") == "duration":
            with suppress(msgspec.ValidationError):
                return format_exact_duration(msgspec.convert(value, timedelta).total_seconds())
        return (
            value
            if isinstance(value, str) and self.input_type == "string"
            else format_json(value, None)
        )

    def parse_value(self, text: str) -> Any:
        """Return the value of `text`. Raises `ValueError` with a message for the user."""
        if not (text if self.input_type == "string" else text.strip()):
            return self._get_empty_value()
        if self.schema.get("format") == "duration":
            return msgspec.to_builtins(parse_duration(text))
        if self.input_type == "string":
            return text.replace("\r\n", "\n")  # A browser submits each line break as CRLF.
        if self.input_type not in ("integer", "number"):
            return parse_json(text)
        try:
            is_integer = self.input_type == "integer" or text.strip().lstrip("+-").isdigit()
            if is_integer or math.isfinite(float(text)):
                return int(text) if is_integer else float(text)
        except ValueError:
            pass
        raise ValueError("Enter an integer." if self.input_type == "integer" else "Enter a number.")

    def can_round_trip(self, value: object) -> bool:
        """Return whether the input preserves `value` exactly."""
        text = self.format_value(value)
        if self.input_type == "choice" and text and text not in self.choices:
            return False
        try:
            parsed_value = self.parse_value(text)
            if self.schema.get("format") == "duration":  # One duration has several encodings.
                return self.format_value(parsed_value) == text
            return (
                "\r" not in text
                and escape_control_characters(text) == text
                and parsed_value == value
            )
        except ValueError:
            return False

    def _get_empty_value(self) -> Any:
        has_value = self.required or "default" in self.schema
        if self.nullable and has_value:
            return None
        if self.required:
            raise ValueError("This field is required.")
        return "" if self.input_type == "string" and has_value else OMITTED


def build_fields(document: Schema) -> list[Field] | None:
    resolver = SchemaResolver(document)
    root = _inline_reference(resolver, document)
    if "properties" not in root:
        return None
    fields = []
    for key, schema in root["properties"].items():
        members = schema.get("anyOf", [schema])
        non_null = exclude_null(members)
        merged = _inline_reference(resolver, non_null[0]) | schema if len(non_null) == 1 else schema
        if _is_decimal(non_null):
            merged |= {"type": "string", "format": "decimal"}
        is_required = key in root.get("required", ())
        fields.append(Field(key, merged, required=is_required, nullable=non_null != members))
    # JSON preserves a default that a text input would alter.
    is_lossless = all(
        field.can_round_trip(field.schema["default"])
        for field in fields
        if field.input_type == "string" and field.schema.get("default")
    )
    return fields if is_lossless else None


def _inline_reference(resolver: SchemaResolver, schema: Schema) -> Schema:
    # A definition's title and description belong to its class, not to the field that refers to it.
    definition = resolver.resolve_reference(schema)
    return {
        key: value for key, value in definition.items() if key not in ("title", "description")
    } | schema


def format_exact_duration(seconds: float) -> str:
    """Return text that `parse_duration` restores exactly, in the largest unit that divides it."""
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds and seconds % unit_seconds == 0:
            return f"{seconds / unit_seconds:.0f}{unit}"
    return f"{seconds:f}".rstrip("0").rstrip(".") + "s"


def parse_json(text: str) -> Any:
    try:
        return msgspec.json.Decoder(float_hook=_FloatLiteral).decode(text)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ValueError(
            f"Invalid JSON: {str(error).removeprefix('JSON is malformed: ')}. "
            'Text needs double quotes, as in "abc".'
        ) from None


def convert_floats(value: Any, schemas: list[Any], resolver: SchemaResolver) -> Any:
    """Replace each `_FloatLiteral`: by its text where `schemas` have a decimal, else by a float."""
    members = [
        member
        for schema in schemas
        if isinstance(schema, dict)
        for member in resolver.expand_union(schema)
    ]
    if isinstance(value, _FloatLiteral):
        return value.text if _is_decimal(members) else float(value)
    if isinstance(value, list):
        item_schemas = [member.get("items") for member in members]
        return [convert_floats(item, item_schemas, resolver) for item in value]
    if isinstance(value, dict):
        return {
            key: convert_floats(item, [_get_property(each, key) for each in members], resolver)
            for key, item in value.items()
        }
    return value


def _get_property(schema: Schema, key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _is_decimal(members: list[Schema]) -> bool:
    """msgspec gives a `Decimal` a format, and pydantic makes it a number or a string."""
    types = [member.get("type") for member in exclude_null(members)]
    return types == ["number", "string"] or any(each.get("format") == "decimal" for each in members)
