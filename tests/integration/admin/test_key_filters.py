import pytest
from click.testing import CliRunner

from taskqueue import InvalidSetting, TaskFilter
from taskqueue._cli import cli

KEY_FIELDS = ("unique_key", "lock_key", "fairness_key")


def find_ids(queue, **fields):
    return [task.id for task in queue.admin.find(TaskFilter(**fields))]


def test_keys_match_exactly(queue, url):
    handler = queue.handler("job")(lambda payload: None)
    keys = ["key", "KEY", "key ", "kéy", "k%", "k\0", "7", "k" * 300]
    ids = [queue.add_task(handler, **dict.fromkeys(KEY_FIELDS, key)) for key in keys]
    queue.add_task("other")
    assert queue.process_pending_tasks(limit=4).completed == 4
    for field in KEY_FIELDS:
        assert [find_ids(queue, **{field: key}) for key in keys] == [[each] for each in ids]
    assert find_ids(queue, fairness_key=7) == [ids[6]]
    assert find_ids(queue, name=handler) == ids[::-1]

    for field, key in zip(KEY_FIELDS, keys, strict=False):
        flag = "--" + field.replace("_", "-")
        result = CliRunner().invoke(cli, ["delete", "--url", str(url), flag, key, "--yes"])
        assert result.exit_code == 0, result.output
        result = CliRunner().invoke(cli, ["list", "--url", str(url), flag, ""])
        assert f"{flag} must be a string" in result.output
    assert find_ids(queue, name=handler) == ids[:2:-1]


def test_truncated_lock_keys_are_distinguished(queue):
    keys = [middle.center(2**20 + 1000, "k") for middle in "ab"]
    ids = [queue.add_task("job", lock_key=key) for key in keys]
    assert [find_ids(queue, lock_key=key) for key in keys] == [[each] for each in ids]


def test_invalid_key_is_rejected():
    with pytest.raises(InvalidSetting, match="lock_key must be a string"):
        TaskFilter(lock_key=7)
