"""Workers with monkey patches, leftover threads, unusable streams, no shell, or a held lock."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from taskqueue import LockGuard

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX pipes and signals")

GEVENT_PATCH = "from gevent import monkey; monkey.patch_all()"
EVENTLET_PATCH = "import eventlet; eventlet.monkey_patch()"
NATIVE_THREADS_PATCH = "from gevent import monkey; monkey.patch_all(thread=False)"
ENDLESS_THREAD = """
    import atexit, threading

    threading.Thread(target=time.sleep, args=[MAX_WAIT_SECONDS]).start()
    atexit.register(record_event, "atexit")
    unflushed_file = open(HERE / "unflushed", "a")
    unflushed_file.write("x")
    print("imported")
"""


@pytest.fixture
def project(sqlite_project):
    return sqlite_project


@pytest.mark.parametrize(
    ("command", "patch", "library"),
    [
        ("work", GEVENT_PATCH, "gevent"),
        ("process", NATIVE_THREADS_PATCH, "gevent"),
        ("process", EVENTLET_PATCH, "eventlet"),
        ("work", f"queue.on_worker_start(lambda: exec({GEVENT_PATCH!r}))", "gevent"),
    ],
)
def test_supervised_worker_refuses_monkey_patches(project, command, patch, library):
    project.write_module(patch)
    task_id = project.add_job()
    assert f"{library} has monkey-patched" in project.start_command(command).wait(exit_code=1)
    assert project.get_state(task_id) == ("pending", 0)


def start_library_worker(project, patch):
    script = f"{patch}; import tasks; tasks.queue.process_pending_tasks(concurrency=3)"
    return project.start_process([sys.executable, "-c", script])


@pytest.mark.parametrize("patch", [GEVENT_PATCH, EVENTLET_PATCH])
def test_in_process_worker_runs_with_monkey_patches(project, patch):
    task_ids = [*project.add_jobs(3, write=True, seconds=0.1), project.queue.add_task("async_job")]
    start_library_worker(project, patch).wait()
    assert project.get_states(task_ids) == {("completed", 1)}


def test_in_process_worker_refuses_green_queues_with_native_threads(project):
    project.add_job()
    output = start_library_worker(project, NATIVE_THREADS_PATCH).wait(exit_code=1)
    assert "gevent has monkey-patched queue" in output


def test_process_exits_cleanly_despite_a_non_daemon_thread(project):
    project.write_module(ENDLESS_THREAD)
    task_id = project.add_job()
    assert project.run_process_command("--lock", "lock", "--grace", 100) == "imported\n" * 2
    assert project.get_state(task_id) == ("completed", 1)
    assert len(project.get_events("atexit")) == 2
    assert (project.directory / "unflushed").read_text() == "xx"
    with LockGuard(project.directory / "lock"):
        pass


@pytest.mark.parametrize(
    ("last_line", "expected"), [("", "99"), ("    raise OSError('no config')", "no config")]
)
def test_failing_command_exits_despite_a_non_daemon_thread(project, last_line, expected):
    project.write_module(ENDLESS_THREAD + last_line)
    output = project.start_command("show", 99).wait(exit_code=1)
    assert "imported" in output and expected in output
    assert project.get_events("atexit")


def test_thread_that_a_handler_started_may_finish(project):
    project.write_module("""
        import threading

        @queue.handler
        def start_timer(payload):
            threading.Timer(2, record_event, ["timer"]).start()
    """)
    project.queue.add_task("start_timer")
    project.run_process_command("--grace", 60)
    assert project.get_events("timer")


def test_port_that_the_supervisor_took_points_to_on_worker_start(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
    project.write_module(f"import socket; server = socket.create_server({address})")
    project.add_job()
    assert "@queue.on_worker_start" in project.run_process_command(code=1)


@pytest.fixture
def full_pipe():
    """The reading and writing descriptors of a pipe that accepts no more data."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"x" * 4096)
    os.set_blocking(writer, True)
    yield reader, writer
    os.close(reader)
    os.close(writer)


