"""One Cholesky factor of all observed cells: any model, any pattern of gaps, N³ flops and N² numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, Indices, Mask, blocks
from fastgp.data.dataset import Data
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.linalg.products import paired_products
from fastgp.lowering.model import Model
from fastgp.solvers.exact import Exact
from fastgp.solvers.protocol import Evaluation, Plan, Solver
from fastgp.solvers.tangents import observed_tangents

FEWEST_PROBES = 32


@dataclass(frozen=True, eq=False, repr=False)
class Dense(Solver):
    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        return DensePlan(model, data)


class Cells:
    """The observed cells in stacked order, and the pairs of them that share a row."""

    def __init__(self, model: Model, data: Data) -> None:
        self.data = data
        self.outputs, self.rows = np.nonzero(data.observed)
        self.points = model.cells(data.X if data.m == 1 and data.is_complete else data.X[self.rows], self.outputs)
        self.known_noise = None if data.y_var is None else data.y_var[self.rows, self.outputs]
        self.first, self.second = self.pairs() if model.has_correlated_noise else (np.arange(data.count),) * 2
        self.noise_slots = model.noise[self.outputs[self.first], self.outputs[self.second]]
        copies = None if data.copies is None else data.copies[self.rows, self.outputs]
        self.noise_weights = np.ones(len(self.first)) if copies is None else 1 / copies[self.first]

    def pairs(self) -> tuple[Indices, Indices]:
        """Each pair of cells in one row, once, the earlier cell first."""
        number = np.full(self.data.observed.shape, -1)
        number[self.outputs, self.rows] = np.arange(self.data.count)
        first, second = (number[outputs] for outputs in np.triu_indices(self.data.m))
        both = (first >= 0) & (second >= 0)
        return first[both], second[both]

    def gather(self, stacked: Array) -> Array:
        """(m, n, …) to (N, …)."""
        return stacked.reshape(-1, *stacked.shape[2:]) if self.data.is_complete else stacked[self.data.observed]

    def scatter(self, values: Array) -> Array:
        """(N, …) to (m, n, …)."""
        shape = (*self.data.observed.shape, *values.shape[1:])
        if self.data.is_complete:
            return values.reshape(shape)
        stacked = np.zeros(shape)
        stacked[self.data.observed] = values
        return stacked


class DensePlan(Plan):
    name = "dense"

    def __init__(self, model: Model, data: Data) -> None:
        super().__init__(model, data)
        self.flops, self.memory = data.count**3 + 300.0 * data.count**2, 8.0 * data.count * (data.count + 500)
        self.estimates_gradient = data.count > 24 * max(FEWEST_PROBES, model.layout.size / 3)

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.model, self.data)

    @cached_property
    def regression(self) -> core.Regression:
        model, data = self.model, self.data
        return core.Regression(
            model.program, model.layout.size, self.cells, data.Y, model.basis(data.X), model.coefficients
        )

    def matrix(self, theta: Array) -> Symmetric:
        matrix = Symmetric(self.data.count)
        self.regression.matrix(theta, matrix.upper)
        return matrix

    def pullback(self, theta: Array, weights: Symmetric) -> Array:
        """The gradient of sum(weights * matrix(θ)). Mirrored entries of B and Σ are right only in their sum."""
        return self.regression.pullback(theta, weights.upper)

    def factor(self, theta: Array) -> DenseFactorisation:
        return DenseFactorisation(self, theta)

    def evaluate(self, theta: Array, start: Any = None, slack: float = 0.0) -> Evaluation:
        found = self.factor(theta)
        found.expects_curvature = True
        # The estimate's covariance is at most the information over the probes, which costs p/2 nats over the probes.
        probes = max(FEWEST_PROBES, math.ceil(len(theta) / (2 * slack))) if slack else self.data.count
        found.probes = probes if 4 * probes < self.data.count else 0
        return found


class DenseFactorisation(Exact):
    plan: DensePlan
    expects_curvature = False  # if so, the gradient's pass over the kernel also finds each ∂K/∂slot · α
    probes = 0  # if any, the gradient's trace is estimated from so many, for 2n² flops each in place of 2n³/3
    _tangents: Array | None = None

    def __init__(self, plan: DensePlan, theta: Array) -> None:
        super().__init__(plan, theta)
        self.cells = plan.cells
        self.cholesky = Cholesky(matrix := plan.matrix(theta))
        self.jitter = self.cholesky.jitter
        self.weights, self.log_likelihood = plan.regression.score(theta, matrix.lower)

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return self.cells.scatter(self.weights)

    def solve(self, vectors: Array) -> Array:
        return self.cells.scatter(self.cholesky.solve(self.cells.gather(vectors)))

    def curvature(self, directions: Array) -> Array:
        if self.model.m > 1:
            tangents = observed_tangents(self.model, self.data, self.theta, self.alpha, directions)
        else:
            points, by_slot = self.cells.points, self._tangents
            if by_slot is None:
                by_slot = self.model.program.tangents(self.theta, points, points, self.weights[:, None])[:, 0]
            tangents = self.plan.regression.tangents(by_slot, self.weights, directions)
        whitened = self.cholesky.whiten(tangents, overwrite=True)
        return core.multiply(whitened.T, whitened, np.empty((directions.shape[1],) * 2), 0.5)

    def precision(self) -> Symmetric:
        """C⁻¹, written over the last one."""
        return self.cholesky.inverse(out=self.cholesky.matrix)

    def covariance_gradient(self) -> Array:
        matrix = self.cholesky.matrix
        if self.probes:
            signs = np.random.default_rng(0).integers(0, 2, (self.data.count, self.probes), dtype=np.int8)
            draws = self.cholesky.unwhiten((2 * signs - 1) / math.sqrt(self.probes), overwrite=True)
            left, right = (np.column_stack([draws, sign * self.weights]) for sign in (1, -1))
            matrix.add_product(left, right.T, -0.5, accumulate=False)
            return self.plan.pullback(self.theta, matrix)
        gradient, self._tangents = self.plan.regression.differentiate(
            self.theta, matrix.lower, matrix.upper, self.weights, self.expects_curvature
        )
        return gradient

    def gradient(self) -> Array:
        return self.plan.regression.add_mean_pullback(self.weights, self.covariance_gradient())

    def precision_blocks(self) -> Array:
        if self.data.m == 1:
            return self.cells.scatter(self.cholesky.inverse_diagonal()).reshape(-1, 1, 1)
        return self.row_blocks(self.precision().upper)

    def row_blocks(self, upper: Array) -> Array:
        """(n, m, m), from a symmetric matrix over the observed cells."""
        first, second = self.cells.pairs()
        rows, outputs = self.cells.rows[first], self.cells.outputs
        found = np.zeros((self.data.n, self.data.m, self.data.m))
        entries = upper[first, second]
        found[rows, outputs[first], outputs[second]] = found[rows, outputs[second], outputs[first]] = entries
        return found

    def mean(self, X: Array) -> Array:
        if self.data.is_complete or all(term.is_separable for term in self.model.terms):
            return super().mean(X)
        stacked = self.model.program.matvec(
            self.theta, self.model.all_cells(X), self.cells.points, self.weights[:, None]
        )
        return self.model.prior_mean(self.theta, X) + stacked.reshape(self.model.m, -1).T

    @property
    def doubles_per_point(self) -> int:
        return self.data.count * self.model.m

    def _observed_cross(self, X: Array) -> Array:
        return self.model.program.matrix(self.theta, self.cells.points, self.model.all_cells(X))

    def moments(self, X: Array) -> tuple[Array, Array]:
        """Cells that share rows share their kernel values. For many points, each output's solves are made once."""
        terms, m = self.model.terms, self.model.m
        width = len(terms) * self.data.n
        if len(X) < 2 * width or max(4, m) * width**2 > self.data.count**2 or not all(t.is_separable for t in terms):
            return super().moments(X)
        variance = self.model.prior_variance(self.theta, X)
        for block in blocks(len(X), 2 * width, least=192):
            values = np.vstack([term.program.matrix(self.theta, self.data.X, X[block]) for term in terms])
            for output, root in enumerate(self._roots):
                whitened = multiply(root, values)
                variance[block, output] -= np.einsum("rb,rb->b", whitened, whitened)
        return self.mean(X), np.maximum(variance, 0, out=variance)

    @cached_property
    def _roots(self) -> list[Any]:
        """For each output, an R with which the data explain ‖Rk‖², where k stacks each term's k(x)."""
        cells, roots = self.cells, []
        for output in range(self.model.m):
            placing = np.zeros((self.data.count, len(self.model.terms), self.data.n))
            for position, term in enumerate(self.model.terms):
                shares = np.zeros(self.model.m)
                if output in term.outputs:
                    shares[list(term.outputs)] = term.B(self.theta)[term.outputs.index(output)]
                placing[np.arange(self.data.count), position, cells.rows] = shares[cells.outputs]
            roots.append(np.linalg.qr(self.cholesky.whiten(placing.reshape(len(placing), -1), True), mode="r"))
        return roots

    def moments_among(self, X: Array, wanted: Mask) -> tuple[Array, Array]:
        variance, (rows, outputs) = self.model.prior_variance(self.theta, X), np.nonzero(wanted)
        for block in blocks(len(rows), self.data.count, least=192):
            cells = self.model.cells(X[rows[block]], outputs[block])
            cross = self.model.program.matrix(self.theta, self.cells.points, cells)
            variance[rows[block], outputs[block]] -= self.cholesky.quadratic_forms(cross)
        return self.mean(X), np.maximum(variance, 0, out=variance)

    def explained_variance(self, X: Array) -> Array:
        return self.cholesky.quadratic_forms(self._observed_cross(X)).reshape(self.model.m, -1).T

    def explained_output_covariance(self, X: Array) -> Array:
        whitened = self.cholesky.whiten(self._observed_cross(X), overwrite=True).reshape(-1, self.model.m, len(X))
        return paired_products(whitened, whitened)

    def covariance(self, X: Array, Z: Array) -> Array:
        found, left = self.model.prior_covariance(self.theta, X, Z), self.cholesky.whiten(self._observed_cross(X), True)
        right = left if X is Z else self.cholesky.whiten(self._observed_cross(Z), True)
        return core.multiply(left.T, right, found, -1.0, True)
