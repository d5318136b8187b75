"""Database-specific code. No other package branches on a database's name."""

from importlib import import_module

import sqlalchemy as sa

from taskqueue._database.dialects.dialect import Dialect
from taskqueue._database.dialects.query_builder import QueryBuilder, bind_new_value
from taskqueue._database.dialects.schema_maps import get_schema_map, translate_schema
from taskqueue._database.dialects.types import (
    Columns,
    ErrorCategory,
    Expression,
    PackedParameters,
    Select,
    TransactionMode,
)
from taskqueue._database.dialects.urls import parse_url
from taskqueue._model.errors import InvalidSetting

__all__ = [
    "Columns",
    "Dialect",
    "ErrorCategory",
    "Expression",
    "PackedParameters",
    "QueryBuilder",
    "Select",
    "TransactionMode",
    "bind_new_value",
    "create_dialect",
    "get_schema_map",
    "translate_schema",
]

_MODULE_BY_BACKEND = {
    "sqlite": "sqlite",
    "postgres": "postgresql",
    "postgresql": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "mssql": "mssql",
    "oracle": "oracle",
}


def create_dialect(database: object, *, idle_timeout: float) -> Dialect:
    """Create the dialect for a URL or an Engine, importing only that dialect's module."""
    if hasattr(database, "sync_engine"):
        # SQLAlchemy does not expose connect_args, so we can't tell whether the URL is complete.
        raise InvalidSetting(
            f"database= got an {type(database).__name__}, whose connect_args and event listeners "
            "the queue's blocking driver can't use. Pass its URL, with any TLS settings as URL "
            "options, such as ?ssl=true."
        )
    engine = database if isinstance(database, sa.Engine) else None
    url = engine.url if engine else parse_url(database)
    module_name = _MODULE_BY_BACKEND.get(url.get_backend_name().lower())
    dialect_class = import_module(f"{__name__}.{module_name}").DIALECT if module_name else Dialect
    dialect: Dialect = dialect_class(url, engine, idle_timeout)
    return dialect
