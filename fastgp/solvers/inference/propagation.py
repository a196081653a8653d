"""Parallel expectation propagation: every site is refitted at once, so a sweep is one factorisation."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.data import Data
from fastgp.likelihoods.model import LatentModel
from fastgp.solvers.inference.acceleration import Sweep, settle
from fastgp.solvers.inference.sites import DenseSitePlan, DenseSites

DAMPING = 0.9


class Propagation(DenseSites):
    """The state is the sites' natural parameters: their precisions W, then W times their means."""

    def __init__(self, plan: PropagationPlan, theta: Array) -> None:
        super().__init__(plan, theta)
        start = plan.last
        if start is None:
            start = self._matched(self.level, np.minimum(self.K.diagonal(), 1.0))[1]
        state, self.converged = settle(self._sweep, start, plan.tolerance, DAMPING)
        plan.remember(state)

    def _matched(self, mean: Array, variance: Array) -> tuple[float, Array]:
        """The log mass of the likelihood under these cavities, and the sites that give the same moments."""
        mass, slope, by_variance = self.observations.tilted(mean, variance)
        bend = np.maximum(slope**2 - 2 * by_variance, 0)
        kept = np.maximum(1 - variance * bend, 1e-14)
        precisions = np.maximum(bend / kept, self.floor)
        return float(mass.sum()), np.concatenate([precisions, slope / kept + precisions * mean])

    def _sweep(self, state: Array) -> Sweep:
        precisions, shifts = state.reshape(2, -1)
        self.place(precisions)
        self.weights = self.cholesky.solve(shifts / self.W - self.level)
        mean, (variance, ratio) = self.level + self.times(self.weights), self.variances(self.precision())
        self.cavity = mean - variance / ratio * self.weights, variance / ratio
        mass, target = self._matched(*self.cavity)
        fit = float(np.dot(self.weights, self.cavity[0] - self.level))
        self.log_likelihood = mass - 0.5 * (self.log_determinant() + float(np.log(ratio).sum()) + fit)
        by_precision, by_shift = target.reshape(2, -1) - [self.W, shifts]
        residual = [0.5 * by_precision * variance, (by_shift - by_precision * mean) * np.sqrt(0.5 * variance)]
        return Sweep(target, np.concatenate(residual))

    @cached_property
    def likelihood_scores(self) -> Array:
        return self.observations.scores("tilted_scores", self.cavity)


class PropagationPlan(DenseSitePlan):
    name = "ep"

    def __init__(self, model: LatentModel, data: Data) -> None:
        super().__init__(model, data, sweeps=8)

    def factor(self, theta: Array) -> Propagation:
        return Propagation(self, theta)
