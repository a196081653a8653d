"""The Vecchia approximation behind the solvers' protocol."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, Mask, blocks, evenly_spaced, require_count
from fastgp.data.dataset import Data
from fastgp.lowering.model import Model
from fastgp.lowering.program import python_kernels
from fastgp.solvers.inexact import Inexact
from fastgp.solvers.protocol import Evaluation, Plan, Solver, Unsuitable
from fastgp.solvers.replicates import merged_if_possible
from fastgp.solvers.vecchia.cells import CellTable
from fastgp.solvers.vecchia.kriging import Kriging, sparse_rows
from fastgp.solvers.vecchia.likelihood import Terms, VecchiaLikelihood
from fastgp.solvers.vecchia.metric import Metric
from fastgp.solvers.vecchia.neighbors import Finder

MOST_NEIGHBORS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class Vecchia(Solver):
    """p(Y) ≈ Π p(value | its neighbours among the values before it), for any kernel, outputs and gaps.

    neighbors             how many each value has in the likelihood, at a cost of their cube.
    prediction_neighbors  how many each prediction has. By default twice as many, doubled for as long as that
                          still narrows the predictions, and more again in a gap in the data.
    """

    neighbors: int = 30
    prediction_neighbors: int | None = None

    def check(self) -> None:
        require_count("neighbors", self.neighbors)
        if self.prediction_neighbors is not None:
            require_count("prediction_neighbors", self.prediction_neighbors)

    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        return merged_if_possible(lambda model, data, _: VecchiaPlan(model, data, self), model, data, budget)


class VecchiaPlan(Plan):
    name, exact, covariance_cost = "vecchia", False, "high"

    def __init__(self, model: Model, data: Data, settings: Vecchia) -> None:
        super().__init__(model, data)
        for name in (name for term in model.terms for name in python_kernels(term.products)):
            raise Unsuitable(f"the vecchia solver cannot run {name}, a kernel written in Python; use 'inducing'")
        self.settings, self.neighbors = settings, int(min(settings.neighbors, data.count))
        largest = min(max(settings.neighbors, settings.prediction_neighbors or 0), data.count)
        if largest > MOST_NEIGHBORS:
            raise ValueError(f"Vecchia has {largest:,} neighbors; expected at most {MOST_NEIGHBORS:,}")
        self.flops = data.count * self.neighbors**2 * (200.0 + self.neighbors)
        self.memory = data.count * (4.0 * self.neighbors + 8 * (12 + len(model.coefficients) + 5 * data.d))

    def factor(self, theta: Array) -> VecchiaFactorisation:
        return VecchiaFactorisation(self, theta)


class VecchiaFactorisation(Inexact):
    """Nothing is computed until it is asked for: predictions need none of the likelihood's sets."""

    plan: VecchiaPlan

    @cached_property
    def finder(self) -> Finder:
        metric = Metric(self.model, self.theta, self.data.X)
        return Finder(CellTable(self.model, self.data, metric), self.theta, metric)

    @cached_property
    def kriging(self) -> Kriging:
        return Kriging(self.finder, self.plan.settings.prediction_neighbors, self.plan.neighbors)

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.finder, self.plan.neighbors)

    @cached_property
    def _differentiated(self) -> Evaluation:
        found = VecchiaLikelihood(self.terms)(self.theta)
        self.log_likelihood = found.log_likelihood  # which saves its own pass
        return found

    @cached_property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self.terms.log_likelihood(self.theta, False)[0]

    @cached_property
    def jitter(self) -> float:  # type: ignore[override]
        """Every set has a little. It is reported when there is too little noise to hide it."""
        data = self.data
        added = core.SET_JITTER * self.model.prior_variance(self.theta, data.X[evenly_spaced(data.n, 256)]).max(axis=0)
        noise = self.theta[self.model.noise].diagonal() + (0 if data.y_var is None else data.y_var.min(axis=0))
        return float(np.max(added, where=noise < 100 * added, initial=0))

    def gradient(self) -> Array:
        return self._differentiated.gradient()

    def curvature(self, directions: Array) -> Array:
        return self._differentiated.curvature(directions)

    @cached_property
    def _whitener(self) -> Any:
        """The sparse triangular W for which C⁻¹ ≈ WᵀW."""
        terms = self.terms
        weights = np.empty((len(terms.targets), terms.neighbors.shape[1] + 1))
        for block in blocks(len(weights), 64):
            variances = self.finder.conditioner.condition(terms.table[block], terms.neighbors[block], weights[block])[1]
            weights[block] /= np.sqrt(variances)[:, None]
        return sparse_rows(np.column_stack([terms.neighbors, terms.targets]), weights, len(weights))

    def solve(self, vectors: Array) -> Array:
        cells = self.finder.cells
        return cells.scatter(self._whitener.T @ (self._whitener @ vectors[cells.outputs, cells.rows]))

    def rows_left_out(self) -> tuple[Array, Array]:
        return self.kriging.rows_left_out()

    def rough_mean(self, X: Array) -> Array:
        return self._moments(Kriging(self.finder, self.plan.neighbors, self.plan.neighbors), X)[0]

    def moments(self, X: Array) -> tuple[Array, Array]:
        return self._moments(self.kriging, X)

    def moments_among(self, X: Array, wanted: Mask) -> tuple[Array, Array]:
        return self._moments(self.kriging, X, wanted)

    def _moments(self, kriging: Kriging, X: Array, wanted: Mask | bool = True) -> tuple[Array, Array]:
        mean, variance = np.zeros((2, len(X), self.model.m))
        rows, outputs = np.nonzero(np.broadcast_to(wanted, mean.shape))
        mean[rows, outputs], variance[rows, outputs] = kriging.moments(X, rows, outputs)
        return mean, variance

    def output_covariance(self, X: Array) -> Array:
        return self.kriging.output_covariance(X)

    def covariance(self, X: Array, Z: Array) -> Array:
        return self.kriging.covariance(X, Z)

    def mean_slopes(self, X: Array) -> Array:
        return self.kriging.slopes(X)[0]

    def variance_slopes(self, X: Array) -> Array:
        return self.kriging.slopes(X)[1]
