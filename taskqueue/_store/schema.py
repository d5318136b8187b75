"""Creating, upgrading and checking the tables."""

from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from taskqueue._database.database import Database
from taskqueue._database.dialects import (
    Dialect,
    TransactionMode,
    get_schema_map,
    translate_schema,
)
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import DatabaseError, DatabaseUnavailable, SchemaError
from taskqueue._store.tables import Tables
lazy from taskqueue._store import migrations

VERSION = 2
# The lowest `VERSION` of code that can use this schema, as during a rolling deploy.
OLDEST_CODE = 2
# For each version after the first, the migration from the version before it.
MIGRATIONS: dict[int, Callable[[sa.Connection, Dialect, Tables], None]] = {
    2: lambda *arguments: migrations.migrate_to_version_2(*arguments),
}


def check_version(database: Database, tables: Tables, executor: SqlExecutor | None = None) -> None:
    """Raise `SchemaError` unless this code can use the tables as they are."""
    if executor:
        version = _read_version(executor, database, tables)
    else:
        try:
            version = database.run_transaction(
                lambda executor: _read_version(executor, database, tables), TransactionMode.READ
            )
        except DatabaseUnavailable:
            raise
        except (SchemaError, DatabaseError) as error:
            if not database.dialect.is_file_missing():
                existing_tables = database.run_transaction(
                    lambda executor: _get_verified_tables(executor, tables),
                    TransactionMode.READ,
                    needs_sqlalchemy=True,
                )
                if tables.schema not in existing_tables:
                    raise database.build_not_installed_error() from error.__cause__
            raise
    if version is None:
        raise database.build_not_installed_error()
    if version < VERSION:
        raise SchemaError(
            f"The queue's tables in {database.dialect.location} have schema version {version}, and "
            f"this code needs {VERSION}. {database.install_hint}"
        )


def install(database: Database, tables: Tables, executor: SqlExecutor | None = None) -> None:
    """Create or upgrade the tables, in the caller's transaction if `executor` is given."""

    def is_current(executor: SqlExecutor) -> bool:
        database.dialect.check_server(executor.connection)
        return _get_existing_tables(executor, tables) == set(tables.metadata.tables.values()) and (
            (_read_version(executor, database, tables) or 0) >= VERSION
        )

    def upgrade_with_lock(executor: SqlExecutor) -> None:
        # Checked here too, since `is_current` is skipped for a new file.
        database.dialect.check_server(executor.connection)
        with database.dialect.hold_install_lock(executor.connection, tables.tasks.fullname):
            _upgrade_tables(executor, database, tables)

    if executor:
        if not is_current(executor):
            database.dialect.join_transaction(executor.dbapi_connection)
            upgrade_with_lock(executor)
    elif database.dialect.is_file_missing() or not database.run_transaction(
        is_current, TransactionMode.READ, needs_sqlalchemy=True
    ):
        database.retry_on_conflict(database.dialect.create_database)
        database.run_transaction(upgrade_with_lock, TransactionMode.INSTALL, needs_sqlalchemy=True)
    else:
        database.dialect.tune_database()


def build_install_script(dialect: Dialect, tables: Tables) -> str:
    """Return the SQL that `install` would run on an empty database."""
    statements = [
        statement for table in tables.metadata.tables.values() for statement in _generate_ddl(table)
    ]
    compiler = dialect.create_offline_compiler()
    compile_options = {"literal_binds": True}
    sql_statements = [
        str(statement.compile(dialect=compiler, compile_kwargs=compile_options))
        for statement in (*statements, _build_version_insert(tables, VERSION))
    ]
    script = "".join(
        f"{sql.strip()};\n\n" for sql in dialect.get_script_preamble() + sql_statements
    )
    formatted_script = "\n".join(
        line.rstrip().replace("\t", "    ") for line in script.splitlines()
    )
    header = f"-- The tables of taskqueue, schema version {VERSION}, for {dialect.name}."
    return f"{header}\n\n{formatted_script}"


