"""Writing outcomes when the database refuses some, by a trigger, constraint or size limit."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._logging import logger
from taskqueue._model.claimed_task import Outcome
from taskqueue._model.errors import DatabaseError, DatabaseUnavailable, InvalidTask
from taskqueue._store.outcomes import record_outcomes
from taskqueue._store.store import Store

_SAVEPOINT_NAME = "taskqueue_outcomes"


def is_refusal(error: BaseException) -> bool:
    """A driver raises `UnicodeEncodeError` for text that the database's encoding lacks."""
    # A follow-up task may depend on an id that does not exist.
    return isinstance(error, DatabaseError | InvalidTask | UnicodeEncodeError) and not isinstance(
        error, DatabaseUnavailable
    )


def write_by_bisection[T](
    items: Sequence[T], write: Callable[[Sequence[T]], object]
) -> list[tuple[T, str]]:
    """Write all that the database accepts, and return each other item with the reason.

    A call of `write` that raises must have no effect.
    """
    if not items:
        return []
    try:
        write(items)
    except Exception as error:
        if not is_refusal(error):
            raise
        if len(items) == 1:
            # ASCII, since the reason is stored, and the encoding may be what was refused.
            return [(items[0], str(error).encode("ascii", "backslashreplace").decode())]
    else:
        return []
    middle = len(items) // 2
    return write_by_bisection(items[:middle], write) + write_by_bisection(items[middle:], write)


def record_with_fallbacks(
    outcomes: Sequence[Outcome], record: Callable[[Sequence[Outcome]], list[Outcome]]
) -> list[Outcome]:
    """Call `record`, replacing each refused outcome by a failure. Returns them as stored."""
    stored_outcomes: list[Outcome] = []

    def write(batch: Sequence[Outcome]) -> None:
        stored_outcomes.extend(record(batch))

    for outcome, reason in write_by_bisection(outcomes, write):
        task = outcome.task
        logger.warning("The outcome of task %d %r was refused. %s", task.id, task.name, reason)
        fallbacks = _build_fallbacks(outcome, reason)
        if all(write_by_bisection([fallback], write) for fallback in fallbacks):
            logger.error(
                "Task %d %r stays running, since the database refuses every outcome for it. "
                "Recovery tries to requeue it after its worker has ended.",
                task.id,
                task.name,
            )
    return stored_outcomes


def record_for_other_runner(
    executor: SqlExecutor, store: Store, outcomes: Sequence[Outcome]
) -> list[Outcome]:
    """Record outcomes on a runner's behalf. A refusal leaves the caller's transaction usable."""
    database, connection = store.database, executor.dbapi_connection
    savepoint = store.dialect.build_savepoint_sql(_SAVEPOINT_NAME)

    def record_in_savepoint(batch: Sequence[Outcome]) -> list[Outcome]:
        store.dialect.execute_command(connection, savepoint.create)
        try:
            return record_outcomes(executor, store, batch, clear_claim_token=True)
        except Exception as error:
            if database.classify_error(error) is None:  # Neither a conflict nor an outage.
                store.dialect.execute_command(connection, savepoint.rollback)
                database.raise_translated_error(error)
            raise

    return record_with_fallbacks(outcomes, record_in_savepoint)


def _build_fallbacks(outcome: Outcome, reason: str) -> Iterator[Outcome]:
    """Yield the replacements of a refused outcome, each with less to write than the one before."""
    summary = "Its outcome could not be stored."
    error = f"{summary} {reason}"
    if outcome.status == "completed":
        fallback = outcome.task.build_refused_outcome(error)
    else:  # The retry rule has been applied, or does not apply.
        fallback = replace(outcome, error=error, traceback=None)
    yield fallback
    yield replace(fallback, history_label=None)
    yield replace(fallback, history_label=None, error=summary)
