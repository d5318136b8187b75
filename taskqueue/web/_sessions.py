"""The sessions of `taskqueue web`, one for each signed-in browser."""

import secrets
import threading
import time

from taskqueue._model.text import hash_strings

LIFETIME_SECONDS = 12 * 3600
_MAX_SESSION_COUNT = 1000


class Sessions:
    """Keeps them in memory, by the hash of their id, so a lookup's duration reveals no id."""

    def __init__(self) -> None:
        self._expiry_times: dict[str, float] = {}
        self._lock = threading.Lock()

    def create_id(self) -> str:
        session_id = secrets.token_urlsafe(24)
        with self._lock:
            if len(self._expiry_times) == _MAX_SESSION_COUNT:
                del self._expiry_times[next(iter(self._expiry_times))]  # The oldest.
            # The monotonic clock would stop while the machine is suspended.
            self._expiry_times[hash_strings(session_id)] = time.time() + LIFETIME_SECONDS
        return session_id

    def is_valid(self, session_id: str) -> bool:
        return time.time() < self._expiry_times.get(hash_strings(session_id), 0)

    def revoke_id(self, session_id: str) -> None:
        with self._lock:
            self._expiry_times.pop(hash_strings(session_id), None)
