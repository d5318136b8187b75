"""What an import loads and retains."""

import io
import subprocess
import sys
import tracemalloc
from collections import Counter
from datetime import date

from taskqueue._importing.importer import read_payloads
from taskqueue._importing.options import ImportOptions


def test_lookahead_to_the_last_row_uses_constant_memory(importer):
    @importer.queue.handler
    def send(payload: dict[str, date]): ...

    def measure_peak_bytes(row_count):
        stream = io.BytesIO(b"day\n" + b"01/02/2027\n" * row_count + b"13/02/2027\n")
        tracemalloc.start()
        try:
            payloads = read_payloads(stream, "-", send, ImportOptions(), warn=print)
            counts = Counter(payload["day"] for _, payload in payloads)
            assert counts == {"2027-02-01": row_count, "2027-02-13": 1}
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(36_000) < 1.3 * measure_peak_bytes(18_000)


def test_clean_file_loads_no_parsing_library():
    script = """
import dataclasses, datetime, io, sys
from taskqueue import TaskQueue
from taskqueue._importing.importer import read_payloads
from taskqueue._importing.options import ImportOptions

Row = dataclasses.make_dataclass("Row", [("price", float), ("at", datetime.datetime)])

@TaskQueue("sqlite://").handler
def send(payload: Row): ...

stream = io.BytesIO(b"price,at\\n2.50,2027-02-01T09:30Z\\n")
assert len(list(read_payloads(stream, "-", send, ImportOptions(), print))) == 1
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"babel", "dateutil", "click"}
