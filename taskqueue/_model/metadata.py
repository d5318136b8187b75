"""A task's metadata: a small JSON object that its handler's argument never includes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from taskqueue._model.errors import InvalidTask, UnreadablePayload
from taskqueue._model.payload import decode_payload, encode_one_way
from taskqueue._model.text import format_value

MAX_METADATA_BYTES = 64 * 1024

BeforeAddHook = Callable[[str, dict[str, Any]], object]


def check_metadata(value: object) -> dict[str, Any]:
    """Return a copy of `value` that has only JSON values. Raises `InvalidTask`."""
    return decode_payload(_encode_metadata(value))


def build_metadata_column(
    task_name: str, metadata: dict[str, Any] | None, hooks: Sequence[BeforeAddHook]
) -> str | None:
    """Return the JSON to store after `hooks` have changed a copy of `metadata`, if there is any."""
    if hooks:
        metadata = check_metadata(metadata) if metadata else {}
        for hook in hooks:
            returned = hook(task_name, metadata)
            if isinstance(returned, dict) and returned not in (metadata, *metadata.values()):
                raise InvalidTask(
                    f"The before_add hook {getattr(hook, '__qualname__', hook)} returned a dict, "
                    "which would be ignored. Change its metadata argument in place."
                )
    return _encode_metadata(metadata).decode() if metadata else None


def decode_metadata(stored: str | bytes | None) -> dict[str, Any]:
    """Return `{}` for text from plain SQL that is not a JSON object."""
    with suppress(UnreadablePayload):
        return decode_payload(stored)
    return {}


def _encode_metadata(value: object) -> bytes:
    if not isinstance(value, Mapping):
        raise InvalidTask(f"metadata must be a dict, not {format_value(value)}.")
    data = encode_one_way(value, "metadata")
    if len(data) > MAX_METADATA_BYTES:
        raise InvalidTask(
            f"The metadata is {len(data):,} bytes of JSON, and the limit is 64 KiB. "
            "Put larger data in the payload."
        )
    return data
