"""A Flask application factory that mails a receipt if, and only if, the order commits.

python -m aiosmtpd -n -l 127.0.0.1:8025    # a mail server that prints each message
flask --app shop run
taskqueue work -m shop.py:create_queue
curl 127.0.0.1:5000/orders -d email=ada@example.com -d item=teapot
"""

import os
import smtplib
from email.message import EmailMessage
from pathlib import Path

import sqlalchemy as sa
from flask import Flask, abort, current_app, request
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from taskqueue import TaskQueue

BASE_DIRECTORY = Path(__file__).resolve().parent
IN_STOCK = {"teapot", "kettle"}

# `create_app` binds both to the database.
queue = TaskQueue(app="shop")
Session = sessionmaker()


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(sa.String(254))
    item: Mapped[str] = mapped_column(sa.String(100))


@queue.handler(type="email", max_retries=5)
def send_receipt(payload):
    with Session() as session:
        order = session.get_one(Order, payload["order_id"])
    message = EmailMessage()
    message["From"] = "shop@example.com"
    message["To"] = order.email
    message["Subject"] = f"Order {order.id}"
    message.set_content(f"Your {order.item} is on its way.")
    config = current_app.config
    with smtplib.SMTP(config["SMTP_HOST"], config["SMTP_PORT"], timeout=30) as smtp:
        smtp.send_message(message)


def place_order():
    with Session.begin() as session:
        order = Order(email=request.form["email"], item=request.form["item"])
        session.add(order)
        session.flush()
        queue.add_task(send_receipt, {"order_id": order.id}, connection=session)
        if order.item not in IN_STOCK:
            abort(409, "Out of stock.")  # Rolls back the order and its task.
        return {"order_id": order.id}, 201


def create_app():
    app = Flask(__name__)
    app.config.update(SMTP_HOST="127.0.0.1", SMTP_PORT=8025)
    app.config.from_prefixed_env()  # FLASK_SMTP_PORT=25, and so on.
    app.post("/orders")(place_order)

    engine = sa.create_engine(os.environ.get("DATABASE_URL", f"sqlite:///{BASE_DIRECTORY}/shop.db"))
    Base.metadata.create_all(engine)
    Session.configure(bind=engine)
    queue.bind(engine)
    queue.install()
    return app


def create_queue():
    """Return the queue for workers, with each handler running in the Flask application context."""
    app = create_app()
    queue.around(lambda task: app.app_context())
    return queue
