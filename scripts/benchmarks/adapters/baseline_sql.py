"""The baseline's SQL statements for each database."""

import json

CLAIM_ORDER = "priority DESC, scheduled_at, id"


class Statements:
    driver: str
    id_type: str
    time_type: str
    now: str
    parameter = "%s"
    settings: tuple[str, ...] = ()
    index = f"({CLAIM_ORDER}) WHERE status = 'pending'"
    add_array: str | None = None  # Inserts a JSON array of payloads.
    # Claims in one statement. If None, use `lock_due` and then `start`.
    claim: str | None = None

    def __init__(self) -> None:
        self.schema = (
            f"""CREATE TABLE tasks (
                id {self.id_type},
                name VARCHAR(190) NOT NULL,
                payload TEXT NOT NULL,
                status VARCHAR(9) NOT NULL DEFAULT 'pending',
                priority INTEGER NOT NULL DEFAULT 0,
                attempts INTEGER NOT NULL DEFAULT 0,
                scheduled_at {self.time_type} NOT NULL DEFAULT ({self.now}),
                started_at {self.time_type},
                finished_at {self.time_type}
            )""",
            f"CREATE INDEX tasks_due ON tasks {self.index}",
        )
        self.insert = "INSERT INTO tasks (name, payload)"
        self.add = f"{self.insert} VALUES ({self.parameter}, {self.parameter})"
        self.due = (
            f"status = 'pending' AND scheduled_at <= {self.now} ORDER BY {CLAIM_ORDER} LIMIT 2000"
        )
        self.start = (
            f"UPDATE tasks SET status = 'running', attempts = attempts + 1, started_at = {self.now}"
        )
        self.complete = f"UPDATE tasks SET status = 'completed', finished_at = {self.now}"

    def restrict_to_ids(self, update: str, ids: list[int]) -> tuple[str, tuple[object, ...]]:
        """Return `update` restricted to the tasks in `ids`, and its parameters."""
        raise NotImplementedError


class PostgreSQL(Statements):
    driver = "postgresql+psycopg"
    id_type = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    time_type = "TIMESTAMPTZ"
    now = "now()"

    def __init__(self) -> None:
        super().__init__()
        self.add_array = f"{self.insert} SELECT %s, value::text FROM json_array_elements(%s::json)"
        due = f"SELECT id FROM tasks WHERE {self.due} FOR UPDATE SKIP LOCKED"
        self.claim = f"{self.start} WHERE id = ANY(ARRAY({due})) RETURNING id, payload"

    def restrict_to_ids(self, update, ids):
        # An array literal avoids psycopg's per-element adaptation.
        return f"{update} WHERE id = ANY(%s::bigint[])", (f"{{{json.dumps(ids)[1:-1]}}}",)


class SQLite(Statements):
    driver = "sqlite"
    id_type = "INTEGER PRIMARY KEY AUTOINCREMENT"
    time_type = "REAL"
    now = "julianday('now')"
    parameter = "?"
    settings = ("PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL")

    def __init__(self) -> None:
        super().__init__()
        self.add_array = f"{self.insert} SELECT ?, value FROM json_each(?)"
        due = f"SELECT id FROM tasks WHERE {self.due}"
        self.claim = f"{self.start} WHERE id IN ({due}) RETURNING id, payload"

    def restrict_to_ids(self, update, ids):
        return f"{update} WHERE id IN (SELECT value FROM json_each(?))", (json.dumps(ids),)


class MariaDB(Statements):
    driver = "mysql+pymysql"
    id_type = "BIGINT AUTO_INCREMENT PRIMARY KEY"
    time_type = "DATETIME(6)"
    now = "UTC_TIMESTAMP(6)"
    settings = ("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",)
    index = f"(status, {CLAIM_ORDER})"  # MariaDB has no partial indexes.

    def __init__(self) -> None:
        super().__init__()
        due = f"tasks FORCE INDEX (tasks_due) WHERE {self.due}"
        self.lock_due = f"SELECT id, payload FROM {due} FOR UPDATE SKIP LOCKED"

    def restrict_to_ids(self, update, ids):
        return f"{update} WHERE id IN ({json.dumps(ids)[1:-1]})", ()


DIALECTS = {"postgresql": PostgreSQL(), "sqlite": SQLite(), "mysql": MariaDB()}
