"""The text formats of command options, URLs and files."""

import io
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from taskqueue import Handler, NewTask, Schedule, TaskQueue
from taskqueue._cli.schedule_file import read_schedules
from taskqueue._cli.value_types import parse_backoff, parse_size, parse_time, parse_time_or_age
from taskqueue._importing.importer import read_payloads
from taskqueue._importing.options import ImportOptions
from taskqueue._model.durations import format_duration, parse_duration
from taskqueue._runtime import get_runtime
from tests.fuzz import Parser
from tests.fuzz.parsers.fields import encode_text
from tests.fuzz.parsers.sample_queue import get_queue

NOW = datetime(2027, 3, 27, 12, tzinfo=UTC)
SCHEDULE_FILES = [
    '[[schedule]]\nname = "a"\ncron = "@daily"\npayload = { n = 1, a = [[1.5], { b = true }] }\n',
    '[defaults]\ntimezone = "Europe/Paris"\ntimeout = "10m"\nbackoff = [1, "2s"]\n\n'
    '[[schedule]]\nname = "a"\ncron = "0 3 * * *"\ntask = "b"\npriority = -1\nenabled = false\n',
    '[[schedule]]\nname = "a"\ncron = "@every 90s"\nstart_at = 2030-01-31T09:00:00Z\n'
    'expires_after = 60\nlock_key = "k"\ntype = "t"\nmax_retries = 0\ndescription = "d"\n',
    '[[schedule]]\nname = "a"\ncron = "@every 1w"\nstart_at = "9999-01-01T00:00+14:00"\n',
]


def check_duration(text: str) -> None:
    format_duration(parse_duration(text).total_seconds())


def check_cron(text: str) -> None:
    expression, _, zone = text.partition("|")
    runs = Schedule("fuzz", expression, timezone=zone or None).next_runs(NOW, 3)
    times = [NOW, *(run.astimezone(UTC) for run in runs)]
    assert times == sorted(set(times))


def check_schedule_file(text: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "schedules.toml")
        path.write_bytes(encode_text(text))
        for schedule in read_schedules(path):
            schedule.next_runs(NOW, 1)


def check_url(text: str) -> None:
    """Create an engine for the URL, which does not open a connection."""
    with TaskQueue(text) as queue:
        repr(queue)
        get_runtime(queue).store.database.get_engine()


def import_rows(text: str, handler: Handler[Any, Any] | None = None) -> None:
    builder = get_runtime(get_queue()).create_row_builder()
    stream = io.BytesIO(encode_text(text))
    for _, row in read_payloads(stream, "-", handler, ImportOptions(), warn=lambda message: None):
        builder.build_row(NewTask("fuzz", row))


def import_typed_rows(text: str) -> None:
    import_rows(text, get_runtime(get_queue()).registry.handlers["order"])


PARSERS = {
    "durations": Parser(
        check_duration, ["90", "1.5h", "1h30m", "10 min", "250ms", "2 weeks 1d", ".5"]
    ),
    "times": Parser(
        parse_time, ["2030-01-31T09:00Z", "0001-01-01 00:00:00.5+14:00", "2030-W05-4T09Z"]
    ),
    "ages": Parser(parse_time_or_age, ["2h", "0", "1w 2d", "2030-01-31T09:00Z"]),
    "backoffs": Parser(parse_backoff, ["10", "1s,1.5m,1h30m,"]),
    "sizes": Parser(parse_size, ["500M", "1.5 GB", "512MiB", "0"]),
    "cron": Parser(
        check_cron,
        [
            "*/15 0-6,22 * * FRI-MON",
            "30 2 L,15 jan-mar *|Europe/Berlin",
            "0 0 * 2 MON#5|America/Santiago",
            "5/10 2 29 2 5L|Australia/Lord_Howe",
            "@every 1h30m|Pacific/Apia",
            "@daily",
            "CRON_TZ=Asia/Tokyo 0 9 L-2 * *",
        ],
    ),
    "schedule-file": Parser(check_schedule_file, SCHEDULE_FILES),
    "urls": Parser(
        check_url,
        [
            "sqlite:///tasks.db",
            "sqlite+aiosqlite:///file:~/a%20b.db?uri=true&mode=rw",
            "postgres://user:p%40ss@127.0.0.1:5432/shop?sslmode=require&wakeups=off",
            "postgresql+asyncpg://user@/shop?host=127.0.0.1:1&host=127.0.0.1:2&ssl=true",
            "postgresql:///shop?host=/sockets&port=1&connect_timeout=3",
            "mysql://user:secret@[::1]:3306/shop?charset=utf8&connect_timeout=3",
            "mariadb+aiomysql://user@localhost/shop?read_timeout=1&ssl_check_hostname=false",
        ],
        test_input_count=300,
    ),
    "import-rows": Parser(
        import_rows,
        [
            'id,name,type\n1,"Ada, ""A""",email\n2,"two\nlines",sms\n',
            "\ufeffOrders;;\r\n\r\nid;price;\r\n01;1,5;\r\n",
            "a\tb\n1\t2\n",
            '{"id": 1, "deep": [[{"a": 1.5e3}]], "text": "\\u00e9"}\n\n{"type": "email"}\n',
            "a\tb\n1\t\\N\n2\tx\\ty\\\nz\n",
        ],
    ),
    "import-cells": Parser(
        import_typed_rows,
        [
            "Count;Price;Weight\n1.000;1,250;1e3\n7,00;(1 234,50 €);-2.5\n",
            "day,at\n01/02/2027,1 Feb 2027 9:30 PM GMT+1\n13/02/2027,2027-02-01 09:30:00+00\n",
            '{"Price": 19.90, "day": "31.01.2027", "at": "2027-02-01T09:30Z"}\n',
        ],
    ),
}
