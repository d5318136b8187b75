"""Adapters, which run in a target's own process. Each adapter module defines:

    install()               create the schema
    add_each(payloads)      one call and one commit for each payload
    add_batches(batches)    one call for each list of payloads
    run_worker()            the long-running worker
    run_once()              the one-shot run, if the target has one

Each handler first calls `record_run(payload["n"])`. The "write" handler then inserts that number
into the table `written`. The cold-start measure includes this module, so keep its imports minimal.
"""

import os

from scripts.benchmarks.run_counter import RunCounter

URL = os.environ["BENCH_URL"]
HANDLER_NAME = os.environ["BENCH_HANDLER"]
HANDLER_SLEEP_SECONDS = float(os.environ["BENCH_SLEEP_SECONDS"])
WRITE_SQL = "INSERT INTO written (n) VALUES (:n)"

run_counter = RunCounter(os.environ["BENCH_RUN_COUNTER"])
record_run = run_counter.record_run

Payload = dict[str, object]

_PADDING = "x" * 78


def build_payload(number: int) -> Payload:
    """Return a payload of about 100 bytes of JSON."""
    return {"n": number, "text": _PADDING}
