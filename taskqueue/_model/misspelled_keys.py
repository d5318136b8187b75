"""Detection of a misspelled payload key, which would leave a field at its default value.

Other undeclared keys are valid: a class may declare only a part of a webhook's payload.
"""

from collections.abc import Set
from functools import lru_cache
from typing import Any, NamedTuple
lazy import difflib

from taskqueue._model.object_tree import get_field_names, get_fields_by_json_key, is_pydantic_model

_MIN_SIMILARITY = 0.85
_CONTAINER_TYPES = frozenset({dict, list})


class Misspelling(NamedTuple):
    key: str
    field_name: str


class MisspellingFinder:
    """Searches the payloads of one annotation. `root_keys` are those of a TypedDict."""

    def __init__(self, root_keys: Set[str]) -> None:
        self._root_keys = root_keys
        self._keys_by_class: dict[type, Set[str]] = {}

    def find_misspelling(
        self, json_value: Any, converted: Any, *, is_root: bool = True
    ) -> Misspelling | None:
        """Return an undeclared key of `json_value` that resembles an absent field."""
        if converted is json_value:  # An `Any` field, which declares nothing.
            return None
        keys: Any
        if type(json_value) is list:
            children, keys = converted, range(len(json_value))
            if not isinstance(converted, list | tuple) or len(converted) != len(json_value):
                return None
        else:
            declared_keys = self._get_declared_keys(converted, is_root)
            if not json_value.keys() <= declared_keys and (
                misspelling := _find_similar_key(json_value.keys(), declared_keys, converted)
            ):
                return misspelling
            children, keys = None, json_value.keys()
        if _CONTAINER_TYPES.isdisjoint(map(type, map(json_value.__getitem__, keys))):
            return None
        if children is None:
            children = converted if type(converted) is dict else get_fields_by_json_key(converted)
        for key in keys:
            is_container = type(json_value[key]) in _CONTAINER_TYPES
            if not is_container or (type(key) is str and key not in children):
                continue
            if misspelling := self.find_misspelling(json_value[key], children[key], is_root=False):
                return misspelling
        return None

    def _get_declared_keys(self, converted: Any, is_root: bool) -> Set[str]:
        keys = self._keys_by_class.get(type(converted))
        if keys is not None:
            return keys
        if get_field_names(type(converted)) is None:
            return self._root_keys if is_root else frozenset()
        extra_fields = getattr(converted, "__pydantic_extra__", None) or {}
        keys = get_fields_by_json_key(converted).keys() - extra_fields.keys()
        return self._keys_by_class.setdefault(type(converted), keys)


def _find_similar_key(
    keys: Set[str], declared_keys: Set[str], converted: Any
) -> Misspelling | None:
    absent_fields = declared_keys - keys
    if is_pydantic_model(type(converted)):  # A field may have been set through an alias.
        absent_fields &= type(converted).model_fields.keys() - converted.model_fields_set
    pairs = ((key, name) for name in absent_fields for key in keys - declared_keys)
    return next((Misspelling(*pair) for pair in pairs if is_misspelling(*pair)), None)


@lru_cache(maxsize=4096)
def is_misspelling(key: str, field_name: str) -> bool:
    if [*filter(str.isdigit, key)] != [*filter(str.isdigit, field_name)]:  # address1, address2
        return False
    left, right = ([*filter(str.isalpha, name[:100].casefold())] for name in (key, field_name))
    return difflib.SequenceMatcher(None, left, right).ratio() >= _MIN_SIMILARITY
