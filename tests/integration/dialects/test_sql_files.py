"""The schemas in `sql/`, for people who apply them with their own tools."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from taskqueue import TaskQueue
from taskqueue._cli import cli
from tests.support.queue_helpers import drain, execute_sql
from tests.support.raw_sql import run_script

SQL_DIRECTORY = Path(__file__).parents[3] / "sql"
URLS = {"sqlite": "sqlite:///tasks.db", "postgresql": "postgresql://", "mysql": "mysql://"}


@pytest.mark.parametrize(
    ("name", "database"), [*URLS.items(), ("mysql", "mariadb://")], ids=lambda value: value
)
def test_the_sql_file_matches_the_install_output(name, database):
    output = CliRunner().invoke(cli, ["install", "--sql", "--url", database]).stdout
    assert (SQL_DIRECTORY / f"{name}.sql").read_text() == output, (
        f"sql/{name}.sql is stale. Run: taskqueue install --sql --url {database} > sql/{name}.sql"
    )


@pytest.mark.only(*URLS)
def test_the_sql_file_creates_a_working_queue(url, engine, server):
    run_script(engine, (SQL_DIRECTORY / f"{server.family}.sql").read_text())

    with TaskQueue(url) as queue:
        queue.add_task("library", unique_key="k")
        execute_sql(
            engine, "INSERT INTO tasks (name, scheduled_at) VALUES ('plain', '2001-01-01T00:00')"
        )
        assert drain(queue) == ["plain", "library"]
        queue.install()
    assert execute_sql(engine, "SELECT count(*) FROM tasks_schema") == [1]
