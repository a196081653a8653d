"""L-BFGS-B, for models with too many parameters for a curvature matrix."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting.objective import Outcome, Point

MOST_EVALUATIONS = 2000
WINDOW = 10  # iterations over which progress is judged


def minimise(point: Point, tolerance: float, polish: Callable[[Point], Point] | None = None) -> Outcome:
    """Stop when WINDOW iterations together gain less than WINDOW · `tolerance` nats."""
    from scipy.optimize import Bounds, minimize

    objective, free = point.objective, point.objective.free
    best, history = point, [point.value]
    del point

    def value_and_gradient(moved: Array) -> tuple[float, Array]:
        nonlocal best
        u = best.u.copy()
        u[free] = moved
        trial = best if np.array_equal(u, best.u) else objective.at(u)
        trial = polish(trial) if polish and trial else trial
        if trial is None or not np.isfinite(gradient := trial.gradient()).all():
            return history[-1] + abs(history[-1]) + 1e3, np.zeros(len(moved))  # the line search backs off
        best = trial if trial.value < best.value else best
        return trial.value, gradient

    def has_settled() -> bool:
        return len(history) > WINDOW and history[-WINDOW - 1] - history[-1] < WINDOW * tolerance

    def watch(intermediate_result: object) -> None:
        history.append(best.value)
        if has_settled():
            raise StopIteration

    bounds = Bounds(objective.coordinates.lower[free], objective.coordinates.upper[free])
    options = {"maxfun": MOST_EVALUATIONS, "maxcor": 30, "ftol": 1e-12}
    result = minimize(
        value_and_gradient, best.u[free], jac=True, method="L-BFGS-B", bounds=bounds, callback=watch, options=options
    )
    if has_settled() or result.success:
        return Outcome(best, True, f"steps gained under {tolerance:.2g} nats each")
    reason = (
        f"it reached the limit of {MOST_EVALUATIONS} evaluations" if result.status == 1 else "the line search failed"
    )
    return Outcome(best, False, reason)
