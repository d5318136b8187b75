"""Handlers, their payloads and results, their hooks, and async code."""

import asyncio
import functools
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypedDict

import msgspec
import pydantic
import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from taskqueue import (
    Fail,
    InvalidSetting,
    InvalidTask,
    Retry,
    Snooze,
    Summary,
    TaskQueue,
    TaskQueueError,
    current_task,
)
from tests.support.queue_helpers import get_status_and_attempts

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@dataclass
class DataclassPayload:
    user_id: int
    at: datetime


class TypedDictPayload(TypedDict):
    user_id: int
    at: datetime


class StructPayload(msgspec.Struct):
    user_id: int
    at: datetime


class ModelPayload(pydantic.BaseModel):
    user_id: int
    at: datetime


class FalsyError(Exception):
    """An exception that is falsy, like one that is also an empty collection."""

    def __len__(self):
        return 0


parametrize_payload_type = pytest.mark.parametrize(
    "payload_type", [DataclassPayload, TypedDictPayload, StructPayload, ModelPayload]
)
parametrize_concurrency = pytest.mark.parametrize("concurrency", [1, 3])


@pytest.fixture
def sqlite_queue(tmp_path):
    """Overrides the shared fixture with `backoff=0`, so that retries run in the same call."""
    with TaskQueue(f"sqlite:///{tmp_path / 'tasks.db'}", backoff=0) as queue:
        queue.install()
        yield queue


def process_all(queue, **options):
    return queue.process_pending_tasks(limit=None, **options)


def build_raising_function(error):
    def fail(*_):
        raise error

    return fail


def get_delay_seconds(queue, task_id):
    task = queue.get_task(task_id)
    return (task.scheduled_at - task.created_at).total_seconds()


class TestRegistration:
    def test_a_handler_is_named_after_its_function_and_stays_callable(self, sqlite_queue):
        @sqlite_queue.handler
        def double(payload):
            """Doubles."""
            return payload["n"] * 2

        assert (double.name, double.__doc__, double({"n": 2})) == ("double", "Doubles.", 4)
        ids = [sqlite_queue.add_task(double, {"n": 3}), sqlite_queue.add_task("double", {"n": 4})]
        assert process_all(sqlite_queue) == Summary(completed=2, processed=2)
        assert [sqlite_queue.get_task(task_id).result for task_id in ids] == [6, 8]

    def test_task_options_override_handler_and_queue_options(self, sqlite_queue):
        plain = sqlite_queue.handler("plain")(build_raising_function(ValueError()))
        tuned = sqlite_queue.handler("tuned", max_retries=1, type="mail", priority=5)(
            plain.function
        )
        ids = [
            sqlite_queue.add_task(plain),
            sqlite_queue.add_task(tuned, {"type": "ignored"}),
            sqlite_queue.add_task(tuned, max_retries=2, type="own", priority=0),
        ]
        process_all(sqlite_queue)
        actual = [
            (task.attempts, task.type, task.priority) for task in map(sqlite_queue.get_task, ids)
        ]
        assert actual == [(4, "default", 0), (2, "mail", 5), (3, "own", 0)]

    def test_delete_on_success_keeps_failures(self, sqlite_queue):
        divide = sqlite_queue.handler("divide", delete_on_success=True)(
            lambda payload: 1 / payload["by"]
        )
        good, bad = (
            sqlite_queue.add_task(divide, {"by": 1}),
            sqlite_queue.add_task(divide, {"by": 0}),
        )
        process_all(sqlite_queue)
        assert (sqlite_queue.get_task(good), get_status_and_attempts(sqlite_queue, bad)) == (
            None,
            ("failed", 4),
        )

    def test_two_functions_cannot_share_a_name(self, sqlite_queue):
        sqlite_queue.handler("send")(lambda payload: None)
        with pytest.raises(InvalidSetting, match="already a handler named 'send'"):
            sqlite_queue.handler("send")(build_raising_function(ValueError()))

    @pytest.mark.parametrize("function", [lambda: None, lambda a, b: None, lambda p: (yield), 7])
    def test_function_that_cannot_take_payload_is_rejected(self, sqlite_queue, function):
        with pytest.raises(InvalidSetting, match="payload"):
            sqlite_queue.handler("name")(function)

    def test_a_decorator_may_supply_other_arguments(self, sqlite_queue):
        def inject_sender(function):
            @functools.wraps(function)
            def wrapper(payload):
                return function("shop", payload)

            return wrapper

        @sqlite_queue.handler
        @inject_sender
        def send(sender: str, payload: StructPayload):
            return [sender, payload.user_id]

        task_id = sqlite_queue.add_task(send, StructPayload(7, NOON))
        process_all(sqlite_queue)
        assert sqlite_queue.get_task(task_id).result == ["shop", 7]
        with pytest.raises(InvalidSetting, match="payload"):
            sqlite_queue.handler("cached")(functools.cache(lambda a, b: None))

    @pytest.mark.parametrize("option", [{"retries": 1}, {"timeout": -1}, {"lock_key": "k"}])
    def test_invalid_option_is_rejected_by_name(self, sqlite_queue, option):
        with pytest.raises(InvalidSetting, match=next(iter(option))):
            sqlite_queue.handler("name", **option)(lambda payload: None)

    def test_tasks_without_handler_stay_pending_and_are_logged_once(self, queue, caplog):
        queue.handler("known")(lambda payload: None)
        unknown = queue.add_task("unknown", priority=9)
        for _ in range(2):
            queue.add_task("known")
            assert process_all(queue) == Summary(completed=1, processed=1)
        assert get_status_and_attempts(queue, unknown) == ("pending", 0)
        assert caplog.text.count("'unknown'") == 1