def test_full_pipe_blocks_only_the_handler_that_writes_to_it(project, full_pipe):
    _, writer = full_pipe
    project.write_module("""
        @queue.handler(timeout=0.2, max_retries=0)
        def print_line(payload):
            print("line")
    """)
    crashing_id = project.add_job({"max_retries": 0}, crash=True)
    printing_id = project.queue.add_task("print_line")
    worker = project.start_worker("-v", "--grace", 1, stdout=writer, stderr=writer)
    project.wait_for_status("failed", crashing_id, printing_id)
    project.wait_for_status("completed", project.add_job())
    worker.stop()


def test_output_is_kept_until_the_reader_resumes(project, full_pipe):
    reader, writer = full_pipe
    task_id = project.add_job()
    project.start_worker("-v", stderr=writer)
    project.wait_for_status("completed", task_id, project.add_job())
    output = b""
    while b"Task 2 " not in output:
        output += os.read(reader, 1 << 16)
    assert b"Task 1 " in output


PRINTING_HANDLER = """
    import sys

    print("imported")

    @queue.handler(max_retries=0)
    def print_lines(payload):
        print("output")
        print("error", file=sys.stderr)
        subprocess.run(payload["command"], shell=True, check=True)
"""


def test_process_runs_with_closed_standard_streams(project):
    project.write_module(PRINTING_HANDLER)
    task_id = project.queue.add_task("print_lines", {"command": "cat && echo a && echo b >&2"})
    project.run_process_command("-v", prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    assert project.get_state(task_id) == ("completed", 1)


def test_process_runs_after_its_reader_has_exited(project):
    project.write_module(PRINTING_HANDLER)
    task_id = project.queue.add_task("print_lines", {"command": "true"})
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        project.run_process_command("-v", stdout=pipe, stderr=subprocess.STDOUT)
    assert project.get_state(task_id) == ("completed", 1)


def test_child_dies_with_its_supervisor_without_a_shell(project):
    project.write_module("""
        import sys

        def hide_shell(event, arguments):
            if event == "subprocess.Popen" and arguments[0] == "/bin/sh":
                raise FileNotFoundError(arguments[0])

        sys.addaudithook(hide_shell)
    """)
    task_id = project.add_job(gate="gate", wait_mode="c_call")  # Only the watchdog can end it.
    worker = project.start_worker()
    child_pid = project.wait_until_started(task_id)
    supervisor = worker.get_process_tree()[0]
    assert {child.exe() for child in supervisor.children()} == {supervisor.exe()}
    worker.process.kill()
    project.wait_for_exit(child_pid)


def test_process_reports_only_a_lock_that_is_held_far_beyond_max_time(project):
    with LockGuard(project.directory / "lock") as guard:
        assert project.run_process_command("--lock", guard.path) == ""
        os.utime(guard.path, (time.time() - 7200,) * 2)
        output = project.run_process_command("--lock", guard.path, stdout=subprocess.DEVNULL)
    assert f"Process {os.getpid()} has held the lock {guard.path} for 2" in output


def test_stop_signal_that_the_module_discards_still_stops_the_worker(project):
    project.write_module("""
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException:
            pass
    """)
    project.start_worker().wait()


def test_stop_signal_that_the_parent_blocked_stops_the_worker(project):
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        worker = project.start_worker()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    project.wait_for_status("completed", project.add_job())
    worker.stop(signal.SIGINT)


def test_interrupt_in_a_finalizer_stops_process_pending_tasks(project):
    project.write_module("""
        class Finalizer:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)

        @queue.handler
        def run_finalizer(payload):
            Finalizer()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            queue.process_pending_tasks()
        except KeyboardInterrupt:
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            record_event("interrupt")
    """)
    task_ids = [project.queue.add_task("run_finalizer"), project.add_job()]
    project.start_process([sys.executable, project.module]).wait()
    assert project.get_events("interrupt")
    assert [*map(project.get_state, task_ids)] == [("completed", 1), ("pending", 0)]


def test_module_may_wrap_the_buffer_of_standard_output(project):
    project.write_module("""
        import io, sys

        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8")
        print("imported")
    """)
    worker = project.start_command("process", stdout=subprocess.PIPE)
    assert worker.process.communicate()[0] == b"imported\n"
    worker.wait()
