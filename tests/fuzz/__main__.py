"""The entry point of `scripts/fuzz`."""

import logging
import random
import sys
import time
from itertools import takewhile

import click

from tests.fuzz import fuzz_parser
from tests.fuzz.parsers import PARSERS


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(PARSERS)))
@click.option("--seconds", type=float, default=30, show_default=True, help="Duration per parser.")
@click.option(
    "--seed",
    type=int,
    default=lambda: random.randrange(10**6),
    help="Random seed, to reproduce a run.",
)
def main(names: tuple[str, ...], seconds: float, seed: int) -> None:
    """Fuzz the parsers. Exit 1 on an unexpected exception, or if an input exceeds a limit."""
    logging.disable()  # Many inputs are logged as failed tasks.
    click.echo(f"Seed {seed}")
    all_passed = True
    for name in names or PARSERS:
        parser, deadline = PARSERS[name], time.monotonic() + seconds
        inputs = takewhile(
            lambda _, deadline=deadline: time.monotonic() < deadline, parser.generate_inputs(seed)
        )
        report = fuzz_parser(parser.parse, inputs)
        click.echo(
            f"{name}: {report.accepted_count:,} accepted, {report.rejected_count:,} rejected, "
            f"{len(report.failures)} failures"
        )
        for failure, text in report.failures.items():
            click.echo(f"  {failure}\n    {text[:500]!a} ({len(text):,} characters)")
        all_passed = all_passed and not report.failures
    sys.exit(0 if all_passed else 1)


main()
