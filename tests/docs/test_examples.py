import hashlib
import json
import re
import sqlite3
import sys
from contextlib import closing
from email import message_from_bytes
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller

from tests.support.raw_sql import fetch_rows
from tests.support.servers.process import find_free_port

requires_main_engine = pytest.mark.only(
    "sqlite", "postgresql", "mysql", reason="the examples use specific drivers"
)

ORDERS = [
    {"email": "ada@example.com", "item": "teapot"},
    {"email": "alan@example.com", "item": "unicorn"},
]


@pytest.fixture(autouse=True)
def skip_generic_engine(request):
    if "engine_id" in request.fixturenames and request.getfixturevalue("engine_id") == "generic":
        pytest.skip("The examples do not depend on the claim path, and already run on sqlite.")


@pytest.fixture
def mailbox():
    class Mailbox(list):
        port = find_free_port()

        async def handle_DATA(self, server, session, envelope):
            self.append(message_from_bytes(envelope.content))
            return "250 OK"

    mailbox = Mailbox()
    server = Controller(
        mailbox, "127.0.0.1", mailbox.port, server_hostname="localhost", ready_timeout=60
    )
    server.start()
    yield mailbox
    server.stop()


def test_demo_shows_retry_and_expiry_and_leaves_no_files(example):
    demo = example(".", COLUMNS="100")
    original_files = sorted(demo.directory.rglob("*"))
    output = demo.run("python", "demo.py")
    assert "3 completed, 1 retried, 1 expired, 0 failed" in output
    assert output.index("greeted Grace") < output.index("greeted Ada")
    assert re.search(r"charge\W+fails once\W+completed\W+2\W+paid", output)
    assert re.search(r"send_code\W+already expired\W+expired\W+0", output)
    assert re.search(r"due tomorrow\W+pending", output)
    assert "acme: 5 started, 15 waiting" in output and "globex: 8 started, 4 waiting" in output
    assert "order 7: completed (shipped, charge-7)" in output and "order 8: pending" in output
    assert "deliver_webhook: 7 failed with TimeoutError" in output
    assert sorted(demo.directory.rglob("*")) == original_files


def test_crontab_line_runs_silently_in_minimal_environment(example):
    script = example("cron_script")
    script.environment.pop("DATABASE_URL", None)
    (script.directory / "a.txt").write_bytes(b"hello")
    assert script.run("python", "checksums.py", "a.txt", "a.txt") == "Tasks added: 1\n"

    line = (script.directory / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]
    line = line.replace("/srv/files/.venv/bin", str(Path(sys.executable).parent))
    line = line.replace("/srv/files", str(script.directory))
    script.environment = {"PATH": "/usr/bin:/bin"}
    assert script.run("sh", "-c", f"cd / && {line} 2>&1") == ""
    digest = hashlib.sha256(b"hello").hexdigest()
    assert (script.directory / "a.txt.sha256").read_text() == f"{digest}  a.txt\n"


@requires_main_engine
def test_flask_sends_email_only_for_committed_order(example, engine, mailbox):
    url = engine.url.render_as_string(hide_password=False)
    shop = example("flask_shop", DATABASE_URL=url, FLASK_SMTP_PORT=str(mailbox.port))
    client_script = f"""
import shop
client = shop.create_app().test_client()
print([client.post("/orders", data=order).status_code for order in {ORDERS}])
"""
    assert shop.run("python", "-c", client_script) == "[201, 409]\n"
    assert not mailbox

    shop.run("taskqueue", "process", "-m", "shop.py:create_queue")
    assert [(mail["To"], mail["Subject"]) for mail in mailbox] == [("ada@example.com", "Order 1")]
    assert fetch_rows(engine, "SELECT status FROM tasks") == [("completed",)]


@requires_main_engine
def test_fastapi_enqueues_in_session_and_mounts_dashboard(example, url, engine, server):
    driver = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}[server.family]
    url = url.replace("://", f"+{driver}://", 1)
    shop = example("fastapi_shop", DATABASE_URL=url, ADMIN_PASSWORD="secret")
    client_script = f"""
import json, shop
from fastapi.testclient import TestClient
with TestClient(shop.app) as client:
    orders = [client.post("/orders", json=order).status_code for order in {ORDERS}]
    pages = [client.get("/queue/", auth=auth) for auth in (None, ("a", "no"), ("a", "secret"))]
print(json.dumps([orders, [page.status_code for page in pages], pages[-1].text]))
"""
    orders, pages, dashboard = json.loads(shop.run("python", "-c", client_script))
    assert orders == [201, 409]
    assert pages == [401, 403, 200]
    assert 'href="/queue/' in dashboard

    output = shop.run("taskqueue", "process", "-m", "shop.py")
    assert output == "To ada@example.com: your teapot is on its way.\n"
    assert fetch_rows(engine, "SELECT item FROM orders") == [("teapot",)]


