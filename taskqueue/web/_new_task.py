"""The New task page, which adds one task through its handler's form."""

import secrets
from datetime import datetime, timedelta

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from taskqueue._model.durations import parse_duration
from taskqueue._model.errors import InvalidTask
from taskqueue._model.task import NewTask
from taskqueue._runtime import get_runtime
from taskqueue.schedules._zones import load_zone
from taskqueue.web._payload_fields import PAYLOAD_INPUT
from taskqueue.web._task_form import (
    TaskForm,
    allow_blank,
    list_timezones,
    parse_local_time,
    strip_required_text,
)
from taskqueue.web._view_helpers import get_queue, redirect_to

blueprint = Blueprint("new_task", __name__)


class NewTaskForm(TaskForm):
    def parse_task(self) -> NewTask | None:
        """Return the task, or populate `errors` and return `None`."""
        name, payload, options = self._parse_task_inputs(
            "lock_key", "fairness_key", "idempotency_key"
        )
        scheduled_at = self._parse_scheduled_at()
        if self.errors:
            return None
        # The key's unique index makes a double submit add one task, whichever processes serve it.
        request_key = f"dashboard:{self.compute_request_id()}"
        options["idempotency_key"] = options["idempotency_key"] or request_key
        return NewTask(name, payload, scheduled_at, **options)

    def _parse_scheduled_at(self) -> datetime | timedelta | None:
        delay: timedelta | None = self._parse_input("delay", allow_blank(parse_duration))
        if not self.inputs.get("run_at", "").strip():
            return delay
        if delay is not None:
            self.errors["delay"] = "Enter either a delay or a time, not both."
        zone = self._parse_input("timezone", lambda text: load_zone(strip_required_text(text)).key)
        run_at: datetime | None = self._parse_input(
            "run_at", lambda text: parse_local_time(text.strip(), zone or "UTC")
        )
        return run_at


@blueprint.route("/tasks/new", methods=("GET", "POST"))
def create_task() -> ResponseReturnValue:
    queue = get_queue()
    if request.method != "POST":
        inputs = {"handler": request.args.get("handler", ""), "timezone": "UTC"}
        form = NewTaskForm(queue, inputs | {"nonce": secrets.token_hex(16)}).fill_payload_defaults()
    else:
        form = NewTaskForm(queue, request.form.to_dict())
        if form.check_rendered_handler() and (task := form.parse_task()):
            try:
                task_id = get_runtime(queue).add_task(task, None)
            except InvalidTask as error:
                form.errors[PAYLOAD_INPUT] = str(error)
            else:
                notice = "The task was added."
                if key := form.inputs.get("idempotency_key", "").strip():
                    notice = f"This is the task with the idempotency key {key[:80]!r}."
                return redirect_to("tasks.show_task", notice, task_id=task_id)
    page = render_template("new_task.html", form=form, timezones=list_timezones())
    return page, 400 if form.errors else 200
