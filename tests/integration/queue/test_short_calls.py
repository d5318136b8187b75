"""The claims of a `process_pending_tasks` call with a small limit."""

from taskqueue import NewTask
from tests.support.waiting import wait_until


def test_a_call_after_fast_runs_takes_its_tasks_in_one_claim(queue, engine):
    queue.handler("job")(lambda payload: None)

    def count_claims():
        queue.add_tasks([NewTask("job")] * 10)
        assert queue.process_pending_tasks().completed == 10
        with engine.connect() as connection:
            rows = connection.exec_driver_sql("SELECT claim_token FROM tasks ORDER BY id DESC")
            return len(set(rows.all()[:10]))

    assert count_claims() > 1
    wait_until(lambda: count_claims() == 1, "a call with one claim")
