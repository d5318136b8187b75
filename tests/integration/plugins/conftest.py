import pytest

from taskqueue import TaskQueue
from taskqueue.testing import temporary_database


@pytest.fixture
def queue():
    """A SQLite queue: no plugin depends on the database engine."""
    with temporary_database(TaskQueue()) as queue:
        yield queue


@pytest.fixture
def install_plugins(tmp_path_factory, monkeypatch):
    """Return a function that puts a package's entry points on `sys.path`, as an installer would."""

    def install_plugins(package, plugins):
        dist_info = tmp_path_factory.mktemp("site") / f"{package.replace('-', '_')}-1.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        lines = [f"{name} = {target}" for name, target in plugins.items()]
        (dist_info / "entry_points.txt").write_text("\n".join(["[taskqueue.plugins]", *lines]))
        monkeypatch.syspath_prepend(dist_info.parent)

    return install_plugins
