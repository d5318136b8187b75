import re
from contextlib import suppress
from operator import itemgetter

import pytest
import sqlalchemy as sa

from tests.compatibility.make_dumps import DUMP_DIRECTORY
from tests.support.raw_sql import run_script


@pytest.fixture
def restore_dump(engine, engine_id, server):
    """Return a function that loads a dump, such as "v1", and returns the dump's path."""
    if engine_id == "generic":
        pytest.skip("SQLite's dump has SQLite's indexes")

    def restore_dump(name):
        path = DUMP_DIRECTORY / f"{name}-{server.family.replace('mysql', 'mariadb')}.sql"
        run_script(engine, path.read_text(encoding="utf-8"))
        return path

    return restore_dump


def describe_table(inspector, name):
    """Return all that reflection reports, including the order of columns and index predicates."""
    description = [
        [(*column.items(),) for column in inspector.get_columns(name)],
        inspector.get_pk_constraint(name)["constrained_columns"],
        [
            index | {"dialect_options": [*map(str, index.get("dialect_options", {}).values())]}
            for index in sorted(inspector.get_indexes(name), key=itemgetter("name"))
        ],
    ]
    with suppress(NotImplementedError):
        description.append(inspector.get_check_constraints(name))
    with suppress(NotImplementedError):
        # MariaDB reports the row format only if it was explicit, which it was not in version 1.
        description.append(
            sorted((inspector.get_table_options(name) | {"mysql_row_format": ""}).items())
        )
    return description


@pytest.fixture
def inspect_schema(engine):
    """Return a function that describes the tables of a `table=`, independently of that name."""

    def inspect_schema(table):
        inspector = sa.inspect(engine)
        return {
            name.removeprefix(table): re.sub(
                rf"\b{table}", "tasks", repr(describe_table(inspector, name))
            )
            for name in inspector.get_table_names()
            if name == table or name.startswith(f"{table}_")
        }

    return inspect_schema
