"""The dashboard's query parameters and forms, through Flask's test client."""

from functools import cache
from urllib.parse import urlencode

from flask.testing import FlaskClient

from taskqueue import InvalidSetting
from taskqueue.web import create_app
from tests.fuzz import Parser
from tests.fuzz.parsers.fields import encode_text, split_fields
from tests.fuzz.parsers.sample_queue import get_queue, reset_queue

_CSRF_TOKEN = "0" * 32


def build_request_parser(method: str, path: str, samples: list[str]) -> Parser:
    """Return a parser that sends its fields to `path`, and follows the redirect."""

    def send_request(text: str) -> None:
        reset_queue().add_task("plain")
        fields = {**split_fields(text), "csrf": _CSRF_TOKEN}
        encoded_fields = urlencode({encode_text(k): encode_text(v) for k, v in fields.items()})
        response = _get_client().open(
            path,
            method=method,
            content_type="application/x-www-form-urlencoded",
            follow_redirects=True,
            **{"data" if method == "POST" else "query_string": encoded_fields},
        )
        assert response.status_code in (200, 400, 404, 409), response.status
        if response.status_code != 200:
            raise InvalidSetting(response.status)

    return Parser(send_request, samples, test_input_count=35)


@cache
def _get_client() -> FlaskClient:
    app = create_app(get_queue(), authorize=lambda request: True)
    app.testing = True  # An exception in a view propagates to the caller.
    client = app.test_client()
    client.set_cookie("taskqueue_csrf", _CSRF_TOKEN)
    return client


def _prefix_handler_fields(handler_name: str, text: str) -> str:
    return f"handler={handler_name}\nrendered_handler={handler_name}\n{text}"


_TASK_FORM_SAMPLES = [
    _prefix_handler_fields(
        "order", "payload.count=3\npayload.price=1.50\npayload.weight=2.5\npayload.day=2027-02-01"
    ),
    _prefix_handler_fields(
        "shipment",
        'payload.orders=[{"price": 1.10}]\npayload.delay=1h30m\npayload.carrier="post"',
    ),
    _prefix_handler_fields("invoice", 'payload.total=19.90\npayload.order={"count": 1}\ntype=mail'),
    _prefix_handler_fields("function", 'payload.user_id=7\npayload.tags=["a"]\ntimeout=10m'),
    _prefix_handler_fields("plain", 'payload={"a": [1.5e3]}\nmax_retries=2'),
]
_TASK_TIMING_SAMPLES = [
    "delay=90s\nlock_key=account:7\nfairness_key=7\nidempotency_key=order:7",
    "run_at=2030-01-31 09:00\ntimezone=Europe/Paris",
]
_SCHEDULE_TIMING_SAMPLES = [
    "name=nightly\ncron=0 3 * * MON\ntimezone=Europe/Paris\nenabled=on\nexpires_after=1h",
    "name=poll\ncron=@every 90s\ntimezone=UTC\nstart_at=2030-01-31 09:00\ncatch_up=on",
]

PARSERS = {
    "task-form": build_request_parser(
        "POST",
        "/tasks/new",
        [f"{task}\n{_TASK_TIMING_SAMPLES[i % 2]}" for i, task in enumerate(_TASK_FORM_SAMPLES)],
    ),
    "schedule-form": build_request_parser(
        "POST",
        "/schedules/new",
        [f"{task}\n{_SCHEDULE_TIMING_SAMPLES[i % 2]}" for i, task in enumerate(_TASK_FORM_SAMPLES)],
    ),
    "signal-form": build_request_parser(
        "POST", "/tasks/1", ['signal_name=approval\nsignal_payload={"by": ["Ada", 1.5]}']
    ),
    "limit-form": build_request_parser(
        "POST",
        "/limits/override?name=customer",
        ["count=5\nkey=7\nexpected=", "reset=on\nexpected=5"],
    ),
    "filter-form": build_request_parser(
        "GET",
        "/tasks",
        ["status=pending\ntext=#1\nwithin=1h", "exception=ValueError\nlock_key=a:7\nbefore=50"],
    ),
}
