import http.client
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import flask
import pytest
import sqlalchemy as sa
import waitress
from werkzeug.test import Client

from taskqueue import InvalidSetting, NewTask, Schedule, Summary, TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue._store.throttles import acquire_throttle
from taskqueue.web import LazyTrigger, cron_view
from tests.support.waiting import wait_until

SECRET = "s3cret+of/twenty-chars"
BEARER = {"Authorization": f"Bearer {SECRET}"}
one_engine = pytest.mark.only("postgresql", reason="nothing here depends on the database")


def create_cron_client(queue, **options):
    app = flask.Flask(__name__)
    app.add_url_rule("/cron", view_func=cron_view(queue, SECRET, **options))
    return app.test_client()


def site_app(environ, start_response):
    start_response("200 OK", [("Content-Length", "4")])
    return [b"page"]


def wait_for_lazy_triggers():
    for thread in threading.enumerate():
        if thread.name == "taskqueue-lazy-trigger":
            thread.join(60)


def request_page(app):
    assert Client(app).get(buffered=True).data == b"page"
    wait_for_lazy_triggers()


@pytest.fixture
def payloads(queue):
    payloads = []
    queue.handler("note")(lambda payload: payloads.append(payload))
    return payloads


def test_cron_syncs_and_fires_schedules_then_runs_tasks(queue, payloads):
    @queue.schedules.cron("0 0 1 1 *", start_at=datetime(2020, 1, 1, tzinfo=UTC))
    @queue.handler(max_retries=0)
    def yearly(payload):
        raise ValueError("no")

    queue.add_tasks(NewTask("note") for _ in range(30))
    client = create_cron_client(queue)
    response = client.post("/cron", headers=BEARER)
    assert response.json == asdict(Summary(completed=30, failed=1, processed=31))
    assert response.headers["Cache-Control"] == "no-store"
    assert client.get(f"/cron?key={SECRET}").json["processed"] == 0


@one_engine
def test_one_call_runs_every_missed_occurrence(queue, payloads):
    start = datetime.now(UTC) - timedelta(hours=3, minutes=30)
    queue.schedules.add(Schedule("note", "@every 1h", catch_up=True, start_at=start))
    assert create_cron_client(queue).get("/cron", headers=BEARER).json["completed"] >= 3
    assert queue.schedules.enqueue_due() == []


@one_engine
def test_wrong_secret_is_rejected(queue, payloads):
    queue.add_task("note")
    client = create_cron_client(queue)
    wrong_secrets = ["", SECRET[:-1], SECRET + "x", SECRET.upper(), "é" * 22]
    responses = [client.get("/cron"), client.get("/cron", headers={"Authorization": f"X {SECRET}"})]
    responses += [client.get("/cron", query_string={"key": key}) for key in wrong_secrets]
    responses += [
        client.post("/cron", headers={"Authorization": f"Bearer {key}"}) for key in wrong_secrets
    ]
    assert {response.status_code for response in responses} == {401}
    assert client.delete("/cron", headers=BEARER).status_code == 405
    assert payloads == []


@pytest.mark.parametrize("secret", [None, "", "x" * 19, b"x" * 20, "x" * 20 + "\n", "xé" * 20])
def test_invalid_secret_is_rejected_without_revealing_it(secret):
    with pytest.raises(InvalidSetting, match="cron secret") as error_info:
        cron_view(TaskQueue(), secret)
    assert "xxx" not in str(error_info.value)


@one_engine
def test_cron_claims_no_more_after_max_time(queue):
    queue.handler("slow")(lambda payload: time.sleep(0.1))
    queue.add_tasks(NewTask("slow") for _ in range(50))
    assert (
        create_cron_client(queue, max_time=0.25).get("/cron", headers=BEARER).json["completed"] <= 4
    )


@one_engine
def test_handlers_do_not_see_the_request(queue):
    queue.handler("check_context")(lambda payload: flask.has_request_context())
    task_id = queue.add_task("check_context")
    create_cron_client(queue).get("/cron", headers=BEARER)
    assert queue.get_task(task_id).result is False


