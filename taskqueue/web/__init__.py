"""The dashboard, and HTTP triggers for hosts without cron. Requires the `web` extra."""

from importlib.util import find_spec

from taskqueue._model.errors import MissingExtra

if find_spec("flask") is None:
    raise MissingExtra.from_extra("web", "taskqueue.web")

from taskqueue.web._app import create_app
from taskqueue.web._cron import cron_view
from taskqueue.web._lazy_trigger import LazyTrigger

__all__ = ["LazyTrigger", "create_app", "cron_view"]