def _upgrade_tables(executor: SqlExecutor, database: Database, tables: Tables) -> None:
    connection = executor.connection
    existing_tables = _get_verified_tables(executor, tables)
    version = (
        _read_version(executor, database, tables) if tables.schema in existing_tables else None
    )
    # An interrupted install has no version, and may have been that of any release.
    oldest_possible_version = version or (1 if tables.tasks in existing_tables else VERSION)
    for next_version in range(oldest_possible_version + 1, VERSION + 1):
        MIGRATIONS[next_version](connection, database.dialect, tables)
        executor.execute(
            sa.update(tables.schema).values(version=next_version, oldest_code=OLDEST_CODE)
        )
    # This also completes an interrupted install, on a database that can't roll back DDL.
    existing_tables = _get_existing_tables(executor, tables)
    for table in tables.metadata.tables.values():
        if table not in existing_tables:
            for statement in _generate_ddl(table):
                connection.execute(statement)
        elif version is None:
            for index in table.indexes:
                index.create(connection, checkfirst=True)
    if version is None:
        if not database.dialect.can_use_uncommitted_tables:
            database.dialect.commit(executor.dbapi_connection)
        executor.execute(_build_version_insert(tables, VERSION))


def _generate_ddl(table: sa.Table) -> Iterator[Any]:
    yield CreateTable(table)
    yield from map(CreateIndex, sorted(table.indexes, key=lambda index: str(index.name)))
    yield from table.info.get("statements", ())


def _build_version_insert(tables: Tables, version: int) -> sa.Insert:
    return sa.insert(tables.schema).values(version=version, oldest_code=OLDEST_CODE)


def _get_schema(executor: SqlExecutor, tables: Tables) -> str | None:
    """Apply the connection's `schema_translate_map`, which SQLAlchemy's inspector ignores."""
    return translate_schema(get_schema_map(executor.connection), tables.metadata.schema)


def _get_existing_tables(executor: SqlExecutor, tables: Tables) -> set[sa.Table]:
    inspector, schema = sa.inspect(executor.connection), _get_schema(executor, tables)
    if schema and not inspector.has_schema(schema):
        raise SchemaError(f"The database has no schema {schema!r}. Create it, or change schema=.")
    all_tables = tables.metadata.tables.values()
    found = inspector.has_multi_table([table.name for table in all_tables], schema)
    return {table for table in all_tables if found[schema, table.name]}


def _read_version(executor: SqlExecutor, database: Database, tables: Tables) -> int | None:
    c = tables.schema.c
    for version, oldest_code in executor.fetch_all(sa.select(c.version, c.oldest_code)):
        if oldest_code > VERSION:
            raise SchemaError(
                f"The queue's tables in {database.dialect.location} have schema version {version}, "
                f"too new for this code, which knows {VERSION}. Upgrade sql-taskqueue."
            )
        return int(version)
    return None


def _get_verified_tables(executor: SqlExecutor, tables: Tables) -> set[sa.Table]:
    """Return the existing tables. Raises `SchemaError` if one was not created by taskqueue."""
    existing_tables = _get_existing_tables(executor, tables)
    inspector, schema = sa.inspect(executor.connection), _get_schema(executor, tables)

    def lacks_column(table: sa.Table, column: str) -> bool:
        return all(info["name"] != column for info in inspector.get_columns(table.name, schema))

    signature_columns = ((tables.tasks, "lock_hash"), (tables.schema, "oldest_code"))
    conflicting_tables = [
        table
        for table, column in signature_columns
        if table in existing_tables and lacks_column(table, column)
    ]
    if tables.schema not in existing_tables:
        conflicting_tables += sorted(existing_tables, key=lambda table: table.name)
    if conflicting_tables:
        raise SchemaError(
            f"The table {conflicting_tables[0].fullname!r} exists, and is not taskqueue's. "
            "Give the queue another name with table=, or --table."
        )
    return existing_tables


def drop_statistics(database: Database, tables: Tables) -> None:
    """Drop planner statistics if the dialect requires it. Writes nothing if there are none."""
    dialect = database.dialect

    def get_drop_statements(executor: SqlExecutor) -> list[str]:
        return dialect.build_drop_statistics_sql(executor.dbapi_connection, tables.tasks)

    def execute_drop_statements(executor: SqlExecutor) -> None:
        for sql in get_drop_statements(executor):
            dialect.execute_command(executor.dbapi_connection, sql)

    if dialect.must_drop_statistics and database.run_transaction(
        get_drop_statements, TransactionMode.READ
    ):
        database.run_transaction(execute_drop_statements, TransactionMode.BACKGROUND)