def test_cron_reports_an_unusable_database_without_logging_the_secret(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    response = create_cron_client(TaskQueue(f"sqlite:///{tmp_path}/none.db")).get(
        f"/cron?key={SECRET}"
    )
    assert response.status_code == 503
    assert "not installed" in response.json["error"]
    assert "not installed" in caplog.text
    assert "s3cret" not in caplog.text


def test_exactly_one_concurrent_caller_acquires_throttle(make_queue, engine):
    stores = [get_runtime(make_queue()).store for _ in range(6)]
    barrier = threading.Barrier(len(stores))

    def acquire_concurrently(store):
        barrier.wait(60)
        return acquire_throttle(store, "key", 600)

    # No row yet, then an expired row, then a row in the future after the clock was set back.
    for days in (-1, 1, 0):
        with ThreadPoolExecutor(len(stores)) as pool:
            wait_seconds = sorted(pool.map(acquire_concurrently, stores))
        assert wait_seconds[0] == 0
        assert all(400 < wait <= 600 for wait in wait_seconds[1:])
        with engine.begin() as connection:
            acquired_at = datetime.now(UTC) + timedelta(days=days)
            connection.execute(
                sa.update(stores[0].tables.throttles).values(acquired_at=acquired_at)
            )
    assert acquire_throttle(get_runtime(make_queue(app="other")).store, "key", 600) == 0


def test_lazy_trigger_runs_once_per_interval_across_processes(queue, payloads):
    queue.add_task("note", {"n": 1})
    first = LazyTrigger(site_app, queue, every=600)
    request_page(first)
    queue.add_task("note", {"n": 2})
    request_page(first)
    request_page(LazyTrigger(site_app, queue, every=600))
    assert payloads == [{"n": 1}]


@one_engine
@one_engine
def test_lazy_trigger_runs_again_while_a_timed_out_task_has_not_stopped(queue, caplog):
    release = threading.Event()
    queue.handler("hang", timeout=0.2, max_retries=0)(lambda payload: release.wait(60))
    stuck_id = queue.add_task("hang")
    app = LazyTrigger(site_app, queue, every=0.05)
    request_page(app)
    assert f"Task {stuck_id} has not stopped" in caplog.text
    queue.handler("other")(lambda payload: None)
    other_id = queue.add_task("other")
    request_page(app)
    assert queue.get_task(other_id).status == "completed"
    release.set()
    wait_until(lambda: queue.get_task(stuck_id).status == "failed")
    for thread in threading.enumerate():
        if thread.name == "taskqueue-stuck-tasks":
            thread.join(60)


def test_lazy_trigger_runs_again_in_next_interval(queue, payloads):
    app = LazyTrigger(site_app, queue, every=0.05)
    for count in (1, 2):
        queue.add_task("note")
        request_page(app)
        assert len(payloads) == count
        time.sleep(0.1)


@one_engine
def test_nothing_starts_until_the_response_is_closed(queue, payloads):
    closed = []

    class Body(list):
        def close(self):
            closed.append(True)

    queue.add_task("note")
    app = LazyTrigger(lambda environ, start_response: Body([b"page"]), queue)
    response = app({}, None)
    assert list(response) == [b"page"]
    wait_for_lazy_triggers()
    assert payloads == []
    response.close()
    wait_for_lazy_triggers()
    assert (closed, payloads) == ([True], [{}])
    assert type(app({}, None)) is Body


@one_engine
def test_running_task_blocks_no_server_thread_or_connection(queue):
    started, release = threading.Event(), threading.Event()
    queue.handler("block")(lambda payload: started.set() or release.wait(60))
    task_id = queue.add_task("block")
    server = waitress.create_server(
        LazyTrigger(site_app, queue), host="127.0.0.1", port=0, threads=1
    )
    server_thread = threading.Thread(target=server.run, name="test-server", daemon=True)
    server_thread.start()
    connection = http.client.HTTPConnection("127.0.0.1", server.effective_port, timeout=30)
    try:
        sockets = set()
        for _ in range(3):
            connection.request("GET", "/")
            assert connection.getresponse().read() == b"page"
            sockets.add(connection.sock.getsockname())
            assert started.wait(30)
        assert len(sockets) == 1
        assert queue.get_task(task_id).status == "running"
    finally:
        release.set()
        connection.close()
        wait_for_lazy_triggers()
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(server.close)
        server_thread.join(30)
    assert queue.get_task(task_id).status == "completed"


def test_lazy_trigger_error_is_logged_once_per_interval_and_page_is_served(caplog):
    app = LazyTrigger(site_app, TaskQueue())
    request_page(app)
    request_page(app)
    assert len(caplog.records) == 1
    assert "no database" in caplog.text


@pytest.mark.parametrize("options", [{"every": 0}, {"every": "60"}, {"max_time": -1}])
def test_invalid_settings_are_rejected(options):
    with pytest.raises(InvalidSetting, match=next(iter(options))):
        LazyTrigger(site_app, TaskQueue(), **options)


def test_swapped_arguments_are_rejected():
    with pytest.raises(InvalidSetting, match="application first"):
        LazyTrigger(TaskQueue(), site_app)


@one_engine
def test_handlers_see_the_context_of_the_module_that_made_the_trigger(queue):
    tenant = ContextVar("tenant")
    with tenant.set("from the module"):
        client, app = create_cron_client(queue), LazyTrigger(site_app, queue)
    handler = queue.handler("read")(lambda payload: tenant.get())
    for run_trigger in (lambda: client.get("/cron", headers=BEARER), lambda: request_page(app)):
        task_id = queue.add_task(handler)
        run_trigger()
        assert queue.get_task(task_id).result == "from the module"
