'''The benchmark suites. Each module is one suite, named after the module.

A suite lists its measure functions in `MEASURES`. Each is called once per database, and yields the
rows of a table. `--only` takes its name without the `measure_` prefix, and the first line of its
docstring is the table's caption:

    def measure_status(context: BenchmarkContext) -> Iterator[Measurement]:
        """`taskqueue status` on a backlog of 100,000."""
        with context.create_trial(task_count=context.scale_count(100_000)) as trial:
            trial.prefill()
            times = [1000 * trial.time_command("status") for _ in range(context.runs)]
        yield Measurement("status", times, "ms", ("under", 500))

    MEASURES = [measure_status]
'''

import pkgutil
from collections.abc import Callable, Collection, Iterable
from importlib import import_module

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement

Measure = Callable[[BenchmarkContext], Iterable[Measurement]]


def list_suite_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def find_measures(suites: Collection[str], only: Collection[str] | None) -> dict[str, Measure]:
    """Return the selected measures, keyed by "defining suite: measure"."""
    _validate_names("suite", suites, list_suite_names())
    measures = {
        f"{measure.__module__.rpartition('.')[2]}: {_get_measure_name(measure)}": measure
        for suite in suites
        for measure in import_module(f"{__name__}.{suite}").MEASURES
    }
    if not only:
        return measures
    _validate_names("measure", only, [_get_measure_name(measure) for measure in measures.values()])
    return {
        name: measure for name, measure in measures.items() if _get_measure_name(measure) in only
    }


def _get_measure_name(measure: Measure) -> str:
    return measure.__name__.removeprefix("measure_")


def _validate_names(category: str, selected_names: Iterable[str], valid_names: list[str]) -> None:
    for name in selected_names:
        if name not in valid_names:
            raise LookupError(f"no {category} named {name!r}; choose from {', '.join(valid_names)}")