class TestPayloads:
    @parametrize_payload_type
    def test_payload_is_converted_to_annotation(self, sqlite_queue, payload_type):
        received, sent = [], payload_type(user_id=7, at=NOON)

        @sqlite_queue.handler
        def send(payload: payload_type):
            received.append(payload)
            return StructPayload(8, NOON)

        first = sqlite_queue.add_task(send, sent)
        sqlite_queue.add_tasks([send.task(sent)])
        sqlite_queue.add_task("send", {"user_id": 7, "at": "2030-01-01T12:00:00Z"})
        process_all(sqlite_queue)
        assert received == [sent] * 3
        assert sqlite_queue.get_task(first).result == {"user_id": 8, "at": "2030-01-01T12:00:00Z"}

    @parametrize_payload_type
    @pytest.mark.parametrize("invalid_fields", [{"user_id": "seven"}, {}])
    def test_payload_mismatch_fails_attempt_and_names_field(
        self, sqlite_queue, payload_type, invalid_fields
    ):
        @sqlite_queue.handler(backoff=600)
        def send(payload: payload_type): ...

        task_id = sqlite_queue.add_task("send", {"at": "2030-01-01T12:00:00Z", **invalid_fields})
        assert process_all(sqlite_queue) == Summary(retried=1, processed=1)
        assert "user_id" in sqlite_queue.get_task(task_id).error

    def test_model_with_aliases_round_trips(self, sqlite_queue):
        class Aliased(pydantic.BaseModel):
            user_id: int = pydantic.Field(alias="userId")

        @sqlite_queue.handler
        def send(payload: Aliased):
            return payload.user_id

        task_id = sqlite_queue.add_task(send, Aliased(userId=7))
        process_all(sqlite_queue)
        assert sqlite_queue.get_task(task_id).result == 7

    def test_only_the_payloads_annotation_must_resolve(self, sqlite_queue):
        @sqlite_queue.handler
        def good(payload: StructPayload) -> Unknown:  # noqa: F821
            return payload.user_id

        @sqlite_queue.handler
        def bad(payload: Unknown): ...  # noqa: F821

        ids = sqlite_queue.add_task("good", StructPayload(7, NOON)), sqlite_queue.add_task("bad")
        process_all(sqlite_queue)
        assert sqlite_queue.get_task(ids[0]).result == 7
        assert "Unknown" in sqlite_queue.get_task(ids[1]).error

    @parametrize_payload_type
    def test_an_annotation_may_be_an_alias_a_bound_or_defined_later(
        self, sqlite_queue, payload_type
    ):
        received = []

        @sqlite_queue.handler
        def aliased(payload: Alias):
            received.append(payload)

        @sqlite_queue.handler
        def bound[T: payload_type](payload: T):
            received.append(payload)

        type Alias = payload_type
        sent = payload_type(user_id=7, at=NOON)
        sqlite_queue.add_tasks([aliased.task(sent), bound.task(sent)])
        process_all(sqlite_queue)
        assert received == [sent, sent]

    def test_a_quoted_annotation_takes_a_frozendict(self, sqlite_queue):
        @sqlite_queue.handler
        def quoted(payload: "TypedDictPayload"):  # noqa: UP037
            return payload["at"].year

        task_id = sqlite_queue.add_task(quoted, frozendict(user_id=7, at=NOON))
        process_all(sqlite_queue)
        assert sqlite_queue.get_task(task_id).result == 2030

    def test_json_schema_error_names_unresolved_annotation(self, sqlite_queue):
        @dataclass
        class Holder:
            field: Nowhere  # noqa: F821

        def take_unresolved_field(payload: Holder): ...

        def take_unresolved_attribute(payload: asyncio.Nowhere): ...

        for function in (take_unresolved_field, take_unresolved_attribute):
            with pytest.raises(InvalidSetting, match=r"can't be resolved.*Nowhere"):
                sqlite_queue.handler(function).json_schema()

    def test_each_attempt_receives_unmodified_payload(self, sqlite_queue):
        received = []

        @sqlite_queue.handler(max_retries=1)
        def mutate_payload(payload):
            received.append(payload.pop("n"))
            raise ValueError

        sqlite_queue.add_task(mutate_payload, {"n": 1})
        process_all(sqlite_queue)
        assert received == [1, 1]


