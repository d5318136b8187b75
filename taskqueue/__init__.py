"""A task queue stored in SQLite, PostgreSQL or MySQL."""

# The imports are lazy, so that a cron job whose `LockGuard` is already held exits quickly.
lazy from taskqueue._batch_context import RunningBatch, current_batch
lazy from taskqueue._context import RunningTask, current_task
lazy from taskqueue._file_lock import LockGuard
lazy from taskqueue._handlers import Handler
lazy from taskqueue._handlers.batch_handler import BatchHandler
lazy from taskqueue._handlers.task_function import TaskFunction
lazy from taskqueue._model.control_exceptions import Fail, Retry, Snooze, TaskInterrupted
lazy from taskqueue._model.errors import (
    DatabaseError,
    DatabaseUnavailable,
    InvalidPayload,
    InvalidSchedule,
    InvalidSetting,
    InvalidTask,
    LockHeld,
    NotFound,
    SchemaError,
    TaskContextError,
    TaskFailed,
    TaskQueueError,
    WaitTimeout,
)
lazy from taskqueue._model.limits import ConcurrencyLimit, RateLimit
lazy from taskqueue._model.task import NewTask, Summary, Task
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue.admin import (
    FailureGroup,
    HandlerStatistics,
    LimitKeyStatus,
    LimitStatus,
    RelatedTask,
    RelatedTasks,
    RunBucket,
    Signal,
    Statistics,
    Step,
    TaskFilter,
    TaskSelection,
    WaitReason,
    Workflow,
)
lazy from taskqueue.schedules import Schedule, ScheduleState

__all__ = [
    "BatchHandler",
    "ConcurrencyLimit",
    "DatabaseError",
    "DatabaseUnavailable",
    "Fail",
    "FailureGroup",
    "Handler",
    "HandlerStatistics",
    "InvalidPayload",
    "InvalidSchedule",
    "InvalidSetting",
    "InvalidTask",
    "LimitKeyStatus",
    "LimitStatus",
    "LockGuard",
    "LockHeld",
    "NewTask",
    "NotFound",
    "RateLimit",
    "RelatedTask",
    "RelatedTasks",
    "Retry",
    "RunBucket",
    "RunningBatch",
    "RunningTask",
    "Schedule",
    "ScheduleState",
    "SchemaError",
    "Signal",
    "Snooze",
    "Statistics",
    "Step",
    "Summary",
    "Task",
    "TaskContextError",
    "TaskFailed",
    "TaskFilter",
    "TaskFunction",
    "TaskInterrupted",
    "TaskQueue",
    "TaskQueueError",
    "TaskSelection",
    "WaitReason",
    "WaitTimeout",
    "Workflow",
    "current_batch",
    "current_task",
]
