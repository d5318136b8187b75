"""Traversal and comparison of payloads that hold records: dataclasses, Structs and models."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

# For each pydantic model in a payload, by path: the fields that hold their default value.
UnsetFields = dict[str, list[str]]

_JSON_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})
# The types for which `==` detects every difference.
_LEAF_TYPES = _JSON_SCALAR_TYPES | {Decimal, UUID, date, datetime, timedelta, bytes}


class _Missing:
    def __repr__(self) -> str:
        return "<missing>"


MISSING = _Missing()


class Difference(NamedTuple):
    path: str
    sent: object
    received: object


def is_pydantic_model(value_type: Any) -> bool:
    return isinstance(value_type, type) and hasattr(value_type, "model_validate_json")


def is_secret(value: object) -> bool:
    return hasattr(type(value), "get_secret_value")


def _read_field_names(value_type: Any) -> tuple[str, ...] | None:
    """Return the attribute names of a record class, or `None` for any other class."""
    if is_pydantic_model(value_type):
        # A private attribute with a factory, such as a lock, belongs to one process.
        private_attributes = value_type.__private_attributes__
        return (
            *value_type.model_fields,
            *(name for name in private_attributes if not private_attributes[name].default_factory),
        )
    if issubclass(value_type, msgspec.Struct):
        return tuple(value_type.__struct_fields__)
    if dataclasses.is_dataclass(value_type):
        return tuple(field.name for field in dataclasses.fields(value_type))
    if hasattr(value_type, "__attrs_attrs__"):
        return tuple(field.name for field in value_type.__attrs_attrs__)
    return None


get_field_names: Callable[[Any], tuple[str, ...] | None] = lru_cache(1024)(_read_field_names)


def walk_tree(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each node, children before their parent."""
    children: Iterable[tuple[Any, Any]] = ()
    if get_field_names(type(value)) is not None:
        children = _get_fields(value).items()
    elif isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        children = enumerate(value)
    for key, child in children:
        yield from walk_tree(child, _join_path(path, key))
    yield path, value


def restore_unset_fields(payload: Any, unset_fields: UnsetFields) -> None:
    """Mark fields as unset again. JSON holds every field, so validation marked them all as set."""
    for path, node in [("", payload)] if unset_fields.keys() == {""} else walk_tree(payload):
        if path in unset_fields and is_pydantic_model(type(node)):
            node.model_fields_set.difference_update(unset_fields[path])


def build_flat_comparer(payload_type: Any) -> Callable[[Any, Any], UnsetFields | None]:
    """Return a fast path for `Comparison`, for payloads that hold no container or record.

    It returns the unset fields if the two are equal, and `None` if `Comparison` must decide.
    """
    is_flat, names = _LEAF_TYPES.issuperset, get_field_names(payload_type)
    if not names:
        return lambda sent, received: (
            {}
            if type(sent) is dict and is_flat(map(type, sent.values())) and sent == received
            else None
        )
    model_fields = tuple(payload_type.model_fields) if is_pydantic_model(payload_type) else ()
    # `attrgetter` returns a tuple only for several names, so the first may be repeated.
    get_values = attrgetter(*names, "__pydantic_extra__" if model_fields else names[0])

    def compare_records(sent: Any, received: Any) -> UnsetFields | None:
        if not (type(sent) is type(received) is payload_type):
            return None
        values = get_values(sent)
        if not is_flat(map(type, values)) or values != get_values(received):
            return None
        set_names = sent.__pydantic_fields_set__ if model_fields else ()
        unset_names = [name for name in model_fields if name not in set_names]
        return {"": unset_names} if unset_names else {}

    return compare_records


