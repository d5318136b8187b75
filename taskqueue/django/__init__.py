"""A backend for `django.tasks`, on Django's own database. Requires the `django` extra."""

from importlib.util import find_spec

from taskqueue._model.errors import MissingExtra

if find_spec("django") is None:
    raise MissingExtra.from_extra("django", "taskqueue.django")

from taskqueue.django._backend import Backend, get_queue
from taskqueue.django._task import Task

__all__ = ["Backend", "Task", "get_queue"]
