"""Two apps in one table. Each app processes only its own tasks, even if task names are equal.

taskqueue install -m apps.py:shop
sqlite3 tasks.db < producer.sql        # or psql, mysql, or any language's driver
taskqueue process -m apps.py:shop
taskqueue process -m apps.py:billing
"""

import os
from pathlib import Path

from taskqueue import TaskQueue

BASE_DIRECTORY = Path(__file__).resolve().parent
URL = os.environ.get("DATABASE_URL", f"sqlite:///{BASE_DIRECTORY}/tasks.db")

shop = TaskQueue(URL, app="shop")
billing = TaskQueue(URL, app="billing")


@shop.handler("welcome")
def welcome_shopper(payload):
    print(f"shop: welcome, user {payload['user_id']}")
    billing.add_task("open_account", payload)  # Enqueue a task for the other app.


@billing.handler("welcome")
def welcome_account_holder(payload):
    print(f"billing: welcome, user {payload['user_id']}")


@billing.handler
def open_account(payload):
    print(f"billing: opened an account for user {payload['user_id']}")
