"""Durable steps: calling them, and storing their checkpoints."""
