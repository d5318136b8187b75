"""`taskqueue web`: serve the dashboard."""

import contextlib
import logging
import signal

import click

from taskqueue._cli.options import environment_option, with_queue
from taskqueue._cli.output import print_stdout
from taskqueue._model.errors import InvalidSetting, MissingExtra
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue.web import create_app
lazy from taskqueue.web._sign_in import SignIn

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


@click.command("web")
@with_queue
@environment_option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Address to listen on. A non-loopback address requires a password.",
)
@environment_option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8484,
    show_default=True,
    help="Port to listen on. 0 selects a free port.",
)
@environment_option(
    "--password", help="Sign-in password, which replaces the link. Prefer TASKQUEUE_PASSWORD."
)
@environment_option(
    "--cron-secret", help="Secret that enables /cron. Prefer TASKQUEUE_CRON_SECRET."
)
@environment_option(
    "--read-only", is_flag=True, help="Disable every action. /cron still runs tasks."
)
def web(
    queue: TaskQueue,
    host: str,
    port: int,
    password: str | None,
    cron_secret: str | None,
    read_only: bool,
) -> None:
    """Serve the dashboard, and print a sign-in link."""
    if password is None and host not in _LOOPBACK_HOSTS:
        raise click.UsageError(
            f"--host {host} accepts remote connections, so it needs a password. "
            "Set TASKQUEUE_PASSWORD."
        )
    try:
        from waitress.server import create_server
    except ModuleNotFoundError:
        raise MissingExtra.from_extra("web", "The dashboard") from None
    sign_in = SignIn(password)
    app = create_app(
        queue, authorize=sign_in.is_authenticated, cron_secret=cron_secret, read_only=read_only
    )
    sign_in.install_hook(app)
    queue.admin.find(limit=1)  # Report an unusable database at startup, not on the first request.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It logs each queued request.
    host = "127.0.0.1" if host == "localhost" else host
    try:
        # The only proxy header that is read is X-Forwarded-Proto, to mark cookies as Secure.
        server = create_server(
            app, host=host, port=port, threads=8, ident=None, clear_untrusted_proxy_headers=False
        )
    except (OSError, ValueError) as error:
        raise InvalidSetting(
            f"Can't listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # Handle SIGTERM like Ctrl-C: stop serving, then wait at exit for each "Run now" thread.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    address = f"[{host}]" if ":" in host else host
    print_stdout(
        f"Dashboard: http://{address}:{getattr(server, 'effective_port', port)}/{sign_in.query}"
    )
    with contextlib.closing(server):
        server.run()
