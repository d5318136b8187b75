"""Intercepts the two calls in which a pool checkout waits for the server: connect and pre-ping.

SQLAlchemy has no event before a pre-ping, and none between a connect and an application's
listeners. So the hooks wrap the dialect's methods. They affect only the queue's own checkouts.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects.dialect import Dialect
from taskqueue._database.dialects.types import DbapiConnection


class Checkout(NamedTuple):
    sqlalchemy_dialect: sa.Dialect
    dialect: Dialect
    # Watches a connection until the checkout ends, and returns whether it may be used.
    watch_connection: Callable[[DbapiConnection], bool]


current_checkout: ContextVar[Checkout | None] = ContextVar("taskqueue_checkout", default=None)


def install_hooks(sqlalchemy_dialect: sa.Dialect) -> None:
    attributes = vars(sqlalchemy_dialect)
    if "taskqueue_has_hooks" in attributes:
        return
    original_connect, original_ping = sqlalchemy_dialect.connect, sqlalchemy_dialect.do_ping

    def get_checkout() -> Checkout | None:
        checkout = current_checkout.get()
        return checkout if checkout and checkout.sqlalchemy_dialect is sqlalchemy_dialect else None

    def connect(*arguments: Any, **options: Any) -> DbapiConnection:
        if (checkout := get_checkout()) is None:
            return original_connect(*arguments, **options)
        connection = checkout.dialect.connect_with_timeout(
            partial(original_connect, *arguments), sqlalchemy_dialect.driver, options
        )
        checkout.watch_connection(connection)
        return connection

    def do_ping(connection: DbapiConnection) -> bool:
        checkout = get_checkout()
        return (not checkout or checkout.watch_connection(connection)) and original_ping(connection)

    attributes.update(taskqueue_has_hooks=True, connect=connect, do_ping=do_ping)
