"""Reads the peak resident set size of a process on Linux."""

import re
from pathlib import Path


def get_peak_megabytes(pid: int | str = "self") -> float:
    # getrusage is unsuitable: its maximum includes the peak of the parent process.
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
