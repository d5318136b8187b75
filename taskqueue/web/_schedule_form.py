"""The form that creates or edits a schedule."""

import functools
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from taskqueue._model.durations import parse_duration
from taskqueue._model.errors import InvalidSchedule
from taskqueue._model.task import NewTask
from taskqueue._model.text import validate_label
from taskqueue._model.times import to_seconds
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.schedules import Schedule
from taskqueue.schedules._inspection import preview_runs
from taskqueue.web._formatting import escape_output
from taskqueue.web._payload_fields import PAYLOAD_INPUT, format_exact_duration
from taskqueue.web._payload_form import PayloadForm
from taskqueue.web._task_form import (
    TaskForm,
    allow_blank,
    parse_local_time,
    require_text,
    strip_required_text,
)

_CHECKBOXES = ("catch_up", "allow_overlap", "enabled")
_PLACEHOLDER_ARGUMENTS: dict[str, Any] = {"name": "any", "cron": "* * * * *"}


class ScheduleForm(TaskForm):
    """The form's input values and validation errors. `stored` is the schedule being edited."""

    def __init__(
        self, queue: TaskQueue, inputs: Mapping[str, str], stored: Schedule | None
    ) -> None:
        unchanged_inputs = _get_unchanged_inputs(inputs, stored) if stored else {}
        super().__init__(queue, dict(inputs) | unchanged_inputs)
        self.stored = stored
        self._scheduler = get_runtime(queue).scheduler

    @classmethod
    def create_blank(cls, queue: TaskQueue, handler: str) -> ScheduleForm:
        inputs = {"handler": handler, "cron": "0 3 * * *", "timezone": "UTC", "enabled": "on"}
        return cls(queue, inputs, None).fill_payload_defaults()

    @classmethod
    def from_schedule(cls, queue: TaskQueue, schedule: Schedule) -> ScheduleForm:
        form = cls(queue, _format_inputs(schedule), schedule)
        form.payload = PayloadForm.from_payload(form.handler, schedule.task.payload or {})
        form.inputs |= form.payload.format_inputs(schedule.task.payload or {})
        return form

    @property
    def handler_choices(self) -> dict[str, str]:
        stored_choice = {self.stored.task.name: "not registered here"} if self.stored else {}
        return stored_choice | super().handler_choices

    def parse_schedule(self) -> Schedule | None:
        """Return the schedule, or populate `errors` and return `None`."""
        # Validate each value separately, so that its error is shown beside its input.
        values: dict[str, Any] = self._parse_timing() | {
            flag: flag in self.inputs for flag in _CHECKBOXES
        }
        for key, parse in (
            ("name", require_text if self.stored else strip_required_text),
            ("description", str),
            ("expires_after", allow_blank(parse_duration)),
        ):
            values[key] = self._parse_input(key, parse, _validate_schedule_arguments)
        task = self._parse_task()
        if not self.errors:
            try:
                return Schedule(task=task, **values)
            except InvalidSchedule as error:
                self.errors[PAYLOAD_INPUT] = str(error)
        return None

    def preview_next_runs(self, now: datetime) -> list[datetime]:
        """Return the next five run times, or none if the expression or time zone is invalid."""
        timing = self._parse_timing()
        if self.errors.keys() & {"cron", "timezone"}:
            return []
        catch_up = "catch_up" in self.inputs
        try:  # The stored row of this name determines the first run.
            name = validate_label("name", self.inputs.get("name"), InvalidSchedule)
        except InvalidSchedule:
            name = "(unnamed)"
        try:
            return preview_runs(self._scheduler, Schedule(name, catch_up=catch_up, **timing), now)
        except InvalidSchedule as error:
            self.errors["cron"] = str(error)
            return []

    def _parse_timing(self) -> dict[str, Any]:
        zone = (
            self._parse_input("timezone", strip_required_text, _validate_schedule_arguments)
            or "UTC"
        )
        validate = functools.partial(_validate_schedule_arguments, timezone=zone)
        return {
            "timezone": zone,
            "cron": self._parse_input("cron", strip_required_text, validate),
            "start_at": self._parse_input(
                "start_at", allow_blank(lambda text: parse_local_time(text, zone)), validate
            ),
        }

    def _parse_task(self) -> NewTask | None:
        name, payload, options = self._parse_task_inputs()
        stored_task = self.stored.task if self.stored else NewTask("any")
        options = stored_task.options | options  # Options that have no input keep their values.
        if self.errors:
            return None
        is_same_handler = self.stored and name == stored_task.name
        previous_handler = (
            self.handlers.get(stored_task.name) if self.stored and not is_same_handler else None
        )
        for key in ("type", "priority"):
            if previous_handler and options[key] == previous_handler.options.get(key):
                options[key] = None  # It was the previous handler's default.
            # Store the handler's default now: the process that fires the schedule may not have the
            # handler.
            if (
                self.handler
                and options[key] is None
                and (key in stored_task.options or not is_same_handler)
            ):
                options[key] = self.handler.options.get(key)
        task = NewTask(name, payload, stored_task.scheduled_at, stored_task.expires_at, **options)
        if is_same_handler and payload == stored_task.payload:
            task.unset_fields = stored_task.unset_fields
        return task


def _validate_schedule_arguments(**values: Any) -> None:
    Schedule(**_PLACEHOLDER_ARGUMENTS | values)


def _get_unchanged_inputs(inputs: Mapping[str, str], stored: Schedule) -> dict[str, str]:
    """Return the stored text of each input that the user did not change.

    The submitted text can differ from it: rendering escapes control characters, and the browser
    removes line breaks.
    """
    return {"name": stored.name} | {
        key: text
        for key, text in _format_inputs(stored).items()
        if inputs.get(key) == str(escape_output(text)).replace("\n", "")
    }


def _format_inputs(schedule: Schedule) -> dict[str, str]:
    options = schedule.task.options
    inputs = {key: getattr(schedule, key) for key in ("cron", "timezone", "description")}
    inputs |= {flag: "on" for flag in _CHECKBOXES if getattr(schedule, flag)}
    inputs |= {
        key: str(options[key]) for key in ("type", "priority", "max_retries") if key in options
    }
    for key, duration in (
        ("timeout", options.get("timeout")),
        ("expires_after", schedule.expires_after),
    ):
        if duration is not None:
            inputs[key] = format_exact_duration(to_seconds(key, duration, InvalidSchedule))
    if schedule.start_at:
        local_time = schedule.start_at.astimezone(ZoneInfo(schedule.timezone))
        # With an offset, a change of zone would shift it. Only a repeated time needs one.
        inputs["start_at"] = str(local_time if local_time.fold else local_time.replace(tzinfo=None))
    return inputs | {"handler": schedule.task.name}
