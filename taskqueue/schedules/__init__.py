"""Recurring tasks. A schedule is a row, and firing it inserts an ordinary task."""

from taskqueue.schedules._schedule import Schedule, ScheduleState
from taskqueue.schedules._schedules import Schedules
from taskqueue.schedules._sync import SyncReport

__all__ = ["Schedule", "ScheduleState", "Schedules", "SyncReport"]
