"""Parallel expectation propagation: every site is refitted at once, so a sweep is one factorisation."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastgp.data.dataset import Data
from fastgp.inference.acceleration import Sweep, settle
from fastgp.inference.sites import Carried, DenseSitePlan, DenseSites, as_sites
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg.arrays import Array

DAMPING = 0.9


class Propagation(DenseSites):
    def __init__(self, plan: PropagationPlan, theta: Array, start: Carried, tolerance: float) -> None:
        super().__init__(plan, theta)
        seen = self.data.observed
        first = self._matched(self.level, self.prior_variance)[1] if start.sites is None else start.sites[:, seen]
        sites, self.converged = settle(self._sweep, first, tolerance, DAMPING)
        ahead = sites + DAMPING * (self.target - sites)
        self.carried = Carried(sites=np.array([self.cells.scatter(part) for part in ahead]))
        fit = np.dot(self.weights, self.cavity[0] - self.level)
        self.log_likelihood = float(np.sum(self.mass - 0.5 * np.log(self.ratio)) - 0.5 * (self.log_determinant() + fit))

    def _matched(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        mass, W, slope = self.observations.matched(mean, variance)
        return mass, as_sites(np.maximum(W, self.floor), slope, mean)

    def _sweep(self, sites: Array) -> Sweep:
        self.place(sites[0])
        self.weights = self.cholesky.solve(sites[1] / self.W - self.level, overwrite=True)
        mean, (variance, self.ratio) = self.level + self.times(self.weights), self.variances(self.precision())
        spread = variance / self.ratio
        self.cavity = mean - spread * self.weights, spread
        self.mass, self.target = self._matched(*self.cavity)
        by_precision, by_shift = self.target[0] - self.W, self.target[1] - sites[1]
        residual = [0.5 * by_precision * variance, (by_shift - by_precision * mean) * np.sqrt(0.5 * variance)]
        return Sweep(self.target, np.concatenate(residual))

    @cached_property
    def likelihood_scores(self) -> Array:
        return self.observations.scores("tilted_scores", self.cavity)


class PropagationPlan(DenseSitePlan):
    name = "ep"

    def __init__(self, model: LatentModel, data: Data) -> None:
        super().__init__(model, data, sweeps=8)

    def approximate(self, theta: Array, start: Carried, tolerance: float) -> Propagation:
        return Propagation(self, theta, start, tolerance)
