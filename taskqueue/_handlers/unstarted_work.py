"""Detection of return values whose code never ran, such as an unawaited coroutine."""

import contextlib
import inspect
import itertools

from taskqueue._model.errors import TaskFailed
from taskqueue._model.object_tree import walk_tree

# The return types of functions decorated with `@contextmanager` or `@asynccontextmanager`.
_GENERATOR_CONTEXT_TYPES = (contextlib.ContextDecorator, contextlib.AsyncContextDecorator)


def reject_unstarted_work(result: object) -> None:
    """Raise `TaskFailed` if `result` is or contains a generator, coroutine or lazy iterator."""
    descriptions = []
    with contextlib.suppress(RecursionError):
        for _, value in walk_tree(result):
            if description := _describe_unstarted_work(value):
                descriptions.append(description)
            if inspect.iscoroutine(value) and description:
                value.close()  # Avoids a second report, "coroutine was never awaited".
    if descriptions:
        raise TaskFailed(f"The function returned {descriptions[0]}")


def _describe_unstarted_work(value: object) -> str | None:
    if inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED:
        return f"the coroutine {value.__qualname__}(), which never ran. Await it."
    if (inspect.isgenerator(value) and value.gi_frame) or (
        inspect.isasyncgen(value) and value.ag_frame
    ):
        return (
            f"the generator {value.__qualname__}, whose body did not run. "
            "Remove the `yield`, or iterate over the generator."
        )
    if isinstance(value, (map, filter, itertools.starmap, *_GENERATOR_CONTEXT_TYPES)):
        return f"a lazy {type(value).__name__} object, whose work never ran. Consume it."
    return None
