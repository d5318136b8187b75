import sys
import types

import pytest

from taskqueue import TaskQueue


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A queue in a module named `shop`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with TaskQueue(f"sqlite:///{tmp_path}/tasks.db") as queue:
        queue.install()
        module = types.ModuleType("shop")
        module.queue = queue
        monkeypatch.setitem(sys.modules, "shop", module)
        yield queue
