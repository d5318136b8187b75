"""Typed payloads: conversion to an annotation, and the round-trip check when a task is added."""

import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any

import msgspec

from taskqueue._model import pydantic_support
from taskqueue._model.errors import InvalidPayload, InvalidSetting, InvalidTask
from taskqueue._model.misspelled_keys import MisspellingFinder
from taskqueue._model.object_tree import (
    MISSING,
    Comparison,
    Difference,
    UnsetFields,
    build_flat_comparer,
    get_field_names,
    is_pydantic_model,
)
from taskqueue._model.payload import (
    ENCODING_ERRORS,
    MAX_DEPTH,
    build_encoding_error,
    build_model_dumper,
    check_size_and_depth,
    encode_one_way,
    encode_typed,
    encode_untyped,
    reject_lossy_values,
)
from taskqueue._model.text import format_exception, format_value

_decode_json = msgspec.json.Decoder().decode


EncodedPayload = tuple[bytes, UnsetFields]


class PayloadCodec:
    """Converts payloads to and from one annotation.

    Raises `InvalidSetting` for an annotation that is unresolvable or unsupported. `label` names
    the annotation in errors.
    """

    def __init__(self, annotation: Any, label: str | None = None) -> None:
        members = _get_union_members(annotation)
        self._is_optional = types.NoneType in members
        if self._is_optional and len(members) == 2:
            (annotation,) = (member for member in members if member is not types.NoneType)
        self._annotation = annotation
        bare_annotation = getattr(annotation, "__origin__", annotation)  # Without `Annotated`.
        self._is_union = any(isinstance(a, typing.Union) for a in (annotation, bare_annotation))  # type: ignore[arg-type]
        self._misspelling_finder = MisspellingFinder(
            annotation.__required_keys__ | annotation.__optional_keys__
            if typing.is_typeddict(annotation)
            else frozenset()
        )
        self._label = label or getattr(annotation, "__name__", str(annotation))
        origin = typing.get_origin(annotation) or annotation
        self.is_mapping = isinstance(origin, type) and issubclass(origin, Mapping)
        try:
            self._uses_pydantic = _requires_pydantic(annotation)
            self._convert: Callable[[Any], Any] = (
                pydantic_support.build_validator(annotation)
                if self._uses_pydantic
                else partial(
                    msgspec.convert, type=annotation, str_keys=True, dec_hook=_convert_hook
                )
            )
            self._convert_json: Callable[[bytes], Any] = (
                pydantic_support.build_json_validator(annotation)
                if self._uses_pydantic
                else msgspec.json.Decoder(annotation, dec_hook=_convert_hook).decode
            )
            self._encode_exact_type = (
                build_model_dumper(annotation) if is_pydantic_model(annotation) else encode_typed
            )
            self._compare_flat = build_flat_comparer(origin if isinstance(origin, type) else dict)
        except (NameError, ImportError) as error:
            raise InvalidSetting(
                f"The annotations of {self._label} can't be resolved: {error}. "
                "Define or import that name at the top of its module."
            ) from None
        except (TypeError, RuntimeError) as error:
            raise InvalidSetting(
                f"The annotations of {self._label} are not supported: {error}"
            ) from None

    def decode_record(self, json_object: dict[str, Any]) -> Any:
        """Convert a stored payload. Raises `InvalidPayload`, naming the field."""
        if self._is_optional and not json_object:  # An absent payload is stored as {}.
            return None
        try:
            payload = self._convert(json_object)
        except (msgspec.ValidationError, ValueError) as error:
            raise InvalidPayload(f"The payload doesn't fit {self._label}: {error}") from None
        if misspelling := self._misspelling_finder.find_misspelling(json_object, payload):
            raise InvalidPayload(
                f"The payload has the key {misspelling.key!r}, which {self._label} would ignore, "
                f"and lacks the similar field {misspelling.field_name!r}."
            )
        if self.is_mapping:
            _restore_undeclared_keys(json_object, payload)
        return payload

    def encode_record(self, payload: Any, *, allow_coercion: bool = False) -> EncodedPayload:
        """Raises `InvalidTask` unless `decode_record` would restore an equal value."""
        try:
            data = (self._encode_exact_type if type(payload) is self._annotation else encode_typed)(
                payload
            )
        except ENCODING_ERRORS as error:
            raise build_encoding_error(payload, "payload", error) from None
        # JSON of at most 2 * MAX_DEPTH bytes cannot exceed the depth limit.
        if len(data) > 2 * MAX_DEPTH or not data.startswith(b"{"):
            _check_is_object(check_size_and_depth(data, "payload"), payload)
        try:
            unset_fields = self._compare_flat(payload, self._convert_json(data))
        except Exception:  # `_verify_round_trip` reports it.
            unset_fields = None
        if unset_fields is None or data == b"{}":
            unset_fields = self._verify_round_trip(payload, data, allow_coercion)
        return data, unset_fields

    def _verify_round_trip(self, payload: Any, data: bytes, allow_coercion: bool) -> UnsetFields:
        comparison = Comparison(allow_coercion=allow_coercion, allow_other_class=not self._is_union)
        try:
            difference = comparison.find_difference(payload, self.decode_record(_decode_json(data)))
        except InvalidPayload as error:
            reject_lossy_values(payload, "payload")
            raise InvalidTask(str(error)) from None
        except Exception as error:  # From a validator, or from `__post_init__`.
            raise InvalidTask(
                f"The payload can't be rebuilt as {self._label}: {format_exception(error)}"
            ) from error
        if difference or (allow_coercion and b"null" in data):  # NaN is encoded as null.
            reject_lossy_values(payload, "payload")
        if difference:
            raise self._build_difference_error(difference)
        return comparison.unset_fields

    def build_json_schema(self) -> dict[str, Any]:
        if self._uses_pydantic:
            return pydantic_support.build_json_schema(self._annotation)
        definitions: dict[str, Any] = {}

        def build_custom_schema(value_type: type) -> dict[str, Any]:
            if not pydantic_support.is_pydantic_type(value_type):
                return {"type": "string"} if issubclass(value_type, PurePath) else {"title": "Any"}
            schema = pydantic_support.build_json_schema(value_type)
            definitions.update(schema.pop("$defs", {}))
            return schema

        document = msgspec.json.schema(self._annotation, schema_hook=build_custom_schema)
        return document | {"$defs": definitions | document.get("$defs", {})}

    def _build_difference_error(self, difference: Difference) -> InvalidTask:
        path, sent, received = difference
        location = f"payload field `{path}`" if path else "payload"
        arrival = "without it" if received is MISSING else _format_typed_value(received)
        return InvalidTask(
            f"The {location} is {_format_typed_value(sent)}, but the handler would "
            f"{'run' if received is MISSING else 'receive'} {arrival}. "
            f"Change the value, or its annotation in {self._label}."
        )


