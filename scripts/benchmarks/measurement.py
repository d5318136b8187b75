"""A measured quantity and its goal."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}

Goal = tuple[Literal["at least", "at most", "under"], float]


@dataclass(frozen=True)
class Measurement:
    label: str
    samples: Sequence[float]
    unit: str = ""
    goal: Goal | None = None

    @property
    def median(self) -> float:
        return median(self.samples)

    @property
    def is_goal_met(self) -> bool | None:
        if self.goal is None:
            return None
        comparison, bound = self.goal
        return COMPARISONS[comparison](self.median, bound)


def compute_speedup(
    subject: Measurement, reference: Measurement, at_least: float | None = None
) -> Measurement:
    """Return the speed of `subject` relative to `reference`, as one ratio per run.

    Machine speed drifts, so only samples from the same run are comparable.
    """
    pairs = zip(subject.samples, reference.samples, strict=True)
    ratios = [other / own if subject.unit == "ms" else own / other for own, other in pairs]
    goal = None if at_least is None else ("at least", at_least)
    return Measurement(f"{subject.label} against {reference.label}", ratios, "x", goal)
