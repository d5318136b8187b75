"""Cached statements, and their execution through SQLAlchemy or directly through a driver."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import repeat
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from taskqueue._database.dialects.types import (
    Columns,
    DbapiConnection,
    SchemaMap,
)

Parameters = Mapping[str, Any]
Row = Sequence[Any]


class Statement:
    """A Core statement with a cache of its compiled forms, by dialect."""

    def __init__(self, core: Any) -> None:
        self.core = core
        self.compiled: dict[sa.Dialect, _CompiledStatement] = {}


Query = Statement | sa.Executable


class SqlExecutor:
    """Executes statements on a SQLAlchemy connection, so its events and logging apply."""

    # Surrounds each statement. A caller's connection keeps this default, and has no deadline.
    watch: AbstractContextManager[None] = nullcontext()

    def __init__(self, connection: sa.Connection, options: Parameters | None = None) -> None:
        """`options` override the connection's execution options for this executor."""
        self.connection = connection
        # By default, SQLAlchemy discards the row count of an INSERT.
        self._options = {"preserve_rowcount": True, **(options or {})}
        self.dbapi_connection: DbapiConnection = connection.connection.dbapi_connection

    @property
    def origin(self) -> object:
        """An object that all connections of one Engine share."""
        return self.connection.dialect

    def fetch_all(self, query: Query, parameters: Parameters | None = None) -> Sequence[Row]:
        return self._execute_core(query, parameters).all()

    def execute(self, query: Query, parameters: Parameters | None = None) -> int:
        """Return the number of rows that the statement matched."""
        return self._execute_core(query, parameters).rowcount

    def execute_many(self, query: Query, shared: Parameters, columns: Columns) -> None:
        """Execute `query` once per row of `columns`, adding the `shared` parameters to each."""
        rows = zip(*columns.values(), strict=True)
        self._execute_core(
            query, [{**shared, **dict(zip(columns, row, strict=True))} for row in rows]
        )

    def insert_row(self, query: Query, parameters: Parameters) -> int:
        """Return the new row's id."""
        result = self._execute_core(query, parameters)
        key = (
            result.one()
            if len(_get_core_statement(query).exported_columns)
            else result.inserted_primary_key
        )
        assert key is not None
        return int(key[0])

    def fetch_column(self, query: Query, parameters: Parameters | None = None) -> list[Any]:
        return [row[0] for row in self.fetch_all(query, parameters)]

    def fetch_scalar(self, query: Query, parameters: Parameters | None = None) -> Any:
        """Return the first column of the first row, or `None` if there is no row."""
        return next(iter(self.fetch_column(query, parameters)), None)

    def discard_unfetched_rows(self, interrupt: BaseException) -> None:
        """After `interrupt`, free the cursor, which keeps SQLite's lock even after a rollback."""
        traceback.clear_frames(interrupt.__traceback__)  # Only those frames refer to the result.

    def _execute_core(
        self, query: Query, parameters: Parameters | Sequence[Parameters] | None
    ) -> sa.CursorResult[Any]:
        with self.watch:
            return self.connection.execute(
                _get_core_statement(query), parameters, execution_options=self._options
            )


