"""Django's `Task`, with the queue's options."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

from django.tasks import TaskResult, base, exceptions
from django.utils import timezone
from django.utils.json import normalize_json

from taskqueue._handlers import FailureHook
from taskqueue._model.errors import InvalidTask
from taskqueue._model.limits import Limit
from taskqueue._model.options import Backoff, TaskOptions, reject_unknown_options
from taskqueue._model.task import NewTask
from taskqueue._model.times import Duration
from taskqueue.django._arguments import get_positional_names, pack_arguments

type AnyTask = base.Task[Any, Any]

_ADD_OPTION_NAMES = tuple(sorted({*TaskOptions.__annotations__, "expires_at"} - {"type"}))


@dataclass(frozen=True, slots=True, kw_only=True)
class Task(base.Task):  # type: ignore[type-arg]
    """What `@task` returns. Its further fields are the options of `TaskQueue.handler`.

    With `atomic`, the function runs in a transaction that also completes the task.
    """

    max_retries: int | None = None
    backoff: Backoff | None = field(default=None, hash=False)
    timeout: Duration | None = None
    delete_on_success: bool | None = None
    limits: Iterable[Limit] | None = field(default=None, hash=False)
    on_failure: FailureHook | None = None
    atomic: bool = False
    add_options: Mapping[str, Any] = field(default_factory=dict, hash=False)  # Set by `using`.

    def using(
        self,
        *,
        priority: int | None = None,
        queue_name: str | None = None,
        run_after: datetime | None = None,
        backend: str | None = None,
        **options: Any,
    ) -> Self:
        """Return a copy with other defaults. `options` are those of `TaskQueue.add_task`."""
        reject_unknown_options(options, _ADD_OPTION_NAMES, InvalidTask)
        if run_after is not None and not isinstance(run_after, datetime):
            raise exceptions.InvalidTask(
                f"run_after must be a datetime, not a {type(run_after).__name__}. "
                "For a delay, add it to timezone.now()."
            )
        if (dependencies := options.get("depends_on")) is not None:
            options["depends_on"] = _convert_dependencies(dependencies)
        changes: dict[str, Any] = {
            "priority": priority,
            "queue_name": queue_name,
            "run_after": run_after,
            "backend": backend,
        }
        changes = {name: value for name, value in changes.items() if value is not None}
        return replace(self, add_options={**self.add_options, **options}, **changes)

    def task(self, /, *args: Any, **kwargs: Any) -> NewTask:
        """Return a task for `add_tasks`, `depends_on`, `run_subtasks` or a `Schedule`."""
        arguments: Any = normalize_json([args, kwargs])
        return build_new_task(self, *arguments)

    def get_task_defaults(self) -> NewTask:
        """Lets `NewTask` and `add_task` take this object in place of a name."""
        return self.task()


def build_new_task(task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> NewTask:
    names = get_positional_names(task.func)[int(task.takes_context) :]
    run_after = task.run_after
    if run_after is not None and timezone.is_naive(run_after):  # USE_TZ is off.
        run_after = timezone.make_aware(run_after)
    return NewTask(
        task.module_path,
        pack_arguments(names, args, kwargs),
        run_after,
        type=task.queue_name,
        priority=int(task.priority),
        **getattr(task, "add_options", {}),
    )


def _convert_dependencies(dependencies: object) -> list[object]:
    """Return a list, so that each `enqueue` of one `using` gets all of them."""
    if isinstance(dependencies, str) or not isinstance(dependencies, Iterable):
        dependencies = [dependencies]
    values = (each.id if isinstance(each, TaskResult) else each for each in dependencies)
    return [int(each) if isinstance(each, str) and each.isdecimal() else each for each in values]
