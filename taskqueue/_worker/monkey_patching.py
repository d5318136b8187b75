"""Refusing the monkey patches of gevent and eventlet under which a worker would hang."""

import sys

from taskqueue._model.errors import WorkerError


def check_supervised_worker() -> None:
    """A supervisor and its children block in system calls, so they need native threads."""
    gevent_modules = ("threading", "queue", "selectors", "subprocess")
    if any(map(_is_patched_by_gevent, gevent_modules)):
        library = "gevent"
    elif _is_patched_by_eventlet():
        library = "eventlet"
    else:
        return
    raise WorkerError(
        f"{library} has monkey-patched this process, but a worker needs native threads to renew "
        "leases and enforce timeouts. Apply the patch in your web server's entry point, not in "
        "a module that the worker imports. For concurrency, use --concurrency."
    )


def check_in_process_worker() -> None:
    """Greenlets can replace all of a runner's threads, but native threads can't wake them."""
    has_green_waits = any(map(_is_patched_by_gevent, ("queue", "selectors")))
    if has_green_waits and not _is_patched_by_gevent("threading"):
        raise WorkerError(
            "gevent has monkey-patched queue or selectors but not threading, so the worker's "
            "threads would hang. Call monkey.patch_all() without thread=False."
        )


def has_green_threads() -> bool:
    return _is_patched_by_gevent("threading") or _is_patched_by_eventlet()


def _is_patched_by_eventlet() -> bool:
    patcher = sys.modules.get("eventlet.patcher")
    return bool(patcher and patcher.is_monkey_patched("thread"))


def _is_patched_by_gevent(module_name: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched(module_name))
