"""A fitted model, and the one criterion by which any two are compared."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fastgp.fitting.coordinates import MANY_COLUMNS
from fastgp.fitting.objective import Outcome, Point
from fastgp.fitting.problem import Problem


def complexity(point: Point) -> float:
    """The nats by which fitting flatters the likelihood.

    That is one for each parameter that the data determine, as in Akaike's criterion, and among many columns the
    logarithm of the number of sets that could have been chosen in place of those that count.
    """
    coordinates, shares = point.objective.coordinates, point.determined()
    columns = len(lengths := coordinates.with_role("length"))
    if columns < MANY_COLUMNS or coordinates.shared is not None:
        return point.freedom()
    dropped = coordinates.size - len(shares)
    chosen = min(columns - dropped if dropped else float(shares[lengths].sum()), columns / 2)
    return point.freedom() + math.lgamma(columns + 1) - math.lgamma(chosen + 1) - math.lgamma(columns - chosen + 1)


class Candidate(NamedTuple):
    problem: Problem[Any]
    outcome: Outcome
    complexity: float

    @property
    def point(self) -> Point:
        return self.outcome.point

    @property
    def merit(self) -> float:
        """The criterion: what the likelihood would be, were it not flattered. The default priors only steady a fit."""
        return self.point.score - self.complexity

    def optimism(self, count: int) -> float:
        """The ratio of errors on new rows to those of left-out values. Its square is about e for each nat a value."""
        return math.exp(min(1.0, self.complexity / count) / 2)

    @property
    def prior(self) -> Any:
        return self.problem.learned(self.point.theta)
