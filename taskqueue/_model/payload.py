"""JSON encoding and decoding of payloads and results."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import msgspec

from taskqueue._model.errors import InvalidTask, UnreadablePayload
from taskqueue._model.text import format_value
lazy from taskqueue._model.object_tree import is_secret, walk_tree
lazy from taskqueue._model.pydantic_support import build_dumper, is_pydantic_type

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 100

ENCODING_ERRORS = (TypeError, ValueError, AttributeError, RecursionError, msgspec.MsgspecError)

_encode_json = msgspec.json.Encoder().encode
_decode_json = msgspec.json.Decoder().decode
_encode_strictly = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":")
).encode


def encode_if_exact(value: object, subject: str = "payload") -> bytes | None:
    """Return JSON that decodes to an equal value, or `None` if `value` needs conversion."""
    try:
        data = _encode_json(value)
        # msgspec converts NaN, sets and dates without raising an error.
        if len(data) <= MAX_BYTES and _decode_json(data) != value:
            return None
    except ENCODING_ERRORS:
        return None
    return check_size_and_depth(data, subject) if len(data) > 2 * MAX_DEPTH else data


def encode_untyped(payload: Mapping[Any, Any]) -> bytes:
    """Encode as the `json` module does: tuples become lists, and keys become strings."""
    try:
        text = _encode_strictly(dict(payload))
        data = check_size_and_depth(text.encode(), "payload")
    except InvalidTask:
        raise
    except ENCODING_ERRORS as error:
        raise build_encoding_error(payload, "payload", error, is_typed=False) from None
    json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    return data


def encode_one_way(value: object, subject: str) -> bytes:
    """Encode a value that is read back as plain JSON, converting dates, decimals and records."""
    if (data := encode_if_exact(value, subject)) is not None:
        return data
    try:
        data = check_size_and_depth(_encode_one_way(value), subject)
    except InvalidTask:
        raise
    except ENCODING_ERRORS as error:
        raise build_encoding_error(value, subject, error) from None
    reject_lossy_values(value, subject)
    return data


def decode_payload(stored: str | bytes | None) -> dict[str, Any]:
    """Decode a stored payload, which a producer in another language may have written."""
    if not stored:
        return {}
    try:
        payload = _decode_json(stored)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UnreadablePayload(
            f"The payload {format_value(stored)} is not JSON: {error}"
        ) from None
    if type(payload) is dict:
        return payload
    if payload is None or payload == []:  # PHP writes an empty array for an empty object.
        return {}
    raise UnreadablePayload(f"The payload {format_value(stored)} is not a JSON object.")


def check_size_and_depth(data: bytes, subject: str) -> bytes:
    """Return `data`, or raise `InvalidTask` if it is too large or too deeply nested."""
    if len(data) > MAX_BYTES:
        raise InvalidTask(
            f"The {subject} is {len(data):,} bytes of JSON, and the limit is 4 MiB. "
            "Store the data elsewhere, and pass a reference to it."
        )
    if data.count(b"{") + data.count(b"[") <= MAX_DEPTH:
        return data
    try:
        level = [_decode_json(data)]
    except RecursionError:
        raise _build_depth_error(subject) from None
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise _build_depth_error(subject)
    return data


def reject_lossy_values(value: object, subject: str) -> None:
    """Raise `InvalidTask` for a secret or a NaN, which encoders replace without an error."""
    for path, node in walk_tree(value):
        if reason := _describe_lossy_value(node):
            raise _build_field_error(subject, path, reason) from None


def build_encoding_error(
    value: object, subject: str, error: Exception, *, is_typed: bool = True
) -> InvalidTask:
    """Return an error that names the field of `value` that caused the encoder's `error`."""
    if isinstance(error, RecursionError) or "circular reference" in str(error).lower():
        return _build_depth_error(subject)
    with suppress(RecursionError):
        for path, node in walk_tree(value):
            reason = _describe_lossy_value(node) or _describe_unsupported_value(node, is_typed)
            if reason:
                return _build_field_error(subject, path, reason)
    return _build_field_error(subject, "", str(error))


def build_model_dumper(model_type: Any, *, for_validation: bool = True) -> Callable[[Any], bytes]:
    return build_dumper(model_type, _convert_for_pydantic, for_validation=for_validation)


@lru_cache(maxsize=1024)
def _get_converter(value_type: Any, for_validation: bool) -> Callable[[Any], Any]:
    """Return the conversion for a type that msgspec does not encode."""
    if is_pydantic_type(value_type):
        dump_json = build_model_dumper(value_type, for_validation=for_validation)
        return lambda value: msgspec.Raw(dump_json(value))
    if issubclass(value_type, PurePath):
        return str
    if issubclass(value_type, Mapping):
        return dict
    if issubclass(value_type, str | int | float):  # A subclass, such as Django's SafeString.
        return lambda value: json.loads(json.dumps(value))
    raise TypeError(f"values of type {value_type.__name__} are not supported")


def _build_encoder(*, for_validation: bool) -> Callable[[Any], bytes]:
    def convert_value(value: Any) -> Any:
        value_type: Any = type(value)
        return _get_converter(value_type, for_validation)(value)

    return msgspec.json.Encoder(enc_hook=convert_value).encode


def _convert_for_pydantic(value: Any) -> Any:
    return _decode_json(encode_typed(value))


encode_typed = _build_encoder(for_validation=True)
_encode_one_way = _build_encoder(for_validation=False)


def _describe_lossy_value(value: object) -> str | None:
    if is_secret(value):
        return "it is a secret, and JSON is stored as plain text. Pass a reference to the secret."
    if (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, Decimal) and value.is_nan()
    ):
        return f"it is {value}, and NaN or infinity is not JSON. Use None, or a finite number."
    return None


def _describe_unsupported_value(value: object, is_typed: bool) -> str | None:
    try:
        encode_typed(value) if is_typed else _encode_strictly(value).encode()
    except UnicodeEncodeError:
        return "it contains a lone surrogate. Remove it."
    except ENCODING_ERRORS as error:
        hint = "" if is_typed else ", or pass the handler itself, with this type in its annotation"
        return f"{error}. Use only dicts, lists, strings, finite numbers, booleans and None{hint}."
    return None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> None:
    seen_keys = set()
    for key, _ in pairs:
        if key in seen_keys:
            raise InvalidTask(f"Two keys of the payload both become {key!r} in JSON. Remove one.")
        seen_keys.add(key)


def _build_field_error(subject: str, path: str, reason: str) -> InvalidTask:
    location = f"{subject} field `{path}`" if path else subject
    return InvalidTask(f"The {location} can't be written as JSON: {reason}")


def _build_depth_error(subject: str) -> InvalidTask:
    return InvalidTask(f"The {subject} is nested more than {MAX_DEPTH} deep. Flatten it.")
