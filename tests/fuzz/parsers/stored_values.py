"""Stored values that plain SQL, another version of a handler or a browser may have written."""

import base64
import json
import sqlite3
import zlib
from contextlib import closing
from datetime import UTC, datetime

from taskqueue import InvalidTask, TaskSelection
from taskqueue._model.payload import decode_payload
from taskqueue._runtime import get_runtime
from taskqueue.django._arguments import unpack_arguments
from taskqueue.django._results import _build_error
from tests.fuzz import Parser
from tests.fuzz.parsers.fields import encode_text, split_fields
from tests.fuzz.parsers.sample_queue import get_queue, reset_queue

_COLUMN_NAMES = (
    *("payload", "metadata", "options", "fairness_key", "payload_type"),
    *("priority", "scheduled_at", "expires_at"),
)
_SELECTION = TaskSelection(
    {3: "failed", 4: "pending", 900: "running"}, datetime(2027, 3, 27, tzinfo=UTC)
)


def check_inserted_row(text: str) -> None:
    """Assert that a row from plain SQL does not stop the worker, or the other tasks."""
    fields = split_fields(text)
    handler_name = fields["name"] if fields.get("name") in ("limited", "batch") else "plain"
    columns = {name: encode_text(fields[name]) for name in _COLUMN_NAMES if name in fields}
    columns["name"] = handler_name.encode()
    queue = reset_queue()
    placeholders = ", ".join(["CAST(? AS TEXT)"] * len(columns))
    engine = get_runtime(queue).store.database.get_engine()
    with closing(engine.raw_connection()) as connection:
        try:
            statement = f"INSERT INTO tasks ({', '.join(columns)}) VALUES ({placeholders})"
            connection.execute(statement, tuple(columns.values()))
        except sqlite3.IntegrityError as error:
            raise InvalidTask(str(error)) from None
        connection.commit()
    other_id = queue.add_task(handler_name, {"customer_id": 1})
    queue.process_pending_tasks(limit=None)
    assert {task.id: task.status for task in queue.admin.find()}[other_id] == "completed"
    queue.admin.get_wait_reason(1)
    queue.admin.get_failures()


def check_typed_payload(text: str) -> None:
    """The input is a handler's name, a space, and the stored JSON."""
    handler_name, _, stored_json = text.partition(" ")
    handlers = get_runtime(get_queue()).registry.handlers
    handler = handlers.get(handler_name, handlers["shipment"])
    handler.convert_payload(decode_payload(encode_text(stored_json)))


def check_django_result(text: str) -> None:
    """The input is the stored payload, the error and the traceback, separated by line breaks."""
    stored_json, error, traceback = (*text.split("\n", 2), "", "")[:3]
    assert _build_error(error, traceback).exception_class_path
    json.dumps(unpack_arguments(decode_payload(encode_text(stored_json))))


def check_selection(text: str) -> None:
    """`text` is the uncompressed data, since a checksum would reject nearly every mutation."""
    data = zlib.compress(text.encode("latin-1", errors="replace"))
    selection = TaskSelection.decode(base64.urlsafe_b64encode(data).decode())
    assert TaskSelection.decode(selection.encode()) == selection


PARSERS = {
    "inserted-rows": Parser(
        check_inserted_row,
        [
            'name=limited\npayload={"customer_id": [7, "a"]}\nfairness_key=tenant 7\npriority=3',
            'metadata={"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", '
            '"baggage": "user=7"}\npayload_type=email\nscheduled_at=2020-01-31T09:00:00+01:00',
            'name=batch\noptions={"timeout": 5, "backoff": [1], "unset_fields": {"": ["a"]}}\n'
            "expires_at=4000000000",
        ],
        test_input_count=25,
    ),
    "typed-payloads": Parser(
        check_typed_payload,
        [
            'shipment {"orders": [{"count": 1, "price": "1.50", "at": "2027-02-01T09:30:00Z"}], '
            '"delay": "PT90S", "carrier": "courier", "labels": {"7": "a"}}',
            'shipment {"tracking_id": "c4524ac0-e81e-4aa8-a595-0aec605a659a"}',
            'invoice {"total": 19.9, "due_at": "2027-02-01T09:30Z", "order": {"weight": 2.5}}',
            'function {"user_id": 7, "day": "2027-02-01", "tags": ["a", "b"]}',
        ],
    ),
    "django-results": Parser(
        check_django_result,
        [
            '{"user_id": 7, "*1": [1], "*": ["user_id", "*1"]}\nDeclined: no funds\n'
            "Traceback (most recent call last):\n    | shop.errors.Declined: no funds",
        ],
    ),
    "selections": Parser(
        check_selection,
        [zlib.decompress(base64.urlsafe_b64decode(_SELECTION.encode())).decode("latin-1")],
    ),
}
