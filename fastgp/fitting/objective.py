"""The function that the optimisers minimise: minus the log likelihood and the log prior, in coordinates u."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices, evenly_spaced
from fastgp.fitting.coordinates import MANY_COLUMNS, Coordinates
from fastgp.runtime.progress import Progress
from fastgp.solvers.protocol import Evaluation

MOST_PARAMETERS = 1500  # past this the curvature costs more than the steps that it saves
MOST_JACOBIAN = 1.2e7  # doubles of ∂θ/∂u at a time

Evaluate = Callable[[Array, Any, float], Evaluation]  # as `Plan.evaluate`
ALL = slice(None)


@dataclass
class Objective:
    coordinates: Coordinates
    evaluate: Evaluate
    free: Indices | slice  # the coordinates that move
    progress: Progress | None = None  # counts the evaluations
    is_frugal: bool = False  # whether memory allows only one factorisation at a time
    slack: float = 0.0  # the nats by which an estimated gradient may mislead
    values: float = math.inf  # how many are observed, which bounds the rank of the curvature

    def at(self, u: Array, carried: Any = None) -> Point | None:
        """None where the evaluation fails, which an optimiser takes as a step too far."""
        if self.progress:
            self.progress.step()
        try:
            point = Point(self, u, self.evaluate(self.coordinates.theta(u), carried, self.slack))
        except np.linalg.LinAlgError:
            return None
        return point if math.isfinite(point.value) else None


class Point:
    """The objective at one u. Derivatives cost more than the value, so they wait until they are asked for."""

    def __init__(self, objective: Objective, u: Array, evaluation: Evaluation) -> None:
        self.objective, self.u, self.theta = objective, u, evaluation.theta
        self._evaluation: Evaluation | None = evaluation
        self.carried, self.log_likelihood = evaluation.carried, evaluation.log_likelihood
        by_default, by_user, self._prior_slope, self._prior_bend = objective.coordinates.penalty(u)
        self.score = self.log_likelihood - by_user
        self.value = by_default - self.score
        self._in_theta: Array | None = None
        self._curvature: Array | None = None
        self._information: Array | None = None

    @property
    def evaluation(self) -> Evaluation:
        self._evaluation = self._evaluation or self.objective.evaluate(self.theta, self.carried, self.objective.slack)
        return self._evaluation

    def release(self) -> None:
        """Free the factorisation. It is made again if it is needed after all."""
        self._evaluation = None

    def _gradient_in_theta(self) -> Array:
        if self._in_theta is None:
            self._in_theta = self.objective.coordinates.layout.pull(self.theta, self.evaluation.gradient())
        return self._in_theta

    def likelihood_slope(self) -> Array:
        return self.objective.coordinates.pull(self.u, self.theta, self._gradient_in_theta())

    def gradient(self) -> Array:
        """In the free coordinates."""
        return (self._prior_slope - self.likelihood_slope())[self.objective.free]

    @property
    def affords_curvature(self) -> bool:
        """Among more parameters than values it is mostly the prior's, and worth less."""
        size = len(self._prior_bend[self.objective.free])
        most = min(MOST_PARAMETERS, max(MOST_PARAMETERS / 2, 2.5 * self.objective.values))
        is_small = size <= most and len(self.theta) * size <= MOST_JACOBIAN
        return self._curvature is not None or is_small and self.evaluation.has_curvature

    def curvature(self) -> Array:
        if self._curvature is None:
            coordinates, free = self.objective.coordinates, self.objective.free
            self._curvature = found = self.evaluation.curvature(coordinates.directions(self.u, self.theta, free))
            if coordinates.blocks or coordinates.loadings:
                found += coordinates.bend(self.u, self._gradient_in_theta())[free][:, free]
            self._information = found.diagonal().copy()
            found.flat[:: len(found) + 1] += self._prior_bend[free]
            if coordinates.shared is not None:
                found -= np.outer(coordinates.shared[free], coordinates.shared[free])
        return self._curvature

    def inherit(self, near: Point) -> None:
        """Take the information of a point so near that measuring it again would change nothing."""
        self._information = near.information()

    def information(self) -> Array:
        """The diagonal of the likelihood's curvature in the free coordinates. Infinite where it is not known."""
        if self._information is None and self.affords_curvature:
            self.curvature()
        if self._information is None:
            self._information = self._measured_lengths()[self.objective.free]
        return self._information

    def _measured_lengths(self) -> Array:
        """Among very many length scales a sample stands for the longest, so that the cost stays linear in them."""
        coordinates, information = self.objective.coordinates, np.full(len(self.u), np.inf)
        lengths = np.intersect1d(coordinates.with_role("length"), coordinates.positions[self.objective.free])
        if len(lengths) < MANY_COLUMNS or not self.evaluation.has_curvature:
            return information
        shortest, longest = np.split(lengths[np.argsort(self.u[lengths], kind="stable")], [2 * MOST_PARAMETERS // 3])
        sample = longest[evenly_spaced(len(longest), MOST_PARAMETERS // 3)]
        chosen = np.union1d(shortest, sample)
        for part in np.array_split(chosen, math.ceil(len(chosen) * len(self.theta) / MOST_JACOBIAN)):
            information[part] = self.evaluation.curvature(coordinates.directions(self.u, self.theta, part)).diagonal()
        if len(sample):
            information[np.setdiff1d(longest, sample)] = information[sample].mean()
        return information

    def determined(self) -> Array:
        """For each free coordinate, the share of its curvature that is the data's and not the prior's."""
        bend = self._prior_bend[self.objective.free]
        return 1 - bend / np.maximum(self.information().clip(0) + bend, 1e-300)

    def freedom(self) -> float:
        """The effective number of parameters."""
        return float(self.determined().sum()) + (self.objective.coordinates.shared is not None)


class Outcome(NamedTuple):
    point: Point
    converged: bool
    reason: str
    promised: float = math.inf  # nats, by one more step
