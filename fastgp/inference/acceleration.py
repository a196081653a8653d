"""Damped fixed-point iteration with Anderson's extrapolation."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array
from fastgp.linalg import Cholesky, NotPositiveDefinite, Symmetric, multiply

MOST_SWEEPS = 400
MEMORY = 6
LEAST_DAMPING = 1e-9
ROUNDING = 1e-5  # nats; an iteration that stalls below this has converged
PATIENCE = 10


class Sweep(NamedTuple):
    """What one update of all sites found."""

    target: Array
    residual: Array  # the way to the target, in units that make its squared norm about the nats to gain
    height: float | None = None  # an objective that must not fall, if there is one


def settle(sweep: Callable[[Array], Sweep], state: Array, tolerance: float, damping: float) -> tuple[Array, bool]:
    """The fixed point, at which `sweep` was last called, and whether it was reached."""
    history: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
    here, most, best, waited = sweep(state), damping, math.inf, 0
    for _ in range(MOST_SWEEPS):
        error = float(here.residual.dot(here.residual))
        best, waited = (error, 0) if error < 0.5 * best else (best, waited + 1)
        if error < tolerance or (error < ROUNDING and waited > PATIENCE):
            return state, True
        history.append((state + damping * (here.target - state), here.residual))
        trial = _extrapolated(history)
        there = _attempt(sweep, trial, here, error, len(history) == 1)
        while there is None:
            if len(history) == 1:
                damping /= 3
            if damping < LEAST_DAMPING:
                sweep(state)
                return state, error < 100 * ROUNDING
            history.clear()
            history.append((trial := state + damping * (here.target - state), here.residual))
            there = _attempt(sweep, trial, here, error, True)
        if here.height is None and len(history) == 1 and np.dot(there.residual, here.residual) < -error:
            damping /= 2  # the update overshoots, and no objective would say so
            history.clear()
        elif damping < most / 2 and here.height is not None:
            damping *= 2
            history.clear()
        state, here = trial, there
    return state, False


def _attempt(sweep: Callable[[Array], Sweep], state: Array, here: Sweep, error: float, plain: bool) -> Sweep | None:
    """None if the step makes matters worse."""
    try:
        with np.errstate(all="ignore"):
            there = sweep(state)
            new_error = float(there.residual.dot(there.residual))
    except NotPositiveDefinite:
        return None
    if not math.isfinite(new_error):
        return None
    if here.height is None or there.height is None:
        return there if plain or new_error < 2 * error else None
    return there if there.height >= here.height - 1e-9 * (1 + abs(here.height)) else None


def _extrapolated(history: deque[tuple[Array, Array]]) -> Array:
    """The combination of recent steps whose residuals cancel best."""
    if len(history) == 1:
        return history[0][0]
    states, residuals = map(np.array, zip(*history, strict=True))
    states[:-1] -= states[-1]
    residuals[:-1] -= residuals[-1]
    products = multiply(residuals[:-1], residuals.T)
    gram = Symmetric.of(products[:, :-1])
    gram.diagonal[:] += 1e-300  # a step may have changed nothing
    shares = Cholesky(gram, (1e-8,)).solve(products[:, -1], overwrite=True)
    return states[-1] - np.einsum("k,k...->...", shares, states[:-1])
