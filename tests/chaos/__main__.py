"""Inject faults into a queue under load, then check its invariants. Exits 1 on a violation."""

import argparse
import json
import pickle
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos import report
from tests.chaos.config import ChaosConfig
from tests.chaos.record import Record
from tests.chaos.run import run_chaos
from tests.support.servers import SERVER_CLASSES, ServerNotInstalled, start_server

ENGINES = [name for name, server_class in SERVER_CLASSES.items() if server_class.family != "other"]
OPTIONS = {
    "faults": (int, "number of faults to inject"),
    "tasks": (int, "number of tasks that the queue must accept"),
    "seed": (int, "random seed for the tasks and the faults"),
    "lease": (float, "lease duration in seconds"),
    "interval": (float, "mean seconds between faults"),
    "tolerance": (float, "seconds added to each guaranteed time limit, to allow for machine load"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, default="sqlite", help="(default: sqlite)")
    for name, (value_type, help_text) in OPTIONS.items():
        default = getattr(ChaosConfig, name)
        parser.add_argument(
            f"--{name}", type=value_type, default=default, help=f"{help_text} (default: {default})"
        )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report to FILE")
    parser.add_argument(
        "--record", type=Path, metavar="FILE", help="check the record of a failed run again"
    )
    options = parser.parse_args()
    if options.record and not options.record.is_file():
        parser.error(f"--record: the file {options.record} does not exist")
    for name in OPTIONS.keys() - {"seed"}:
        if not 0 < getattr(options, name) < 1e9:
            parser.error(f"--{name} must be greater than 0 and less than 1e9")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: the directory {options.json.parent} does not exist")
    return options


def report_violations(record: Record, json_path: Path | None) -> bool:
    """Print the report. Return whether it has a violation."""
    summary = report.summarize_run(record)
    print(report.format_summary(summary))
    if json_path:
        json_path.write_text(json.dumps(summary, indent=1))
    return bool(summary["violations"])


def main() -> int:
    options = parse_arguments()
    if options.record:
        return int(report_violations(pickle.loads(options.record.read_bytes()), options.json))
    # Handle SIGTERM like Ctrl-C, so that the context managers stop the server and the workers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config = ChaosConfig(**{name: getattr(options, name) for name in OPTIONS})
    with start_server(options.engine) as server:
        log_directory = Path(tempfile.mkdtemp(prefix="chaos-"))
        print(f"Worker logs and record: {log_directory} (kept on failure)", file=sys.stderr)
        record = run_chaos(server, config, log_directory)
    # Written first, so that it also survives an exception in a check.
    (log_directory / "record.pickle").write_bytes(pickle.dumps(record))
    if report_violations(record, options.json):
        return 1
    shutil.rmtree(log_directory)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ServerNotInstalled as error:
        sys.exit(f"chaos: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
