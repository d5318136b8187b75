"""A trigger that copies each deleted task, so that the checks also cover the pruned ones."""

import sqlalchemy as sa

ARCHIVE_TABLE = "deleted_tasks"
ARCHIVED_COLUMNS = (
    "id",
    "name",
    "status",
    "payload",
    "lock_key",
    "schedule",
    "scheduled_for",
    "error",
    "attempts",
)


def create_archive(engine: sa.Engine) -> None:
    columns = ", ".join(ARCHIVED_COLUMNS)
    values = ", ".join(f"OLD.{column}" for column in ARCHIVED_COLUMNS)
    insert = f"INSERT INTO {ARCHIVE_TABLE} ({columns}) VALUES ({values})"
    create_trigger = "CREATE TRIGGER archive_task AFTER DELETE ON tasks FOR EACH ROW"
    statements = {
        "sqlite": [f"{create_trigger} BEGIN {insert}; END"],
        "postgresql": [
            "CREATE FUNCTION archive_task() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN {insert}; RETURN NULL; END $$",
            f"{create_trigger} EXECUTE FUNCTION archive_task()",
        ],
        # Galera replicates only tables that have a primary key reliably.
        "mysql": [
            f"ALTER TABLE {ARCHIVE_TABLE} ADD PRIMARY KEY (id)",
            f"{create_trigger} {insert}",
        ],
    }[engine.dialect.name]
    create_table = f"CREATE TABLE {ARCHIVE_TABLE} AS SELECT {columns} FROM tasks WHERE 1 = 0"
    with engine.begin() as connection:
        for statement in (create_table, *statements):
            connection.exec_driver_sql(statement)
