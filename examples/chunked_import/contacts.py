"""Import a CSV file with one subtask per chunk, and report once all chunks have finished.

python contacts.py contacts.csv
taskqueue process -m contacts.py
"""

import csv
import os
import sys
from itertools import batched
from pathlib import Path

import sqlalchemy as sa

from taskqueue import Fail, TaskQueue, current_task

ROWS_PER_CHUNK = 2  # Small, so that the sample file has several chunks.
BASE_DIRECTORY = Path(__file__).resolve().parent
engine = sa.create_engine(os.environ.get("DATABASE_URL", f"sqlite:///{BASE_DIRECTORY}/tasks.db"))
queue = TaskQueue(engine)
contacts = sa.Table(
    "contacts",
    sa.MetaData(),
    sa.Column("name", sa.String(100), nullable=False),
    sa.Column("email", sa.String(200), nullable=False),
)


@queue.task
def import_file(path: str) -> int:
    # Only the first run consumes the generator, so the file is read once.
    chunks = current_task().run_subtasks("chunks", generate_chunk_tasks(path))
    row_count = sum(chunk.result for chunk in chunks if chunk.status == "completed")
    print(f"Imported {row_count} contacts")
    for chunk in chunks:
        if chunk.status != "completed":
            print(f"Task {chunk.id} is {chunk.status}: {chunk.error}")
    return row_count


@queue.task
def import_chunk(rows: list[dict[str, str]]) -> int:
    for row in rows:
        if "@" not in row["email"]:
            raise Fail(f"email={row['email']!r} has no '@'.")
    # The rows commit with this task's completion, so a retry never duplicates them.
    current_task().connection.execute(contacts.insert(), rows)
    return len(rows)


def generate_chunk_tasks(path):
    with open(path, newline="", encoding="utf-8") as file:
        for rows in batched(csv.DictReader(file), ROWS_PER_CHUNK, strict=False):
            yield import_chunk.task(list(rows))


def main():
    if len(sys.argv) != 2:
        sys.exit("usage: contacts.py FILE")
    queue.install()
    contacts.create(engine, checkfirst=True)
    import_file.enqueue(str(Path(sys.argv[1]).resolve()))


if __name__ == "__main__":
    main()
