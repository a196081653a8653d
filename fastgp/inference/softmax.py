"""Laplace's approximation for C classes with independent priors: C + 1 factors of order n, not one of order Cn.

A row's sites are diag(p) − ppᵀ, which is singular. With E_c = (K_c + diag(1/p_c))⁻¹ and M = Σ E_c, block (c, e) of
(K + W⁻¹)⁻¹ is δ E_c − E_c M⁻¹ E_e (Rasmussen and Williams 2006, section 3.5). A row's weight multiplies its p.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastgp.arrays import Array, add_to_diagonals
from fastgp.data.dataset import Data
from fastgp.inference.dense import Structured
from fastgp.inference.laplace import AtMode
from fastgp.inference.regression import Algebra, Pair
from fastgp.likelihoods.model import LatentModel
from fastgp.likelihoods.quadrature import log_softmax
from fastgp.linalg import Cholesky, Symmetric
from fastgp.linalg.products import along, paired_products
from fastgp.solvers.exact import Exact

LEAST_LOG_PROBABILITY = -60.0


class SoftmaxAlgebra(Algebra):
    """Its `flops` are those of all the sites that Laplace's method tries."""

    def __init__(self, model: LatentModel, data: Data) -> None:
        super().__init__(model, data)
        self.flops, self.memory = 7.0 * data.m * data.n**3, 8.0 * (3 * data.m + len(model.terms) + 3) * data.n**2

    def at(self, theta: Array) -> SoftmaxRegression:
        return SoftmaxRegression(self, theta)


class SoftmaxLaplace(AtMode):
    regression: SoftmaxRegression

    def linearise(self, f: Array) -> Array:
        shape, weights = self.regression.shape, self.observations.weights
        shifted = f if self.observations.offset is None else f + self.observations.offset
        self.p = np.exp(np.maximum(log_softmax(shifted.reshape(shape))[0], LEAST_LOG_PROBABILITY))
        slope, W = weights * (self.observations.y - self.p.ravel()), weights * self.p.ravel()
        self.regression.place(W, slope + _weighed(W.reshape(shape), f - self.level))
        return slope

    def determinant_slope(self) -> Array:
        covariance = self.regression.differentials[0]
        spread = np.einsum("ncc->cn", covariance) - 2 * np.einsum("nce,en->cn", covariance, self.p)
        return -0.5 * _weighed(self.regression.p, spread)

    @property
    def likelihood_scores(self) -> Array:
        return np.zeros((2, len(self.theta)))

    def sites(self) -> tuple[Array, Array]:
        return self.regression.site_precisions(), self.alpha.T


def _weighed(p: Array, vector: Array) -> Array:
    """The sites' precision times a vector."""
    weighted = p * vector.reshape(p.shape)
    return (weighted - p * (weighted.sum(axis=0) / p.sum(axis=0))).ravel()


