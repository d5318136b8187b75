"""The fields of a handler's payload: their names, and the types that cells are parsed as."""

import re
import typing
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from taskqueue._importing.annotations import (
    DecimalLocator,
    expand_annotation,
    get_field_annotations,
)
from taskqueue._model.json_schema import Schema, SchemaResolver, exclude_null

NULL_MARKERS = frozenset({"NULL", r"\N", "NA", "N/A", "NONE"})
"""Uppercase spellings of a missing value in a column that is not text."""

_STRING_FORMATS = frozenset({"decimal", "date", "date-time", "time", "duration", "uuid"})

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", type(None): "null"}
# JSON Schema does not identify these: msgspec describes a datetime or a time as any string, and
# pydantic describes a Decimal as it does `float | str`.
_FORMATS_BY_CLASS = {datetime: "date-time", time: "time", Decimal: "decimal"}
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


@dataclass
class Field:
    types: set[str] = field(default_factory=set)
    """JSON Schema types, `_STRING_FORMATS`, and `"enum"` for a choice of strings."""
    choices: list[str] = field(default_factory=list)
    has_default: bool = False
    decimal_locator: DecimalLocator | None = None
    """Set if the field is or contains a `Decimal`."""


def normalize_name(name: str) -> str:
    """Return the same key for `Order ID`, `orderId` and `order_id`."""
    return _NON_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", name).casefold())


class PayloadFields:
    """The top-level fields of a payload type, merged over the members of a union."""

    def __init__(self, schema: Schema, payload_type: Any) -> None:
        self._resolver = SchemaResolver(schema)
        self.by_name: dict[str, Field] = {}
        self.extra_field: Field | None = None
        """The type of undeclared keys, if the payload accepts them, as `dict[str, int]` does."""
        self.rejects_extra_keys = False
        """Whether validation fails for an undeclared key, instead of ignoring it."""
        self._names_by_alias: dict[str, str] = {}
        self._add_schema(schema)
        self._add_annotations(payload_type)

        aliases = self._names_by_alias | {name: name for name in self.by_name}
        matches = {(normalize_name(alias), name) for alias, name in aliases.items()}
        match_counts = Counter(key for key, _ in matches)
        self._names_by_key = {key: name for key, name in matches if key and match_counts[key] == 1}
        self.names = tuple(aliases)
        """Every name that a column can have."""
        all_fields = filter(None, [*self.by_name.values(), self.extra_field])
        self.has_decimals = any(each.decimal_locator for each in all_fields)
        self.get_decimal_locator = lru_cache(1024)(self._get_decimal_locator)

    def match_name(self, column: str) -> str | None:
        """Return the name of the field that `column` refers to."""
        if column in self.by_name:
            return column
        return self._names_by_alias.get(column) or self._names_by_key.get(normalize_name(column))

    def get_field(self, name: str) -> Field | None:
        return self.by_name.get(name, self.extra_field)

    def _get_decimal_locator(self, column: str) -> DecimalLocator | None:
        target = self.get_field(self.match_name(column) or column)
        return target.decimal_locator if target else None

    def _add_schema(self, schema: Schema) -> None:
        members = exclude_null(self._resolver.expand_union(schema))
        self.rejects_extra_keys = all(each.get("additionalProperties") is False for each in members)
        for member in members:
            for name, field_schema in member.get("properties", {}).items():
                target = self.by_name.setdefault(name, Field())
                target.has_default |= name not in member.get("required", ())
                self._add_types(target, field_schema)
            if extra_schema := member.get("additionalProperties", "properties" not in member):
                self.extra_field = self.extra_field or Field()
                self._add_types(self.extra_field, extra_schema)

    def _add_types(self, target: Field, schema: Schema | bool) -> None:
        for member in self._resolver.expand_union(schema if isinstance(schema, dict) else {}):
            if values := [member["const"]] if "const" in member else member.get("enum"):
                target.types |= {_JSON_TYPES.get(type(value), "enum") for value in values}
                target.choices += [value for value in values if isinstance(value, str)]
            elif member.get("format") in _STRING_FORMATS:
                target.types.add(member["format"])
            else:
                types = member.get("type", "string")
                target.types.update([types] if isinstance(types, str) else types)

    def _add_annotations(self, payload_type: Any) -> None:
        for member in expand_annotation(payload_type):
            if self.extra_field and len(arguments := typing.get_args(member)) == 2:
                _refine_types(self.extra_field, arguments[1])
            for aliases, annotation in get_field_annotations(typing.get_origin(member) or member):
                if name := next((alias for alias in aliases if alias in self.by_name), None):
                    self._names_by_alias |= dict.fromkeys(aliases, name)
                    _refine_types(self.by_name[name], annotation)


def _refine_types(target: Field, annotation: Any) -> None:
    if (locator := DecimalLocator([annotation])).has_decimals:
        target.decimal_locator = locator
    classes = list(expand_annotation(annotation))
    formats = {name for cls, name in _FORMATS_BY_CLASS.items() if cls in classes}
    if formats and str not in classes:
        target.types = target.types - {"string"} | formats
        if float not in classes:
            target.types.discard("number")
