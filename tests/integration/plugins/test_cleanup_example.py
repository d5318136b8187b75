import os
import time
import tomllib
from pathlib import Path

import pytest

from taskqueue import Fail, InvalidSetting
from taskqueue.testing import run_all

EXAMPLE = Path(__file__).parents[3] / "examples/cleanup_plugin"


@pytest.fixture(autouse=True)
def _install_example(install_plugins, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install_plugins(project["name"], project["entry-points"]["taskqueue.plugins"])
    monkeypatch.syspath_prepend(EXAMPLE)


@pytest.fixture
def get_deleted_files(queue, tmp_path):
    ages = {"root/old": 9, "root/new": 1, "root/logs/old": 9, "root/logs/a/old": 9, "root2/old": 9}
    for name, days in ages.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - days * 86_400,) * 2)
    (tmp_path / "root/to_directory").symlink_to(tmp_path / "root2")
    (tmp_path / "root/to_file").symlink_to(tmp_path / "root2/old")
    queue.use("cleanup", root=tmp_path / "root")
    return lambda: {name for name in ages if not (tmp_path / name).exists()}


@pytest.mark.parametrize(("directory", "also_deleted"), [(".", {"root/old"}), ("logs", set())])
def test_old_files_are_deleted_without_following_symlinks(
    queue, get_deleted_files, directory, also_deleted
):
    task_id = queue.add_task("cleanup", {"days": 7, "folder": directory})
    run_all(queue)
    assert get_deleted_files() == {"root/logs/old", "root/logs/a/old", *also_deleted}
    assert queue.get_task(task_id).result == {"deleted": len(get_deleted_files())}


@pytest.mark.parametrize(
    "directory", ["..", "../root2", "logs/../../root2", "to_directory", "{}/root2"]
)
def test_directory_outside_root_is_rejected(queue, get_deleted_files, directory, tmp_path):
    queue.add_task("cleanup", {"days": 7, "folder": directory.format(tmp_path)})
    with pytest.raises(Fail, match="is outside"):
        run_all(queue)
    assert get_deleted_files() == set()


@pytest.mark.parametrize("payload", [{}, {"days": -1}, {"days": 7, "foldr": "logs"}])
def test_invalid_payload_deletes_nothing(queue, get_deleted_files, payload):
    queue.add_task("cleanup", payload, max_retries=0)
    assert run_all(queue, raise_errors=False).failed == 1
    assert get_deleted_files() == set()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"root": "."}, "absolute"), ({"rot": "x"}, "'rot'.*options are: root")],
)
def test_invalid_options_are_rejected(queue, options, message):
    with pytest.raises(InvalidSetting, match=message):
        queue.use("cleanup", **options)
