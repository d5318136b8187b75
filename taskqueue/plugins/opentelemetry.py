"""The `opentelemetry` plugin: spans for adding and running tasks, by the messaging conventions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from taskqueue._context import RunningTask, is_batch_running
from taskqueue._model.control_exceptions import Snooze, TaskSuspended, unwrap_exception_group
from taskqueue._model.errors import InvalidSetting, MissingExtra
from taskqueue._model.task import NewTask
from taskqueue._model.text import format_exception, format_value
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime
lazy from taskqueue._batch_context import RunningBatch, current_batch

try:
    from opentelemetry import context, propagate, trace
except ImportError as error:
    raise MissingExtra.from_extra("opentelemetry", "The opentelemetry plugin") from error

__all__ = ["register"]


def register(queue: TaskQueue, *, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace `queue` with `tracer_provider`, or with the global provider."""
    if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
        raise InvalidSetting(
            f"tracer_provider must be a TracerProvider, not {format_value(tracer_provider)}."
        )
    runtime = get_runtime(queue)
    if runtime.wrap_add:
        raise InvalidSetting("This queue already uses the plugin 'opentelemetry'. Use it once.")
    tracing = _Tracing(trace.get_tracer("taskqueue", tracer_provider=tracer_provider), queue.app)
    runtime.wrap_add = tracing.trace_add
    queue.before_add(_inject_context)
    runtime.registry.prepend_nonblocking_around_hook(tracing.trace_run)  # It covers other hooks.


class _Tracing:
    def __init__(self, tracer: trace.Tracer, app: str) -> None:
        self._tracer = tracer
        self._app = app

    def trace_add(self, task: NewTask | None, add: Callable[[], int]) -> int:
        """`add` returns the id of `task`, or with `None` the task count of a bulk add."""
        name = task.name if task and isinstance(task.name, str) else None
        with self._open_span("send", name, {}, kind=trace.SpanKind.PRODUCER) as span:
            result = add()
            if task:
                span.set_attribute("messaging.message.id", str(result))
            else:
                span.set_attribute("messaging.batch.message_count", result)
            return result

    @contextmanager
    def trace_run(self, task: RunningTask) -> Iterator[None]:
        batch = current_batch() if is_batch_running() else None
        tasks = batch.tasks if batch else [task]
        contexts = [_extract_context(each) for each in tasks]
        spans = (trace.get_current_span(each).get_span_context() for each in contexts)
        spans_by_id = {span.span_id: span for span in spans if span.is_valid}
        links = [trace.Link(span) for span in spans_by_id.values()]
        attributes: dict[str, Any]
        if len(tasks) > 1:  # A span has one parent, so that of a batch only has links.
            producer_context = context.Context()
            attributes = {"messaging.batch.message_count": len(tasks)}
        else:
            [producer_context] = contexts
            attributes = {
                "messaging.message.id": str(task.id),
                "taskqueue.task.type": task.type,
                "taskqueue.task.attempt": task.attempts,
            }
        with ExitStack() as stack:
            stack.callback(context.detach, context.attach(producer_context))  # For its baggage.
            span = stack.enter_context(
                self._open_span(
                    "process", task.name, attributes, kind=trace.SpanKind.CONSUMER, links=links
                )
            )
            yield
            if batch and (error := _find_task_error(batch)) is not None:
                _record_error(span, error)

    @contextmanager
    def _open_span(
        self, operation: str, task_name: str | None, attributes: dict[str, Any], **options: Any
    ) -> Iterator[trace.Span]:
        attributes |= {
            "messaging.system.name": "taskqueue",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "taskqueue.app": self._app,
        }
        if task_name:
            attributes["messaging.destination.name"] = task_name
        with self._tracer.start_as_current_span(
            f"{operation} {task_name}" if task_name else operation,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
            **options,
        ) as span:
            try:
                yield span
            except BaseException as error:
                cause = unwrap_exception_group(error)
                if not isinstance(cause, Snooze | TaskSuspended):
                    _record_error(span, cause)
                raise


def _extract_context(task: RunningTask) -> context.Context:
    carrier = {key: value for key, value in task.metadata.items() if isinstance(value, str)}
    # From an empty context, or a task without a trace would join that of the worker's caller.
    return propagate.extract(carrier, context.Context())


def _find_task_error(batch: RunningBatch) -> BaseException | None:
    """Return the first error of a task in a call that did not raise."""
    call = batch._call
    for result in *(call.results or ()), *(error for _, error in call.invalid_tasks):
        if isinstance(result, BaseException) and not isinstance(result, Snooze):
            return result
    return None


def _inject_context(task_name: str, metadata: dict[str, Any]) -> None:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    if carrier.keys().isdisjoint(metadata):  # The caller may have passed a context of its own.
        metadata |= carrier


def _record_error(span: trace.Span, error: BaseException) -> None:
    error_type = type(error)
    prefix = "" if error_type.__module__ == "builtins" else f"{error_type.__module__}."
    span.set_attribute("error.type", prefix + error_type.__qualname__)
    span.set_status(trace.StatusCode.ERROR, format_exception(error))
    span.record_exception(error)
