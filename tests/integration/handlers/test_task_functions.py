"""`@queue.task`: functions whose arguments are the payload."""

import asyncio
import functools
from datetime import date, timedelta
from decimal import Decimal
from uuid import UUID, uuid4

import pydantic
import pytest

from taskqueue import InvalidSetting, InvalidTask, current_task
from tests.support.queue_helpers import execute_sql

USER_ID = uuid4()


def register_send_mail(queue):
    @queue.task(max_retries=0)
    def send_mail(user_id: UUID, language: str = "en", *, on: date | None = None):
        return repr((user_id, language, on))

    return send_mail


def test_every_way_of_adding_calls_the_function_with_converted_arguments(queue, engine):
    send_mail = register_send_mail(queue)
    task_id = send_mail.enqueue(USER_ID, language="fr")
    assert queue.get_task(task_id).payload == {"user_id": str(USER_ID), "language": "fr"}
    asyncio.run(send_mail.enqueue_async(USER_ID, "fr"))
    queue.add_tasks([send_mail.task(user_id=USER_ID, language="fr")])
    queue.add_task("send_mail", {"user_id": USER_ID, "language": "fr", "type": "mail"})
    execute_sql(
        engine,
        "INSERT INTO tasks (name, payload) VALUES ('send_mail', :payload)",
        payload=f'{{"user_id": "{USER_ID}", "language": "fr"}}',
    )
    assert queue.process_pending_tasks().completed == 5
    assert {task.result for task in queue.admin.find()} == {send_mail(USER_ID, "fr")}


def test_using_takes_the_arguments_of_add_task(queue, engine):
    send_mail = register_send_mail(queue)
    urgent = send_mail.using(priority=5, unique_key="k").using(scheduled_at=timedelta(hours=1))
    with engine.connect() as connection:
        urgent.using(connection=connection).enqueue(USER_ID)
        connection.rollback()
    assert queue.admin.find() == []
    task = queue.get_task(urgent.enqueue(USER_ID))
    assert (task.priority, task.unique_key) == (5, "k")
    assert task.scheduled_at - task.created_at > timedelta(minutes=59)
    assert queue.get_task(send_mail.enqueue(USER_ID)).priority == 0


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda function: function.enqueue(), "missing required field `user_id`"),
        (lambda function: function.enqueue(7), r"\$\.user_id"),
        (lambda function: function.enqueue(str(USER_ID)), "`user_id`.*UUID"),
        (lambda function: function.enqueue(USER_ID, "fr", None), "too many positional"),
        (lambda function: function.enqueue(USER_ID, user_id=USER_ID), "multiple values"),
        (lambda function: function.enqueue(USER_ID, priority=1), r"'priority'.*\.using"),
        (lambda function: function.task(USER_ID, language=None), r"\$\.language"),
        (lambda function: function.using(prority=1), "Did you mean 'priority'"),
        (lambda function: function.using(priority="high").enqueue(USER_ID), "priority"),
        (lambda function: function.using(connection=object()).task(USER_ID), "add_tasks"),
    ],
)
def test_invalid_call_raises_at_enqueue(sqlite_queue, call, expected_message):
    with pytest.raises(InvalidTask, match=expected_message):
        call(register_send_mail(sqlite_queue))
    assert sqlite_queue.admin.find() == []


def test_a_stored_key_that_is_not_a_parameter_fails_the_attempt(sqlite_queue):
    register_send_mail(sqlite_queue)
    task_id = sqlite_queue.add_task("send_mail", {"user_id": str(USER_ID), "langauge": "fr"})
    assert sqlite_queue.process_pending_tasks().failed == 1
    assert "'langauge'" in sqlite_queue.get_task(task_id).error


def test_async_functions_models_and_keywords(sqlite_queue):
    class Patch(pydantic.BaseModel):
        price: Decimal | None = None
        name: str | None = None

    @sqlite_queue.task("catalog.update")
    async def update(patch: Patch, type, **labels):
        return [repr(patch.model_dump(exclude_unset=True)), type, labels, current_task().type]

    task_id = update.enqueue(Patch(price=Decimal("1.10")), "book", shelf=3)
    sqlite_queue.process_pending_tasks()
    expected = ["{'price': Decimal('1.10')}", "book", {"shelf": 3}, "default"]
    assert sqlite_queue.get_task(task_id).result == expected


def test_pydantic_constraints_apply_to_arguments(sqlite_queue):
    @sqlite_queue.task
    def resize(width: pydantic.PositiveInt, on: date | None = None):
        return [width, on.year]

    with pytest.raises(InvalidTask, match=r"width\s+Input should be greater than 0"):
        resize.enqueue(-1)
    task_id = resize.enqueue(1, date(2030, 1, 1))
    sqlite_queue.process_pending_tasks()
    assert sqlite_queue.get_task(task_id).result == [1, 2030]
    assert resize.json_schema()["properties"]["on"]["default"] is None


def test_add_task_explains_that_it_takes_no_new_task(sqlite_queue):
    with pytest.raises(InvalidTask, match=r"add_tasks\(\[task\]\)"):
        sqlite_queue.add_task(register_send_mail(sqlite_queue).task(USER_ID))


def test_a_decorator_may_supply_an_argument(sqlite_queue):
    def with_sender(function):
        @functools.wraps(function)
        def wrapper(day):
            return function("shop", day)

        return wrapper

    @sqlite_queue.task
    @with_sender
    def remind(sender: str, day: date):
        return [sender, day.year]

    task_id = remind.enqueue(date(2030, 1, 1))
    sqlite_queue.process_pending_tasks()
    assert sqlite_queue.get_task(task_id).result == ["shop", 2030]


@pytest.mark.parametrize("function", [lambda *ids: None, lambda a, /: None, lambda: (yield)])
def test_a_function_that_cannot_be_called_by_name_is_rejected(sqlite_queue, function):
    with pytest.raises(InvalidSetting, match=r"@queue\.task"):
        sqlite_queue.task("job")(function)


def test_the_json_schema_lists_the_parameters_with_their_defaults(sqlite_queue):
    schema = register_send_mail(sqlite_queue).json_schema()["$defs"]["Arguments"]
    assert schema["required"] == ["user_id"]
    assert schema["properties"]["language"] == {"type": "string", "default": "en"}
