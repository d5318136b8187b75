"""A handler receives a value equal to the one added, or `InvalidTask` names the field."""

import dataclasses
import enum
import itertools
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
import sqlmodel
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from taskqueue import InvalidTask, current_task

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
handler_numbers = itertools.count()


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"


class Point(NamedTuple):
    x: int
    y: int


class Address(pydantic.BaseModel):
    city: str = "Paris"
    since: date | None = None


@dataclasses.dataclass
class Line:
    price: Decimal


@pytest.fixture
def round_trip(sqlite_queue):
    """Adds a payload for a handler with this annotation, and returns what the handler receives."""

    def round_trip(annotation, payload, *, by_name=False):
        received = []

        def receive(payload: annotation):
            received.append(payload)

        handler = sqlite_queue.handler(f"job{next(handler_numbers)}")(receive)
        task_id = sqlite_queue.add_task(handler.name if by_name else handler, payload)
        sqlite_queue.process_pending_tasks()
        assert sqlite_queue.get_task(task_id).error is None
        return received[0]

    return round_trip


def define_dataclass(fields):
    return dataclasses.make_dataclass("Payload", fields.items())


def define_typed_dict(fields):
    return TypedDict("Payload", fields)


def define_struct(fields):
    return msgspec.defstruct("Payload", fields.items(), rename="camel")


def define_attrs_class(fields):
    return attrs.make_class("Payload", {n: attrs.field(type=t) for n, t in fields.items()})


def define_model(fields):
    return pydantic.create_model("Payload", **{name: (t, ...) for name, t in fields.items()})


CLASS_FACTORIES = [
    define_dataclass,
    define_typed_dict,
    define_struct,
    define_attrs_class,
    define_model,
]
FINITE_DECIMALS = st.decimals(allow_nan=False, allow_infinity=False, places=2)
MODERN_TIMES = {"min_value": datetime(1980, 1, 1), "max_value": datetime(2100, 1, 1)}
SUPPORTED_FIELDS = [
    (int, st.integers(-(2**70), 2**70)),
    (str, st.text(max_size=5)),
    (bool, st.booleans()),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (Decimal, FINITE_DECIMALS),
    (UUID, st.uuids()),
    (date, st.dates()),
    (datetime, st.datetimes(**MODERN_TIMES, timezones=st.sampled_from([None, UTC]))),
    (timedelta, st.timedeltas(timedelta(days=-999), timedelta(days=999))),
    (Path, st.sampled_from([Path("/tmp/a b"), Path("é")])),
    (Color, st.sampled_from(Color)),
    (Point, st.builds(Point, st.integers(0, 9), st.integers(0, 9))),
    (set[int], st.sets(st.integers(0, 9))),
    (tuple[int, ...], st.lists(st.integers(0, 9)).map(tuple)),
    (dict[int, date], st.dictionaries(st.integers(0, 9), st.dates(), max_size=2)),
    (Address | None, st.none() | st.builds(Address, since=st.dates())),
    (list[Line], st.lists(st.builds(Line, FINITE_DECIMALS), max_size=2)),
]
ANY_VALUES = st.one_of(values for _, values in SUPPORTED_FIELDS)
# Values that JSON, or the annotation, may be unable to restore.
RISKY_FIELDS = [
    (Any, ANY_VALUES),
    (dict[str, Any], st.dictionaries(st.sampled_from("ab"), ANY_VALUES, max_size=2)),
    (float | None, st.sampled_from([float("nan"), float("inf"), 1.5])),
    (Decimal, st.decimals(places=1)),
    (bytes, st.binary(max_size=3)),
    (str, st.sampled_from(["\ud800", "ok"])),
]
property_settings = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def draw_payload(data, define_class, field_choices):
    fields = {f"field_{index}": choice for index, choice in enumerate(field_choices)}
    payload_class = define_class({name: annotation for name, (annotation, _) in fields.items()})
    values = {name: data.draw(values) for name, (_, values) in fields.items()}
    build = getattr(payload_class, "model_construct", payload_class)
    return payload_class, build(**values)


@pytest.mark.parametrize("define_class", CLASS_FACTORIES)
@property_settings
@given(st.data(), st.lists(st.sampled_from(SUPPORTED_FIELDS), min_size=1, max_size=4))
def test_supported_types_arrive_equal(round_trip, define_class, data, field_choices):
    payload_class, payload = draw_payload(data, define_class, field_choices)
    assert round_trip(payload_class, payload, by_name=data.draw(st.booleans())) == payload


