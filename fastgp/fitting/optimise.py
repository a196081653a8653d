"""One descent from one start, by whichever route suits the solver and the number of parameters."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fastgp.fitting import quasi_newton, trust_region
from fastgp.fitting.objective import MOST_JACOBIAN, Objective, Outcome, Point
from fastgp.linalg.arrays import Array
from fastgp.solvers.protocol import Evaluator

MOST_PARAMETERS = 1500  # past this, or a Jacobian in one piece, the curvature costs more than the steps that it saves
CHEAP_PARAMETERS, PARAMETERS_PER_VALUE = 700, 2.5  # and past both of these, where it is mostly the prior's
INNER_STEPS = 8
MOST_EM_STEPS = 100
EM_GAIN = 0.01  # nats per parameter: far less than the half that sampling noise in the data moves each by


def _optimiser(point: Point) -> trust_region.Minimiser:
    size = len(point.u[point.objective.free])
    most = min(MOST_PARAMETERS, max(CHEAP_PARAMETERS, PARAMETERS_PER_VALUE * point.objective.values))
    is_small = size <= most and len(point.theta) * size <= MOST_JACOBIAN
    return trust_region.minimise if is_small and point.evaluation.has_curvature else quasi_newton.minimise


def descend(start: Point, tolerance: float, rival: float = math.inf) -> Outcome:
    """Stop when a step promises less than `tolerance` nats, or when there is no hope of getting below `rival`."""
    if start.u[start.objective.free].size == 0:
        return Outcome(start, True, "there was nothing to learn")
    if surrogate := start.evaluation.surrogate():
        return _expectation_maximisation(start.objective, start.u, surrogate, tolerance)

    def polish(point: Point) -> Point:
        return _solve_inner(point, tolerance)

    return _optimiser(start)(polish(start), tolerance, rival, polish)


def _solve_inner(point: Point, tolerance: float) -> Point:
    """Optimise what the solver can change without factorising again: B and the noise, given K's eigenvectors."""
    shortcut = point.evaluation.shortcut()
    if shortcut is None:
        return point
    objective = point.objective
    free = objective.coordinates.positions[objective.free]
    free = free[~np.isin(objective.coordinates.slots[free], shortcut.frozen)]
    start = Objective(objective.coordinates, shortcut.quick, None, free).at(point.u) if len(free) else None
    if start is None:
        return point
    end = _optimiser(start)(start, tolerance, most_steps=INNER_STEPS).point
    return point if end is start else Point(objective, end.u, shortcut.full(end.theta))


def _expectation_maximisation(objective: Objective, u: Array, surrogate: Evaluator, tolerance: float) -> Outcome:
    """Maximise the solver's surrogate again and again. The estimated likelihood is too rough for a line search."""
    enough = max(tolerance, EM_GAIN * len(u))
    for _ in range(MOST_EM_STEPS):
        bound = replace(objective, evaluate=surrogate)
        start = Point(bound, u, surrogate(objective.coordinates.theta(u)))
        end = descend(start, enough).point
        u, gain, evaluation = end.u, start.value - end.value, objective.evaluate(end.theta)
        if gain < enough:
            return Outcome(Point(objective, u, evaluation), True, f"an EM step gained under {enough:.2g} nats")
        del start, end
        surrogate = evaluation.surrogate() or surrogate
    return Outcome(Point(objective, u, evaluation), False, f"it reached the limit of {MOST_EM_STEPS} EM steps")
