import sys

import pytest

from taskqueue import InvalidSetting, NotFound, TaskQueue, TaskQueueError


def test_unknown_name_lists_installed_plugins_without_loading_them(install_plugins):
    install_plugins("broken", {"broken": "no_such_module:register"})
    with pytest.raises(NotFound, match=r"'htp'.*installed: broken, .*http"):
        TaskQueue().use("htp")


def test_import_error_names_the_plugin(install_plugins):
    install_plugins("broken", {"broken": "no_such_module:register"})
    with pytest.raises(InvalidSetting, match=r"'broken' can't be loaded.*no_such_module"):
        TaskQueue().use("broken")


def test_duplicate_plugin_name_is_rejected(install_plugins):
    install_plugins("duplicate", {"http": "duplicate:register"})
    with pytest.raises(InvalidSetting, match="Several plugins"):
        TaskQueue().use("http", allow=[])


def test_missing_option_is_named():
    with pytest.raises(InvalidSetting, match=r"missing.*'allow'.*options are: allow, credentials"):
        TaskQueue().use("http")


def test_missing_extra_error_has_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx", None)
    monkeypatch.delitem(sys.modules, "taskqueue.plugins.http", raising=False)
    with pytest.raises(TaskQueueError, match=r"pip install '\.\[http\]'"):
        TaskQueue().use("http", allow=[])


def register(queue: ForTypeCheckers, registered_queues):  # noqa: F821
    registered_queues.append(queue)


def test_plugin_annotations_need_not_resolve(install_plugins):
    install_plugins("typed", {"typed": f"{__name__}:register"})
    queue, registered_queues = TaskQueue(), []
    queue.use("typed", registered_queues=registered_queues)
    assert registered_queues == [queue]
