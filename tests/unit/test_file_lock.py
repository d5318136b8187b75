import gc
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from taskqueue import InvalidSetting, LockGuard, LockHeld


@pytest.fixture
def lock_path(tmp_path):
    return tmp_path / "new" / "directory" / "run.lock"


@pytest.fixture
def start_process(lock_path):
    """Starts a process that defines `guard`, runs `code`, and exits when its stdin is closed."""
    with ExitStack() as stack:

        def start_process(code):
            setup = "import os, sys, taskqueue; guard = taskqueue.LockGuard(sys.argv[1])"
            command = [sys.executable, "-uc", f"{setup}\n{code}\nsys.stdin.read()", lock_path]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            return stack.enter_context(subprocess.Popen(command, text=True, bufsize=1, **pipes))

        yield start_process


def is_unlocked(lock_path):
    guard = LockGuard(lock_path)
    acquired = guard.acquire()
    guard.release()
    return acquired


def test_acquire_creates_directory_writes_pid_and_excludes_other_guards(lock_path):
    with LockGuard(lock_path) as guard:
        assert guard.acquire() is True
        assert not is_unlocked(lock_path)
        with pytest.raises(LockHeld, match=lock_path.name), LockGuard(str(lock_path)):
            pytest.fail("The body ran without the lock.")
        assert lock_path.read_text() == str(os.getpid())
    guard.release()
    assert is_unlocked(lock_path)


def test_exception_in_with_block_releases_lock(lock_path):
    with pytest.raises(ZeroDivisionError), LockGuard(lock_path):
        raise ZeroDivisionError
    assert is_unlocked(lock_path)


def test_garbage_collection_of_guard_keeps_lock(lock_path):
    assert LockGuard(lock_path).acquire()
    gc.collect()
    assert not is_unlocked(lock_path)


def test_one_of_three_processes_acquires_and_sigkill_releases(lock_path, start_process):
    contenders = [start_process("print(); input(); print(guard.acquire())") for _ in range(3)]
    for contender in contenders:
        contender.stdout.readline()
    for contender in contenders:
        contender.stdin.write("go\n")
    (winner,) = [contender for contender in contenders if contender.stdout.readline() == "True\n"]
    assert lock_path.read_text() == str(winner.pid)
    assert not is_unlocked(lock_path)

    winner.kill()
    winner.wait()
    assert is_unlocked(lock_path)


def test_forked_children_neither_release_nor_hold_lock(lock_path, start_process):
    holder = start_process(
        "guard.acquire()\n"
        "if not os.fork(): guard.release(); sys.exit()\n"
        "os.wait()\n"
        "if not os.fork(): print(guard.acquire())"
    )
    assert holder.stdout.readline() == "False\n"
    assert lock_path.read_text() == str(holder.pid)
    assert not is_unlocked(lock_path)

    holder.kill()
    holder.wait()
    assert is_unlocked(lock_path)


def test_invalid_lock_path_is_rejected_and_not_modified(tmp_path):
    script = tmp_path / "tasks.py"
    script.write_text("print('user data')")
    for invalid_path in (tmp_path, script, script / "run.lock"):
        with pytest.raises(InvalidSetting, match="lock file"):
            LockGuard(invalid_path).acquire()
    assert script.read_text() == "print('user data')"
