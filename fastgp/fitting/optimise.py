"""One descent from one start, by whichever optimiser suits the number of parameters."""

from __future__ import annotations

from fastgp.fitting import quasi_newton, trust_region
from fastgp.fitting.objective import Outcome, Point

MOST_TRUST_REGION_PARAMETERS = 500


def descend(start: Point, tolerance: float) -> Outcome:
    size = len(start.u[start.objective.free])
    if size == 0:
        return Outcome(start, True, "there was nothing to learn")
    minimise = trust_region.minimise if size <= MOST_TRUST_REGION_PARAMETERS else quasi_newton.minimise
    return minimise(start, tolerance)
