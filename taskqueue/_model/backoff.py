"""Exponential backoff, for retries of tasks, lock waits and idle polling."""

import math
import random

_MAX_EXPONENT = 50  # Keeps the power finite.


def compute_backoff_delay(
    initial_seconds: float,
    step: int,
    max_seconds: float,
    *,
    factor: float = 2.0,
    jitter: float = 0.0,
) -> float:
    """Return `initial_seconds * factor**step`, varied by the fraction `jitter`, then capped."""
    delay = initial_seconds * math.pow(factor, min(step, _MAX_EXPONENT))
    return min(delay * random.uniform(1 - jitter, 1 + jitter), max_seconds)


class ExponentialBackoff:
    """A sequence of growing delays, for use by one thread."""

    def __init__(
        self,
        initial_seconds: float,
        max_seconds: float,
        *,
        factor: float = 2.0,
        jitter: float = 0.0,
    ) -> None:
        self._initial_seconds = initial_seconds
        self._max_seconds = max_seconds
        self._factor = factor
        self._jitter = jitter
        self._step = 0

    def get_next_delay(self) -> float:
        """Return the current delay, and increase the next. Jitter applies at the maximum too."""
        delay = compute_backoff_delay(
            self._initial_seconds, self._step, self._max_seconds, factor=self._factor
        )
        self._step += delay < self._max_seconds
        return compute_backoff_delay(delay, 0, math.inf, jitter=self._jitter)

    def decrease_delay(self) -> None:
        self._step = max(self._step - 1, 0)

    def reset_delay(self) -> None:
        self._step = 0
