"""Resolve references and unions in the JSON Schema of a payload type."""

from collections.abc import Iterable, Iterator
from typing import Any

type Schema = dict[str, Any]


class SchemaResolver:
    """Resolves the subschemas of one document, as msgspec and pydantic generate it."""

    def __init__(self, document: Schema) -> None:
        self._definitions: dict[str, Schema] = document.get("$defs", {})

    def resolve_reference(self, schema: Schema) -> Schema:
        """Return the definition that `schema` refers to, or `schema` if it has no `$ref`."""
        if "$ref" not in schema:
            return schema
        return self._definitions[schema["$ref"].rpartition("/")[2]]

    def expand_union(self, schema: Schema) -> Iterator[Schema]:
        """Yield each resolved member of nested unions, or `schema` resolved if it is no union."""
        if "$ref" in schema:
            yield from self.expand_union(self.resolve_reference(schema))
        elif members := schema.get("anyOf") or schema.get("oneOf"):
            for member in members:
                yield from self.expand_union(member)
        else:
            yield schema


def exclude_null(members: Iterable[Schema]) -> list[Schema]:
    """Return the members of a union other than the `null` type."""
    return [member for member in members if member.get("type") != "null"]
