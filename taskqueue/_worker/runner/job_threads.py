"""Daemon threads that run queued functions."""

import queue
import threading
from collections.abc import Callable

Job = Callable[[], None]


class JobThreads:
    """Each of the first `max_count` jobs starts a thread. Only one thread at a time may submit."""

    def __init__(self, name: str, max_count: int = 1) -> None:
        self.jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()  # `None` ends one thread.
        self.threads: list[threading.Thread] = []
        self._name = name
        self._max_count = max_count

    def submit_job(self, job: Job) -> None:
        if len(self.threads) < self._max_count:
            self.start_thread()
        self.jobs.put(job)

    def start_thread(self) -> None:
        thread = threading.Thread(target=self._run_jobs, name=self._name, daemon=True)
        thread.start()
        self.threads.append(thread)

    def request_stop(self) -> None:
        for _ in range(self._max_count):  # Ctrl-C may have kept a started thread out of `threads`.
            self.jobs.put(None)

    def join_threads(self) -> None:
        for thread in self.threads:
            thread.join()

    def _run_jobs(self) -> None:
        while job := self.jobs.get():
            job()
            del job  # It holds a task's payload, which an idle thread must not keep.
