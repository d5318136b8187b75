"""Constraints: the conditions that can block a due task.

To add one, implement `base.Constraint` and list it in `registry.CONSTRAINTS`.
"""
