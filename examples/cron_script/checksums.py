"""Enqueues one task per file. A cron job runs the tasks, which write the checksums.

python checksums.py FILE...          # adds a task for each file
taskqueue process -m checksums.py    # runs them; `crontab` has this line for cron
"""

import hashlib
import os
import sys
from pathlib import Path

from taskqueue import Fail, TaskQueue

# Cron uses a different working directory, so all paths are absolute.
BASE_DIRECTORY = Path(__file__).resolve().parent
queue = TaskQueue(os.environ.get("DATABASE_URL", f"sqlite:///{BASE_DIRECTORY}/tasks.db"))


@queue.handler(timeout=600)
def checksum(payload):
    path = Path(payload["path"])
    if not path.is_file():
        raise Fail(f"{path} does not exist or is not a file.")  # Fail the task without retrying.
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    Path(f"{path}.sha256").write_text(f"{digest}  {path.name}\n")


if __name__ == "__main__":
    queue.install()
    paths = [os.path.abspath(name) for name in sys.argv[1:]]
    added_count = queue.add_tasks(checksum.task({"path": path}, unique_key=path) for path in paths)
    print(f"Tasks added: {added_count}")