class TestOutcomes:
    def test_results_round_trip(self, queue):
        results = [0, False, "", [], {"b": "\0😀", "a": [2**64 + 1, 0.1]}, None]
        echo = queue.handler("echo")(lambda payload: payload["result"])
        ids = [queue.add_task(echo, {"result": result}) for result in results]
        process_all(queue)
        assert repr([queue.get_task(task_id).result for task_id in ids]) == repr(results)

    @pytest.mark.parametrize(
        "result", [{"x": float("nan")}, object(), "x" * 2**23], ids=["nan", "object", "huge"]
    )
    def test_unstorable_result_is_dropped_with_warning(self, sqlite_queue, caplog, result):
        task_id = sqlite_queue.add_task(sqlite_queue.handler("odd")(lambda payload: result))
        assert process_all(sqlite_queue) == Summary(completed=1, processed=1)
        assert sqlite_queue.get_task(task_id).result is None
        assert "result was dropped" in caplog.text

    def test_retry_sets_delay_and_counts_attempt(self, queue):
        busy = queue.handler("busy")(
            build_raising_function(Retry("try later", after=timedelta(hours=2)))
        )
        retried_id, failed_id = queue.add_task(busy), queue.add_task(busy, max_retries=0)
        assert process_all(queue) == Summary(retried=1, failed=1, processed=2)
        assert (
            get_status_and_attempts(queue, retried_id),
            get_status_and_attempts(queue, failed_id),
        ) == (("pending", 1), ("failed", 1))
        assert get_delay_seconds(queue, retried_id) == pytest.approx(7200, abs=60)
        assert "try later" in queue.get_task(retried_id).error

    def test_retry_without_delay_uses_backoff(self, sqlite_queue):
        task_id = sqlite_queue.add_task(
            sqlite_queue.handler("busy", backoff=[900])(build_raising_function(Retry()))
        )
        process_all(sqlite_queue)
        assert get_delay_seconds(sqlite_queue, task_id) == pytest.approx(900, abs=60)

    @pytest.mark.parametrize("delay", [30, 0.5, timedelta(hours=1)])
    def test_retry_rejects_delay_as_positional_argument(self, delay):
        with pytest.raises(InvalidSetting, match="after="):
            Retry(delay)

    @pytest.mark.parametrize("max_retries", [0, 1])
    def test_snooze_does_not_count_attempt(self, queue, max_retries):
        attempts = []

        @queue.handler(max_retries=max_retries)
        def snooze(payload):
            attempts.append(current_task().attempts)
            raise Snooze(after=0 if len(attempts) < 4 else 3600)

        task_id = queue.add_task(snooze)
        process_all(queue)
        assert attempts == [1, 1, 1, 1]
        assert get_status_and_attempts(queue, task_id) == ("pending", 0)
        assert get_delay_seconds(queue, task_id) == pytest.approx(3600, abs=60)

    def test_fail_skips_remaining_retries(self, queue):
        task_id = queue.add_task(
            queue.handler("fail")(build_raising_function(Fail("no such user")))
        )
        assert process_all(queue) == Summary(failed=1, processed=1)
        assert "no such user" in queue.get_task(task_id).error

    @pytest.mark.parametrize("exception_type", [Retry, Snooze])
    @pytest.mark.parametrize("after", [-1, float("nan"), "soon"])
    def test_invalid_delay_is_rejected(self, exception_type, after):
        with pytest.raises(InvalidSetting, match="after"):
            exception_type(after=after)

    def test_a_failure_is_logged_with_its_task_and_exception(self, sqlite_queue, caplog):
        error = ValueError("boom")
        task_id = sqlite_queue.add_task(
            sqlite_queue.handler("bad", max_retries=0)(build_raising_function(error))
        )
        process_all(sqlite_queue)
        [record] = caplog.records
        assert (record.name, record.exc_info[1]) == ("taskqueue", error)
        assert (record.task_id, record.task_name, record.attempt) == (task_id, "bad", 1)
        assert record.duration >= 0