class DbapiExecutor(SqlExecutor):
    """Executes statements directly on a DB-API connection.

    A caller's DB-API connection has no SQLAlchemy wrapper. On an internal connection, bypassing
    SQLAlchemy saves about 50 µs per statement.
    """

    def __init__(
        self,
        dbapi_connection: DbapiConnection,
        dialect: sa.Dialect,
        cursor: Any = None,
        schema_map: SchemaMap | None = None,
    ) -> None:
        self._schema_map = schema_map
        self.dbapi_connection = dbapi_connection
        self._dialect = dialect
        self._cursor = cursor or dbapi_connection.cursor()

    @property
    def origin(self) -> object:
        """An object that all connections of one driver share."""
        return self._dialect

    def fetch_all(self, query: Query, parameters: Parameters | None = None) -> Sequence[Row]:
        compiled = self._execute_on_cursor(query, parameters)
        return compiled.convert_rows(self._cursor.fetchall())

    def execute(self, query: Query, parameters: Parameters | None = None) -> int:
        self._execute_on_cursor(query, parameters)
        return int(self._cursor.rowcount)

    def execute_many(self, query: Query, shared: Parameters, columns: Columns) -> None:
        compiled = self._get_compiled(query)
        rows = compiled.bind_rows(shared, columns)
        with self.watch:
            self._cursor.executemany(compiled.sql, rows)

    def insert_row(self, query: Query, parameters: Parameters) -> int:
        compiled = self._execute_on_cursor(query, parameters)
        return int(
            self._cursor.fetchall()[0][0] if compiled.returns_rows else self._cursor.lastrowid
        )

    def discard_unfetched_rows(self, interrupt: BaseException) -> None:
        with suppress(Exception):  # The driver may have closed the connection.
            self._cursor.close()

    def _execute_on_cursor(self, query: Query, parameters: Parameters | None) -> _CompiledStatement:
        compiled = self._get_compiled(query)
        sql, values = compiled.bind_parameters(parameters or {})
        with self.watch:
            self._cursor.execute(sql, values)
        return compiled

    def _get_compiled(self, query: Query) -> _CompiledStatement:
        if not isinstance(query, Statement):
            return _CompiledStatement(query, self._dialect, self._schema_map)
        compiled = query.compiled.get(self._dialect)
        if compiled is None:
            compiled = _CompiledStatement(query.core, self._dialect, self._schema_map)
            query.compiled[self._dialect] = compiled
        return compiled


class _CompiledStatement:
    """A statement's SQL for one driver, with the conversions of its parameters and columns."""

    def __init__(self, core: Any, dialect: sa.Dialect, schema_map: SchemaMap | None) -> None:
        compiler: SQLCompiler = core.compile(
            dialect=dialect,
            schema_translate_map=schema_map,
            render_schema_translate=bool(schema_map),
        )
        self.sql = compiler.string
        self._compiler = compiler
        self._needs_expansion = bool(
            compiler.post_compile_params or compiler.literal_execute_params
        )
        self._parameter_order = compiler.positiontup
        binds = {name: bind for bind, name in compiler.bind_names.items()}
        self._defaults = {
            name: bind.effective_value for name, bind in binds.items() if not bind.required
        }
        self._bind_processors = {
            name: process
            for name, bind in binds.items()
            if not bind.expanding
            and (process := bind.type.dialect_impl(dialect).bind_processor(dialect))
        }
        columns = list(getattr(core, "exported_columns", ()))
        self.returns_rows = bool(columns)
        self._result_processors = [
            (index, process)
            for index, column in enumerate(columns)
            if isinstance(column.type, sa.TypeDecorator)
            and (process := column.type.result_processor(dialect, None))
        ]

    def bind_parameters(self, parameters: Parameters) -> tuple[str, Any]:
        values = {**self._defaults, **parameters}
        for name, process in self._bind_processors.items():
            values[name] = process(values[name])
        sql, order = self.sql, self._parameter_order
        if self._needs_expansion:
            expanded = self._compiler.construct_expanded_state(values)
            sql, order, values = expanded.statement, expanded.positiontup, dict(expanded.parameters)  # type: ignore[assignment]
        return sql, values if order is None else [values[name] for name in order]

    def bind_rows(self, shared: Parameters, columns: Columns) -> list[Any]:
        constants = {**self._defaults, **shared}

        def iterate_values(name: str) -> Iterator[Any]:
            process = self._bind_processors.get(name)
            if name in columns:
                return map(process, columns[name]) if process else iter(columns[name])
            return repeat(process(constants[name]) if process else constants[name])

        names = self._parameter_order or [*constants, *columns]
        rows = zip(*map(iterate_values, names), strict=False)
        return (
            list(rows)
            if self._parameter_order
            else [dict(zip(names, row, strict=True)) for row in rows]
        )

    def convert_rows(self, rows: Sequence[Row]) -> Sequence[Row]:
        if not self._result_processors:
            return rows
        converted = [list(row) for row in rows]
        for index, process in self._result_processors:
            for row in converted:
                row[index] = process(row[index])
        return converted


def _get_core_statement(query: Query) -> Any:
    return query.core if isinstance(query, Statement) else query
