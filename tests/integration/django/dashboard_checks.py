"""Runs inside the project of `test_dashboard.py`."""

import html
import re
from urllib.parse import urlencode

from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.core.management import call_command
from django.tasks import task as django_task
from django.test import AsyncClient, Client
from django.urls import reverse
from shop.models import Order
from shop.tasks import send_receipt

from taskqueue import Schedule
from taskqueue.django import get_queue


def check_dashboard(client_class):
    client = client_class(enforce_csrf_checks=True)

    def send_request(method, path, form=None, **headers):
        arguments = method, path, urlencode(form or {}), "application/x-www-form-urlencoded"
        if client_class is Client:
            return client.generic(*arguments, headers=headers)

        async def send_async_request():
            return await client.generic(*arguments, headers=headers)

        return async_to_sync(send_async_request)()

    order = Order.objects.create(email="ada@example.com", item="teapot")
    task_id = int(send_receipt.enqueue(order.id).id)
    task_path = f"/tasks/tasks/{task_id}"

    def assert_redirected_to_login():
        for method, path in (("GET", "/tasks/"), ("POST", f"{task_path}/cancel")):
            assert send_request(method, path).url == f"/admin/login/?next={path}"

    assert_redirected_to_login()
    user = User.objects.create(username=client_class.__name__)
    client.force_login(user)
    assert_redirected_to_login()
    User.objects.filter(id=user.id).update(is_staff=True)

    page = send_request("GET", task_path)
    assert "send_receipt" in page.text
    assert "frame-ancestors 'none'" in page["Content-Security-Policy"]
    cookie = page.cookies["taskqueue_csrf"]
    assert (cookie["path"], cookie["httponly"], cookie["samesite"]) == ("/tasks", True, "Lax")
    links = re.findall(r'(?:href|src|action)="(/[^"]*)"', page.text)
    assert links and all(link.startswith("/tasks/") for link in links), links
    stylesheet = send_request("GET", next(link for link in links if ".css" in link))
    assert stylesheet["Content-Type"].startswith("text/css") and stylesheet.content
    assert f'"{task_path}"' in send_request("GET", "/tasks/tasks?status=pending").text
    assert f'"{task_path}"' not in send_request("GET", "/tasks/tasks?status=failed").text
    assert send_request("GET", "/tasks/missing").status_code == 404

    selection = re.search('name="selection" value="(.*?)"', send_request("GET", task_path).text)[1]
    form = {"csrf": cookie.value, "selection": selection}
    assert send_request("POST", f"{task_path}/cancel").status_code == 403
    response = send_request("POST", f"{task_path}/cancel", form, origin="http://other.example")
    assert response.status_code == 403
    assert get_queue().get_task(task_id).status == "pending"
    response = send_request("POST", f"{task_path}/cancel", form, origin="http://testserver")
    assert (response.status_code, response["Location"]) == (303, task_path)
    assert get_queue().get_task(task_id).status == "cancelled"
    assert "Cancelled" in send_request("GET", task_path).text

    # "Run now" runs the task on a thread of this process.
    page = send_request("GET", "/tasks/schedules/show?name=count_orders").text
    run_url = html.unescape(re.search(r'action="(/tasks/schedules/run.*?)"', page)[1])
    response = send_request("POST", run_url, form)
    task_id = int(response["Location"].rpartition("/")[2])
    assert get_queue().wait_for_task(task_id, timeout=60).result == Order.objects.count()

    # The New task form has an input for each parameter of a Django task.
    name = repeat_text.module_path
    assert 'name="payload.count"' in send_request("GET", f"/tasks/tasks/new?handler={name}").text
    inputs = {"handler": name, "rendered_handler": name, "payload.text": "a", "payload.count": "3"}
    response = send_request("POST", "/tasks/tasks/new", form | inputs)
    task = get_queue().get_task(int(response["Location"].rpartition("/")[2]))
    assert (task.name, task.payload) == (name, {"text": "a", "count": 3})

    if client_class is Client:  # AsyncClient encodes a path that is not ASCII incorrectly.
        mail_path = reverse("mail:dashboard")
        page = send_request("GET", f"{mail_path}tasks")
        assert 'href="/büro/' in page.text and f"tasks/{task_id}" not in page.text
        assert "read-only" in send_request("POST", f"{mail_path}types/pause", form).text

    User.objects.filter(id=user.id).update(is_active=False)
    assert_redirected_to_login()
    print("Checked", client_class.__name__)


@get_queue().handler
def count_orders(payload):
    return Order.objects.count()


@django_task(takes_context=True)
def repeat_text(context, text: str, count: int = 2):
    return text * count


call_command("migrate", verbosity=0)
get_queue().schedules.add(Schedule("count_orders", "0 3 * * *"))
assert reverse("taskqueue:dashboard") == "/tasks/"
check_dashboard(Client)
check_dashboard(AsyncClient)
