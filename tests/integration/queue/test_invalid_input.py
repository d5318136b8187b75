"""Invalid input raises a `TaskQueueError` that names the cause and contains no password."""

import socket
import sys
from datetime import date, datetime
from decimal import Decimal
from functools import reduce

import pytest
import sqlalchemy as sa

from taskqueue import (
    DatabaseUnavailable,
    InvalidSetting,
    InvalidTask,
    NewTask,
    TaskQueue,
    TaskQueueError,
)
from tests.support.queue_helpers import format_exception_chain, server_only, succeed

SECRET = "hunter" + "2-secret"  # Concatenated, because tracebacks quote the source.


@pytest.fixture(scope="module")
def sqlite_queue():
    with TaskQueue("sqlite:///:memory:") as queue:
        queue.install()
        yield queue


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"scheduled_at": datetime(2030, 1, 1)}, "scheduled_at.*time zone.*aware"),
        ({"expires_at": datetime(2030, 1, 1)}, "expires_at.*time zone.*aware"),
        ({"scheduled_at": 60}, "timedelta"),
        ({"scheduled_at": date(2030, 1, 1)}, "not a time"),
        ({"payload": [1]}, "JSON object"),
        ({"payload": "{}"}, "JSON object"),
        ({"payload": {"a": [float("nan")]}}, "NaN"),
        ({"payload": {"a": {1}}}, "set"),
        ({"payload": {"a": b"x"}}, "bytes"),
        ({"payload": {"a": Decimal(1)}}, "Decimal"),
        ({"payload": {"a": datetime(2030, 1, 1)}}, "datetime"),
        ({"payload": {"a": "\ud800"}}, "surrogate"),
        ({"payload": {"a": "x" * 2**22}}, "4 MiB"),
        ({"payload": reduce(lambda inner, _: {"a": inner}, range(100), {})}, "100 deep"),
        ({"payload": {"type": "x" * 191}}, "190"),
        ({"name": ""}, "name"),
        ({"name": None}, "name"),
        ({"name": succeed}, "name"),
        ({"name": "x" * 191}, "190"),
        ({"name": "a\0"}, "NUL"),
        ({"type": "x" * 191}, "190"),
        ({"delay": 5}, "'delay'.*pass scheduled_at"),
        ({"max_retry": 1}, "max_retry.*Did you mean 'max_retries'"),
        ({"max_retries": -1}, "max_retries"),
        ({"priority": 2**31}, "priority"),
        ({"priority": "high"}, "priority"),
        ({"backoff": []}, "backoff"),
        ({"timeout": float("nan")}, "timeout"),
        ({"delete_on_success": "no"}, "delete_on_success"),
        ({"unique_key": 7}, "unique_key"),
    ],
)
def test_invalid_task_is_rejected(sqlite_queue, arguments, expected_message):
    arguments = {"name": "a"} | arguments
    with pytest.raises(InvalidTask, match=expected_message):
        sqlite_queue.add_task(**arguments)
    with pytest.raises(InvalidTask, match=expected_message):
        sqlite_queue.add_tasks(
            NewTask(**task_arguments) for task_arguments in ({"name": "good"}, arguments)
        )
    assert sqlite_queue.get_pending_tasks() == []


def test_bulk_add_error_gives_index_of_invalid_option(sqlite_queue):
    with pytest.raises(InvalidTask, match="index 2"):
        sqlite_queue.add_tasks(NewTask("a", priority=priority) for priority in (1, 2, "3"))


def test_misspelled_queue_or_handler_option_is_rejected(sqlite_queue):
    with pytest.raises(InvalidSetting, match="Did you mean 'max_retries'"):
        sqlite_queue.handler(max_retry=1)(lambda payload: None)
    with pytest.raises(InvalidSetting, match="Did you mean 'max_retries'"):
        TaskQueue(max_retry=1)


