"""Polling for a condition, in tests and in the scripts."""

import time

TIMEOUT_SECONDS = 60


def wait_until(
    condition,
    description="the condition",
    *,
    get_details=str,
    timeout=TIMEOUT_SECONDS,
    interval=0.02,
):
    """Return the first true `condition()`, or raise `TimeoutError` with `get_details()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"Timed out after {timeout} s waiting for {description}.\n{get_details()}"
            )
        time.sleep(interval)
    return value
