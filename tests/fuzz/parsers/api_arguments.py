"""The arguments of the Python API. Accepted values are also stored, read back and run."""

from taskqueue import ConcurrencyLimit, NewTask, RateLimit, TaskFilter, TaskQueue
from taskqueue._cli.value_types import parse_time_or_age
from taskqueue._model.options import TaskOptions
from taskqueue._runtime import get_runtime
from taskqueue.testing import run_all
from tests.fuzz import Parser
from tests.fuzz.parsers.fields import decode_fields, split_fields
from tests.fuzz.parsers.sample_queue import get_queue, reset_queue

_FILTER_TEXT_FIELDS = (
    *("type", "name", "schedule", "text", "exception"),
    *("unique_key", "lock_key", "fairness_key"),
)


def check_task_filter(text: str) -> None:
    fields: dict[str, object] = {}
    for name, value in split_fields(text).items():
        if name in ("since", "until"):
            fields[name] = parse_time_or_age(value)
        elif name == "status":
            fields[name] = value.split(",")
        else:
            fields[name if name in _FILTER_TEXT_FIELDS else "text"] = value
    task_filter = TaskFilter(**fields)
    get_queue().admin.find(task_filter)
    get_queue().admin.counts(task_filter)


def check_task_options(text: str) -> None:
    task = NewTask("plain", **decode_fields(text, TaskOptions.__annotations__))
    queue = reset_queue()
    queue.add_tasks([NewTask("plain"), NewTask("plain")])  # Dependencies, with the ids 1 and 2.
    queue.add_tasks([task, task])  # The second is a duplicate, if the task has a key.
    _inspect_and_run_tasks(queue)


def check_limit(text: str) -> None:
    fields = decode_fields(text, ("name", "count", "period", "key", "key_value", "override"))
    name, count, key = fields.get("name"), fields.get("count"), fields.get("key")
    if "period" in fields:
        limit = RateLimit(name, count, fields["period"], key=key)
    else:
        limit = ConcurrencyLimit(name, count, key=key)
    queue, key_value = reset_queue(), fields.get("key_value")
    limits_by_handler = get_runtime(queue).registry.limits_by_handler
    limits_by_handler["plain"] = (limit,)
    try:
        queue.add_tasks([NewTask("plain", {key or "id": key_value})] * 3)
        if "override" in fields:
            queue.admin.set_limit(name, fields["override"], key_value)
        _inspect_and_run_tasks(queue)
        assert name in [status.name for status in queue.admin.get_limits()]
    finally:
        del limits_by_handler["plain"]


def check_workflow(text: str) -> None:
    """Assert that a step's result and a signal's payload are returned unchanged."""
    fields = decode_fields(text, ("name", "value", "duration"))
    queue, value = reset_queue(), fields.get("value")
    task_id = queue.add_task("workflow", fields)
    queue.send_signal(task_id, fields.get("name"), value)
    queue.send_signal(task_id, "approval", value)
    run_all(queue)
    queue.admin.get_workflow(task_id)
    assert queue.get_task(task_id).result in ([value, value], None)  # None if nested too deeply.


def check_statistics_period(text: str) -> None:
    fields = decode_fields(text, ("period", "buckets"))
    admin, period, buckets = get_queue().admin, fields.get("period"), fields.get("buckets", 1)
    admin.get_statistics(period)
    assert len(admin.activity(period, buckets=buckets)) == buckets
    assert admin.get_run_activity(period, buckets=buckets)


def _inspect_and_run_tasks(queue: TaskQueue) -> None:
    queue.process_pending_tasks(limit=None)
    for task in queue.admin.find():
        str(queue.admin.get_wait_reason(task.id))


PARSERS = {
    "filters": Parser(
        check_task_filter,
        [
            "status=pending,failed\ntype=email\nname=welcome",
            'text=100% "a_b" \\\nschedule=nightly',
            "since=2020-01-31T09:00Z\nuntil=5m\nstatus=completed",
            "since=30d\nuntil=9999-12-31T23:59-12:00",
            "exception=ValueError\nunique_key=user:7\nlock_key=account 7\nfairness_key=7",
        ],
        test_input_count=300,
    ),
    "task-options": Parser(
        check_task_options,
        [
            'metadata={"user": 7, "tags": ["a", 1.5]}\nfairness_key=7\npriority=-3',
            "depends_on=[1, 2]\non_dependency_failure=run\nidempotency_key=order:7",
            "unique_key=search:7\non_duplicate=replace\nmax_delay=60\nlock_key=account:7",
            "backoff=[1, 2.5]\ntimeout=30\nmax_retries=2\ndelete_on_success=true\ntype=email",
        ],
        test_input_count=25,
    ),
    "limits": Parser(
        check_limit,
        [
            "name=crm\ncount=2\nperiod=1.5\noverride=1",
            'name=tenant\ncount=1\nkey=tenant_id\nkey_value={"a": [7.0]}\noverride=0',
            "name=mail\ncount=1\nperiod=3600\nkey=domain\nkey_value=example.com",
        ],
        test_input_count=25,
    ),
    "workflows": Parser(
        check_workflow,
        [
            'name=charge\nvalue={"by": "Ada", "amounts": [1, 2.5, null]}\nduration=0',
            "name=item 7\nvalue=yes\nduration=86400.5",
        ],
        test_input_count=15,
    ),
    "statistics-periods": Parser(
        check_statistics_period,
        ["period=3600\nbuckets=60", "period=7776000.0\nbuckets=7", "period=1.5"],
        test_input_count=50,
    ),
}
