"""An outcome that the database refuses, or whose row is locked, affects no other task."""

import pytest

from taskqueue import TaskQueue, current_task
from tests.support.servers import create_raw_engine

pytestmark = pytest.mark.only("sqlite", "postgresql", "mariadb", reason="have triggers")


def refuse_writes(project, table, event, condition):
    """Create a trigger that refuses the rows that match `condition`."""
    head = f"CREATE TRIGGER refuse BEFORE {event} ON {table} FOR EACH ROW"
    match project.engine.name:
        case "sqlite":
            body = f"WHEN {condition} BEGIN SELECT RAISE(ABORT, 'refused by trigger'); END"
        case "postgresql":
            project.execute_sql(
                "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql "
                "AS $$ BEGIN RAISE 'refused by trigger'; END $$"
            )
            body = f"WHEN ({condition}) EXECUTE FUNCTION refuse()"
        case _:
            signal = "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'refused by trigger'"
            body = f"IF {condition} THEN {signal}; END IF"
    project.execute_sql(f"{head} {body}")


def run_beside_other_tasks(queue, handler):
    """Run `handler` among 20 healthy tasks. Returns its task, and the errors that its hook got."""
    run_ids, hook_errors = [], []

    @queue.handler
    def healthy(payload):
        run_ids.append(current_task().id)
        current_task().log("healthy")
        return payload["n"] % 2 or None

    queue.on_failure(lambda task, error: hook_errors.append(error))
    queue.handler("subject", max_retries=1, backoff=0)(handler)
    other_ids = [queue.add_task(healthy, {"n": n}) for n in range(10)]
    task_id = queue.add_task("subject")
    other_ids += [queue.add_task(healthy, {"n": n}) for n in range(10)]
    summary = queue.process_pending_tasks(limit=100)

    assert sorted(run_ids) == other_ids
    assert {queue.get_task(other_id).status for other_id in other_ids} == {"completed"}
    assert summary.completed == 20 + (queue.get_task(task_id).status == "completed")
    return queue.get_task(task_id), hook_errors


def raise_error(payload):
    raise ValueError("refused")


REFUSALS = {
    "result": ("tasks", "UPDATE", "NEW.result = '42'", lambda _: 42),
    "error": ("tasks", "UPDATE", "NEW.error = 'ValueError: refused'", raise_error),
    "history": ("tasks_history", "INSERT", "NEW.attempt > 0", raise_error),
    "log": ("tasks_logs", "INSERT", "NEW.message = 'x'", lambda _: current_task().log("x")),
    "progress": (
        "tasks",
        "UPDATE",
        "NEW.progress IS NOT NULL",
        lambda _: current_task().set_progress(1),
    ),
    "follow-up": ("tasks", "INSERT", "NEW.name = 'x'", lambda _: current_task().add_task("x")),
    "completion": (
        "tasks",
        "UPDATE",
        "NEW.name = 'subject' AND NEW.status = 'completed'",
        lambda _: None,
    ),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_task_whose_write_is_refused_uses_its_attempts(project, refusal):
    *trigger, handler = REFUSALS[refusal]
    refuse_writes(project, *trigger)
    task, hook_errors = run_beside_other_tasks(project.queue, handler)
    assert (task.status, task.attempts, len(hook_errors)) == ("failed", 2, 1)
    assert "refused by trigger" in task.error


@pytest.mark.only("postgresql", "mariadb", reason="can alter a column")
def test_a_constraint_or_an_encoding_fails_only_its_task(project):
    if project.engine.name == "postgresql":
        change, cause = "ADD CONSTRAINT short_result CHECK (length(result) < 3)", "short_result"
    else:
        change, cause = "MODIFY result LONGTEXT CHARACTER SET latin1", "Incorrect string value"
    project.execute_sql(f"ALTER TABLE tasks {change}")
    task, hook_errors = run_beside_other_tasks(project.queue, lambda _: "日本語")
    assert (task.status, task.attempts, len(hook_errors)) == ("failed", 2, 1)
    assert cause in task.error


def test_workers_continue_if_every_outcome_of_a_task_is_refused(project, caplog):
    condition = "OLD.name = 'subject' AND OLD.status = 'running' AND OLD.id = 1"
    refuse_writes(project, "tasks", "UPDATE", condition)
    queue = project.queue
    queue.handler("subject")(lambda payload: None)
    task_ids = [queue.add_task("subject") for _ in range(3)]
    assert queue.process_pending_tasks().completed == 2
    assert "Task 1 'subject' stays running" in caplog.text

    # Recovery finds a runner without a lease, and fails to requeue the task.
    project.write_module(lease=1)
    job_id = project.add_job()
    assert "Task 1 'subject' stays running" in project.run_process_command()
    assert project.get_states([*task_ids[1:], job_id]) == {("completed", 1)}


def return_in_transaction(payload):
    current_task().connection.exec_driver_sql("SELECT 1")
    return "x" * 200_000


def raise_long_error(payload):
    raise ValueError("'" * 60_000)


def write_many_items(payload):
    for number in range(200):
        current_task().log(f"{number} " + '"' * 1000)
        current_task().add_task("follow_up", {"text": f"{number} " + '"' * 1000})
    return "x" * 100_000


@pytest.mark.only("mariadb", reason="has max_allowed_packet")
def test_only_a_value_over_max_allowed_packet_fails_its_task(own_server):
    oversized_handlers = [
        lambda _: "x" * 200_000,
        lambda _: current_task().add_task("follow_up", {"text": "x" * 200_000}),
        return_in_transaction,
        raise_long_error,
    ]
    with own_server.create_temporary_database() as url:
        engine = create_raw_engine(url)
        with engine.begin() as connection:
            connection.exec_driver_sql("SET GLOBAL max_allowed_packet = 131072")
        engine.dispose()
        for index, handler in enumerate([*oversized_handlers, write_many_items]):
            with TaskQueue(url, app=f"app{index}") as queue:
                queue.install()
                task, hook_errors = run_beside_other_tasks(queue, handler)
            if handler is write_many_items:
                assert (task.status, task.attempts) == ("completed", 1)
            else:
                assert (task.status, task.attempts, len(hook_errors)) == ("failed", 2, 1)
                assert "max_allowed_packet" in task.error


@pytest.mark.only("postgresql", "mariadb", reason="have row locks")
@pytest.mark.parametrize(
    ("payload", "status"), [({}, "completed"), ({"error": "broken"}, "failed")], ids=str
)
def test_a_locked_row_delays_no_other_task(project, payload, status):
    locked_id = project.add_job({"max_retries": 0}, gate="locked", **payload)
    project.start_worker()
    project.wait_until_started(locked_id)
    with project.engine.begin() as connection:
        connection.exec_driver_sql(f"SELECT id FROM tasks WHERE id = {locked_id} FOR UPDATE")
        project.open_gate("locked")
        for _ in range(2):
            project.wait_for_status("completed", *project.add_jobs(3))
    project.wait_for_status(status, locked_id)
    assert project.get_started_ids().count(locked_id) == 1
    if status == "failed":
        project.wait_until(lambda: project.get_events("failure"), "the hook")