@pytest.mark.parametrize(
    "setting",
    [
        *({"table": name} for name in ("", "a b", "a;--", "a.b", "1a", "t" * 64, "a\n", None)),
        *({"schema": name} for name in ("", 'a"b', 7)),
        *({"app": name} for name in ("", None, "x" * 191)),
        *({"lease": lease} for lease in (0, -1, "20", float("inf"))),
        *({"max_retries": -1}, {"max_retries": None}, {"backoff": "10"}, {"timeout": -1}),
    ],
    ids=repr,
)
def test_invalid_setting_is_rejected_by_name(setting):
    with pytest.raises(InvalidSetting, match=next(iter(setting))):
        TaskQueue(**setting)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"callback": "send"}, "callback"),
        ({"callback": lambda payload: None}, "callback"),
        ({"limit": -1}, "limit"),
        ({"only_type": 7}, "type"),
        ({"max_time": "soon"}, "max_time"),
    ],
)
def test_invalid_processing_argument_is_rejected(sqlite_queue, arguments, expected_message):
    with pytest.raises(InvalidSetting, match=expected_message):
        sqlite_queue.process_pending_tasks(**{"callback": succeed} | arguments)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:{secret}@127.0.0.1:{port}/shop",
        "postgresql://me@127.0.0.1:{port}/shop?password={secret}",
        "postgresql://me:{secret}@127.0.0.1:{port}/shop?pgbouncer=true",
        "postgresql://me:{secret}@127.0.0.1:port/shop",
        "postgresql://me:a@{secret}@127.0.0.1:{port}/shop",
        "postgresql://me:{secret}/shop",
        "postgresql:/me:{secret}@127.0.0.1:{port}/shop",
        "mysql://me:{secret}@127.0.0.1:{port}/shop",
        "mysql://me:{secret}@127.0.0.1:{port}/shop?ssl-mode=REQUIRED",
        "mysql://me:{secret}@127.0.0.1:{port}/shop?connect_timeout=soon",
        "jdbc:postgresql://127.0.0.1:{port}/shop?password={secret}",
        "host=127.0.0.1 port={port} password={secret}",
        "redis://me:{secret}@127.0.0.1:{port}/0",
        "oracle://me:{secret}@127.0.0.1:{port}/shop",
        "sqlite://me:{secret}@tasks.db",
    ],
)
def test_error_for_invalid_url_omits_password(template, closed_port):
    with pytest.raises(TaskQueueError) as raised:
        TaskQueue(template.format(secret=SECRET, port=closed_port)).install()
    assert SECRET not in format_exception_chain(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_every_method_names_unreachable_server(scheme, closed_port):
    queue = TaskQueue(f"{scheme}://me:{SECRET}@127.0.0.1:{closed_port}/shop")
    assert SECRET not in repr(queue)
    for call in (
        lambda: queue.add_task("a"),
        lambda: queue.add_tasks([NewTask("a")]),
        lambda: queue.get_task(1),
        lambda: queue.mark_completed(1),
        lambda: queue.process_pending_tasks(succeed),
        queue.get_pending_tasks,
    ):
        with pytest.raises(DatabaseUnavailable, match=f"127.0.0.1:{closed_port}/shop.*Check"):
            call()


@server_only
def test_login_error_omits_password(url):
    valid_url = sa.make_url(url)
    for invalid_url in (valid_url.set(password=SECRET), valid_url.set(database="absent")):
        with pytest.raises(DatabaseUnavailable) as raised:
            TaskQueue(invalid_url).add_task("a")
        assert invalid_url.password not in format_exception_chain(raised.value)


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"),
    [("postgresql", "psycopg", "postgres"), ("mysql", "pymysql", "mysql")],
)
def test_missing_driver_error_gives_install_command(
    monkeypatch, closed_port, scheme, driver, extra
):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(TaskQueueError, match=rf"pip install.*\[{extra}\]") as raised:
        TaskQueue(f"{scheme}://me:{SECRET}@127.0.0.1:{closed_port}/shop").install()
    assert SECRET not in format_exception_chain(raised.value)
