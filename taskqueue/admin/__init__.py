"""Inspection and administration of a queue: `queue.admin`, its parameter and result types."""

from taskqueue.admin._activity import Bucket
from taskqueue.admin._admin import Admin
from taskqueue.admin._counts import Count
from taskqueue.admin._failures import FailureGroup
from taskqueue.admin._filter import TaskFilter
from taskqueue.admin._health import Health
from taskqueue.admin._history import Attempt, LogEntry
from taskqueue.admin._limits import LimitKeyStatus, LimitStatus
from taskqueue.admin._overview import HeldTask, OtherApp, Overview, TypeState, Worker
from taskqueue.admin._run_activity import RunBucket
from taskqueue.admin._search import Page
from taskqueue.admin._selection import TaskSelection
from taskqueue.admin._statistics import HandlerStatistics, Statistics
from taskqueue.admin._wait_reason import WaitReason
from taskqueue.admin._workflow import RelatedTask, RelatedTasks, Signal, Step, Workflow

__all__ = [
    "Admin",
    "Attempt",
    "Bucket",
    "Count",
    "FailureGroup",
    "HandlerStatistics",
    "Health",
    "HeldTask",
    "LimitKeyStatus",
    "LimitStatus",
    "LogEntry",
    "OtherApp",
    "Overview",
    "Page",
    "RelatedTask",
    "RelatedTasks",
    "RunBucket",
    "Signal",
    "Statistics",
    "Step",
    "TaskFilter",
    "TaskSelection",
    "TypeState",
    "WaitReason",
    "Worker",
    "Workflow",
]
