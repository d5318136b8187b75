"""The response time of the dashboard's pages, on a table with many finished tasks."""

import time
from collections.abc import Iterator

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.finished_tasks import insert_finished_tasks
from scripts.benchmarks.measurement import Measurement
from taskqueue import NewTask, Schedule, TaskQueue
from taskqueue.web import create_app


def measure_pages(context: BenchmarkContext) -> Iterator[Measurement]:
    """Each page of the dashboard, with 100,000 finished tasks."""
    return _time_pages(context, context.scale_count(100_000), goal_ms=300)


def measure_pages_at_two_million(context: BenchmarkContext) -> Iterator[Measurement]:
    """Each page of the dashboard, with 2,000,000 finished tasks."""
    return _time_pages(context, context.scale_count(2_000_000), goal_ms=1000)


def _time_pages(context: BenchmarkContext, row_count: int, goal_ms: float) -> Iterator[Measurement]:
    with context.create_database() as database, TaskQueue(database.url) as queue:
        insert_finished_tasks(database.url, row_count)
        queue.add_tasks(
            NewTask("send_email", type="email") for _ in range(context.scale_count(1000))
        )
        queue.schedules.add(Schedule("nightly", "0 3 * * *"))
        join_id = queue.add_task(
            "join", depends_on=[NewTask("part") for _ in range(context.scale_count(2000))]
        )
        last_id = queue.add_task("send_email", type="email")
        database.analyze()
        client = create_app(queue, authorize=lambda request: True).test_client()
        paths = {
            "overview, last hour": "/",
            "overview, last day": "/?period=day",
            "tasks": "/tasks",
            "tasks, a page halfway down": f"/tasks?before={row_count // 2}",
            "tasks that failed": "/tasks?status=failed",
            "tasks of a type, last day": "/tasks?type=report&within=1d",
            "tasks, name filter with no match": "/tasks?name=absent",
            "tasks, text filter with no match": "/tasks?text=absent",
            "failures": "/failures",
            "tasks of a failure group": "/tasks?status=failed&exception=TimeoutError",
            "confirmation to retry all": "/tasks/matching/retry",
            "a task": f"/tasks/{row_count // 2}",
            "limits": "/limits",
            "statistics, last month": "/statistics?period=month",
            "a task at the end of the backlog": f"/tasks/{last_id}",
            "a task with many dependencies": f"/tasks/{join_id}",
            "schedules": "/schedules",
            "a schedule": "/schedules/show?name=nightly",
            "the New task form": "/tasks/new",
            "the schedule form": "/schedules/edit?name=nightly",
        }

        def time_request_ms(page: str) -> float:
            started_at = time.perf_counter()
            response = client.get(paths[page])
            if response.status_code != 200:
                raise RuntimeError(f"{paths[page]} returned {response.status}")
            return 1000 * (time.perf_counter() - started_at)

        for page in paths:  # Warm up: a server compiles each template only once.
            time_request_ms(page)
        samples = context.sample_interleaved(list(paths), time_request_ms)
    for page, times in samples.items():
        yield Measurement(page, times, "ms", ("under", goal_ms))


MEASURES = [measure_pages, measure_pages_at_two_million]
