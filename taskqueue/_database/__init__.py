"""Connections, transactions and SQL execution. It knows nothing of tasks."""
