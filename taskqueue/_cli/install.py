"""`taskqueue install`."""

import click

from taskqueue._cli.options import environment_option, with_queue
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime
lazy from taskqueue._store import schema


@click.command()
@with_queue
@environment_option(
    "--sql", is_flag=True, help="Print the SQL for an empty database, without connecting."
)
def install(queue: TaskQueue, sql: bool) -> None:
    """Create or upgrade the queue's tables."""
    store = get_runtime(queue).store
    if sql:
        click.echo(schema.build_install_script(store.dialect, store.tables), nl=False)
    else:
        queue.install()
        click.echo(f"The queue's tables are installed in {store.dialect.location}.")
