import enum
import json
from collections import OrderedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskqueue import InvalidTask, NewTask
from taskqueue._model.payload import MAX_BYTES, decode_payload
from taskqueue._store.rows import RowBuilder

json_scalars = st.none() | st.booleans() | st.integers() | st.text()
json_values = st.recursive(
    json_scalars | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def encode_payload(payload):
    text = RowBuilder("app", lambda name: None).build_row(NewTask("job", payload)).payload
    return text.encode()


class Size(enum.IntEnum):
    LARGE = 3


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(json_values)
def test_any_json_value_round_trips(value):
    assert json.dumps(decode_payload(encode_payload({"v": value}))) == json.dumps({"v": value})


@pytest.mark.parametrize(
    "value",
    [(1, 2), {1: 2, None: 3, 2.5: 4}, {True: 1}, Size.LARGE, OrderedDict(b=1, a=2), 10**400],
    ids=lambda value: type(value).__name__,
)
def test_other_values_are_converted_like_json_module(value):
    assert decode_payload(encode_payload({"v": value})) == json.loads(json.dumps({"v": value}))


def test_keys_that_collide_in_json_are_rejected():
    with pytest.raises(InvalidTask, match="both become '1'"):
        encode_payload({"totals": {1: "a", "1": "b"}})


def test_the_size_limit_is_in_bytes_and_exact():
    remaining_bytes = MAX_BYTES - len('{"a":""}')
    assert len(encode_payload({"a": "é" * (remaining_bytes // 2)})) == MAX_BYTES
    with pytest.raises(InvalidTask, match="4 MiB"):
        encode_payload({"a": "é" * (remaining_bytes // 2) + "x"})


def test_depth_limit_ignores_brackets_in_strings_and_wide_payloads():
    payload = {"text": "[{" * 500, "wide": [[n] for n in range(500)]}
    assert decode_payload(encode_payload(payload)) == payload


def test_circular_payload_is_rejected():
    payload = {}
    payload["self"] = payload
    with pytest.raises(InvalidTask):
        encode_payload(payload)
