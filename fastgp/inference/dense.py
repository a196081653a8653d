"""Regressions that form K once for all the sites that an iteration tries."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from fastgp.arrays import Array, blocks
from fastgp.data.dataset import Data
from fastgp.inference.regression import Algebra, CellRegression, Pair, Regression, variances_from
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.lowering.model import Model
from fastgp.solvers.dense import DenseFactorisation, DensePlan
from fastgp.solvers.exact import Exact
from fastgp.solvers.protocol import Factorisation

MOST_STIFFNESS = 1e6  # about the condition number, up to which an explicit inverse loses no digit that matters


class Formed(Regression, Exact):
    """It is its own factorisation."""

    weights: Array

    def __init__(self, algebra: Algebra, theta: Array) -> None:
        Factorisation.__init__(self, algebra, theta)
        self.cells = algebra.cells

    @abstractmethod
    def pullback(self, left: Array, right: Array) -> Array:
        """The gradient through K of sum(left * (K @ right)) − ½ `log_determinant`, for two columns each."""

    def settled(self, weights: Array) -> Formed:
        self.weights, self.alpha = weights, self.cells.scatter(weights)
        return self

    def pulled_gradient(self, pull: Pair) -> Array:
        other = 0.25 * self.weights + 0.5 * pull[0]
        by_kernel = self.pullback(np.column_stack([self.weights, other]), np.column_stack([other, self.weights]))
        return by_kernel + self.model.mean_pullback(self.data.X, self.cells.scatter(self.weights + pull[0]))

    def site_precisions(self) -> Array:
        """Each row's block of W, (n, m, m)."""
        return self.cells.scatter(self.W).T[:, :, None] * np.eye(self.model.m)

    def precision_blocks(self) -> Array:
        W = self.site_precisions()
        return W - W @ self.output_covariance(self.data.X) @ W

    def moments(self, X: Array) -> tuple[Array, Array]:
        """Under one ICM an output's explained variance is kᵀQk, and for many points it pays to find Q of order n."""
        n, model = self.data.n, self.model
        if model.m == 1 or not model.is_separable or len(X) < 3 * n or n * self._stiffness() > MOST_STIFFNESS:
            return super().moments(X)
        term, variance = model.terms[0], model.prior_variance(self.theta, X)
        for j, shares in enumerate(term.B(self.theta)):
            Q = np.einsum("i,iab->ab", shares, self.solve(shares[:, None, None] * np.eye(n)))
            for block in blocks(len(X), 2 * n):
                cross = term.program.matrix(self.theta, X[block], self.data.X)
                variance[block, j] -= np.einsum("bn,bn->b", multiply(cross, Q), cross)
        return self.mean(X), np.maximum(variance, 0)

    def _stiffness(self) -> float:
        return float(np.max(self.cells.scatter(self.W).T * self.model.prior_variance(self.theta, self.data.X)))


class Structured(Formed):
    """One that has only its `pullback` to differentiate with."""

    def covariance_gradient(self) -> Array:
        return self.pullback(*[np.column_stack([self.weights / 2] * 2)] * 2)


class DenseAlgebra(Algebra, DensePlan):
    def __init__(self, model: Model, data: Data) -> None:
        super().__init__(model, data)
        self.memory *= 3

    def at(self, theta: Array) -> DenseRegression:
        return DenseRegression(self, theta)


class DenseRegression(Formed, CellRegression, DenseFactorisation):
    expects_curvature = True

    def __init__(self, algebra: DenseAlgebra, theta: Array) -> None:
        super().__init__(algebra, theta)
        self.K = self.model.program.matrix(theta, self.cells.points, self.cells.points)

    def place(self, W: Array, shifts: Array) -> None:
        self.W, self.shifts = W, shifts
        if hasattr(self, "cholesky"):
            del self.cholesky  # so that its memory is free for the next
        matrix = Symmetric.of(self.K)
        matrix.diagonal[:] += 1 / W
        self.cholesky = Cholesky(matrix)
        self.jitter = self.cholesky.jitter and self.cholesky.jitter * float(self.K.max() / matrix.diagonal.max())

    def respond(self, forces: Array) -> Pair:
        step = self.cholesky.solve((forces.T / self.W).T, overwrite=True)
        return step, multiply(self.K, step.reshape(len(step), -1)).reshape(step.shape)

    def log_determinant(self) -> float:
        return self.cholesky.log_determinant + float(np.log(self.W).sum())

    def variances(self) -> Pair:
        return variances_from(self.precision().upper.diagonal(), self.W)

    def pullback(self, left: Array, right: Array) -> Array:
        weights = self.precision()
        weights.add_product(left, right.T, -2.0)
        return -0.5 * self.plan.pullback(self.theta, weights)