def encode_payload(payload: Any, codec: PayloadCodec | None) -> EncodedPayload:
    """Encode a payload that is not plain JSON. `codec` is the handler's, if it is known."""
    payload_class: Any = type(payload)
    if get_field_names(payload_class) is None:
        if not isinstance(payload, Mapping):
            raise _build_non_object_error(payload)
        if codec is None or not codec.is_mapping:
            try:
                data = encode_untyped(payload)
            except InvalidTask:
                if codec is None:
                    raise
            else:
                return data, {}
        return codec.encode_record(payload, allow_coercion=True)
    if codec := codec or _get_class_codec(payload_class):
        return codec.encode_record(payload)
    # No handler can have this class as its annotation, so there is no round trip to check.
    data = encode_one_way(payload, "payload")
    _check_is_object(data, payload)
    return data, {}


@lru_cache(maxsize=1024)
def _get_class_codec(record_type: type) -> PayloadCodec | None:
    with suppress(InvalidSetting):
        return PayloadCodec(record_type)
    return None


def _get_union_members(annotation: Any) -> tuple[Any, ...]:
    return annotation.__args__ if isinstance(annotation, typing.Union) else (annotation,)  # type: ignore[arg-type]


def _requires_pydantic(annotation: Any) -> bool:
    if pydantic_support.is_pydantic_type(annotation):
        return True
    if pydantic_support.has_pydantic_constraints(annotation):
        with suppress(ImportError, TypeError, RuntimeError):  # It also has a Struct, for example.
            return bool(pydantic_support.build_validator(annotation))
    try:
        msgspec.json.Decoder(annotation)
    except TypeError as unsupported:  # A union of several classes, for example.
        try:
            pydantic_support.build_validator(annotation)
        except ImportError, TypeError, RuntimeError:
            raise unsupported from None
        return True
    return False


def _convert_hook(value_type: type, json_value: Any) -> Any:
    """Convert the types that msgspec does not decode."""
    if pydantic_support.is_pydantic_type(value_type):
        return pydantic_support.get_validator(value_type)(json_value)
    if isinstance(value_type, type):
        if issubclass(value_type, PurePath):
            return value_type(json_value)
        if isinstance(json_value, value_type):
            return json_value
    raise ValueError(f"The type {value_type} is not supported")


def _restore_undeclared_keys(json_value: Any, converted: Any) -> None:
    """Restore the keys that conversion to a TypedDict drops."""
    if type(json_value) is list and type(converted) in (list, tuple):
        for json_item, item in zip(json_value, converted, strict=False):
            _restore_undeclared_keys(json_item, item)
    elif type(json_value) is dict and type(converted) is dict and converted is not json_value:
        has_dropped_keys = len(converted) < len(json_value)
        for key, json_item in json_value.items():
            if has_dropped_keys and key not in converted:
                converted[key] = json_item
            elif type(json_item) in (dict, list):
                _restore_undeclared_keys(json_item, converted.get(key))


def _check_is_object(data: bytes, payload: object) -> None:
    if not data.startswith(b"{"):
        raise _build_non_object_error(payload)


def _build_non_object_error(payload: object) -> InvalidTask:
    return InvalidTask(
        f"The payload must be a JSON object, not {type(payload).__name__}. "
        'Wrap it in a dict, such as {"value": ...}.'
    )


def _format_typed_value(value: object) -> str:
    return f"{format_value(value)} ({type(value).__name__})"
