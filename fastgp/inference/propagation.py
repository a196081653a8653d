"""Parallel expectation propagation: every site is refitted at once, so a sweep is one factorisation."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.inference.acceleration import Sweep, settle
from fastgp.inference.regression import CellRegression
from fastgp.inference.sites import Carried, OnCells, as_sites

DAMPING = 0.9


class Propagation(OnCells):
    """A value of weight above one counts as that many copies, which share its site equally."""

    name = "ep"
    regression: CellRegression

    def iterate(self, start: Carried, tolerance: float) -> bool:
        seen = self.data.observed
        first = self._matched(self.level, self.prior_variance)[1] if start.sites is None else start.sites[:, seen]
        sites, converged = settle(self._sweep, first, tolerance, DAMPING)
        ahead = sites + DAMPING * (self.target - sites)
        self.carried = Carried(sites=np.array([self.cells.scatter(part) for part in ahead]))
        copies = self.observations.copies
        own = (copies * (self.mass - 0.5 * np.log(self.ratios / copies))).sum()
        fit = np.dot(self.weights, self.cavity[0] - self.level)
        self.log_likelihood = float(own - 0.5 * (self.regression.log_determinant() + fit))
        return converged

    def _matched(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        (mass, W, slope), copies = self.observations.matched(mean, variance), self.observations.copies
        return mass, as_sites(np.maximum(copies * W, self.floor), copies * slope, mean)

    def _sweep(self, sites: Array) -> Sweep:
        W, copies, nothing = np.maximum(sites[0], self.floor), self.observations.copies, np.zeros(len(self.level))
        self.regression.place(W, sites[1] - W * self.level)
        self.weights, rise = self.regression.step_from(nothing, nothing)
        variance, ratio = self.regression.variances()
        mean, self.ratios = self.level + rise, copies - 1 + ratio  # summed over a value's copies
        share = variance / self.ratios
        self.cavity = mean - share * self.weights, share * copies
        self.mass, self.target = self._matched(*self.cavity)
        by_precision, by_shift = self.target[0] - W, self.target[1] - sites[1]
        self.by_slope = by_shift - by_precision * mean
        residual = [0.5 * by_precision * variance, self.by_slope * np.sqrt(0.5 * variance)]
        return Sweep(self.target, np.concatenate(residual))

    @cached_property
    def likelihood_scores(self) -> Array:
        return self.observations.scores("tilted_scores", self.cavity)

    def gradient(self) -> Array:
        """Under a narrow prior, stale sites hardly move the posterior, but they would mislead the prior mean."""
        pending = self.cells.scatter(self.regression.respond(self.by_slope)[0])
        return self.fit.gradient() + self.model.mean_pullback(self.data.X, pending) + self.likelihood_scores[0]