class Comparison:
    """Compares a payload with its decoded copy, field by field.

    `==` is not enough: a class may lack `__eq__`, or leave fields out of it. With
    `allow_coercion`, a JSON scalar may arrive as whatever its annotation converts it to. With
    `allow_other_class`, the payload itself may arrive as an unrelated class with its fields.
    """

    def __init__(self, *, allow_coercion: bool, allow_other_class: bool) -> None:
        self._allow_other_class = allow_other_class
        self.unset_fields: UnsetFields = {}
        self._allow_coercion = allow_coercion

    def find_difference(self, sent: Any, received: Any, path: str = "") -> Difference | None:
        sent_type = type(sent)
        if get_field_names(sent_type) is not None:
            is_other_class = (
                self._allow_other_class and not path and not isinstance(sent, type(received))
            )
            if is_other_class or _get_origin(sent_type) is _get_origin(type(received)):
                return self._compare_records(sent, received, path)
            return self._compare_records(sent, received, path) or Difference(path, sent, received)
        if isinstance(sent, Mapping):
            return self._compare_mappings(sent, received, path)
        if isinstance(sent, list | tuple):
            return self._compare_sequences(sent, received, path)
        if self._allow_coercion and sent_type in _JSON_SCALAR_TYPES:
            return None
        return None if _are_equal(sent, received) else Difference(path, sent, received)

    def _compare_records(self, sent: Any, received: Any, path: str) -> Difference | None:
        if get_field_names(type(received)) is not None:
            received = _get_fields(received)
        elif path or not isinstance(received, Mapping):
            return Difference(path, sent, received)
        if is_pydantic_model(type(sent)) and (
            unset_names := [
                name for name in type(sent).model_fields if name not in sent.model_fields_set
            ]
        ):
            self.unset_fields[path] = unset_names
        return self._compare_children(_get_fields(sent).items(), received.get, path)

    def _compare_mappings(self, sent: Any, received: Any, path: str) -> Difference | None:
        if self._allow_coercion and get_field_names(type(received)) is not None:
            received = get_fields_by_json_key(received)
        elif self._allow_coercion and received is MISSING:
            received = {}
        elif not isinstance(received, Mapping) or sent.keys() < received.keys():
            return Difference(path, sent, received)
        elif lost_keys := [key for key in sent if key not in received and type(key) is not str]:
            return Difference(_join_path(path, lost_keys[0]), sent[lost_keys[0]], MISSING)
        return self._compare_children(sent.items(), received.get, path)

    def _compare_sequences(self, sent: Any, received: Any, path: str) -> Difference | None:
        if self._allow_coercion and type(sent) is list:
            if not isinstance(received, list | tuple):  # Converted to a set, or not declared.
                return self._compare_children(enumerate(sent), lambda _, absent: absent, path)
        elif not isinstance(received, list if isinstance(sent, list) else tuple):
            return Difference(path, sent, received)
        if len(sent) != len(received):
            return Difference(path, sent, received)
        if _JSON_SCALAR_TYPES.issuperset(map(type, sent)) and sent == received:
            return None
        return self._compare_children(enumerate(sent), lambda index, _: received[index], path)

    def _compare_children(
        self,
        children: Iterable[tuple[Any, Any]],
        get_received: Callable[[Any, object], Any],
        path: str,
    ) -> Difference | None:
        for key, sent in children:
            received = get_received(key, MISSING)
            if type(sent) in _JSON_SCALAR_TYPES and sent == received:
                continue
            if difference := self.find_difference(sent, received, _join_path(path, key)):
                return difference
        return None


def _get_fields(record: Any) -> dict[str, Any]:
    fields = {name: getattr(record, name, MISSING) for name in get_field_names(type(record)) or ()}
    extra_fields = getattr(record, "__pydantic_extra__", None)
    return fields | extra_fields if extra_fields else fields


def get_fields_by_json_key(record: Any) -> dict[str, Any]:
    fields, record_type = _get_fields(record), type(record)
    if isinstance(record, msgspec.Struct):
        return dict(zip(record.__struct_encode_fields__, fields.values(), strict=True))
    if is_pydantic_model(record_type):
        aliases = (
            (field.validation_alias, name) for name, field in record_type.model_fields.items()
        )
        return fields | {alias: fields[name] for alias, name in aliases if isinstance(alias, str)}
    return fields


def _get_origin(record_type: type) -> type:
    """Return `Box` for pydantic's `Box[int]`, which is a class of its own."""
    return getattr(record_type, "__pydantic_generic_metadata__", {}).get("origin") or record_type


def _are_equal(sent: Any, received: Any) -> bool:
    try:
        if sent == received:
            # A `time` in a named zone has no UTC offset, so it equals a naive one.
            has_lost_zone = isinstance(sent, time) and sent.tzinfo and not received.tzinfo
            return not (has_lost_zone or is_secret(sent))
        # Across zones, `==` is always false for a time in the repeated hour of a clock change.
        if isinstance(sent, datetime) and isinstance(received, datetime):
            is_aware = bool(sent.tzinfo and received.tzinfo)
            return is_aware and sent.astimezone(UTC) == received.astimezone(UTC)
    except ArithmeticError, TypeError, ValueError:  # A signaling NaN, or an array.
        pass
    return False


def _join_path(path: str, key: object) -> str:
    if isinstance(key, str) and key.isidentifier():
        return f"{path}.{key}" if path else str.__str__(key)
    return f"{path}[{key!r}]"
