"""Conversion of pydantic's types. The package is imported only for annotations that need it."""

import dataclasses
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec
lazy import pydantic

from taskqueue._model.object_tree import is_pydantic_model

_MAX_ANNOTATION_DEPTH = 6  # Ends the search in a recursive class.


def is_pydantic_type(value_type: Any) -> bool:
    return isinstance(value_type, type) and (
        hasattr(value_type, "__get_pydantic_core_schema__")
        or hasattr(value_type, "__pydantic_validator__")
    )


def has_pydantic_constraints(annotation: Any, depth: int = 0) -> bool:
    """Whether `annotation` has validation that msgspec would ignore, as `PositiveInt` has."""
    if depth > _MAX_ANNOTATION_DEPTH or is_pydantic_model(annotation):
        return False
    package = type(annotation).__module__.partition(".")[0]
    if package in ("pydantic", "annotated_types") or is_pydantic_type(annotation):
        return True
    children = list(typing.get_args(annotation))
    if isinstance(annotation, type) and (
        typing.is_typeddict(annotation) or dataclasses.is_dataclass(annotation)
    ):
        with suppress(NameError):
            children += typing.get_type_hints(annotation, include_extras=True).values()
    return any(has_pydantic_constraints(child, depth + 1) for child in children)


def build_dumper(
    value_type: Any, fallback: Callable[[Any], Any], *, for_validation: bool
) -> Callable[[Any], bytes]:
    """Return a function that gives the JSON of a model, or of a value such as a URL."""
    is_model = is_pydantic_model(value_type)
    dump_json = partial(
        pydantic.TypeAdapter(value_type).serializer.to_json,
        by_alias=not (is_model and for_validation) or _validates_own_aliases(value_type),
        round_trip=True,
        warnings=False,
        fallback=fallback,
    )

    def dump_value(value: Any) -> bytes:
        try:
            return dump_json(value)
        except ValueError:  # pydantic's error does not name the field.
            for name in value_type.model_fields if is_model else ():
                try:
                    dump_json(value, include={name})
                except ValueError as error:
                    raise ValueError(f"in its field `{name}`, {error}") from None
            raise

    return dump_value


def build_json_validator(annotation: Any) -> Callable[[bytes], Any]:
    """Return a function that converts JSON text to `annotation`, or raises `ValueError`."""
    if is_pydantic_model(annotation) and annotation.model_config.get("table"):
        # A SQLModel table skips validation everywhere but in this method.
        return lambda data: annotation.model_validate(msgspec.json.decode(data))
    # JSON mode, because in Python mode a strict field refuses a date that is a string.
    validator = pydantic.TypeAdapter(annotation).validator
    return partial(validator.validate_json, by_alias=True, by_name=True)


def build_validator(annotation: Any) -> Callable[[Any], Any]:
    """Return a function that converts a decoded JSON value to `annotation`."""
    validate_json = build_json_validator(annotation)
    return lambda value: validate_json(msgspec.json.encode(value))


get_validator = lru_cache(maxsize=1024)(build_validator)


def build_json_schema(annotation: Any) -> dict[str, Any]:
    return pydantic.TypeAdapter(annotation).json_schema()


def _validates_own_aliases(model_type: Any) -> bool:
    """Whether each field, also of nested models, is read under the key that it is written to."""
    return all(
        node.get("serialization_alias") in (None, node.get("validation_alias"))
        for node in _walk_schema(model_type.__pydantic_core_schema__)
        if isinstance(node.get("type"), str)
    )


def _walk_schema(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from _walk_schema(child)
