"""Formats measurements as Markdown and JSON."""

from collections.abc import Iterable
from dataclasses import asdict

from scripts.benchmarks.measurement import Measurement

DATABASE_TITLES = {"postgresql": "PostgreSQL", "sqlite": "SQLite", "mariadb": "MariaDB"}
GOAL_LABELS = {None: "", True: "yes", False: "**no**"}


def format_preamble(environment: dict[str, str]) -> str:
    bullets = "\n".join(f"- {name}: {value}" for name, value in environment.items())
    return f"# Benchmark\n\n{bullets}\n\nEach ratio is the median of the per-run speed ratios."


def format_table(name: str, title: str, rows: Iterable[tuple[str, Measurement]]) -> str:
    lines = [("database", "label", "median", "range", "goal", "met")]
    lines += [(database, *_format_cells(measurement)) for database, measurement in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    body = "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines
    )
    return f"\n## {name}\n\n{title}\n\n{body}"


def build_record(measure: str, database: str, measurement: Measurement) -> dict[str, object]:
    derived = {"median": measurement.median, "met": measurement.is_goal_met}
    return {"measure": measure, "database": database, **asdict(measurement), **derived}


def format_quantity(value: float, unit: str) -> str:
    return _format_number(value) + (unit if unit in ("", "x", "%", "/s") else f" {unit}")


def _format_cells(measurement: Measurement) -> tuple[str, ...]:
    samples = measurement.samples
    spread = (
        f"{_format_number(min(samples))} to {_format_number(max(samples))}"
        if len(samples) > 1
        else ""
    )
    goal = ""
    if measurement.goal:
        comparison, bound = measurement.goal
        goal = f"{comparison} {format_quantity(bound, measurement.unit)}"
    return (
        measurement.label,
        format_quantity(measurement.median, measurement.unit),
        spread,
        goal,
        GOAL_LABELS[measurement.is_goal_met],
    )


def _format_number(value: float) -> str:
    """Round to three significant digits, because the fourth is below the run-to-run noise."""
    return f"{float(f'{value:.3g}'):,.10g}"
