"""`@queue.batch_handler`: a function that takes the payloads of many tasks."""

import collections.abc
import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

from taskqueue._attempt import Attempt
from taskqueue._batch_context import BatchCall
from taskqueue._handlers.handler import BaseHandler, FailureHook, Handler
from taskqueue._handlers.signatures import check_callable, excludes_objects
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.options import Policy, check_integer
from taskqueue._model.payload import decode_payload
from taskqueue._model.times import Duration, to_seconds
from taskqueue._store.store import current_attempt
lazy from taskqueue._model.object_tree import restore_unset_fields

_LIST_TYPES = (list, collections.abc.Sequence, collections.abc.Collection, collections.abc.Iterable)


class BatchHandler[P, R](Handler[P, R]):
    """A function that takes a list of payloads. Calling it calls the function directly."""

    def __init__(
        self,
        function: Callable[[list[P]], R],
        name: str | None,
        on_failure: FailureHook | None,
        options: Mapping[str, object],
        defaults: Policy,
        max_size: int,
        max_wait: Duration,
    ) -> None:
        check_callable("A batch handler", function, "payloads")
        BaseHandler.__init__(self, function, name, on_failure, options)
        self.max_size = check_integer("max_size", max_size, InvalidSetting, minimum=1)
        self.max_wait = to_seconds("max_wait", max_wait, InvalidSetting)
        if defaults.apply_overrides(self.options).max_retries == 0:
            raise InvalidSetting(
                f"The batch handler {self.name!r} can't have max_retries=0, since a task runs "
                "again when another task of its batch fails. Pass max_retries=1 or more."
            )
        annotation = Any
        with suppress(InvalidSetting):  # It may name a class that is defined later in the module.
            annotation = super()._resolve_payload_annotation()
        self._get_item_annotation(annotation)

    def __call__(self, payloads: list[P]) -> R:  # type: ignore[override]
        return typing.cast(R, self.function(payloads))

    def call_with_batch(self, first_payload: object) -> object:
        """Call the function for the current attempt's tasks.

        A single task gets its result or exception as from any handler. Those of several tasks are
        stored in the `BatchCall`.
        """
        attempt = current_attempt.get()
        assert isinstance(attempt, Attempt)
        call = attempt.batch_call
        assert call
        payloads = self._convert_payloads(call)
        call.is_handler_running = True
        try:
            results = self.function(payloads)
        finally:
            call.is_handler_running = False
        if inspect.isawaitable(results):
            return _await_results(call, results)
        return _store_results(call, results)

    def _resolve_payload_annotation(self) -> Any:
        return self._get_item_annotation(super()._resolve_payload_annotation())

    def _get_item_annotation(self, annotation: Any) -> Any:
        if annotation in (Any, object, *_LIST_TYPES):
            return Any
        if typing.get_origin(annotation) in _LIST_TYPES:
            item_annotation = next(iter(typing.get_args(annotation)), Any)
            if not excludes_objects(item_annotation):
                return item_annotation
        raise InvalidSetting(
            f"The batch handler {self.name!r} takes a list of payloads, each a JSON object, and "
            f"its parameter is annotated {inspect.formatannotation(annotation)}. "
            "Use an annotation such as list[dict] or list[Document]."
        )

    def _convert_payloads(self, call: BatchCall) -> list[Any]:
        """Return the valid payloads, and remove the other tasks from `call.tasks`."""
        codec, started_at = self.codec, monotonic()
        get_policy = functools.cache(
            functools.partial(call.attempt.services.registry.get_policy, self.name)
        )
        payloads, valid_tasks = [], []
        first_task, invalid_tasks, expired_tasks = call.tasks[0], [], []
        for task in call.tasks:
            if task.expires_by < started_at and task is not first_task:  # That one was checked.
                expired_tasks.append(task)
                continue
            try:
                payload = decode_payload(task.payload)
                if codec is not None:
                    payload = codec.decode_record(payload)
                    if task.options and (unset_fields := get_policy(task.options).unset_fields):
                        restore_unset_fields(payload, unset_fields)
            except Exception as error:
                invalid_tasks.append((task, error))
            else:
                payloads.append(payload)
                valid_tasks.append(task)
        call.tasks, call.expired_tasks = valid_tasks, expired_tasks
        call.invalid_tasks = invalid_tasks
        if not payloads:
            raise invalid_tasks[0][1]
        return payloads


async def _await_results(call: BatchCall, results: Awaitable[object]) -> object:
    call.is_handler_running = True
    try:
        return _store_results(call, await results)
    finally:
        call.is_handler_running = False


def _store_results(call: BatchCall, returned: object) -> object:
    results = call.check_results(returned)
    if call.attempt.task.followers or results is None:
        call.results = results
        return None
    if isinstance(results[0], BaseException):
        raise results[0]
    return results[0]
