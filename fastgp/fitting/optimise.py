"""One descent from one start, by whichever route suits the solver and the number of parameters."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting import quasi_newton, trust_region
from fastgp.fitting.objective import Objective, Outcome, Point
from fastgp.solvers.protocol import Evaluator

INNER_STEPS = 8
MOST_ROUNDS = 100  # of new choices, or of expectation and maximisation
EM_GAIN = 0.01  # nats per parameter: far less than the half that sampling noise in the data moves each by


def _optimiser(point: Point) -> trust_region.Minimiser:
    return trust_region.minimise if point.affords_curvature else quasi_newton.minimise


def descend(start: Point, tolerance: float, rival: float = -math.inf) -> Outcome:
    """Stop when a step promises less than `tolerance` nats, or when there is no hope that the score reaches `rival`.

    Neighbours and inducing points hold still meanwhile, which keeps the likelihood smooth. They are chosen again for
    where the descent ends, and it goes on for as long as that gains.
    """
    objective, enough = start.objective, max(1, 10 * tolerance)
    if start.u[objective.free].size == 0:
        return Outcome(start, True, "there was nothing to learn", 0.0)
    if surrogate := start.evaluation.surrogate():
        return _expectation_maximisation(objective, start.u, surrogate, tolerance)

    def polish(point: Point) -> Point:
        return _solve_inner(point, tolerance)

    for _ in range(MOST_ROUNDS):
        outcome = _optimiser(start)(polish(start), tolerance, rival, polish)
        end = outcome.point
        if end.carried is None or (choices := end.evaluation.chosen_again(enough)) is None:
            return outcome
        if (renewed := objective.at(end.u, choices)) is None or abs(renewed.value - end.value) < enough:
            return outcome
        if renewed.value > start.value - enough:  # a posterior makes its own choices, and would not see the gain
            best = min(start, renewed, key=lambda point: point.value)
            return Outcome(best, True, "further steps gained only under an outdated approximation", 0.0)
        start = renewed
    return Outcome(start, False, "the approximation kept changing")


def _solve_inner(point: Point, tolerance: float) -> Point:
    """Optimise what the solver can change without factorising again: B and the noise, given K's eigenvectors."""
    shortcut = point.evaluation.shortcut()
    if shortcut is None:
        return point
    objective, quick = point.objective, shortcut.quick
    free = objective.coordinates.positions[objective.free]
    free = free[~np.isin(objective.coordinates.slots[free], shortcut.frozen)]
    start = Objective(objective.coordinates, lambda theta, *_: quick(theta), free).at(point.u) if len(free) else None
    if start is None:
        return point
    end = _optimiser(start)(start, tolerance, most_steps=INNER_STEPS).point
    return point if end is start else Point(objective, end.u, shortcut.full(end.theta))


def _expectation_maximisation(objective: Objective, u: Array, surrogate: Evaluator, tolerance: float) -> Outcome:
    """Maximise the solver's surrogate again and again. The estimated likelihood is too rough for a line search."""
    enough = max(tolerance, EM_GAIN * len(u))
    bound = replace(objective, evaluate=lambda theta, *_: surrogate(theta))
    for _ in range(MOST_ROUNDS):
        start = Point(bound, u, surrogate(objective.coordinates.theta(u)))
        end = descend(start, enough).point
        u, gain, last = end.u, start.value - end.value, Point(objective, end.u, objective.evaluate(end.theta, None, 0))
        if gain < enough:
            last.inherit(end)
            return Outcome(last, True, f"an EM step gained under {enough:.2g} nats", gain)
        del start, end
        surrogate = last.evaluation.surrogate() or surrogate
    return Outcome(last, False, f"it reached the limit of {MOST_ROUNDS} EM steps")
