"""Inserts finished tasks with SQL, which is much faster than running them."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from taskqueue import TaskQueue
from taskqueue._runtime import get_runtime

_TEMPLATE_COUNT = 1000
_FINISH_INTERVAL = timedelta(days=2) / _TEMPLATE_COUNT
_TYPES = ("email", "report", "thumbnail", "webhook")


def insert_finished_tasks(url: str, count: int) -> None:
    """Install the default queue, and add `count` tasks that finished over the last two days.

    Of every 1,000 tasks, 20 failed, 1 expired, 1 was cancelled and 10 belong to a schedule.
    """
    with TaskQueue(url) as queue:
        queue.install()
        store = get_runtime(queue).store
        tasks, now = store.tasks, datetime.now(UTC)
        copy_count, remainder = divmod(count, _TEMPLATE_COUNT)
        # A join repeats each template row, so that ids and times increase together, as in a real
        # queue.
        numbers = sa.Table("bench_numbers", sa.MetaData(), sa.Column("n", sa.Integer()))
        with store.database.get_engine().begin() as connection:
            numbers.create(connection)
            connection.execute(sa.insert(numbers), [{"n": n} for n in range(copy_count + 1)])
            for template_index in range(_TEMPLATE_COUNT if copy_count else remainder):
                row = _build_row(
                    template_index, now - _FINISH_INTERVAL * (_TEMPLATE_COUNT - template_index)
                )
                values = [sa.literal(value, tasks.c[name].type) for name, value in row.items()]
                rows = sa.select(*values).where(
                    numbers.c.n < copy_count + (template_index < remainder)
                )
                connection.execute(sa.insert(tasks).from_select(list(row), rows))
            numbers.drop(connection)


def _build_row(template_index: int, finished_at: datetime) -> dict[str, object]:
    task_type = _TYPES[template_index % len(_TYPES)]
    rare_statuses = {1: "expired", 2: "cancelled"}
    status = rare_statuses.get(
        template_index, "failed" if template_index % 50 == 7 else "completed"
    )
    payload = f'{{"user_id":{template_index},"address":"user{template_index}@example.com"}}'
    due_at = finished_at - timedelta(seconds=1 + template_index % 5)
    return {
        "name": f"send_{task_type}",
        "payload_type": task_type,
        "status": status,
        "attempts": 1,
        "pending_group": None,
        "created_at": due_at,
        "scheduled_at": due_at,
        "started_at": finished_at - timedelta(milliseconds=20),
        "finished_at": finished_at,
        "schedule": "nightly" if template_index % 100 == 3 else None,
        "error": "TimeoutError: no response" if status == "failed" else None,
        "payload_size": len(payload),
        "payload": payload,
    }
