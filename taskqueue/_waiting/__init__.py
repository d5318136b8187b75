"""Waiting for a task to finish. This package is imported on first use."""
