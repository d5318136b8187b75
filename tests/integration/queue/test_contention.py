from datetime import UTC, datetime

import pytest

from taskqueue import NewTask, TaskQueue
from tests.support.queue_helpers import (
    HOUR,
    drain,
    execute_sql,
    get_task_names,
    run_concurrently,
    server_only,
)
from tests.support.servers import create_raw_engine
from tests.support.waiting import TIMEOUT_SECONDS


@pytest.mark.parametrize("isolation", [None, "REPEATABLE READ"])
def test_twenty_consumers_run_each_task_once(queue, url, server, isolation):
    if isolation and server.family not in ("postgresql", "mysql"):
        isolation = "SERIALIZABLE"
    engine = create_raw_engine(url, isolation_level=isolation, pool_size=25)
    scheduled_at = datetime.now(UTC) - HOUR
    queue.add_tasks(NewTask(str(n), None, scheduled_at) for n in range(500))

    with TaskQueue(engine if isolation else url) as shared_queue:
        names_by_consumer = run_concurrently(*[lambda: drain(shared_queue)] * 20)

    assert sorted(int(name) for names in names_by_consumer for name in names) == list(range(500))
    assert execute_sql(engine, "SELECT DISTINCT status FROM tasks") == ["completed"]
    engine.dispose()


@pytest.mark.only("sqlite")
def test_four_workers_and_two_producers_share_one_file(queue, script_runner):
    code = """
        def produce(prefix):
            for n in range(150):
                queue.add_task(f"{prefix}{n}")

        def consume():
            while len(open(events_path).read().split()) < 300:
                queue.process_pending_tasks(lambda name, _: record_event(name), None)
                time.sleep(0.01)

        from multiprocessing import get_context
        queue, fork = TaskQueue(url), get_context("fork")
        processes = [fork.Process(target=consume) for _ in range(4)]
        processes += [fork.Process(target=produce, args=prefix) for prefix in "ab"]
        [process.start() for process in processes]
        [process.join(60) or process.kill() for process in processes]
        sys.exit(any(process.exitcode != 0 for process in processes))
    """
    assert script_runner.run(code) == 0
    assert sorted(script_runner.recorded_events) == sorted(
        f"{prefix}{n}" for prefix in "ab" for n in range(150)
    )


def test_forked_children_each_have_their_own_connection(queue, engine, script_runner):
    code = """
        def add(prefix):
            for n in range(15):
                assert queue.get_task(queue.add_task(f"{prefix}-{n}")).name == f"{prefix}-{n}"

        queue.add_task("first")
        for child in range(4):
            if not os.fork():
                add(child)
                queue.close()
                sys.exit()
        add("parent")
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
        queue.add_task("last")
    """
    assert script_runner.start(code).wait(TIMEOUT_SECONDS) == 0
    names = get_task_names(engine)
    assert len(names) == len(set(names)) == 77


@server_only
def test_locked_row_does_not_block_claims(queue, engine):
    locked_id = queue.add_task("locked")
    queue.add_task("free")
    with engine.begin() as connection:
        connection.exec_driver_sql(f"SELECT id FROM tasks WHERE id = {locked_id} FOR UPDATE")
        assert drain(queue) == ["free"]
    assert drain(queue) == ["locked"]
