"""taskqueue in a process that has set up OpenTelemetry. BENCH_HANDLER selects the variant."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from scripts.benchmarks.adapters import HANDLER_NAME
from scripts.benchmarks.adapters.taskqueue_default import (
    add_batches,
    add_each,
    install,
    noop,
    queue,
)

__all__ = ["add_batches", "add_each", "install", "queue"]

queue.handler(HANDLER_NAME)(noop)
if HANDLER_NAME != "tracing on, no SDK":
    trace.set_tracer_provider(TracerProvider())  # Records every span, and exports none.
if HANDLER_NAME != "tracing off":
    queue.use("opentelemetry")