class SoftmaxRegression(Structured):
    """Its W holds p."""

    def __init__(self, algebra: SoftmaxAlgebra, theta: Array) -> None:
        super().__init__(algebra, theta)
        self.X = self.data.X[self.data.observed[0]]
        self.shape = (self.model.m, len(self.X))
        self.K = [term.program.matrix(theta, self.X, self.X) for term in self.model.terms]
        self.term_of = {c: t for t, term in enumerate(self.model.terms) for c in term.outputs}

    def _times(self, vectors: Array) -> Array:
        """K times vectors (C, n, r)."""
        if len(self.K) == 1:
            return along(self.K[0], vectors)
        product = np.empty(vectors.shape)
        for term, K in zip(self.model.terms, self.K, strict=True):
            product[list(term.outputs)] = along(K, vectors[list(term.outputs)])
        return product

    def place(self, W: Array, shifts: Array) -> None:
        self.W, self.shifts, self.p = W, shifts, W.reshape(self.shape)
        self.factors: list[Cholesky] = []
        for c, p in enumerate(self.p):
            matrix = Symmetric.of(self.K[self.term_of[c]])
            matrix.diagonal[:] += 1 / p
            self.factors.append(Cholesky(matrix))
            self.factors[c].inverse(out=matrix)
        total = Symmetric.of(self.factors[0].matrix.upper)
        for factor in self.factors[1:]:
            total.add(factor.matrix, 1.0)
        self.M = Cholesky(total)

    def _solve(self, vectors: Array) -> Array:
        each = np.array([factor.solve(own) for factor, own in zip(self.factors, vectors, strict=True)])
        common = self.M.solve(each.sum(axis=0))
        return each - np.array([factor.solve(common) for factor in self.factors])

    def solve(self, vectors: Array) -> Array:
        solved = self._solve(self.cells.gather(vectors).reshape(*self.shape, -1))
        return self.cells.scatter(solved.reshape(self.data.count, -1))

    def respond(self, forces: Array) -> Pair:
        stacked = forces.reshape(*self.shape, -1)
        step = stacked - self._solve(self._times(stacked))
        return step.reshape(forces.shape), self._times(step).reshape(forces.shape)

    def step_from(self, weights: Array, rise: Array) -> Pair:
        return self.respond(self.shifts - _weighed(self.p, rise) - weights)

    def log_determinant(self) -> float:
        own = float(np.log(self.p).sum() - np.log(self.p.sum(axis=0)).sum())
        return sum(factor.log_determinant for factor in [*self.factors, self.M]) + own

    @cached_property
    def differentials(self) -> tuple[Array, list[Symmetric]]:
        """Each row's posterior covariance (n, C, C), and each term's sum of its classes' blocks of the inverse."""
        (count, n), diagonal = self.shape, np.arange(len(self.X))
        totals = [Symmetric.of(np.zeros((n, n))) for _ in self.K]
        responses, own = np.empty((n, count, n)), np.empty(self.shape)
        root = self.M.whiten(np.eye(n), overwrite=True)
        for c, (factor, p) in enumerate(zip(self.factors, self.p, strict=True)):
            E = factor.matrix.full()
            own[c] = (1 - E[diagonal, diagonal] / p) / p
            whitened = self.M.whiten(E, overwrite=True)
            totals[self.term_of[c]].add(factor.matrix, 1.0)
            totals[self.term_of[c]].add_product(whitened.T, whitened, -1.0)
            responses[:, c] = (root - whitened / p).T  # since E_c K_c = I − E_c diag(1/p_c)
        return add_to_diagonals(responses @ responses.transpose(0, 2, 1), own.T), totals

    def pullback(self, left: Array, right: Array) -> Array:
        gradient = np.zeros(len(self.theta))
        for term, total in zip(self.model.terms, self.differentials[1], strict=True):
            first, second = (np.hstack(list(v.reshape(*self.shape, 2)[list(term.outputs)])) for v in (left, right))
            weights = Symmetric.of(total.upper, -0.5)
            weights.add_product(first, second.T)
            gradient[term.program.slots] += term.program.pullback(self.theta, self.X, self.X, weights.upper, True)
        return gradient

    def site_precisions(self) -> Array:
        p = self.cells.scatter(self.W).T
        return add_to_diagonals(-p[:, :, None] * (p / np.maximum(p.sum(axis=1, keepdims=True), 1e-300))[:, None], p)

    def moments(self, X: Array) -> tuple[Array, Array]:
        return Exact.moments(self, X)

    @property
    def doubles_per_point(self) -> int:
        return 3 * self.data.count

    def explained_output_covariance(self, X: Array) -> Array:
        crosses = [term.program.matrix(self.theta, self.X, X) for term in self.model.terms]
        own, common = np.empty((self.model.m, len(X))), np.empty((len(self.X), self.model.m, len(X)))
        for c, factor in enumerate(self.factors):
            solved = factor.solve(crosses[self.term_of[c]])
            own[c] = np.einsum("nb,nb->b", crosses[self.term_of[c]], solved)
            common[:, c] = self.M.whiten(solved, overwrite=True)
        return add_to_diagonals(-paired_products(common, common), own.T)
