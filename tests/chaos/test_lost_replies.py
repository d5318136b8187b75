"""A commit succeeds on the server, but the client does not receive the reply."""

import pytest
import sqlalchemy as sa

from taskqueue import DatabaseUnavailable, NewTask, TaskQueue, current_task
from tests.chaos.ledger import INSERT_ENTRY, ledger
from tests.support.proxy import Proxy

pytestmark = pytest.mark.only("postgresql", "mysql", reason="SQLite has no connection to cut")


@pytest.fixture
def proxy(url):
    with Proxy(url) as proxy:
        yield proxy


@pytest.fixture
def proxied_queue(queue, proxy):
    disable_tls = "?ssl_mode=DISABLED" if proxy.url.startswith("mysql") else ""
    with TaskQueue(proxy.url + disable_tls) as proxied_queue:
        yield proxied_queue


def assert_ran_once(queue, task_id, runs, dropped):
    assert dropped.is_set()
    assert runs == ["job"]
    task = queue.get_task(task_id)
    assert (task.status, task.attempts) == ("completed", 1)


def test_claim_is_released_and_repeated(queue, proxied_queue, proxy):
    task_id, runs = queue.add_task("job"), []
    dropped = proxy.drop_reply()
    proxied_queue.process_pending_tasks(lambda name, payload: runs.append(name))
    assert_ran_once(queue, task_id, runs, dropped)


@pytest.mark.parametrize("result", [None, {"sent": True}])
def test_outcome_is_recorded_once(queue, proxied_queue, proxy, result):
    task_id, runs, drop_events = queue.add_task("job"), [], []

    def callback(name, payload):
        runs.append(name)
        drop_events.append(proxy.drop_reply())
        return result

    assert proxied_queue.process_pending_tasks(callback).completed == 1
    assert_ran_once(queue, task_id, runs, drop_events[0])
    assert queue.get_task(task_id).result == result


def test_task_transaction_is_not_repeated(queue, proxied_queue, proxy, engine):
    ledger.create(engine)
    task_id, runs, drop_events = queue.add_task("job"), [], []

    def callback(name, payload):
        runs.append(name)
        current_task().connection.execute(INSERT_ENTRY, {"entry": "paid"})
        drop_events.append(proxy.drop_reply())

    assert proxied_queue.process_pending_tasks(callback).completed == 1
    assert_ran_once(queue, task_id, runs, drop_events[0])
    with engine.connect() as connection:
        assert connection.scalars(sa.select(ledger.c.entry)).all() == ["paid"]


def test_add_task_raises_without_retrying(queue, proxied_queue, proxy):
    proxy.drop_reply(b"marker")
    with pytest.raises(DatabaseUnavailable):
        proxied_queue.add_task("marker")
    assert [task.name for task in queue.get_pending_tasks()] == ["marker"]


def test_add_tasks_raises_without_retrying(queue, proxied_queue, proxy):
    proxy.drop_reply()
    with pytest.raises(DatabaseUnavailable):
        proxied_queue.add_tasks([NewTask("a"), NewTask("b")])
    assert [task.name for task in queue.get_pending_tasks()] == ["a", "b"]
