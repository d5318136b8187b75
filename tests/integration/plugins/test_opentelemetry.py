"""The `opentelemetry` plugin, with the SDK's in-memory exporter."""

import asyncio

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import messaging_attributes as messaging
from opentelemetry.trace import SpanKind, StatusCode

from taskqueue import Fail, InvalidSetting, NewTask, Snooze, current_task
from taskqueue.testing import advance_time, run_all


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def tracer(queue, exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    queue.use("opentelemetry", tracer_provider=provider)
    return provider.get_tracer("test")


def get_spans(exporter):
    return {span.name: span for span in exporter.get_finished_spans()}


@pytest.mark.parametrize("is_async", [False, True])
def test_the_producers_trace_continues_in_the_task(queue, tracer, exporter, is_async):
    def charge(payload):
        with tracer.start_as_current_span("query"):
            current_task().add_task("ship")
        return baggage.get_baggage("tenant")

    async def charge_async(payload):
        await asyncio.sleep(0)
        return charge(payload)

    queue.handler("charge")(charge_async if is_async else charge)
    queue.handler("ship")(lambda payload: None)
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with tracer.start_as_current_span("request"):
        task_id = (
            asyncio.run(queue.add_task_async("charge")) if is_async else queue.add_task("charge")
        )
    context.detach(token)
    assert queue.process_pending_tasks().completed == 2

    spans = get_spans(exporter)
    names = ["request", "send charge", "process charge", "query", "process ship"]
    assert [spans[name].parent.span_id for name in names[1:]] == [
        spans[name].context.span_id for name in names[:-1]
    ]
    assert len({span.context.trace_id for span in spans.values()}) == 1
    assert queue.get_task(task_id).result == "acme"
    send, process = spans["send charge"], spans["process charge"]
    assert [link.context.span_id for link in process.links] == [send.context.span_id]
    for span, kind, operation in [
        (send, SpanKind.PRODUCER, "send"),
        (process, SpanKind.CONSUMER, "process"),
    ]:
        expected = {
            messaging.MESSAGING_SYSTEM_NAME: "taskqueue",
            messaging.MESSAGING_OPERATION_NAME: operation,
            messaging.MESSAGING_OPERATION_TYPE: operation,
            messaging.MESSAGING_DESTINATION_NAME: "charge",
            messaging.MESSAGING_MESSAGE_ID: str(task_id),
        }
        assert span.kind is kind
        assert expected.items() <= dict(span.attributes).items()


def test_only_failures_are_errors(queue, tracer, exporter):
    run_counts = {"snoozes": 0}

    @queue.handler
    def snoozes(payload):
        run_counts["snoozes"] += 1
        if run_counts["snoozes"] == 1:
            raise Snooze(60)

    queue.handler("sleeps")(lambda payload: current_task().sleep("pause", 60))
    queue.handler("fails", max_retries=0)(lambda payload: 1 / 0)
    queue.add_tasks(map(NewTask, ["snoozes", "sleeps", "fails"]))
    run_all(queue, raise_errors=False)
    spans = exporter.get_finished_spans()
    [failed] = [span for span in spans if span.status.status_code is StatusCode.ERROR]
    assert (failed.name, failed.attributes["error.type"]) == ("process fails", "ZeroDivisionError")
    assert [event.name for event in failed.events] == ["exception"]
    assert spans[0].attributes[messaging.MESSAGING_BATCH_MESSAGE_COUNT] == 3
    assert {span.parent.span_id for span in spans[1:]} == {spans[0].context.span_id}


def test_a_task_without_a_valid_context_starts_a_trace(queue, tracer, exporter):
    queue.handler("job")(lambda payload: None)
    queue.add_task("job", metadata={"traceparent": 7, "baggage": [], "tracestate": None})
    with tracer.start_as_current_span("the worker's caller"):
        assert queue.process_pending_tasks().completed == 1
    assert get_spans(exporter)["process job"].parent is None


def test_a_scheduled_task_does_not_join_the_trace_that_fires_it(queue, tracer, exporter):
    queue.schedules.cron("0 * * * *")(queue.handler("report")(lambda payload: None))
    with tracer.start_as_current_span("an unrelated request"):
        advance_time(queue, 3600, force=True)
        queue.process_pending_tasks()
    assert get_spans(exporter)["process report"].parent is None


def test_invalid_use_is_refused(queue, tracer):
    with pytest.raises(InvalidSetting, match="Use it once"):
        queue.use("opentelemetry")
    with pytest.raises(InvalidSetting, match="TracerProvider"):
        queue.use("opentelemetry", tracer_provider="jaeger")


def test_a_batch_has_one_span_that_links_to_each_producer(queue, tracer, exporter):
    queue.batch_handler("index")(lambda payloads: None)
    for _ in range(3):
        queue.add_task("index")
    assert queue.process_pending_tasks().completed == 3

    *sends, process = exporter.get_finished_spans()
    assert [link.context.span_id for link in process.links] == [
        send.context.span_id for send in sends
    ]
    assert process.parent is None
    assert process.attributes[messaging.MESSAGING_BATCH_MESSAGE_COUNT] == 3


def test_a_batch_span_records_the_error_of_a_task(queue, tracer, exporter):
    results = {"succeed": None, "snooze": Snooze(3600), "fail": Fail("invalid address")}

    @queue.batch_handler(backoff=3600)
    def index(payloads: list[dict[str, str]]):
        return [results[payload["action"]] for payload in payloads]

    for action, expected_error in ("snooze", None), ("fail", "Fail"), (0, "InvalidPayload"):
        queue.add_tasks(NewTask("index", {"action": each}) for each in ("succeed", action))
        assert queue.process_pending_tasks().processed == 2
        span = get_spans(exporter)["process index"]
        assert span.status.is_ok == (expected_error is None)
        assert span.attributes.get("error.type", "").endswith(expected_error or "")
