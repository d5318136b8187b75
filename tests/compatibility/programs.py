"""Helpers for the programs that populate the dumps. They must work with every released version."""

import multiprocessing
import time
from contextlib import contextmanager

from tests.support.waiting import wait_until


def block_until_killed():
    time.sleep(120)


@contextmanager
def run_until_killed(function, url, *, is_ready):
    """Call `function(url)` in a process. Enter the block once `is_ready()`, then kill it."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=[url])
    process.start()
    try:
        wait_until(is_ready, f"{function.__name__} to start its tasks", timeout=60)
        yield
    finally:
        process.kill()
        process.join()
