"""Run benchmark suites, and print their measurements as Markdown tables."""

import argparse
import json
import shlex
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from scripts.benchmarks import machine, report, suites
from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.process import BenchmarkError
from tests.support.servers import ServerNotInstalled, start_server

DATABASES = tuple(report.DATABASE_TITLES)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"{', '.join(suites.list_suite_names())} (default: peers)",
    )
    add_argument("--database", action="append", choices=DATABASES, help="repeatable (default: all)")
    add_argument("--runs", type=int, default=3, metavar="N", help="runs per median (default: 3)")
    add_argument("--only", action="append", metavar="MEASURE", help="repeatable (default: all)")
    add_argument(
        "--case",
        action="append",
        default=[],
        metavar="TEXT",
        help='interfaces: only the cases that contain TEXT, such as "batch" or "2 ms"; repeatable',
    )
    add_argument(
        "--sample",
        type=int,
        metavar="N",
        help="interfaces: only N cases for each measure and database (default: all)",
    )
    add_argument("--no-peers", action="store_true", help="skip the other queue libraries")
    add_argument(
        "--scale", type=float, default=1, help="factor applied to every workload size (default: 1)"
    )
    add_argument("--json", type=Path, metavar="FILE", help="also write every sample to this file")
    options = parser.parse_args()
    if (
        options.runs < 1
        or options.scale <= 0
        or (options.sample is not None and options.sample < 1)
    ):
        parser.error("--runs, --sample and --scale must be greater than 0")
    try:
        options.measures = suites.find_measures(options.suites or ["peers"], options.only)
    except LookupError as error:
        parser.error(str(error))
    return options


def run_measures(options: argparse.Namespace, contexts: list[BenchmarkContext]) -> None:
    environment = machine.describe_environment(contexts)
    print(report.format_preamble(environment), flush=True)
    command = shlex.join(["scripts/bench", *sys.argv[1:]])
    records, missed_rows = [], []
    for name, measure in options.measures.items():
        rows = [
            (context.database_name, measurement)
            for context in contexts
            for measurement in measure(context)
        ]
        if rows:
            print(report.format_table(name, measure.__doc__.splitlines()[0], rows), flush=True)
        records += [report.build_record(name, *row) for row in rows]
        missed_rows += [
            (database, replace(measurement, label=f"{name}: {measurement.label}"))
            for database, measurement in rows
            if measurement.is_goal_met is False
        ]
        # Write after each measure, so that a later failure does not lose the earlier results.
        if options.json:
            options.json.write_text(
                json.dumps(
                    {"command": command, "setting": environment, "figures": records}, indent=1
                )
            )
    if missed_rows:
        print(report.format_table("Missed goals", "From all the tables above.", missed_rows))


def main() -> None:
    options = parse_arguments()
    # Handle SIGTERM like Ctrl-C, so that the context managers stop the servers and workers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as servers:
        contexts = [
            BenchmarkContext(
                database_name=name,
                server=servers.enter_context(start_server(name, durable=True)),
                runs=options.runs,
                scale=options.scale,
                with_peers=not options.no_peers,
                case_filters=options.case,
                sample_size=options.sample,
            )
            for name in dict.fromkeys(options.database or DATABASES)
        ]
        run_measures(options, contexts)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, ServerNotInstalled) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
