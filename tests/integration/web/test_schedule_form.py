import enum
import html
import re
import threading
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from html.parser import HTMLParser
from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec
import pydantic
import pytest

from taskqueue import NewTask, Schedule, TaskQueue
from taskqueue._runtime import get_runtime


class Mode(enum.Enum):
    FAST = "fast"
    SAFE = "safe"


@dataclass
class Report:
    title: Annotated[str, msgspec.Meta(max_length=9, description="Shown on top.")]
    copies: Annotated[int, msgspec.Meta(ge=1)] = 2
    ratio: float = 0.5
    mode: Mode = Mode.SAFE
    draft: bool = True
    note: str | None = "hello"
    day: date | None = None
    tags: list[str] = field(default_factory=list)


class Model(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId", title="Customer", gt=0)
    size: Literal[1, 2] = 2


@dataclass
class Invoice:
    price: Decimal = Decimal(1)
    due: datetime | None = None
    grace: timedelta = timedelta(minutes=5)


class Price(pydantic.BaseModel):
    amount: Decimal = Decimal(1)
    parts: list[Decimal] = []
    ratios: list[float] = []
    due: datetime | None = None


class Typed(TypedDict):
    path: str
    depth: NotRequired[int]


class Renamed(msgspec.Struct, rename="camel"):
    max_age: int = 3


class FormParser(HTMLParser):
    """Collects the values that a browser would submit for a page's form."""

    def __init__(self, text):
        super().__init__()
        self.values, self._name = {}, None
        self.feed(text)

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        if tag == "input" and (attributes.get("type") != "checkbox" or "checked" in attributes):
            self.values[attributes["name"]] = attributes.get("value", "on").replace("\n", "")
        elif tag in ("select", "textarea"):
            self._name = attributes["name"]
        elif tag == "option" and self._name:
            self.values.setdefault(self._name, attributes["value"])
            if "selected" in attributes:
                self.values[self._name] = attributes["value"]

    def handle_data(self, data):
        if self._name and self.lasttag == "textarea":
            self.values[self._name] = data

    def handle_endtag(self, tag):
        self._name = None if tag in ("select", "textarea") else self._name


@pytest.fixture
def client(sqlite_queue, create_client):
    for payload_type in (Report, Invoice, Price, Model, Typed, Renamed, dict, threading.Thread):

        def handler(payload): ...

        handler.__annotations__["payload"] = payload_type
        sqlite_queue.handler(payload_type.__name__, type=payload_type.__name__.lower())(handler)
    return create_client(sqlite_queue)


def get_form_values(client, path):
    return {k: v for k, v in FormParser(client.get(path).text).values.items() if k != "csrf"}


def create_schedule(client, handler_name, overrides):
    form = get_form_values(client, "/schedules/new") | get_form_values(
        client, f"/schedules/fields?handler={handler_name}"
    )
    return client.submit_form(
        "/schedules/new", form | {"name": "s", "handler": handler_name} | overrides
    )


def get_field_errors(response):
    matches = re.findall(r'class="error" id="(.*?)-error">(.*?)</p>', response.text, re.DOTALL)
    return {name: html.unescape(message) for name, message in matches}


DEFAULTS = {"copies": 2, "ratio": 0.5, "mode": "safe", "draft": True, "note": "hello", "day": None}


@pytest.mark.parametrize(
    ("handler", "overrides", "payload"),
    [
        ("Report", {"title": "007"}, DEFAULTS | {"title": "007", "tags": []}),
        (
            "Report",
            {"title": "a", "note": "", "draft": "false", "day": "2030-01-31", "tags": '["x"]'},
            DEFAULTS
            | {"title": "a", "note": None, "draft": False, "day": "2030-01-31", "tags": ["x"]},
        ),
        ("Model", {"userId": str(2**63 + 1)}, {"userId": 2**63 + 1, "size": 2}),
        ("Invoice", {"price": "19.90"}, {"price": "19.90", "due": None, "grace": "PT300S"}),
        (
            "Price",
            {"amount": "19.90", "parts": "[0.10]", "ratios": "[0.50]"},
            {"amount": "19.90", "parts": ["0.10"], "ratios": [0.5], "due": None},
        ),
        ("Typed", {"path": "/tmp"}, {"path": "/tmp"}),
        ("Renamed", {}, {"maxAge": 3}),
    ],
)
def test_fields_come_from_the_annotation(sqlite_queue, client, handler, overrides, payload):
    assert not get_field_errors(
        create_schedule(client, handler, {f"payload.{k}": v for k, v in overrides.items()})
    )
    task = sqlite_queue.schedules.get("s").schedule.task
    assert {"tags": []} | task.payload == {"tags": []} | payload
    assert task.options == {"type": handler.lower()}


def test_fields_have_labels_and_limits(client):
    text = client.get("/schedules/fields?handler=Report").text
    assert "Shown on top. Up to 9 characters." in text and "At least 1." in text
    assert get_form_values(client, "/schedules/fields?handler=Invoice")["payload.grace"] == "5m"
    assert ">Customer<" in client.get("/schedules/fields?handler=Model").text
    for name in ("dict", "Thread"):
        assert "<textarea" in client.get(f"/schedules/fields?handler={name}").text


@pytest.mark.parametrize(
    ("handler", "name", "text", "message"),
    [
        ("Report", "payload.title", "", "is required"),
        ("Report", "payload.title", "far too long", "length <= 9"),
        ("Report", "payload.copies", "1.5", "Enter an integer"),
        ("Report", "payload.ratio", "nan", "Enter a number"),
        ("Report", "payload.day", "soon", "date"),
        ("Report", "payload.tags", "[1]", "Expected text"),
        ("Model", "payload.userId", "0", "greater than 0"),
        ("Invoice", "payload.due", "soon", "such as 2030-01-31T09:00:00Z"),
        ("Invoice", "payload.grace", "soon", "such as 90s"),
        ("Invoice", "payload.price", "cheap", "such as 19.90"),
        ("Price", "payload.due", "soon", "such as 2030-01-31T09:00:00Z"),
        ("dict", "payload", "{", "Invalid JSON"),
        ("dict", "payload", "[1]", "JSON object"),
        ("dict", "payload", '{"a":' * 200 + "1" + "}" * 200, "nested"),
        ("dict", "name", " ", "is required"),
        ("dict", "cron", "0 0 31 2 *", "never"),
        ("dict", "timezone", "Mars/Base", "Mars/Base"),
        ("dict", "start_at", "tomorrow", "Enter a time"),
        ("dict", "expires_after", "0", "every run"),
        ("dict", "max_retries", "-1", "from 0"),
    ],
    ids=lambda value: value[:20],
)
def test_error_is_shown_beside_its_field(sqlite_queue, client, handler, name, text, message):
    response = create_schedule(client, handler, {"payload.title": "ok", name: text})
    assert (
        list(get_field_errors(response)) == [name] and message in get_field_errors(response)[name]
    )
    assert response.status_code == 400 and FormParser(response.text).values[name] == text
    assert not sqlite_queue.schedules.all()


def test_invalid_values_return_status_400(client):
    form = get_form_values(client, "/schedules/new") | get_form_values(
        client, "/schedules/fields?handler=Report"
    )
    form |= {"name": "s", "handler": "Report"}  # With no title, nothing is saved.
    for value in ("\0", "9" * 5000, "0001-01-01", "9999-12-31 23:59", "[" * 5000, "../..", "1e999"):
        invalid_inputs = dict.fromkeys(
            form.keys() - {"handler", "rendered_handler", "payload.title"}, value
        )
        for overrides in (invalid_inputs, {"start_at": value, "timezone": "Asia/Tokyo"}):
            assert client.submit_form("/schedules/new", form | overrides).status_code == 400, value[
                :20
            ]


@pytest.mark.parametrize(
    "task",
    [
        NewTask("Renamed", {"maxAge": 2**70}, timedelta(minutes=5), lock_key="k", timeout=0.25),
        NewTask("Typed", {"path": "two\nlines"}, priority=0, timeout=0),
        NewTask("Typed", {"path": "x", "unknown": [1.0]}, backoff=[1, 2], timeout=100),
        NewTask("dict", {}, metadata={"tenant": 7}, unique_key="k", fairness_key="f"),
        NewTask("dict", {"text": "\x7f\u202e\0</textarea>"}),
        NewTask("not registered", {"a": 1}, type="php"),
        NewTask("odd\x1b", {}, type="odd\x1b"),
    ],
)
def test_saving_unchanged_form_preserves_schedule(sqlite_queue, client, task):
    start = datetime(2040, 10, 28, 1, 30, tzinfo=UTC)  # The second 02:30 of that night in Paris.
    options = {"catch_up": True, "enabled": False, "start_at": start, "expires_after": 90}
    options |= {"timezone": "Europe/Paris", "description": "Two\r\nlines\x1b "}
    sqlite_queue.schedules.add(Schedule("s ", "@daily", task, **options))
    before, path = sqlite_queue.schedules.all(), "/schedules/edit?name=s+"
    assert "was saved" in client.submit_form(path, get_form_values(client, path)).text
    assert sqlite_queue.schedules.all() == before


def test_blank_type_uses_handler_default(sqlite_queue, client):
    create_schedule(client, "dict", {"type": "urgent"})
    assert sqlite_queue.schedules.get("s").schedule.task.options == {"type": "urgent"}
    path = "/schedules/edit?name=s"
    client.submit_form(path, get_form_values(client, path) | {"type": ""})
    assert sqlite_queue.schedules.get("s").schedule.task.options == {"type": "dict"}


def test_changing_handler_replaces_fields_and_type(sqlite_queue, client):
    create_schedule(client, "Typed", {"payload.path": "x"})
    path = "/schedules/edit?name=s"
    response = client.submit_form(path, get_form_values(client, path) | {"handler": "Renamed"})
    assert sqlite_queue.schedules.get("s").schedule.task.name == "Typed"
    client.submit_form(path, FormParser(response.text).values)
    assert sqlite_queue.schedules.get("s").schedule.task == NewTask(
        "Renamed", {"maxAge": 3}, type="renamed"
    )


def test_new_schedule_with_existing_name_is_rejected(sqlite_queue, client):
    sqlite_queue.schedules.add(Schedule("s", "@yearly"))
    assert "already" in get_field_errors(create_schedule(client, "dict", {}))["name"]
    assert sqlite_queue.schedules.get("s").schedule.cron == "@yearly"


def test_handler_name_and_json_are_free_text_without_handlers(sqlite_queue, create_client):
    create_schedule(create_client(sqlite_queue), "elsewhere", {"payload": '{"a": 1}'})
    assert sqlite_queue.schedules.get("s").schedule.task == NewTask("elsewhere", {"a": 1})


def test_schedule_from_code_is_paused_but_not_edited(sqlite_queue, client):
    sqlite_queue.schedules.cron("@yearly")(sqlite_queue.handler("s")(lambda payload: None))
    sqlite_queue.schedules.enqueue_due()
    for action in ("edit", "delete"):
        assert f"/{action}" not in client.get("/schedules/show?name=s").text
        assert client.submit_form(f"/schedules/{action}?name=s").status_code == 409
    client.apply_to_schedule("pause", "s")
    assert sqlite_queue.schedules.get("s").paused
    client.apply_to_schedule("resume", "s")
    assert not sqlite_queue.schedules.get("s").paused


def test_schedule_that_is_not_declared_here_is_marked_and_can_be_deleted(sqlite_queue, client):
    with TaskQueue(get_runtime(sqlite_queue).store.dialect.url) as old_release:
        old_release.schedules.cron("@yearly")(old_release.handler("s")(lambda payload: None))
        old_release.schedules.enqueue_due()
    sqlite_queue.handler("other")(lambda payload: None)
    for path in ("/schedules", "/schedules/show?name=s"):
        assert "Not declared here" in client.get(path).text
    assert client.submit_form("/schedules/edit?name=s").status_code == 409
    assert client.apply_to_schedule("delete", "s").status_code == 200
    assert sqlite_queue.schedules.get("s") is None


@pytest.mark.parametrize("fields", [{"timezone": "asia/tokyo"}, {"cron": "0 3 * * * Asia/Tokyo"}])
def test_start_is_read_in_the_normalized_time_zone(sqlite_queue, create_client, fields):
    create_schedule(
        create_client(sqlite_queue), "elsewhere", {"start_at": "2090-01-01T09:00", **fields}
    )
    schedule = sqlite_queue.schedules.get("s").schedule
    assert (schedule.timezone, schedule.start_at.isoformat()) == (
        "Asia/Tokyo",
        "2090-01-01T00:00:00+00:00",
    )
