"""taskqueue with statistics patched out: it records no run, and a claim reads no due time."""

import sqlalchemy as sa

from scripts.benchmarks.adapters.taskqueue_default import add_batches, add_each, install, queue
from taskqueue._store import candidates
from taskqueue._worker.maintenance.run_recorder import RunRecorder

__all__ = ["add_batches", "add_each", "install", "queue"]

RunRecorder.record_run = lambda self, task, started_at, result=None: None  # type: ignore[method-assign,misc]
candidates._build_due_time_column = lambda store: sa.null()
