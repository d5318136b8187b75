"""Ends the calls that a server never answers, and leaves alone those that it is executing.

A fixed timeout can't tell a silent server from a slow statement. So when a call makes no progress,
a second connection asks the server whether it is executing the call.
"""

import math
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from taskqueue._database import pool_hooks
from taskqueue._database.dialects.dialect import Dialect
from taskqueue._database.dialects.session import Session, start_thread
from taskqueue._database.dialects.types import DbapiConnection, ErrorCategory
from taskqueue._model.errors import DatabaseUnavailable
lazy from taskqueue._logging import logger

# The watchdog counts its own ticks, so a frozen process does not blame the server.
_TICKS_PER_LEASE = 12
_TICKS_BEFORE_PROBE = 2
_TICKS_BEFORE_DISCONNECT = 8
_MIN_DISCONNECT_SECONDS = 4.0  # A probe must have time to connect, however short the lease is.

# By the `id` of the DB-API connection, which may not support weak references itself.
watches: weakref.WeakValueDictionary[int, Watch] = weakref.WeakValueDictionary()


class Watch:
    """The state of one connection. `with watch:` marks a call that waits for the server."""

    def __init__(self, watchdog: Watchdog, session: Session, engine: sa.Engine) -> None:
        self.session = session
        self.engine = engine
        self.is_probe = False
        self.is_reusable = True
        self.is_aborted = False
        self.is_closed = False
        self.silence_error: str | None = None  # Set if the watchdog has disconnected it.
        self._active_calls: list[None] = []  # A list, because appending and popping are atomic.
        self._watchdog = watchdog
        self._call_count = 0

    def __enter__(self) -> None:
        self._call_count += 1
        self._active_calls.append(None)
        if not self._watchdog.is_running and self.session.socket:
            self._watchdog.ensure_running()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._active_calls.pop()
        if self.silence_error and isinstance(error, Exception):
            raise DatabaseUnavailable(self.silence_error) from None

    @property
    def is_waiting(self) -> bool:
        return bool(self._active_calls and self.session.socket and not self.is_closed)

    def record_progress(self, *_: object) -> None:
        self._call_count += 1

    def read_progress(self) -> object:
        """Return a value that changes with each call and transfer, or `None` between calls."""
        if not (self.is_waiting and self.session.socket):
            return None
        return self._call_count, self.session.socket.read_byte_counters()

    def abort_transaction(self) -> bool:
        self.is_aborted, self.is_reusable = True, False
        return self.session.abort_transaction(partial(self._watchdog.open_probe, self.engine))


@dataclass
class _Stall:
    """A call that has made no progress since the watchdog last saw it."""

    progress: object
    tick_count: int = 0
    confirmed_tick: int = 0  # The last tick at which the server was known to be executing it.
    probe_thread: threading.Thread | None = None


