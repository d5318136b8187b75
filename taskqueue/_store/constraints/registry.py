"""The constraints that claims apply and that `finish_tasks` notifies."""

from taskqueue._store.constraints.base import Constraint
from taskqueue._store.constraints.permits import PermitConstraint

# Constraints lock their rows in this order. The first that blocks a task chooses its group.
CONSTRAINTS: tuple[Constraint, ...] = (PermitConstraint(),)