class TestHooks:
    @pytest.mark.parametrize("error", [ValueError("boom"), FalsyError()], ids=["plain", "falsy"])
    def test_on_failure_is_called_after_final_status_is_stored(self, queue, error):
        calls = []

        def handler_hook(task, error):
            calls.append(("own", task.id, queue.get_task(task.id).status, error))

        @queue.on_failure
        async def queue_hook(task, error):
            calls.append(("all", task.id, task.status, error))

        task_id = queue.add_task(
            queue.handler("bad", on_failure=handler_hook, backoff=0)(build_raising_function(error))
        )
        queue.add_task(queue.handler("good")(lambda payload: None))
        process_all(queue)
        assert calls == [("own", task_id, "failed", error), ("all", task_id, "failed", error)]

    @pytest.mark.parametrize("hook_error", [RuntimeError("in the hook"), SystemExit("in the hook")])
    def test_an_error_in_on_failure_is_logged_and_changes_nothing(
        self, sqlite_queue, caplog, hook_error
    ):
        calls = []
        sqlite_queue.on_failure(lambda task, error: calls.append(task.id))
        bad = sqlite_queue.handler("bad", on_failure=build_raising_function(hook_error))(
            build_raising_function(Fail("first"))
        )
        ids = [sqlite_queue.add_task(bad), sqlite_queue.add_task(bad)]
        assert process_all(sqlite_queue) == Summary(failed=2, processed=2)
        assert calls == ids
        assert "first" in sqlite_queue.get_task(ids[0]).error
        assert "in the hook" in caplog.text

    def test_around_hooks_nest_and_wrap_blocking_and_async_runs(self, sqlite_queue):
        calls = []

        @sqlite_queue.around
        @contextmanager
        def outer(task):
            calls.append(f"enter {task.name}")
            try:
                yield
            except Fail as error:
                calls.append(str(error))
                raise
            calls.append("leave")

        @sqlite_queue.around
        def inner(task):
            calls.append("inner")
            yield

        @sqlite_queue.handler
        async def later(payload):
            await asyncio.sleep(0)
            calls.append("ran")

        sqlite_queue.add_task(later)
        sqlite_queue.add_task(sqlite_queue.handler("bad")(build_raising_function(Fail("why"))))
        assert process_all(sqlite_queue) == Summary(completed=1, failed=1, processed=2)
        assert calls == ["enter later", "inner", "ran", "leave", "enter bad", "inner", "why"]

    @pytest.mark.parametrize("raise_point", ["before", "after"])
    def test_an_error_in_around_fails_the_attempt(self, sqlite_queue, raise_point):
        @sqlite_queue.around
        def broken(task):
            if raise_point == "after":
                yield
            raise RuntimeError("in the hook")

        task_id = sqlite_queue.add_task(
            sqlite_queue.handler("good", max_retries=1)(lambda payload: None)
        )
        assert process_all(sqlite_queue) == Summary(retried=1, failed=1, processed=2)
        assert "in the hook" in sqlite_queue.get_task(task_id).error

    def test_around_cannot_turn_a_failure_into_a_success(self, sqlite_queue):
        sqlite_queue.around(lambda task: suppress(Exception))
        sqlite_queue.add_task(sqlite_queue.handler("bad")(build_raising_function(Fail("why"))))
        assert process_all(sqlite_queue) == Summary(failed=1, processed=1)

    @parametrize_concurrency
    def test_context_set_by_around_reaches_an_async_handler(self, sqlite_queue, concurrency):
        span = ContextVar("span")

        @sqlite_queue.around
        def trace(task):
            token = span.set(task.id)
            yield
            span.reset(token)

        @sqlite_queue.handler
        async def read(payload):
            await asyncio.sleep(0.01)
            return span.get()

        ids = [sqlite_queue.add_task(read) for _ in range(6)]
        process_all(sqlite_queue, concurrency=concurrency)
        assert [sqlite_queue.get_task(task_id).result for task_id in ids] == ids


