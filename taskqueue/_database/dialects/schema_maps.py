"""Applies SQLAlchemy's `schema_translate_map` to SQL that SQLAlchemy does not compile."""

import sqlalchemy as sa

from taskqueue._database.dialects.types import SchemaMap


def get_schema_map(source: sa.Engine | sa.Connection) -> SchemaMap | None:
    return source.get_execution_options().get("schema_translate_map") or None


def translate_schema(schema_map: SchemaMap | None, schema: str | None) -> str | None:
    return schema_map.get(schema, schema) if schema_map else schema
