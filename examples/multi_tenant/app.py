"""Two tenants share an API that accepts five requests a second, and answers 429 to the rest.

python app.py                   # serves the API on 127.0.0.1, and runs tasks for a few seconds
taskqueue limit list -m app.py  # shows the large tenant's remaining backlog
"""

import os
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from crm_api import serve_api

from taskqueue import RateLimit, TaskFilter, TaskQueue

BASE_DIRECTORY = Path(__file__).resolve().parent
queue = TaskQueue(os.environ.get("DATABASE_URL", f"sqlite:///{BASE_DIRECTORY}/tasks.db"))
opener = build_opener(ProxyHandler({}))  # The API is local, so ignore any proxy setting.

# The queue counts starts, but the API counts arrivals. One spare request allows for a late arrival.
crm_rate = RateLimit("crm", 4, period=1)


@queue.task(limits=[crm_rate])
def sync_contact(api_url: str, tenant: str, contact_id: int) -> None:
    request = Request(f"{api_url}/{tenant}/contacts/{contact_id}", method="PUT")
    opener.open(request, timeout=10).close()  # A 429 raises, which fails the attempt.
    print(f"{tenant}: synced contact {contact_id}")


def add_contacts(api_url, tenant, contact_count):
    tenant_task = sync_contact.using(fairness_key=tenant)
    queue.add_tasks(tenant_task.task(api_url, tenant, index) for index in range(contact_count))


def main():
    queue.install()
    queue.admin.delete(TaskFilter(name="sync_contact"))  # An earlier run's tasks have a stale URL.
    with serve_api() as server:
        api_url = f"http://127.0.0.1:{server.server_port}"
        add_contacts(api_url, "large", 1000)
        add_contacts(api_url, "small", 3)  # Without `fairness_key`, these would wait four minutes.
        summary = queue.process_pending_tasks(limit=12, max_time=60)
    statuses = server.status_counts
    print(f"{summary.processed} runs, {statuses[200]} accepted, {statuses[429]} answered with 429")


if __name__ == "__main__":
    main()