class TestAsyncHandlers:
    def test_slots_share_one_loop(self, sqlite_queue):
        loops, barrier = set(), asyncio.Barrier(5)

        @sqlite_queue.handler(max_retries=0)
        async def wait_at_barrier(payload):
            loops.add(asyncio.get_running_loop())
            await asyncio.wait_for(barrier.wait(), 30)
            return current_task().id

        ids = [sqlite_queue.add_task(wait_at_barrier) for _ in range(10)]
        process_all(sqlite_queue, concurrency=5)
        assert [sqlite_queue.get_task(task_id).result for task_id in ids] == ids
        assert len(loops) == 1

    def test_async_handler_runs_when_caller_has_running_loop(self, sqlite_queue):
        sqlite_queue.add_task(sqlite_queue.handler("sleep")(lambda payload: asyncio.sleep(0)))

        async def main():
            return process_all(sqlite_queue)

        assert asyncio.run(main()).completed == 1

    @parametrize_concurrency
    @pytest.mark.parametrize("error", [SystemExit(3), asyncio.CancelledError(), FalsyError()])
    @pytest.mark.parametrize("in_subtask", [False, True])
    def test_base_exception_fails_only_its_own_task(
        self, sqlite_queue, concurrency, error, in_subtask
    ):
        async def fail():
            raise error

        @sqlite_queue.handler(max_retries=0)
        async def bad(payload):
            await (asyncio.create_task(fail()) if in_subtask else fail())

        @sqlite_queue.handler(max_retries=0)
        async def good(payload):
            await asyncio.sleep(0.02)

        failing_id, other_ids = (
            sqlite_queue.add_task(bad),
            [sqlite_queue.add_task(good) for _ in range(5)],
        )
        process_all(sqlite_queue, concurrency=concurrency)
        assert get_status_and_attempts(sqlite_queue, failing_id) == ("failed", 1)
        assert {get_status_and_attempts(sqlite_queue, task_id) for task_id in other_ids} == {
            ("completed", 1)
        }

    def test_task_connection_is_rejected_in_async_handler(self, sqlite_queue):
        @sqlite_queue.handler(max_retries=0)
        async def write(payload):
            return current_task().connection

        task_id = sqlite_queue.add_task(write)
        process_all(sqlite_queue)
        assert "async handler can't use it" in sqlite_queue.get_task(task_id).error


