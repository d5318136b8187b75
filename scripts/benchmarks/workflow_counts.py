"""The workload sizes that the `workflows` suite and the adapters share."""

STEP_COUNT = 3
# Task `n` records its start in the run counter at `n * RUNS_PER_TASK`, and its steps after that.
RUNS_PER_TASK = 1 + STEP_COUNT
SLOT_COUNT = 10  # For a worker whose concurrency is tuned.
