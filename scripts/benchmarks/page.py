"""Rewrite the generated parts of docs/performance.md, and its chart, from `--json` files.

For each measure and database, the last file that has it is used. A part with no figures is kept.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from scripts.benchmarks.chart import render_chart
from scripts.benchmarks.process import ROOT
from scripts.benchmarks.report import DATABASE_TITLES, format_quantity

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/speed.svg"

# A row's title, then its measure and the label of taskqueue's figure.
Rows = Mapping[str, tuple[str, str]]

PLAIN_ROWS = {
    "Drain": ("peers: drain", "taskqueue"),
    "Bulk enqueue": ("peers: bulk", "taskqueue"),
    "Single enqueue": ("peers: enqueue", "taskqueue"),
    "Latency": ("peers: latency", "taskqueue"),
    "Cold run": ("peers: cold", "taskqueue"),
}
WRITE_ROWS = {
    "A transaction for each task": ("peers: write", "taskqueue"),
    "A batch handler": ("peers: write", "batch handler"),
    "Async on asyncpg, 20 slots": ("peers: write", "async, 20 slots"),
    "Async on asyncpg, 400 slots": ("peers: write", "async, 400 slots"),
}
WORKFLOW_ROWS = {
    "A concurrency limit of 10": ("limits: concurrency", "taskqueue"),
    "Three durable steps": ("workflows: steps", "taskqueue"),
    "Three durable steps, 10 slots": ("workflows: steps", "taskqueue, 10 slots"),
    "A chain of dependencies": ("workflows: chain", "taskqueue"),
    "A fan-in": ("workflows: fan_in", "taskqueue"),
}
OPTION_ROWS = {
    "One `lock_key` for all": ("limits: lock_key", "lock_key, one for all against plain"),
    "10 fairness keys": ("limits: fairness", "fairness_key, 10 keys against plain"),
    "10,000 fairness keys": ("limits: fairness", "fairness_key, 10,000 keys against plain"),
    "The Django backend": ("django: drain", "Django backend against taskqueue"),
    "32 workers": ("worker_scaling: many_workers", "workers=32 against workers=1"),
    "Share of a rate limit of 1,000, with three workers": ("limits: rate", "share of the limit"),
}
TABLES = {
    "plain": PLAIN_ROWS,
    "write": WRITE_ROWS,
    "workflows": WORKFLOW_ROWS,
    "options": OPTION_ROWS,
}


@dataclass(frozen=True)
class Result:
    """The figures of one measure on one database, by label."""

    command: str
    records: dict[str, dict]

    def format_figure(self, label: str) -> str:
        record = self.records[label]
        return format_quantity(record["median"], record["unit"]).removesuffix("/s")

    def get_speedups(self, label: str) -> dict[str, str]:
        """Return the label of each ratio of `label`, by the name of the other target."""
        prefix = f"{label} against "
        return {key.removeprefix(prefix): key for key in self.records if key.startswith(prefix)}


# By measure and database.
Results = Mapping[tuple[str, str], Result]


def collect_results(reports: Iterable[dict]) -> Results:
    results = {}
    for report in reports:
        command = re.sub(r" --json[ =]\S+", "", report["command"])
        report_results: dict[tuple[str, str], Result] = {}
        for record in report["figures"]:
            key = record["measure"], record["database"]
            report_results.setdefault(key, Result(command, {})).records[record["label"]] = record
        results |= report_results
    return results


def render_table(rows: Rows, results: Results) -> list[str]:
    """Return the table and the commands that measured it, or no lines if it has no figures."""
    measures = {measure for measure, _ in rows.values()}
    commands = {result.command: None for (name, _), result in results.items() if name in measures}
    if not commands:
        return []
    lines = ["```sh", *commands, "```", ""]
    lines += [_format_row("", DATABASE_TITLES.values()), "|---|---|---|---|"]
    for title, (measure, label) in rows.items():
        cells = [_format_cell(results.get((measure, name)), label) for name in DATABASE_TITLES]
        if any(cells):
            lines.append(_format_row(title, (cell or "\N{EN DASH}" for cell in cells)))
        else:
            print(f"page: no figures for the row {title!r}", file=sys.stderr)
    return lines


def render_faster_peers(results: Results) -> Iterator[str]:
    for title, (measure, label) in (PLAIN_ROWS | WRITE_ROWS | WORKFLOW_ROWS).items():
        for database, database_title in DATABASE_TITLES.items():
            if result := results.get((measure, database)):
                for name, key in result.get_speedups(label).items():
                    if name != "bare statements" and result.records[key]["median"] < 1:
                        yield f"- {title}: {name}, on {database_title}"


def render_setting(reports: Iterable[dict]) -> list[str]:
    # A report of fewer databases or without peers has shorter values.
    setting: dict[str, str] = {}
    for report in reports:
        for name, value in report["setting"].items():
            setting[name] = max(value, setting.get(name, ""), key=len)
    return [f"- {name}: {value}" for name, value in setting.items() if name != "Method"]


def _format_cell(result: Result | None, label: str) -> str:
    if result is None or label not in result.records:
        return ""
    speedups = (
        f"{result.format_figure(key)} {name}" for name, key in result.get_speedups(label).items()
    )
    return "<br>".join([f"**{result.format_figure(label)}**", *speedups])


def _format_row(title: str, cells: Iterable[str]) -> str:
    return f"| {' | '.join([title, *cells])} |"


def _replace_part(page: str, name: str, lines: list[str]) -> str:
    start_marker, end_marker = f"<!-- generated: {name} -->\n", "<!-- end -->"
    start = page.index(start_marker) + len(start_marker)
    return page[:start] + "\n".join(["", *lines, "", ""]) + page[page.index(end_marker, start) :]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmarks.page", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    try:
        reports = [json.loads(path.read_bytes()) for path in parser.parse_args().files]
    except (OSError, ValueError) as error:
        parser.error(f"FILE must be the --json output of scripts/bench: {error}")
    results = collect_results(reports)
    parts = {name: render_table(rows, results) for name, rows in TABLES.items()}
    if all(parts.values()):  # The list covers every table.
        parts["faster peers"] = list(render_faster_peers(results)) or ["No peer was faster."]
    parts["setting"] = render_setting(reports)
    page = PAGE.read_text()
    for name, lines in parts.items():
        if lines:
            page = _replace_part(page, name, lines)
        else:
            print(f"page: no figures for the table {name!r}, so it is unchanged", file=sys.stderr)
    PAGE.write_text(page)
    records = [record for result in results.values() for record in result.records.values()]
    try:
        CHART.write_text("\n".join([*render_chart(records), ""]))
    except KeyError as error:
        print(f"page: no figure for the bar {error}, so the chart is unchanged", file=sys.stderr)


if __name__ == "__main__":
    main()