class Watchdog:
    """Its thread runs only while calls are being made."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.is_running = False
        self._tick_seconds = dialect.idle_timeout / _TICKS_PER_LEASE
        self._disconnect_ticks = max(
            _TICKS_BEFORE_DISCONNECT, math.ceil(_MIN_DISCONNECT_SECONDS / self._tick_seconds)
        )
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._wakeup = threading.Event()
        self._thread: threading.Thread | None = None

    def get_watch(self, connection: DbapiConnection, engine: sa.Engine) -> Watch:
        """Return the connection's `Watch`, which lasts only while the caller refers to it."""
        watch = watches.get(id(connection))
        if watch is None:
            session = self.dialect.create_session(connection)
            watch = watches[id(connection)] = Watch(self, session, engine)
            self._watches.add(watch)
        return watch

    def check_out(
        self, engine: sa.Engine, pool: sa.Pool, *, is_probe: bool = False
    ) -> sa.PoolProxiedConnection:
        """Check out a connection, with deadlines on connecting, initialization and pre-ping."""
        with ExitStack() as stack:

            def watch_connection(connection: DbapiConnection) -> bool:
                watch = self.get_watch(connection, engine)
                watch.is_probe = is_probe
                stack.enter_context(watch)
                return watch.is_reusable

            checkout = pool_hooks.Checkout(engine.dialect, self.dialect, watch_connection)
            with pool_hooks.current_checkout.set(checkout):
                return pool.connect()

    def ensure_running(self) -> None:
        # Without a thread, as at interpreter shutdown, the call proceeds with no deadline.
        with self._lock, suppress(RuntimeError):
            if not self.is_running:
                self._wakeup.clear()
                self._thread = start_thread("watchdog", self._run_loop)
                self.is_running = True

    def stop_if_idle(self) -> None:
        if (thread := self._thread) and not self._has_active_calls():
            self._wakeup.set()
            thread.join(0.1)

    @contextmanager
    def open_probe(self, engine: sa.Engine) -> Iterator[DbapiConnection]:
        pool = engine.pool.recreate()  # The Engine's own pool may be exhausted.
        pooled = self.check_out(engine, pool, is_probe=True)
        try:
            watch = self.get_watch(pooled.dbapi_connection, engine)
            watch.is_probe = True
            with watch:
                yield pooled.dbapi_connection
        finally:
            pooled.invalidate()

    def _has_active_calls(self) -> bool:
        return any(watch.is_waiting for watch in self._watches)

    def _run_loop(self) -> None:
        stalls: dict[Watch, _Stall] = {}
        while True:
            if not self._wakeup.wait(self._tick_seconds):
                stalls = self._check_calls(stalls)
            with self._lock:
                self._wakeup.clear()
                self.is_running = False  # A new call now waits for the lock in `ensure_running`.
                if not self._has_active_calls():
                    return
                self.is_running = True

    def _check_calls(self, previous_stalls: dict[Watch, _Stall]) -> dict[Watch, _Stall]:
        stalls = {}
        for watch in self._watches:
            if watch.silence_error or (progress := watch.read_progress()) is None:
                continue
            stall = previous_stalls.get(watch)
            if stall is None or stall.progress != progress:
                stalls[watch] = _Stall(progress)
                continue
            stalls[watch] = stall
            stall.tick_count += 1
            silent_ticks = stall.tick_count - stall.confirmed_tick
            is_probing = stall.probe_thread and stall.probe_thread.is_alive()
            if silent_ticks >= self._disconnect_ticks:
                self._disconnect_socket(watch, stall)
            elif silent_ticks >= _TICKS_BEFORE_PROBE and not (is_probing or watch.is_probe):
                with suppress(RuntimeError):
                    stall.probe_thread = start_thread(
                        "probe", partial(self._probe_server, watch, stall)
                    )
        return stalls

    def _probe_server(self, watch: Watch, stall: _Stall) -> None:
        try:
            with self.open_probe(watch.engine) as probe:
                if watch.session.is_executing(probe):
                    stall.confirmed_tick = stall.tick_count
                    return
                time.sleep(self._tick_seconds)  # The reply may be in transit.
                if not watch.silence_error and watch.read_progress() == stall.progress:
                    self._disconnect_socket(watch, stall)
                if watch.silence_error:
                    watch.session.terminate_session(probe)
        except DatabaseUnavailable, OSError:
            pass
        except Exception as error:
            is_unavailable = self.dialect.classify_error(error) is ErrorCategory.UNAVAILABLE
            # A server that rejects the probe is not silent.
            if not is_unavailable or self.dialect.is_connection_limit_error(error):
                stall.confirmed_tick = stall.tick_count

    def _disconnect_socket(self, watch: Watch, stall: _Stall) -> None:
        assert watch.session.socket
        watch.silence_error = (
            f"Can't use the database at {self.dialect.location}: a connection got no reply for "
            f"{(stall.tick_count + 1) * self._tick_seconds:.1f} s, and was closed. "
            "Check the server and the network."
        )
        watch.is_aborted = True
        if not watch.is_probe:
            for other_watch in self._watches:  # Each would probably stall for as long.
                other_watch.is_reusable = False
        watch.session.socket.shut_down()
        if not watch.is_probe:
            logger.warning("%s", watch.silence_error)
