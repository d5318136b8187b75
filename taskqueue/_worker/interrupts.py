"""Keeping Ctrl-C from being lost while tasks run in the caller's process.

Python raises `KeyboardInterrupt` in whatever code the main thread is executing. If that is a
`__del__` method or a weakref callback, which any allocation can trigger through the garbage
collector, Python prints the exception and discards it. Cleanup code can also replace it.
"""

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def preserve_interrupt() -> Iterator[Callable[[], bool]]:
    """Yield a function that returns whether SIGINT has raised `KeyboardInterrupt` in the block.

    If it has, the block ends with `KeyboardInterrupt`, even if the first was discarded.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    was_interrupted = False

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        nonlocal was_interrupted
        assert callable(previous_handler)
        try:
            previous_handler(signal_number, frame)
        except KeyboardInterrupt:
            was_interrupted = True
            raise

    is_installed = False
    try:
        if callable(previous_handler):
            with contextlib.suppress(ValueError):  # Only the main thread handles signals.
                signal.signal(signal.SIGINT, record_interrupt)
                is_installed = True
        yield lambda: was_interrupted
    except Exception as error:
        if was_interrupted:
            raise KeyboardInterrupt from error
        raise
    finally:
        # A task may have installed a handler of its own.
        if is_installed and signal.getsignal(signal.SIGINT) is record_interrupt:
            signal.signal(signal.SIGINT, previous_handler)
    if was_interrupted:
        raise KeyboardInterrupt
