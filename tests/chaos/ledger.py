"""The application's own table. It has no unique key, so duplicate writes are detectable."""

import sqlalchemy as sa

ledger = sa.Table(
    "ledger",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("entry", sa.String(40), nullable=False),
)
INSERT_ENTRY = ledger.insert()

# The handlers that write an entry in the transaction that completes their task.
LEDGER_HANDLERS = frozenset(
    {
        "batch_write",
        "cancel_race",
        "chain",
        "dependent",
        "failing",
        "flaky",
        "ledger_timeout",
        "ledger_write",
        "own_transaction",
        "parent",
        "signalled",
        "slow_ledger_write",
        "steps",
        "tick",
    }
)
# The steps that write an entry, by handler name.
LEDGER_STEPS = {"steps": ("first", "second"), "signalled": ("approved",)}


def build_entry_key(task_id: int, step_name: str = "") -> str:
    """Return the ledger entry of a task or its step, which is also the key of a task it adds."""
    return f"task {task_id} {step_name}".rstrip()
