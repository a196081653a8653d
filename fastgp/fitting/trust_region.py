"""A trust region on the solver's curvature, corrected by recent secants. It needs few factorisations."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

from fastgp._native.core import bounded_step, with_secants
from fastgp.arrays import Array
from fastgp.fitting.objective import Outcome, Point

FIRST_RADIUS, SMALLEST_RADIUS = 3.0, 1e-5
LONGEST_MOVE = 3.0  # of any one coordinate in one step
SECANT_GAIN = 10.0  # nats; after a step that gains less, the optimum is near enough for secants to be trusted
SECANTS = 4
LIFTING_GAIN = 1.0  # nats; when steps promise less, the early ceiling is lifted
LEFT_OVER = 0.1  # of a step's gain: about what is left after it, near an optimum
OPTIMISM = 3.0  # how many times the promised gain a descent might still make

Minimiser = Callable[..., Outcome]


def minimise(
    point: Point,
    tolerance: float,
    rival: float = -math.inf,
    polish: Callable[[Point], Point] | None = None,
    most_steps: int = 300,
) -> Outcome:
    """Stop when a step promises less than `tolerance` nats, or far too little for the score to reach `rival`.

    `polish` may improve each trial point before it is judged.
    """
    objective = point.objective
    coordinates, free = objective.coordinates, objective.free
    gradient, curvature = point.gradient(), point.curvature()
    # Gradients are estimated only on many rows, where a fit to fewer has come near and a step too far is dear.
    radius = 1.0 if objective.slack else min(math.sqrt(len(gradient)), FIRST_RADIUS)
    secants: deque[tuple[Array, Array]] = deque(maxlen=SECANTS)
    last_gain = math.inf
    ceiling = coordinates.early_ceiling(point.u)
    lower, upper = coordinates.lower[free], coordinates.upper if ceiling is None else ceiling
    for _ in range(most_steps):
        start = point.u[free]
        end, promised, length, inside = bounded_step(
            gradient, curvature, radius, start, lower, upper[free], LONGEST_MOVE
        )
        if math.isnan(promised):
            return Outcome(point, False, "the gradient was not finite")
        if upper is ceiling and (abs(promised) < max(LIFTING_GAIN, tolerance) or radius < SMALLEST_RADIUS**0.5):
            upper, radius = coordinates.upper, max(radius, FIRST_RADIUS)
            continue
        if 0 <= promised < tolerance * (1 if inside else min(1, radius)):
            return Outcome(point, True, "no step promised a gain above the tolerance", promised if inside else math.inf)
        # Gains that do not shrink, as when the noise falls e-fold by e-fold, may go on for any number of steps.
        hope = promised * max(OPTIMISM * (2 - inside), 1 / max(1 - promised / last_gain, 1e-9))
        if upper is not ceiling and promised > 0 and point.score + hope < rival:
            return Outcome(point, False, "another model was clearly better", promised)
        if objective.is_frugal or objective.slack:  # fresh memory is slow too
            point.release()
        u = point.u.copy()
        u[free] = end
        trial = objective.at(u, point.carried) if promised > 0 else None
        trial = polish(trial) if polish and trial else trial
        gained = point.value - trial.value if trial else -math.inf
        left, is_as_modelled = LEFT_OVER * promised, inside and abs(gained - promised) < promised / 2
        if trial and is_as_modelled and upper is not ceiling and left < min(tolerance, max(objective.slack, 0.01)):
            trial.inherit(point)  # its own derivatives are not worth their cost
            return Outcome(trial, True, "the last step left less than the tolerance to gain", left)
        if not gained > 0.25 * abs(promised):
            radius = min(radius, length) * (0.5 if gained > 0 else 0.3)
        elif gained > 0.6 * promised:
            radius = max(radius, 2 * length)
        if trial and gained > 0:
            point.release()
            step, previous, point = trial.u[free] - start, gradient, trial
            gradient, last_gain = point.gradient(), max(gained, 1e-9)
            secants.append((step, gradient - previous))
            if gained > SECANT_GAIN:
                secants.clear()
            curvature = with_secants(point.curvature(), secants)
        elif radius < SMALLEST_RADIUS or abs(promised) < tolerance:
            is_rounding = -math.inf < gained < -OPTIMISM * abs(promised)  # no smooth function falls so far so soon
            return Outcome(point, abs(promised) < tolerance or is_rounding, "no smaller step improved the likelihood")
        del trial  # so that at most two factorisations are alive
    return Outcome(point, False, f"it reached the limit of {most_steps} steps")
