import socket

import pytest
from click.testing import CliRunner

from taskqueue import TaskQueue
from taskqueue._cli import cli
from tests.support.queue_helpers import execute_sql


def run_install(*arguments):
    return CliRunner().invoke(cli, ["install", *arguments], catch_exceptions=False)


def test_install_is_idempotent(url):
    for _ in range(2):
        result = run_install("--url", url, "--table", "jobs")
        assert (result.exit_code, "installed" in result.stdout) == (0, True)
        assert "secret" not in result.output
    with TaskQueue(url, table="jobs") as queue:
        assert queue.add_task("a")


def test_sql_prints_the_schema_without_creating_a_database(tmp_path):
    result = run_install("--sql", "--url", f"sqlite:///{tmp_path}/tasks.db", "--table", "jobs")
    assert "CREATE TABLE jobs (" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_conflicting_table_prints_one_error_line(url, engine):
    execute_sql(engine, "CREATE TABLE tasks (id INTEGER)")
    result = run_install("--url", url)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, "--table" in line) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--url postgres://me:secret@127.0.0.1:{port}/shop", "127.0.0.1"),
        ("--url mysql://me:secret@127.0.0.1:{port}/shop", "127.0.0.1"),
        ("--url mysql://me:secret@127.0.0.1:{port}/shop?ssl-mode=REQUIRED", "127.0.0.1"),
        ("--url oracle://me:secret@127.0.0.1:{port}/shop", "driver"),
        ("--url nosuch://me:secret@127.0.0.1:{port}/shop", "nosuch"),
        ("--url nosuch://me:secret@127.0.0.1:{port}/shop --sql", "nosuch"),
        ("--url tasks.db", "sqlite:///"),
        ("--url sqlite:// --table a;b", "table"),
    ],
)
def test_failure_prints_one_line_without_the_password(arguments, cause):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        result = run_install(*arguments.format(port=closed_socket.getsockname()[1]).split())
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in line
    assert "secret" not in line