@requires_main_engine
def test_django_enqueues_inside_atomic(example, url, engine, server):
    if server.family == "mysql":
        pytest.importorskip("MySQLdb", reason="Django needs mysqlclient")
    shop = example("django_shop", DATABASE_URL=url)
    client_script = f"""
from django.core.management import call_command
from django.test import Client
call_command("migrate", verbosity=0)
call_command("makemigrations", check=True, verbosity=0)
client = Client(SERVER_NAME="localhost", enforce_csrf_checks=True)
print([client.post("/orders", order).status_code for order in {ORDERS}])
"""
    assert shop.run("python", "manage.py", "shell", "-v0", "-c", client_script) == "[201, 409]\n"

    output = shop.run("python", "manage.py", "taskqueue", "process")
    assert re.findall("To: (.*)", output) == ["ada@example.com"]
    assert fetch_rows(engine, "SELECT status FROM tasks") == [("completed",)]
    assert fetch_rows(engine, "SELECT item FROM shop_order") == [("teapot",)]


def test_django_example_passes_its_tests_without_creating_its_database(example):
    shop = example("django_shop")
    shop.environment.pop("DATABASE_URL", None)
    assert "Found 2 test(s)" in shop.run("python", "manage.py", "test")
    assert not (shop.directory / "shop.db").exists()


@requires_main_engine
def test_two_apps_and_sql_producer_share_table(example, url, engine, queue):
    apps = example("shared_database", DATABASE_URL=url)
    with engine.begin() as connection:
        connection.exec_driver_sql((apps.directory / "producer.sql").read_text())

    assert apps.run("taskqueue", "process", "-m", "apps.py:shop") == "shop: welcome, user 7\n"
    assert apps.run("taskqueue", "process", "-m", "apps.py:billing").splitlines() == [
        "billing: welcome, user 8",
        "billing: opened an account for user 7",
    ]


def test_tenants_share_a_rate_limited_api(example):
    app = example("multi_tenant")
    app.environment.pop("DATABASE_URL", None)
    *calls, summary = app.run("python", "app.py").splitlines()
    assert summary == "12 runs, 12 accepted, 0 answered with 429"
    assert sum(call.startswith("small:") for call in calls) == 3
    assert "\t991\tsync_contact" in app.run("taskqueue", "limit", "list", "-m", "app.py")


def test_order_flow_ships_approved_order_and_refunds_unapproved_order(example):
    shop = example("order_flow")
    shop.environment.pop("DATABASE_URL", None)
    assert shop.run("python", "orders.py", "place", "teapot") == "1\n"
    assert shop.run("taskqueue", "process", "-m", "orders.py") == "Charged for the teapot\n"
    shop.run("python", "orders.py", "approve", "1")

    resume_script = """
import orders
from taskqueue.testing import run_all
run_all(orders.queue)
orders.fulfil_order.enqueue("kettle")
run_all(orders.queue)
print(orders.engine.connect().execute(orders.shipments.select()).all())
"""
    assert shop.run("python", "-c", resume_script).splitlines() == [
        "Shipped the teapot",
        "Requested a review of the teapot",
        "Charged for the kettle",
        "Refunded charge-order-2",
        "[('charge-order-1', 'teapot')]",
    ]


def test_chunked_import_commits_valid_chunks_and_reports_failed_chunk(example):
    app = example("chunked_import")
    app.environment.pop("DATABASE_URL", None)
    app.run("python", "contacts.py", "contacts.csv")
    summary, failure = app.run("taskqueue", "process", "-m", "contacts.py").splitlines()
    assert summary == "Imported 4 contacts"
    assert re.fullmatch(r"Task 4 is failed: .*'barbara.example.com'.*", failure)
    with closing(sqlite3.connect(app.directory / "tasks.db")) as connection:
        names = [name for (name,) in connection.execute("SELECT name FROM contacts ORDER BY name")]
    assert names == ["Ada", "Alan", "Edsger", "Grace"]
