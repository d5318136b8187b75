"""Only the database's clock decides what is due."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from taskqueue import NewTask, TaskQueue
from tests.support.queue_helpers import drain, execute_sql, get_status_and_attempts, server_only
from tests.support.servers import create_raw_engine

DELAY = timedelta(minutes=5)

SKEWED_CLOCK_SOURCE = """
    import datetime, os, time
    os.environ["TZ"] = "Pacific/Kiritimati"
    time.tzset()
    real_time = time.time
    time.time = lambda: real_time() + 600

    class SkewedDatetimeMeta(type):
        def __call__(cls, *arguments, **options):
            return cls.__base__(*arguments, **options)

        def __instancecheck__(cls, value):
            return isinstance(value, cls.__base__)

    class SkewedDatetime(datetime.datetime, metaclass=SkewedDatetimeMeta):
        @classmethod
        def now(cls, tz=None):
            return cls.__base__.fromtimestamp(time.time(), tz)

    import sqlalchemy, psycopg, pymysql, sqlite3, msgspec  # Imported before the patch.
    datetime.datetime = SkewedDatetime
"""


def assert_delayed(queue, engine):
    ids = execute_sql(engine, "SELECT id FROM tasks WHERE name = 'delayed'")
    assert len(ids) == 2
    for task in map(queue.get_task, ids):
        assert abs(task.scheduled_at - task.created_at - DELAY) < timedelta(seconds=30)
        assert abs(task.created_at - datetime.now(UTC)) < timedelta(minutes=2)


def test_clock_skew_causes_no_early_run_and_no_lease_recovery(queue, engine, script_runner):
    running_id = queue.add_task("held")
    code = """
        delay = datetime.timedelta(minutes=5)
        queue.add_task("delayed", None, delay)
        queue.add_tasks([NewTask("delayed", None, delay), NewTask("in-time", None, None, delay)])
        queue.process_pending_tasks(lambda name, _: record_event(name), None)
    """
    queue.process_pending_tasks(
        lambda *_: script_runner.run(code, setup_source=SKEWED_CLOCK_SOURCE), 1
    )

    assert (queue.get_task(running_id).result, script_runner.recorded_events) == (0, ["in-time"])
    assert get_status_and_attempts(queue, running_id) == ("completed", 1)
    assert_delayed(queue, engine)


@server_only
def test_session_time_zone_does_not_affect_due_times(queue, url, engine, server):
    def create_engine_in_zone(offset):
        zoned_engine = create_raw_engine(url)
        setting = {
            "postgresql": f"SET TIME ZONE INTERVAL '{offset}' HOUR TO MINUTE",
            "mysql": f"SET time_zone = '{offset}'",
        }[server.family]

        @sa.event.listens_for(zoned_engine, "connect")
        def set_zone(driver, _):
            driver.cursor().execute(setting)
            driver.commit()

        return zoned_engine

    east_engine, west_engine = create_engine_in_zone("+09:00"), create_engine_in_zone("-08:00")
    with TaskQueue(east_engine) as producer, TaskQueue(west_engine) as worker:
        producer.add_task("delayed", None, DELAY)
        worker.add_tasks([NewTask("delayed", None, datetime.now(UTC) + DELAY)])
        producer.add_task("now", expires_at=DELAY)
        execute_sql(east_engine, "INSERT INTO tasks (name) VALUES ('plain')")

        assert (drain(worker), drain(producer)) == (["now", "plain"], [])
        assert_delayed(worker, engine)
        assert_delayed(queue, engine)
    east_engine.dispose()
    west_engine.dispose()
