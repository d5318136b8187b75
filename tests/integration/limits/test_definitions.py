"""Declaring limits, and which definition applies when processes disagree."""

from dataclasses import dataclass
from datetime import timedelta

import pytest

from taskqueue import ConcurrencyLimit, InvalidSetting, NewTask, RateLimit, TaskQueue, testing


@pytest.mark.parametrize(
    ("build_limit", "expected_message"),
    [
        (lambda: ConcurrencyLimit("a", 0), "count must be an integer from 1"),
        (lambda: ConcurrencyLimit("a", 1.5), "count must be"),
        (lambda: ConcurrencyLimit("a", True), "count must be"),
        (lambda: ConcurrencyLimit("", 1), "name"),
        (lambda: ConcurrencyLimit(3, "a"), "name"),
        (lambda: ConcurrencyLimit("a", 1, key=""), "key must name a payload field"),
        (lambda: ConcurrencyLimit("a", 1, key=len), "key must name a payload field"),
        (lambda: RateLimit("a", 1, period=0), "period"),
        (lambda: RateLimit("a", 1, period=-1), "period"),
        (lambda: RateLimit("a", 1, period=float("nan")), "period"),
        (lambda: RateLimit("a", 1, period="1s"), "period"),
        (lambda: TaskQueue().handler("job", limits=["a"])(print), "limits must be a list"),
    ],
)
def test_invalid_limit_is_rejected(build_limit, expected_message):
    with pytest.raises(InvalidSetting, match=expected_message):
        build_limit()


def test_one_name_has_one_definition():
    queue = TaskQueue()
    queue.handler("first", limits=[RateLimit("api", 5, period=60)])(lambda payload: None)
    queue.handler("second", limits=[RateLimit("api", 5, timedelta(minutes=1))])(lambda payload: 1)
    with pytest.raises(InvalidSetting, match=r"two definitions: RateLimit\('api', 5, period=60\)"):
        queue.handler("third", limits=[ConcurrencyLimit("api", 5)])(lambda payload: None)


def test_key_that_a_typed_payload_lacks_is_rejected():
    @dataclass
    class Contact:
        customer_id: int

    def sync_contact(payload: Contact): ...

    def sync_customer(customer_id: int): ...

    queue, limits = TaskQueue(), [ConcurrencyLimit("customer", 1, key="customer")]
    for register, function in ((queue.handler, sync_contact), (queue.task, sync_customer)):
        with pytest.raises(InvalidSetting, match="Did you mean 'customer_id'"):
            register(limits=limits)(function)


def test_newest_definition_applies_to_old_code_too(make_queue):
    def run_release(count):
        queue = make_queue()
        queue.handler("job", limits=[RateLimit("api", count, period=3600)])(lambda payload: None)
        queue.add_tasks(NewTask("job") for _ in range(10))
        return queue.process_pending_tasks(limit=None).completed

    assert [run_release(2), run_release(5), run_release(2), run_release(7)] == [2, 3, 0, 2]


def test_run_all_ignores_rate_limits(queue):
    queue.handler("job", limits=[RateLimit("api", 1, period=3600)])(lambda payload: None)
    queue.add_tasks(NewTask("job") for _ in range(3))
    assert testing.run_all(queue).completed == 3


@pytest.mark.parametrize("is_used_elsewhere", [False, True])
def test_removing_a_limit_unblocks_its_waiters(make_queue, is_used_elsewhere):
    limits = [RateLimit("api", 1, period=3600, key="key")]
    old_queue = make_queue()
    for name in ("job", "other"):
        old_queue.handler(name, limits=limits)(lambda payload: None)
    for _ in range(2):  # The second time, old code has blocked tasks after new code first started.
        old_queue.add_tasks(NewTask("job", {"key": 1}) for _ in range(5))
        limited_count = old_queue.process_pending_tasks(limit=None).completed
        new_queue = make_queue()
        new_queue.handler("job")(lambda payload: None)
        if is_used_elsewhere:
            new_queue.handler("other", limits=limits)(lambda payload: None)
        assert limited_count + new_queue.process_pending_tasks(limit=None).completed == 5


def test_raised_count_applies_when_every_task_is_blocked(make_queue):
    def build_queue(count):
        queue, limits = make_queue(), [RateLimit("api", count, period=3600, key="key")]
        queue.handler("job", limits=limits)(lambda payload: None)
        return queue

    old_queue = build_queue(1)
    old_queue.add_tasks(NewTask("job", {"key": 1}) for _ in range(5))
    assert old_queue.process_pending_tasks(limit=None).completed == 1
    assert build_queue(10).process_pending_tasks(limit=None).completed == 4


@pytest.mark.parametrize(("new_key", "expected_count"), [("user", 9), (None, 1)])
def test_changing_the_key_unblocks_its_waiters(make_queue, new_key, expected_count):
    old_queue, new_queue = make_queue(), make_queue()
    for queue, key in ((old_queue, "tenant"), (new_queue, new_key)):
        queue.handler("job", limits=[RateLimit("api", 1, 3600, key=key)])(lambda payload: None)
    old_queue.add_tasks(NewTask("job", {"tenant": 1, "user": user}) for user in range(2, 12))
    assert old_queue.process_pending_tasks(limit=None).completed == 1
    assert new_queue.process_pending_tasks(limit=None).completed == expected_count
