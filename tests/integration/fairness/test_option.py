"""Setting and reading `fairness_key`."""

import pytest
from click.testing import CliRunner

from taskqueue import InvalidTask, NewTask, current_task
from taskqueue._cli import cli
from tests.support.queue_helpers import execute_sql


def get_keys_by_id(queue):
    return [task.fairness_key for task in sorted(queue.get_pending_tasks(None), key=lambda t: t.id)]


@pytest.mark.parametrize("key", ["", True, 1.5, b"a", 2**200])
def test_invalid_key_is_rejected(key):
    with pytest.raises(InvalidTask, match="fairness_key must be"):
        NewTask("job", fairness_key=key)


def test_keys_compare_as_text(queue, engine):
    queue.add_task("job", fairness_key=0)
    queue.add_tasks([NewTask("job", fairness_key="0")])
    execute_sql(engine, "INSERT INTO tasks (name, fairness_key) VALUES ('job', '0')")
    assert get_keys_by_id(queue) == ["0"] * 3
    assert len(set(execute_sql(engine, "SELECT sort_key FROM tasks"))) == 1


def test_follow_up_takes_a_key(queue):
    @queue.task
    def parent():
        current_task().add_task("child", fairness_key=current_task().fairness_key)

    parent.using(fairness_key="acme").enqueue()
    queue.process_pending_tasks(limit=1)
    assert get_keys_by_id(queue) == ["acme"]


@pytest.mark.parametrize(("on_duplicate", "expected_key"), [("keep", "old"), ("replace", "new")])
def test_duplicate_is_indexed_under_the_merged_key(queue, engine, on_duplicate, expected_key):
    queue.add_task("job", unique_key="k", fairness_key="old")
    queue.add_task("job", unique_key="k", fairness_key="new", priority=3, on_duplicate=on_duplicate)
    queue.add_task("job", fairness_key=expected_key, priority=3)
    assert get_keys_by_id(queue) == [expected_key] * 2
    assert len(set(execute_sql(engine, "SELECT sort_key FROM tasks"))) == 1


@pytest.mark.only("sqlite", reason="it does not depend on the database")
def test_commands_set_and_show_the_key(queue, url):
    def run_command(*arguments):
        return CliRunner().invoke(cli, [*arguments, "--url", url], input="n,tenant\n1,acme\n2,\n")

    import_arguments = ("import", "-", "--name", "job", "--format", "csv")
    run_command("add", "job", "--fairness-key", "first")
    run_command(*import_arguments, "--fairness-key", "all")
    run_command(*import_arguments, "--fairness-key-column", "tenant")
    misspelled = run_command(*import_arguments, "--fairness-key-column", "tennant")
    assert "Did you mean 'tenant'?" in misspelled.stderr
    both = run_command(*import_arguments, "--fairness-key=a", "--fairness-key-column=tenant")
    assert "not both" in both.stderr
    assert get_keys_by_id(queue) == ["first", "all", "all", "acme", None]
    assert "fairness key   first" in run_command("show", "1").stdout
