"""The work that `cron_view` and `LazyTrigger` perform when a request triggers them."""

import contextvars
from dataclasses import replace
from time import monotonic

from taskqueue._model.errors import InvalidSetting
from taskqueue._model.task import Summary, add_summaries
from taskqueue._model.times import Duration, to_seconds
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime

DEFAULT_MAX_SECONDS = 25  # Below the 30 s request timeout of many hosts and cron services.


class Trigger:
    """Fires due schedules and runs due tasks in this process, for up to `max_time`."""

    def __init__(self, queue: TaskQueue, max_time: Duration) -> None:
        if not isinstance(queue, TaskQueue):
            raise InvalidSetting(f"A trigger needs a TaskQueue, not a {type(queue).__name__}.")
        self._queue = queue
        self._max_seconds = parse_positive_seconds("max_time", max_time)
        self._module_context = contextvars.copy_context()

    def run(self) -> Summary:
        # As in a worker, handlers see the module's context, not the request or its secret.
        return self._module_context.copy().run(self._process_due_tasks)

    def _process_due_tasks(self) -> Summary:
        deadline, schedules = monotonic() + self._max_seconds, self._queue.schedules
        runtime = get_runtime(self._queue)
        schedules.enqueue_due()
        total = Summary()
        while (remaining_seconds := deadline - monotonic()) > 0:
            config = runtime.build_runner_config(max_time=remaining_seconds)
            # On a thread of its own, a handler that does not stop can't block the trigger.
            summary = runtime.run_in_process(replace(config, uses_calling_thread=False))
            total = add_summaries([total, summary])
            # With `catch_up`, the next occurrence fires only after the previous one has run.
            if not schedules.enqueue_due():
                break
        return total


def parse_positive_seconds(parameter_name: str, value: object) -> float:
    if seconds := to_seconds(parameter_name, value, InvalidSetting):
        return seconds
    raise InvalidSetting(f"{parameter_name}={value!r} must be greater than 0 seconds.")
