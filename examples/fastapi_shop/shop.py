"""FastAPI: a task that commits with an AsyncSession, and the dashboard at /queue/.

pip install fastapi uvicorn a2wsgi aiosqlite greenlet
ADMIN_PASSWORD=choose-one uvicorn shop:app
taskqueue work -m shop.py --concurrency 20
curl 127.0.0.1:8000/orders --json '{"email": "ada@example.com", "item": "teapot"}'
"""

import os
import secrets
from contextlib import asynccontextmanager
from pathlib import Path

import sqlalchemy as sa
from a2wsgi import WSGIMiddleware
from fastapi import FastAPI, HTTPException
from flask import Response, abort
from pydantic import BaseModel
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from taskqueue import TaskQueue
from taskqueue.web import create_app

BASE_DIRECTORY = Path(__file__).resolve().parent
URL = os.environ.get("DATABASE_URL", f"sqlite+aiosqlite:///{BASE_DIRECTORY}/shop.db")
IN_STOCK = {"teapot", "kettle"}

engine = create_async_engine(URL)
Session = async_sessionmaker(engine)
# The queue replaces the async driver with a synchronous one.
queue = TaskQueue(URL, app="shop")

orders = sa.Table(
    "orders",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("email", sa.String(254)),
    sa.Column("item", sa.String(100)),
)


class Order(BaseModel):
    email: str
    item: str


@queue.handler(type="email")
async def send_receipt(order: Order):
    print(f"To {order.email}: your {order.item} is on its way.")


@asynccontextmanager
async def lifespan(app):
    async with engine.begin() as connection:
        await connection.run_sync(orders.metadata.create_all)
    queue.install()
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.post("/orders", status_code=201)
async def place_order(order: Order):
    async with Session.begin() as session:
        await session.execute(orders.insert().values(order.model_dump()))
        task_id = await queue.add_task_async(send_receipt, order, connection=session)
        if order.item not in IN_STOCK:
            raise HTTPException(409, "Out of stock.")  # Rolls back the order and its task.
    return {"task_id": task_id}


def is_admin(request):
    """Check HTTP Basic credentials, with any user name. Deny access if ADMIN_PASSWORD is unset."""
    expected = os.environ.get("ADMIN_PASSWORD")
    password = request.authorization and request.authorization.password
    if not password:
        abort(Response("Sign in.", 401, {"WWW-Authenticate": 'Basic realm="queue"'}))
    return bool(expected) and secrets.compare_digest(password.encode(), expected.encode())


app.mount("/queue", WSGIMiddleware(create_app(queue, authorize=is_admin)))
