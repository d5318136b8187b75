"""A queue with one handler and no database, for `taskqueue work --url`."""

from taskqueue import TaskQueue

queue = TaskQueue()
queue.handler("noop")(lambda payload: None)
