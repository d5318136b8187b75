"""Inspect the annotations of a payload type."""

import typing
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

_MAX_CACHE_SIZE = 1024


def get_field_annotations(model: Any) -> Iterator[tuple[list[str], Any]]:
    """Yield each field's names, with its serialized name first, and its annotation."""
    if hasattr(model, "__pydantic_fields__"):
        for name, info in model.__pydantic_fields__.items():
            aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
            yield [each for each in (*aliases, name) if isinstance(each, str)], info.annotation
    elif isinstance(model, type) and issubclass(model, msgspec.Struct):
        for info in msgspec.structs.fields(model):
            yield [info.encode_name, info.name], info.type
    elif isinstance(model, type):
        for name, annotation in typing.get_type_hints(model).items():
            yield [name], annotation


def expand_annotation(annotation: Any) -> Iterator[Any]:
    """Yield the members of a union, without `Annotated`, `NewType` and type aliases."""
    origin = typing.get_origin(annotation)
    if origin is typing.Union:
        for member in typing.get_args(annotation):
            yield from expand_annotation(member)
    elif origin is typing.Annotated:
        yield from expand_annotation(typing.get_args(annotation)[0])
    elif isinstance(annotation, typing.TypeAliasType):
        yield from expand_annotation(annotation.__value__)
    elif isinstance(annotation, typing.NewType):
        yield from expand_annotation(annotation.__supertype__)
    else:
        yield annotation


class DecimalLocator:
    """Locates the `Decimal`s in a JSON value whose type is one of `annotations`."""

    def __init__(self, annotations: list[Any]) -> None:
        self._members = [member for each in annotations for member in expand_annotation(each)]
        self._is_decimal = Decimal in self._members and float not in self._members
        self._children: dict[str | int, DecimalLocator] = {}
        self.has_decimals = _contains_decimal(self._members)

    def restore_digits(self, value: Any, literal: Any) -> Any:
        """Replace each `Decimal`'s float with its text in `literal`, which has the same shape."""
        if not self.has_decimals:
            return value
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                value[key] = self._get_child(key).restore_digits(value[key], literal[key])
        return literal if self._is_decimal and type(value) is float else value

    def _get_child(self, key: str | int) -> DecimalLocator:
        if key not in self._children:
            if len(self._children) >= _MAX_CACHE_SIZE:
                self._children.clear()
            annotations = [each for member in self._members for each in _select_child(member, key)]
            self._children[key] = DecimalLocator(annotations)
        return self._children[key]


def _get_nested_fields(member: Any) -> list[tuple[list[str], Any]]:
    with suppress(NameError, TypeError):  # A library's class may have unresolvable annotations.
        return list(get_field_annotations(typing.get_origin(member) or member))
    return []


def _select_child(member: Any, key: str | int) -> list[Any]:
    """Return the annotations of the item at an object's key, or at an array's index."""
    if fields := _get_nested_fields(member):
        return [each for index, (names, each) in enumerate(fields) if key in (index, *names)]
    arguments = [each for each in typing.get_args(member) if each is not Ellipsis]
    if isinstance(key, int) and len(arguments) > 1:  # A tuple of a fixed length.
        return arguments[key : key + 1]
    return arguments[-1:]


def _contains_decimal(members: list[Any]) -> bool:
    pending, visited = list(members), []
    while pending:
        if (member := pending.pop()) not in visited:
            visited.append(member)
            children = [*typing.get_args(member), *(each for _, each in _get_nested_fields(member))]
            pending += [each for child in children for each in expand_annotation(child)]
    return Decimal in visited
