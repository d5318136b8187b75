"""Invalid registrations are rejected, so that a task never runs the wrong function."""

import functools
import importlib
import pickle
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from typing import Annotated, Literal
from unittest import mock
from uuid import UUID

import pytest

from taskqueue import InvalidSetting, NewTask


def forward_calls(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.fixture
def import_source(tmp_path, monkeypatch, sqlite_queue):
    """Writes and imports a module whose `queue` is the test's."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "shared", type(sys)("shared"))
    sys.modules["shared"].queue = sqlite_queue

    def import_source(source, module_name="jobs"):
        path = tmp_path / f"{module_name.replace('.', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text("from shared import queue\n" + textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(module_name)

    yield import_source
    for module_name in ("jobs", "shop", "shop.jobs"):
        sys.modules.pop(module_name, None)


def test_two_handlers_under_a_decorator_without_wraps_are_rejected(sqlite_queue):
    def decorate(function):
        def wrapper(payload):
            return function(payload)

        return wrapper

    first = sqlite_queue.handler(decorate(lambda payload: "first"))
    with pytest.raises(InvalidSetting, match=r"'wrapper'.*functools\.wraps"):
        sqlite_queue.handler(decorate(lambda payload: "second"))
    task_id = sqlite_queue.add_task(first)
    sqlite_queue.process_pending_tasks()
    assert sqlite_queue.get_task(task_id).result == "first"


def test_a_plugin_cannot_be_used_twice(sqlite_queue):
    sqlite_queue.use("http", allow=["http://127.0.0.1/a"])
    with pytest.raises(InvalidSetting, match="already a handler"):
        sqlite_queue.use("http", allow=["http://127.0.0.1/b"])


HANDLER_SOURCE = "@queue.handler\ndef send(payload): return 1\n"


def test_a_name_defined_twice_in_one_module_is_rejected(import_source):
    with pytest.raises(InvalidSetting, match="already a handler named 'send'"):
        import_source(HANDLER_SOURCE * 2)


def test_reloading_a_module_replaces_its_handlers(import_source, sqlite_queue):
    module = import_source(HANDLER_SOURCE)
    import_source(HANDLER_SOURCE.replace("return 1", "return 'reloaded'"))
    importlib.reload(module)
    task_id = sqlite_queue.add_task("send")
    sqlite_queue.process_pending_tasks()
    assert sqlite_queue.get_task(task_id).result == "reloaded"


def test_a_module_imported_under_two_names_is_named_as_the_cause(
    import_source, monkeypatch, tmp_path
):
    import_source(HANDLER_SOURCE, "shop.jobs")
    monkeypatch.syspath_prepend(tmp_path / "shop")
    with pytest.raises(InvalidSetting, match=r"imported twice, as 'shop.jobs' and as 'jobs'"):
        importlib.import_module("jobs")


@pytest.mark.parametrize(
    "function",
    [
        lambda user_id, lang="en": None,
        lambda user_id, *, lang="en": None,
        lambda user_id, lang: None,
        forward_calls(lambda user_id, lang="en": None),
    ],
)
def test_a_handler_with_several_parameters_is_rejected(sqlite_queue, function):
    with pytest.raises(InvalidSetting, match=r"@queue\.task"):
        sqlite_queue.handler("mail")(function)


@pytest.mark.parametrize(
    "annotation", [int, str | None, UUID, list[int], Annotated[int, "id"], Literal["a"]]
)
def test_a_handler_whose_annotation_is_not_an_object_is_rejected(sqlite_queue, annotation):
    def mail(user_id: annotation): ...

    with pytest.raises(InvalidSetting, match=r"`user_id`.*@queue\.task"):
        sqlite_queue.handler(mail)


def test_optional_parameters_after_an_evident_payload_are_accepted(sqlite_queue):
    @dataclass
    class Order:
        id: int

    def typed(order: Order, notify=True):
        return order.id

    functions = [
        typed,
        lambda payload, key="id": payload[key],
        functools.partial(lambda data, key: data[key], key="id"),
    ]
    task_ids = [
        sqlite_queue.add_task(sqlite_queue.handler(str(index))(function), {"id": 7})
        for index, function in enumerate(functions)
    ]
    sqlite_queue.process_pending_tasks()
    assert [sqlite_queue.get_task(task_id).result for task_id in task_ids] == [7, 7, 7]


def test_a_wrapper_around_a_handler_says_to_swap_the_decorators(sqlite_queue):
    wrapped_handler = forward_calls(sqlite_queue.handler("a")(lambda payload: None))
    wrapped_function = forward_calls(sqlite_queue.task("b")(lambda: None))
    for use_wrapper in (
        lambda: sqlite_queue.add_task(wrapped_handler, {}),
        lambda: NewTask(wrapped_handler),
        lambda: wrapped_handler.task({}),
        lambda: wrapped_function.enqueue(),
        lambda: wrapped_function.using(priority=1),
    ):
        with pytest.raises(InvalidSetting, match="Swap the decorators"):
            use_wrapper()


def test_tasks_added_by_name_never_run_without_a_decorator(import_source, sqlite_queue):
    import_source(f"from {__name__} import forward_calls\n@forward_calls\n{HANDLER_SOURCE}")
    task_id = sqlite_queue.add_task("send")
    with pytest.raises(InvalidSetting, match=r"'send'.*Swap the decorators"):
        sqlite_queue.process_pending_tasks()
    assert sqlite_queue.get_task(task_id).status == "pending"


def test_enqueue_can_be_patched_and_restored(sqlite_queue):
    function = sqlite_queue.task("job")(lambda: None)
    with mock.patch.object(function, "enqueue", return_value=-1):
        assert function.enqueue() == -1
    assert sqlite_queue.get_task(function.enqueue()).name == "job"


def test_a_handler_pickles_as_its_function_when_it_has_no_name_in_the_module(sqlite_queue):
    handler = sqlite_queue.handler("size")(len)
    assert pickle.loads(pickle.dumps(handler))({"a": 1}) == 1


def test_a_process_pool_can_call_handlers(tmp_path):
    (tmp_path / "pool.py").write_text(
        textwrap.dedent("""
            from concurrent.futures import ProcessPoolExecutor
            from taskqueue import TaskQueue

            queue = TaskQueue()

            @queue.handler
            def double(payload):
                return payload["n"] * 2

            @queue.task
            def triple(n):
                return n * 3

            if __name__ == "__main__":
                with ProcessPoolExecutor(1) as pool:
                    print(pool.submit(double, {"n": 2}).result(), pool.submit(triple, 2).result())
        """)
    )
    assert subprocess.check_output([sys.executable, tmp_path / "pool.py"], text=True) == "4 6\n"