@pytest.mark.parametrize("define_class", CLASS_FACTORIES)
@property_settings
@given(st.data(), st.sampled_from(SUPPORTED_FIELDS), st.sampled_from(RISKY_FIELDS))
def test_other_values_arrive_equal_or_are_rejected_by_field(
    round_trip, define_class, data, supported_field, risky_field
):
    payload_class, payload = draw_payload(data, define_class, [supported_field, risky_field])
    try:
        received = round_trip(payload_class, payload)
    except InvalidTask as error:
        assert "field_1" in str(error) or "field1" in str(error)
    else:
        assert received == payload


@pytest.mark.parametrize("alias_option", ["alias", "serialization_alias", "validation_alias"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_field_with_an_alias_keeps_its_value(round_trip, alias_option, is_nested):
    class Job(pydantic.BaseModel):
        dry_run: bool = pydantic.Field(False, **{alias_option: "dryRun"})

    class Batch(pydantic.BaseModel):
        jobs: list[Job]

    job = Job.model_validate({"dry_run": True}, by_name=True)
    payload = Batch(jobs=[job]) if is_nested else job
    assert round_trip(type(payload), payload) == payload


def test_unset_fields_stay_unset_and_generated_defaults_keep_their_values(round_trip):
    class Patch(pydantic.BaseModel):
        id: UUID = pydantic.Field(default_factory=uuid4)
        name: str | None = None
        email: str | None = None
        addresses: list[Address] = []

    patch = Patch(name=None, addresses=[Address(since=None), Address(city="Paris")])
    received = round_trip(Patch, patch)
    assert received == patch
    assert received.model_dump(exclude_unset=True) == {
        "name": None,
        "addresses": [{"since": None}, {"city": "Paris"}],
    }


def test_a_callback_still_sees_the_defaults_of_a_model(sqlite_queue):
    task_id = sqlite_queue.add_task("job", Address())
    assert sqlite_queue.get_task(task_id).payload == {"city": "Paris", "since": None}


class Invoice(sqlmodel.SQLModel, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    total: Decimal
    due: date


def test_a_sqlmodel_table_is_validated(round_trip):
    received = round_trip(Invoice, Invoice(total=Decimal("1.10"), due=NOON.date()))
    assert (repr(received.total), received.due) == ("Decimal('1.10')", NOON.date())


class Card(pydantic.BaseModel):
    method: Literal["card"] = "card"


class Transfer(pydantic.BaseModel):
    method: Literal["transfer"] = "transfer"


@pytest.mark.parametrize(
    ("annotation", "payload"),
    [
        (Address | None, Address(city="Oslo")),
        (Address | None, None),
        (Card | Transfer, Transfer()),
        (Annotated[Card | Transfer, pydantic.Field(discriminator="method")], Transfer()),
        (dict[str, Decimal], {"total": Decimal("1.10")}),
    ],
)
def test_unions_and_mappings_round_trip(round_trip, annotation, payload):
    assert round_trip(annotation, payload) == payload


def test_a_time_in_the_repeated_hour_keeps_its_instant(round_trip):
    payload_class = define_dataclass({"at": datetime})
    at = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    assert round_trip(payload_class, payload_class(at)).at.timestamp() == at.timestamp()


@pytest.mark.parametrize("define_class", CLASS_FACTORIES)
@pytest.mark.parametrize("by_name", [False, True])
def test_a_dict_may_hold_the_types_of_the_annotation(round_trip, define_class, by_name):
    payload_class = define_class({"id": UUID, "at": datetime, "total": Decimal, "day": date})
    values = {"id": uuid4(), "at": NOON, "total": Decimal("1.10")}
    received = round_trip(payload_class, values | {"day": "2030-01-01"}, by_name=by_name)
    assert received == payload_class(**values, day=NOON.date())


@pytest.mark.parametrize("base", [dataclasses.dataclass, msgspec.Struct, pydantic.BaseModel])
@pytest.mark.parametrize(
    ("key", "is_misspelled"),
    [("dryrun", True), ("Dry-Run", True), ("langauge", True), ("line2", False), ("trace", False)],
)
def test_a_key_that_resembles_an_absent_field_fails_the_attempt(run_task, base, key, is_misspelled):
    class Options(base if isinstance(base, type) else object):
        dry_run: bool = False
        language: str = "en"
        line1: str = ""

    payload_class = Options if isinstance(base, type) else base(Options)

    def receive(payload: payload_class): ...

    task = run_task(receive, {key: True})
    assert task.status == ("pending" if is_misspelled else "completed")
    assert (f"key {key!r}" in str(task.error)) == is_misspelled


def test_a_misspelled_key_is_found_in_a_nested_object(run_task):
    def receive(payload: define_dataclass({"addresses": list[Address]})): ...

    task = run_task(receive, {"addresses": [{"city": "Oslo"}, {"City": "Rome"}]})
    assert "key 'City'" in task.error


def test_a_private_attribute_with_a_factory_is_left_to_the_worker(round_trip):
    class Client(pydantic.BaseModel):
        url: str
        _request_id: UUID = pydantic.PrivateAttr(default_factory=uuid4)

    assert round_trip(Client, Client(url="a")).url == "a"


def test_a_typed_dict_keeps_keys_that_it_does_not_declare(round_trip):
    inner = define_typed_dict({"id": int})
    payload = {"items": [{"id": 1, "extra": [2]}], "trace": "abc"}
    assert round_trip(define_typed_dict({"items": list[inner]}), payload) == payload


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Prefixed(pydantic.BaseModel):
    code: Annotated[str, pydantic.AfterValidator(lambda code: f"X-{code}")]


class Excluded(pydantic.BaseModel):
    hidden: int = pydantic.Field(0, exclude=True)


@dataclasses.dataclass
class Uncompared:
    at: Any = dataclasses.field(compare=False)


@dataclasses.dataclass
class DiscountedLine(Line):
    discount: int


@dataclasses.dataclass
class Refund:
    price: Decimal


@dataclasses.dataclass
class Asserting:
    at: Any

    def __post_init__(self):
        assert isinstance(self.at, datetime), "`at` must be a datetime"


@attrs.define
class Private:
    _count: int = 0


@pytest.mark.parametrize(
    ("annotation", "payload", "expected_message"),
    [
        (Login, Login(password="hunter2"), "`password`.*secret"),
        (Login, {"password": pydantic.SecretStr("hunter2")}, "`password`.*secret"),
        (dict, Login(password="hunter2"), "`password`.*secret"),
        (Prefixed, Prefixed(code="1"), "`code`.*'X-X-1'"),
        (Excluded, Excluded(hidden=5), "`hidden` is 5"),
        (Uncompared, Uncompared(NOON), "`at`.*str"),
        (Uncompared, {"at": NOON}, "`at`.*str"),
        (Uncompared, {"at": [float("nan")]}, r"`at\[0\]`.*NaN"),
        (Uncompared, Uncompared(object()), "`at`.*object"),
        (Line, {"price": Decimal(1), "note": uuid4()}, "`note`.*without it"),
        (Line, DiscountedLine(Decimal(1), 5), "`discount`.*without it"),
        (Line | Refund, Refund(Decimal(1)), r"Refund\), but the handler would receive .*Line"),
        (Asserting, Asserting(NOON), "`at` must be a datetime"),
        (define_dataclass({"at": time}), {"at": time(1, tzinfo=ZoneInfo("Asia/Tokyo"))}, "`at`"),
        (Line, Line("cheap"), r"\$\.price"),
        (Private, Private(5), "`_count` is 5"),
        (dict, {"when": {"at": NOON}}, "`when.at`.*annotation"),
    ],
)
def test_a_value_that_would_change_is_rejected(
    sqlite_queue, round_trip, annotation, payload, expected_message
):
    with pytest.raises(InvalidTask, match=expected_message) as raised:
        round_trip(annotation, payload)
    assert "hunter2" not in str(raised.value)
    assert sqlite_queue.admin.find() == []


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"total": Decimal("1.10")}, {"total": "1.10"}),
        ([NOON, Path("a"), {1}, Color.RED], ["2030-01-01T12:00:00Z", "a", [1], "red"]),
        ({"address": Address()}, {"address": {"city": "Paris", "since": None}}),
    ],
)
def test_a_result_is_encoded_like_a_typed_payload(run_task, result, expected):
    assert run_task(lambda payload: result).result == expected


@pytest.mark.parametrize("value", [object(), float("nan"), Login(password="hunter2")])
def test_a_result_that_cannot_be_stored_leaves_a_warning_in_the_task_log(
    sqlite_queue, run_task, value
):
    def fill_log_and_return(payload):
        for _ in range(1005):
            current_task().log("line")
        return {"total": value}

    task = run_task(fill_log_and_return)
    assert (task.status, task.result) == ("completed", None)
    [attempt] = sqlite_queue.admin.history(task.id)
    assert "result was dropped. The result field `total" in attempt.logs[-1].message
