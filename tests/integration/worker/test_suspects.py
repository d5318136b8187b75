"""Tasks that were running in a crashed process run again, and stall no other task."""

import os
import signal
import time
from datetime import timedelta

import pytest


def mark_interrupted(project, interruption_count, *task_ids):
    ids = ", ".join(map(str, task_ids))
    project.execute_sql(f"UPDATE tasks SET interrupted = {interruption_count} WHERE id IN ({ids})")


def test_suspect_runs_in_another_process_while_free_slots_stay_in_use(project):
    long_id = project.add_job(gate="go")
    worker = project.start_worker("--concurrency", 4)
    pid = project.wait_until_started(long_id)
    project.queue.admin.pause_type("default")
    suspect_id = project.add_job(gate="go")
    mark_interrupted(project, 1, suspect_id)
    project.queue.admin.resume_type("default")
    assert project.wait_until_started(suspect_id) != pid
    project.wait_for_status("completed", *project.add_jobs(20))
    project.open_gate("go")
    project.wait_for_status("completed", long_id, suspect_id)
    assert worker.stop() == ""


@pytest.mark.parametrize("entry_point", ["process", "library"])
def test_suspects_of_one_crash_run_concurrently(sqlite_project, entry_point):
    project = sqlite_project
    ids = project.add_jobs(12, gate="go")
    mark_interrupted(project, 1, *ids)
    worker = project.start_entry_point(entry_point, concurrency=12)
    project.wait_until(lambda: sorted(project.get_started_ids()) == ids, "all to run at once")
    project.open_gate("go")
    worker.wait()
    assert project.get_states(ids) == {("completed", 1)}


def test_only_the_crashing_task_of_a_large_group_uses_attempts(sqlite_project):
    project = sqlite_project
    innocent_ids = project.add_jobs(9, {"max_retries": 1}, seconds=0.5)
    crashing_id = project.add_job({"max_retries": 1}, seconds=0.1, crash=True)
    project.start_entry_point("process", concurrency=10).wait()
    assert project.get_states(innocent_ids) == {("completed", 1)}
    assert project.get_state(crashing_id) == ("failed", 2)


@pytest.mark.parametrize("entry_point", ["process", "library"])
def test_task_that_crashed_twice_is_counted_before_it_starts(sqlite_project, entry_point):
    project = sqlite_project
    suspect_id, other_id = project.add_job(gate="go"), project.add_job()
    mark_interrupted(project, 2, suspect_id)
    worker = project.start_entry_point(entry_point, concurrency=2)
    project.wait_until_started(suspect_id)
    project.wait_for_status("completed", other_id)
    assert project.get_state(suspect_id) == ("running", 1)
    project.open_gate("go")
    worker.wait()
    assert project.get_state(suspect_id) == ("completed", 1)


def test_suspects_count_against_the_limit(sqlite_project):
    ids = sqlite_project.add_jobs(6)
    mark_interrupted(sqlite_project, 1, *ids[:2])
    sqlite_project.run_process_command("--concurrency", 2, "--limit", 3)
    assert sorted(sqlite_project.get_started_ids()) == ids[:3]


def test_crash_just_after_the_handler_returns_does_not_repeat_for_ever(sqlite_project):
    sqlite_project.write_module("""
        class CrashOnRelease(dict):
            def __del__(self):
                os.kill(os.getpid(), signal.SIGKILL)

        @queue.handler(max_retries=1)
        def return_native_object(payload):
            record_event("start", id=current_task().id)
            return CrashOnRelease(ok=True)
    """)
    task_id, next_id = (
        sqlite_project.queue.add_task("return_native_object"),
        sqlite_project.add_job(),
    )
    sqlite_project.run_process_command()
    assert sqlite_project.get_started_ids() == [task_id, task_id, next_id]
    assert sqlite_project.get_states([task_id, next_id]) == {("completed", 1)}


def test_last_attempt_that_crashes_after_expires_at_fails_with_true_times(project):
    worker = project.start_worker()
    project.wait_for_status("completed", project.add_job())
    options = {"max_retries": 0, "expires_at": timedelta(seconds=2)}
    pid = project.wait_until_started(task_id := project.add_job(options, gate="never"))
    time.sleep(2)
    os.kill(pid, signal.SIGKILL)
    project.wait_until(lambda: project.get_events("failure", id=task_id), "the hook")
    worker.stop()
    task = project.queue.get_task(task_id)
    assert task.status == "failed"
    assert task.finished_at - task.started_at >= timedelta(seconds=2)


def test_memory_error_replaces_the_process_and_costs_its_victim_nothing(sqlite_project):
    sqlite_project.write_module("""
        leaked = []
        queue.handler("leak")(lambda payload: leaked.append(1))

        @queue.handler(backoff=600)
        def allocate(payload):
            if leaked:
                raise MemoryError
    """)
    ids = [sqlite_project.queue.add_task(name) for name in ("leak", "allocate")]
    sqlite_project.run_process_command()
    assert sqlite_project.get_states(ids) == {("completed", 1)}


def test_stray_exception_in_the_runner_replaces_the_process(sqlite_project):
    sqlite_project.write_module("""
        @queue.handler
        def set_alarm(payload):
            signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
    """)
    sqlite_project.queue.add_task("set_alarm")
    worker = sqlite_project.start_worker()
    sqlite_project.wait_until(lambda: "unhandled exception" in worker.output, "the child to fail")
    sqlite_project.wait_for_status("completed", sqlite_project.add_job())
    worker.stop()


def test_suspects_start_although_the_module_loads_for_longer_than_a_lease(sqlite_project):
    sqlite_project.write_module(
        """
        if len((HERE / "events").read_text().splitlines()) > 2:
            time.sleep(3)
        """,
        lease=1,
    )
    ids = sqlite_project.add_jobs(2)
    mark_interrupted(sqlite_project, 1, *ids)
    sqlite_project.run_process_command("--concurrency", 2)
    assert sqlite_project.get_states(ids) == {("completed", 1)}
