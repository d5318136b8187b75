"""Runs one task in a series of worker processes, each of which is killed at the next kill point.

The workers are forked, since starting an interpreter for each would take most of the time.
"""

import importlib
import json
import os
import signal
import sys
import traceback

import sqlalchemy as sa

from taskqueue import TaskQueue, current_task
from taskqueue._runtime import get_runtime
from taskqueue._store import leases
from taskqueue._store.workflows import steps

# Otherwise each worker would import these lazily.
PRELOADED_MODULES = (
    "sqlalchemy.orm",
    "multiprocessing",
    "urllib.request",
    "taskqueue._store.workflows.subtasks",
    "taskqueue._worker.bootstrap",
    "taskqueue._worker.runner.claim_loop",
    "taskqueue._workflows.step_calls",
)


def recover_all_runners(queue):
    """Do what recovery does after every lease has expired and its grace period has passed."""
    store = get_runtime(queue).store

    def recover_runners(executor):
        for lease in leases.get_leases(executor, store):
            leases.finalize_claimed_tasks(
                executor, store, lease.runner_id, lambda task: task.build_crash_outcome("Lost.")
            )
            leases.end_lease(executor, store, lease.runner_id)

    store.write(recover_runners)


def run_worker(url, is_async, kill_point):
    def pass_kill_point(point):
        if point == kill_point:
            os.kill(os.getpid(), signal.SIGKILL)

    def insert_and_pass_kill_point(executor, store, checkpoints):
        insert_checkpoints(executor, store, checkpoints)
        pass_kill_point(f"uncommitted {checkpoints[0][1].name}")

    def write_entry(entry):
        task = current_task()
        task.connection.execute(sa.text("INSERT INTO ledger VALUES (:entry)"), {"entry": entry})
        task.add_task("follow_up")
        print(json.dumps({"call": entry}), flush=True)
        pass_kill_point(f"inside {entry}")
        return entry * 10

    def run_blocking(payload):
        pass_kill_point("before 1")
        results = []
        for entry in (1, 2):
            results.append(current_task().run_step(str(entry), write_entry, entry))
            pass_kill_point(f"after {entry}")
        return results

    async def run_async(payload):
        pass_kill_point("before 1")
        results = []
        for entry in (1, 2):
            results.append(await current_task().run_step_async(str(entry), write_entry, entry))
            pass_kill_point(f"after {entry}")
        return results

    insert_checkpoints, steps.insert_checkpoints = (
        steps.insert_checkpoints,
        insert_and_pass_kill_point,
    )
    with TaskQueue(url, backoff=0, max_retries=20) as queue:
        queue.handler("job")(run_async if is_async else run_blocking)
        recover_all_runners(queue)
        queue.process_pending_tasks(limit=None)


def main():
    url, handler_kind, *kill_points = sys.argv[1:]
    sa.create_engine(url).dispose()  # Imports the driver, and opens no connection.
    for module_name in PRELOADED_MODULES:
        importlib.import_module(module_name)
    for kill_point in [*kill_points, None]:
        if not (pid := os.fork()):
            try:
                run_worker(url, handler_kind == "async", kill_point)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(
            json.dumps({"exit_code": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}), flush=True
        )


if __name__ == "__main__":
    main()