ASYNC_DRIVERS = [
    pytest.param("sqlite+aiosqlite", marks=pytest.mark.only("sqlite")),
    pytest.param("postgresql+asyncpg", marks=pytest.mark.only("postgresql")),
    pytest.param("postgresql+psycopg_async", marks=pytest.mark.only("postgresql")),
    pytest.param("mysql+aiomysql", marks=pytest.mark.only("mysql")),
]


class TestAddTaskAsync:
    def test_accepts_arguments_of_add_task(self, queue):
        add = queue.add_task_async("send", {"n": 1}, NOON, expires_at=NOON, priority=3)
        task = queue.get_task(asyncio.run(add))
        assert (task.payload, task.priority) == ({"n": 1}, 3)
        assert task.scheduled_at == task.expires_at == NOON
        with pytest.raises(InvalidTask):
            asyncio.run(queue.add_task_async("send", {"n": float("nan")}))

    def test_event_loop_is_not_blocked_by_database_lock(self, sqlite_queue, tmp_path):
        blocker = sa.create_engine(f"sqlite:///{tmp_path / 'tasks.db'}", poolclass=sa.NullPool)

        async def main():
            with blocker.connect() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                add_future = asyncio.create_task(sqlite_queue.add_task_async("send"))
                await asyncio.sleep(0.1)
                assert not add_future.done()
            return await add_future

        assert get_status_and_attempts(sqlite_queue, asyncio.run(main())) == ("pending", 0)

    def test_synchronous_connection_is_rejected(self, queue, engine):
        with engine.connect() as connection, pytest.raises(TaskQueueError, match="AsyncSession"):
            asyncio.run(queue.add_task_async("send", connection=connection))

    @pytest.mark.parametrize("driver", ASYNC_DRIVERS)
    @pytest.mark.parametrize(
        "open_connection", [AsyncSession, lambda engine: engine.connect()], ids=["orm", "core"]
    )
    def test_joins_external_transaction(self, queue, url, driver, open_connection):
        payload = {"text": "\0😀%s :x", "big": 2**64 + 1}

        async def add_three(connection):
            add = queue.add_task_async
            return [
                await add("plain", payload, connection=connection),
                await add("timed", None, -timedelta(hours=1), NOON, connection=connection),
                await add("keyed", unique_key="u", lock_key="k", connection=connection),
                await add("keyed", unique_key="u", connection=connection),
            ]

        async def main():
            engine = create_async_engine(sa.make_url(url).set(drivername=driver))
            try:
                async with open_connection(engine) as connection:
                    await add_three(connection)
                    await connection.rollback()
                    ids = await add_three(connection)
                    assert queue.get_task(ids[0]) is None
                    await connection.commit()
                    return ids
            finally:
                await engine.dispose()

        plain, timed, keyed, merged_id = asyncio.run(main())
        assert [task.id for task in queue.get_pending_tasks()] == [timed, plain, keyed]
        assert merged_id == keyed
        assert queue.get_task(plain).payload == payload
        assert queue.get_task(timed).expires_at == NOON
