"""The limits that the `limits` suite and the adapters share."""

CONCURRENCY_LIMIT = 10
RATE_LIMIT = 1_000  # Starts per second.
PEER_POLL_SECONDS = 0.01
