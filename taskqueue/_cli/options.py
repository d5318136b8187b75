"""The options that commands share."""

import functools
import re
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from taskqueue._cli.locator import DEFAULT_APP, DEFAULT_TABLE, QueueLocator
from taskqueue._cli.value_types import BACKOFF, DURATION

Command = Callable[..., Any]

_VARIABLES_KEY = "taskqueue.variables"


class _EnvironmentOption(click.Option):
    """Records in `Context.meta` that its value came from the environment."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        value = super().resolve_envvar_value(ctx)  # Called only if the option was not passed.
        if value is not None:
            ctx.meta.setdefault(_VARIABLES_KEY, {})[self.opts[-1]] = self.envvar
        return value


class _LocatorOption(_EnvironmentOption):
    """Selects the queue. It is hidden if a framework's command has passed a locator as `obj`."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        return None if ctx.obj else super().get_help_record(ctx)


def environment_option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """Declare an option that the environment variable `TASKQUEUE_<OPTION_NAME>` can also set."""
    name = next(name for name in names if name.startswith("--")).removeprefix("--")
    variable = "TASKQUEUE_" + name.upper().replace("-", "_")
    settings.setdefault("envvar", variable)
    settings.setdefault("cls", _EnvironmentOption)
    return click.option(*names, **settings)


def explicit_option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """Declare an option that the environment cannot set, as it applies to one invocation."""
    return click.option(*names, **settings)


def get_variables(context: click.Context) -> dict[str, str]:
    """Map each option that the environment has set, such as `--port`, to its variable's name."""
    return dict(context.meta.get(_VARIABLES_KEY, {}))


def format_usage_error(context: click.Context, error: click.UsageError) -> str:
    """Format `error`, and name the environment variable that set each option it mentions."""
    variables = get_variables(context)
    if isinstance(error, click.BadParameter) and error.param and error.param.opts[-1] in variables:
        flag = error.param.opts[-1]
        return (
            f"Invalid value for the environment variable {variables[flag]}: {error.message} "
            f"Correct or unset it, or pass {flag}."
        )
    if isinstance(error, click.NoSuchOption) and isinstance(
        error.ctx and error.ctx.command, click.Group
    ):
        return f"{error.message} A command's options go after its name."
    return append_variables(context, error.format_message())


def append_variables(context: click.Context, message: str) -> str:
    flags = re.findall(r"--[a-z][a-z-]*", message)
    for flag, variable in get_variables(context).items():
        if flag in flags and variable not in message:
            message += f" The environment variable {variable} sets {flag}."
    return message


def combine_options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that applies `decorators` as if they were stacked in this order."""

    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


json_option = environment_option("--json", "as_json", is_flag=True, help="Print one JSON document.")

# A command receives these under the names of `TaskOptions`, as `None` if they were omitted.
# TASKQUEUE_TYPE and TASKQUEUE_TIMEOUT configure a worker, so a task's options use other variables.
task_options = combine_options(
    environment_option(
        "--type", envvar="TASKQUEUE_TASK_TYPE", help="Task type, which routes it to workers."
    ),
    environment_option("--priority", type=int, help="Tasks with a higher priority run first."),
    environment_option(
        "--max-retries", type=int, help="Maximum number of attempts after the first."
    ),
    environment_option(
        "--backoff", type=BACKOFF, help="Initial retry delay, or a list of delays such as 1m,10m."
    ),
    environment_option(
        "--timeout",
        envvar="TASKQUEUE_TASK_TIMEOUT",
        type=DURATION,
        help="Maximum duration of an attempt. 0 disables the timeout.",
    ),
    environment_option(
        "--delete-on-success", is_flag=True, default=None, help="Delete the task when it completes."
    ),
    environment_option("--unique-key", help="Merge with a pending task that has this key."),
    environment_option("--lock-key", help="Run at most one task with this key at a time."),
    environment_option("--fairness-key", help="Claim tasks round-robin by this key."),
)


def with_locator(command: Command) -> Command:
    """Add the options that select a queue, and pass them to `command` as `locator`."""
    locator_option = functools.partial(environment_option, cls=_LocatorOption)

    @locator_option(
        "-m",
        "--module",
        metavar="MODULE[:ATTR]",
        help="The queue's module: a dotted name or a .py path.",
    )
    @locator_option("--url", metavar="URL", help="Database URL.")
    @locator_option("--table", show_default=DEFAULT_TABLE, help="With --url: the table name.")
    @locator_option("--app", show_default=DEFAULT_APP, help="With --url: the app name.")
    @functools.wraps(command)
    def invoke_command(**values: Any) -> Any:
        context = click.get_current_context()
        locator_values = {name: values.pop(name) for name in ("module", "url", "table", "app")}
        passed_names = {
            name
            for name in locator_values
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        }
        if context.obj and passed_names:
            raise click.UsageError(
                f"Omit --{min(passed_names)}: `{context.find_root().info_name}` takes the queue "
                "from the project's settings."
            )
        if context.obj:
            return command(locator=context.obj, **values)
        if "url" in passed_names and "module" not in passed_names:
            locator_values["module"] = None  # The command line overrides the environment.
        if not (locator_values["module"] or locator_values["url"]):
            raise click.UsageError(
                "Select the queue with -m MODULE or --url URL (TASKQUEUE_MODULE, TASKQUEUE_URL)."
            )
        if locator_values["module"] and (
            conflicting_names := sorted(passed_names & {"table", "app"})
        ):
            raise click.UsageError(
                f"--{conflicting_names[0]} requires --url. A module's queue has its own."
            )
        url_origin = "--url" if "url" in passed_names else "TASKQUEUE_URL"
        return command(locator=QueueLocator(**locator_values, url_origin=url_origin), **values)

    return invoke_command


def with_queue(command: Command) -> Command:
    """Add the options that select a queue, and pass the open queue to `command` as `queue`."""

    @with_locator
    @functools.wraps(command)
    def invoke_command(locator: QueueLocator, **values: Any) -> Any:
        with locator.open_queue() as queue:
            return command(queue=queue, **values)

    return invoke_command
