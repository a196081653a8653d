"""The function that the optimisers minimise: minus the log likelihood and the log prior, in coordinates u."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fastgp.fitting.coordinates import MANY_COLUMNS, Coordinates
from fastgp.linalg.arrays import Array, Indices, evenly_spaced
from fastgp.runtime.progress import Progress
from fastgp.solvers.protocol import Evaluation

MOST_JACOBIAN = 1.2e7  # doubles of ∂θ/∂u at a time
MEASURED = 1000  # length scales, so that the cost stays linear in the columns


@dataclass(frozen=True)
class Objective:
    coordinates: Coordinates
    evaluate: Callable[[Array], Evaluation]
    progress: Progress | None = None  # counts the evaluations
    free: Indices | slice = field(default_factory=lambda: slice(None))  # the coordinates that move
    is_frugal: bool = False  # whether memory allows only one factorisation at a time
    values: float = math.inf  # how many are observed, which bounds the rank of the curvature

    def at(self, u: Array) -> Point | None:
        """None where the evaluation fails, which an optimiser takes as a step too far."""
        if self.progress:
            self.progress.step()
        try:
            point = Point(self, u, self.evaluate(self.coordinates.theta(u)))
        except np.linalg.LinAlgError:
            return None
        return point if math.isfinite(point.value) else None


class Point:
    """The objective at one u. Derivatives cost more than the value, so they wait until they are asked for."""

    def __init__(self, objective: Objective, u: Array, evaluation: Evaluation) -> None:
        self.objective, self.u, self.theta = objective, u, evaluation.theta
        self._evaluation: Evaluation | None = evaluation
        penalty, self._prior_slope, self._prior_bend = objective.coordinates.penalty(u)
        self.log_likelihood = evaluation.log_likelihood
        self.value = penalty - self.log_likelihood
        self._in_theta: Array | None = None
        self._curvature: Array | None = None
        self.information: Array | None = None  # the diagonal of the likelihood's own curvature, once that is known

    @property
    def evaluation(self) -> Evaluation:
        self._evaluation = self._evaluation or self.objective.evaluate(self.theta)
        return self._evaluation

    @property
    def score(self) -> float:
        """The log likelihood plus the log prior, without the prior's pull on coordinates that are held."""
        coordinates, held = self.objective.coordinates, np.ones(len(self.u), dtype=bool)
        held[self.objective.free] = False
        return 0.5 * float(np.dot(coordinates.precision[held], (self.u - coordinates.centre)[held] ** 2)) - self.value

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

    def curvature(self) -> Array:
        if self._curvature is None:
            coordinates, free = self.objective.coordinates, self.objective.free
            self._curvature = self.evaluation.curvature(coordinates.directions(self.u, self.theta, free))
            self.information = self._curvature.diagonal().copy()
            if coordinates.blocks or coordinates.loadings:
                self._curvature += coordinates.bend(self.u, self._gradient_in_theta())[free][:, free]
            np.einsum("ii->i", self._curvature)[:] += self._prior_bend[free]
            if coordinates.shared is not None:
                self._curvature -= np.outer(coordinates.shared[free], coordinates.shared[free])
        return self._curvature

    def length_information(self) -> Array | None:
        """The length scales' part of `information`, if all coordinates are free. Among many, found on demand."""
        lengths = self.objective.coordinates.with_role("length")
        if self.information is None and len(lengths) >= MANY_COLUMNS and self.evaluation.has_curvature:
            self.information = self._measured(lengths)
        return None if self.information is None else self.information[lengths]

    def _measured(self, lengths: Indices) -> Array:
        """A sample stands for the longest length scales, and other parameters count as determined."""
        shortest, longest = np.split(lengths[np.argsort(self.u[lengths], kind="stable")], [MEASURED])
        sample, information = longest[evenly_spaced(len(longest), MEASURED // 2)], np.full(len(self.u), np.inf)
        chosen = np.union1d(shortest, sample)
        for part in np.array_split(chosen, math.ceil(len(chosen) * len(self.theta) / MOST_JACOBIAN)):
            directions = self.objective.coordinates.directions(self.u, self.theta, part)
            information[part] = self.evaluation.curvature(directions).diagonal()
        if len(sample):
            information[np.setdiff1d(longest, sample)] = information[sample].mean()
        return information

    def freedom(self) -> float:
        """The effective number of parameters: each counts by the share of its curvature that is not the prior's."""
        if self.information is None:
            return float(len(self.u))
        free, shared = self.objective.free, self.objective.coordinates.shared
        bend = self.information + self._prior_bend[free]
        if self._curvature is not None and shared is None:
            bend = self._curvature.diagonal()
        return float(np.sum(1 - self._prior_bend[free] / np.maximum(bend, 1e-300))) + (shared is not None)


@dataclass(frozen=True)
class Outcome:
    point: Point
    converged: bool
    reason: str
    promised: float = math.inf  # nats, by one more step
