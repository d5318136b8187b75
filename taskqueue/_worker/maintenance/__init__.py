"""Periodic background work: lease renewal and crash recovery."""
