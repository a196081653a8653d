"""L-BFGS-B, for models with too many parameters for a curvature matrix."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting.objective import Outcome, Point

STALLED_GAIN = 0.01  # nats
LOOSEST = 0.1  # nats an iteration: these steps are so short that many small gains may remain
WINDOW = 10  # iterations over which progress is judged


def minimise(
    point: Point,
    tolerance: float,
    rival: float = -math.inf,
    polish: Callable[[Point], Point] | None = None,
    most_steps: int = 200,
) -> Outcome:
    """As `trust_region.minimise`, but a step is a window of iterations, judged by its gain per iteration."""
    coordinates = point.objective.coordinates
    if (ceiling := coordinates.early_ceiling(point.u)) is not None:
        point = _below(ceiling, point, LOOSEST, -math.inf, polish, most_steps).point
    return _below(coordinates.upper, point, tolerance, rival, polish, most_steps)


def _below(
    upper: Array, point: Point, tolerance: float, rival: float, polish: Callable[[Point], Point] | None, most_steps: int
) -> Outcome:
    from scipy.optimize import Bounds, minimize

    objective, free = point.objective, point.objective.free
    best, history, tolerance = point, [point.value], min(tolerance, LOOSEST)

    def value_and_gradient(moved: Array) -> tuple[float, Array]:
        nonlocal best
        u = best.u.copy()
        u[free] = moved
        if objective.is_frugal:
            best.release()
        trial = best if np.array_equal(u, best.u) else objective.at(u, best.carried)
        trial = polish(trial) if polish and trial else trial
        if trial is None or not np.isfinite(gradient := trial.gradient()).all():
            return history[-1] + abs(history[-1]) + 1e3, np.zeros(len(moved))  # the line search backs off
        if trial.value < best.value:
            best.release()
            best = trial
        return trial.value, gradient

    def has_settled() -> bool:
        gain = history[-WINDOW - 1] - history[-1] if len(history) > WINDOW else math.inf
        return gain < WINDOW * tolerance or best.score + WINDOW * gain < rival

    def watch(intermediate_result: object) -> None:
        history.append(best.value)
        if has_settled():
            raise StopIteration

    bounds = Bounds(objective.coordinates.lower[free], upper[free])
    options = {"maxfun": WINDOW * most_steps, "maxcor": 30, "ftol": 1e-12}
    result = minimize(
        value_and_gradient, best.u[free], jac=True, method="L-BFGS-B", bounds=bounds, callback=watch, options=options
    )
    # A line search also fails at an optimum, once rounding is all that is left to gain.
    is_stalled = result.status == 2 and len(history) > 3 and history[-4] - history[-1] < STALLED_GAIN
    if has_settled() or result.success or is_stalled:
        return Outcome(best, True, f"steps gained under {tolerance:.2g} nats each")
    reason = (
        f"it reached the limit of {WINDOW * most_steps} evaluations" if result.status == 1 else "the line search failed"
    )
    return Outcome(best, False, reason)
