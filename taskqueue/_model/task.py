"""The public records: `NewTask`, `Task` and `Summary`."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, Unpack, get_args

from taskqueue._model.errors import InvalidSetting, InvalidTask
from taskqueue._model.options import TaskOptions, check_task_options
from taskqueue._model.times import TimeSpec
lazy from taskqueue._model.payload_codec import PayloadCodec

Status = Literal["pending", "running", "completed", "failed", "expired", "cancelled"]
STATUSES: tuple[Status, ...] = get_args(Status)
FINAL_STATUSES = STATUSES[2:]


class HandlerLike(Protocol):
    """The members of a handler that are needed to add a task."""

    name: str
    options: Mapping[str, Any]

    @property
    def codec(self) -> PayloadCodec | None: ...


@dataclass(init=False, slots=True)
class NewTask:
    """A task to add with `add_tasks` or on a schedule. It takes the arguments of `add_task`.

    An invalid option raises `InvalidTask` here. Other arguments are validated when it is added.
    """

    name: str
    payload: Any
    scheduled_at: TimeSpec | None
    expires_at: TimeSpec | None
    options: dict[str, Any]
    handler: HandlerLike | None = field(compare=False, repr=False)
    # Set only with a payload that is already converted to JSON values: see `Policy`.
    unset_fields: dict[str, list[str]] | None = field(repr=False)
    spool_mark: int = field(compare=False, repr=False)  # Which add last read it, and as which row.

    def __init__(
        self,
        name: str | HandlerLike,
        payload: object = None,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        **options: Unpack[TaskOptions],
    ) -> None:
        self.options = check_task_options(options) if options else {}
        self.handler = self.unset_fields = None
        self.spool_mark = -1
        if isinstance(name, str):
            pass
        elif hasattr(name, "get_task_defaults"):  # A Django task.
            defaults = name.get_task_defaults()
            name, self.options = defaults.name, defaults.options | self.options
            scheduled_at = defaults.scheduled_at if scheduled_at is None else scheduled_at
            expires_at = defaults.expires_at if expires_at is None else expires_at
        elif (handler_options := getattr(name, "options", None)) is not None:
            if isinstance(name, NewTask):
                raise InvalidTask(
                    f"Expected a name or a handler, not a NewTask for {name.name!r}. "
                    "Add it with add_tasks([task]), or call the function's enqueue(...)."
                )
            if not hasattr(type(name), "codec"):  # `functools.wraps` copied the attributes.
                raise build_decorator_order_error(getattr(name, "name", name))
            # Copy the options that are stored on insert: the handler may belong to another queue.
            for option in ("type", "priority") if handler_options else ():
                if option in handler_options:
                    self.options.setdefault(option, handler_options[option])
            self.handler, name = name, name.name
        self.name = name  # type: ignore[assignment]
        self.payload = payload
        self.scheduled_at = scheduled_at
        self.expires_at = expires_at


@dataclass(frozen=True, slots=True)
class Task:
    """A snapshot of a stored task. Times are in UTC, and `progress` is `(done, total)`."""

    id: int
    app: str
    name: str
    type: str
    payload: dict[str, Any]
    status: Status
    priority: int
    attempts: int
    error: str | None
    result: Any
    progress: tuple[float, float | None] | None
    unique_key: str | None
    lock_key: str | None
    schedule: str | None
    scheduled_for: datetime | None
    scheduled_at: datetime
    expires_at: datetime | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    idempotency_key: str | None = None
    fairness_key: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Summary:
    """The number of tasks with each outcome. `processed` is the number of attempts."""

    completed: int = 0
    retried: int = 0
    failed: int = 0
    expired: int = 0
    processed: int = 0


def check_new_task(task: object) -> NewTask:
    if not isinstance(task, NewTask):
        raise InvalidTask(f"It is a {type(task).__name__}. Pass NewTask objects.")
    return task


def build_bulk_add_error(index: int, error: InvalidTask) -> InvalidTask:
    return InvalidTask(f"Nothing was added, because of the task at index {index}. {error}")


def build_decorator_order_error(handler_name: object) -> InvalidSetting:
    return InvalidSetting(
        f"Another decorator wraps the handler {handler_name!r}, and its tasks would run without "
        "that decorator. Swap the decorators: put @queue.handler or @queue.task above the other."
    )


def add_summaries(summaries: Iterable[Summary]) -> Summary:
    return Summary(*map(sum, zip(*map(astuple, summaries), strict=True)))
