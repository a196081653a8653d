"""Laplace's approximation for many correlated outputs, through Kronecker products alone.

Sites spoil the eigenvectors of Σ B ⊗ K, but a product with it still takes m n² flops where a factor takes (mn)³.
Conjugate gradients on A = I + √W K √W find the mode, and Lanczos's method estimates log |A| from fixed probes. The
gradient is that of the estimate itself, so the optimiser sees one smooth function.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.inference.dense import Structured
from fastgp.inference.regression import Algebra, CellRegression, Pair
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg import Cholesky, Symmetric, along, multiply
from fastgp.linalg.conjugate import conjugate_gradients
from fastgp.linalg.products import paired_products
from fastgp.lowering.factors import span
from fastgp.solvers.dense import DensePlan
from fastgp.solvers.protocol import Unsuitable

PROBES = 16
MOST_LANCZOS_STEPS, LANCZOS_CHECK, LANCZOS_TOLERANCE = 160, 8, 1e-3  # the last in nats
RANK = 8  # vectors kept of each probe's derivative
TYPICAL_ITERATIONS = 60
CURVATURE_TOLERANCE, STEP_TOLERANCE, SOLVE_TOLERANCE = 1e-2, 1e-3, 1e-9


class KroneckerAlgebra(Algebra):
    """Its `flops` are those of all the sites that Laplace's method tries."""

    name = "kronecker {}"

    def __init__(self, model: LatentModel, data: Data, budget: float) -> None:
        if model.is_joint or not model.is_log_concave or not all(term.is_separable for term in model.terms):
            raise Unsuitable(
                "the Kronecker solver needs ICM terms and log-concave likelihoods of one cell each, so not "
                "categorical, student_t or your own; use solver='laplace' or 'variational'"
            )
        super().__init__(model, data)
        self.product_flops = sum(2.0 * len(term.outputs) * data.n**2 for term in model.terms)
        self.flops = 6 * PROBES * TYPICAL_ITERATIONS * self.product_flops
        self.memory = 8.0 * (
            (len(model.terms) + 1) * data.n**2 + (MOST_LANCZOS_STEPS + 8 * RANK) * PROBES * data.Y.size
        )
        self.can_factorise = self.memory + DensePlan(model, data).memory <= budget

    @cached_property
    def probes(self) -> Array:
        """(probes, cells), each of length one."""
        return np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, self.data.count)) / np.sqrt(self.data.count)

    def at(self, theta: Array) -> KroneckerRegression:
        return KroneckerRegression(self, theta)


class KroneckerRegression(Structured, CellRegression):
    def __init__(self, algebra: KroneckerAlgebra, theta: Array) -> None:
        super().__init__(algebra, theta)
        self.algebra, self.K = (
            algebra,
            [term.program.matrix(theta, self.data.X, self.data.X) for term in self.model.terms],
        )

    def _by_row(self, vectors: Array) -> Array:
        """(cells, r) as (n, m, r)."""
        return self.cells.scatter(vectors).transpose(1, 0, 2)

    def _product(self, vectors: Array) -> Array:
        by_row = self._by_row(vectors)
        total = np.zeros(by_row.shape)
        for term, K in zip(self.model.terms, self.K, strict=True):
            mixed = along(term.B(self.theta), np.ascontiguousarray(by_row[:, list(term.outputs)]))
            total[:, list(term.outputs)] += multiply(K, mixed.reshape(len(K), -1)).reshape(mixed.shape)
        return np.ascontiguousarray(self.cells.gather(total.transpose(1, 0, 2)))

    def place(self, W: Array, shifts: Array) -> None:
        self.W, self.shifts, self.root = W, shifts, np.sqrt(W)[:, None]

    def _apply(self, vectors: Array) -> Array:
        return vectors + self.root * self._product(self.root * vectors)

    def _iterate(self, targets: Array, accuracy: float) -> Array:
        """√W A⁻¹ targets."""
        solution = conjugate_gradients(self._apply, targets, lambda residuals: residuals, accuracy)
        self.converged = self.converged and solution.converged
        return self.root * solution.vectors

    def respond(self, forces: Array, accuracy: float = SOLVE_TOLERANCE) -> Pair:
        columns = forces.reshape(len(forces), -1)
        targets = self.root * self._product(columns)
        # The two terms nearly cancel, so the solve must be more accurate than their difference.
        shrink = min(1.0, np.sqrt(abs(np.vdot(columns, targets / self.root)) / (np.sum(targets**2) + 1e-300)))
        step = columns - self._iterate(targets, max(accuracy * shrink, 1e-12))
        return step.reshape(forces.shape), self._product(step).reshape(forces.shape)

    def step_from(self, weights: Array, rise: Array) -> Pair:
        return self.respond(self.shifts - self.W * rise - weights, STEP_TOLERANCE)

    @cached_property
    def _lanczos(self) -> tuple[float, list[Array], Array, Array]:
        """log |A|, the Krylov basis as (probes, cells) for each step, and each probe's Ritz values and vectors."""
        basis, previous, estimate = [self.algebra.probes], self.algebra.probes, np.inf
        T, coupling = np.zeros((PROBES, MOST_LANCZOS_STEPS + 1, MOST_LANCZOS_STEPS + 1)), np.zeros((PROBES, 1))
        for k in range(MOST_LANCZOS_STEPS):
            pushed = self._apply(np.ascontiguousarray(basis[k].T)).T - coupling * previous
            T[:, k, k] = np.maximum(np.einsum("pn,pn->p", pushed, basis[k]), 1)
            pushed -= T[:, k, k, None] * basis[k]
            T[:, k + 1, k] = coupling[:, 0] = np.sqrt(np.einsum("pn,pn->p", pushed, pushed))
            if (k + 1) % LANCZOS_CHECK == 0:
                values, vectors = np.linalg.eigh(T[:, : k + 1, : k + 1])
                values = np.maximum(values, 0.5)
                last, estimate = estimate, self.data.count / PROBES * float(np.sum(vectors[:, 0] ** 2 * np.log(values)))
                if abs(last - estimate) < LANCZOS_TOLERANCE:
                    break
            previous = basis[k]
            basis.append(pushed / np.where(coupling > 1e-10, coupling, np.inf))
        self.converged = self.converged and abs(last - estimate) < 1e3 * LANCZOS_TOLERANCE
        return estimate, basis[: k + 1], values, vectors

    def log_determinant(self) -> float:
        return self._lanczos[0]

    @cached_property
    def _sketch(self) -> Array:
        """U (cells, r), where the estimate changes by trace(Uᵀ dA U): the divided differences of log, in low rank."""
        _, basis, values, vectors = self._lanczos
        excess = values[:, :, None] / values[:, None] - 1
        slopes = np.divide(np.log1p(excess), excess, out=np.ones(excess.shape), where=excess != 0) / values[:, None]
        scaled = vectors[:, 0] * np.sqrt(values)  # so that the largest eigenvalues of A count as much as the smallest
        sizes, shapes = np.linalg.eigh(slopes * scaled[:, :, None] * scaled[:, None])
        kept = shapes[:, :, -RANK:] * np.sqrt(np.maximum(sizes[:, None, -RANK:], 0) / values[:, :, None])
        shares = np.sqrt(self.data.count / PROBES) * vectors @ kept
        return np.hstack([multiply(np.array([step[p] for step in basis]).T, shares[p]) for p in range(PROBES)])

    def variances(self) -> Pair:
        """Estimates, which are the derivatives of `log_determinant` in W."""
        variance = np.einsum("nr,nr->n", self._sketch, self._product(self.root * self._sketch)) / self.root[:, 0]
        return variance, 1 - self.W * variance

    def pullback(self, left: Array, right: Array) -> Array:
        sketch, X, gradient = self.root * self._sketch, self.data.X, np.zeros(len(self.theta))
        left, right = self._by_row(np.hstack([left, -0.5 * sketch])), self._by_row(np.hstack([right, sketch]))
        for term, K in zip(self.model.terms, self.K, strict=True):
            first, second = (np.ascontiguousarray(side[:, list(term.outputs)]) for side in (left, right))
            weights, mixed = Symmetric(len(X)), along(term.B(self.theta), second).reshape(len(X), -1)
            weights.add_product(first.reshape(len(X), -1), mixed.T, accumulate=False)
            gradient[term.program.slots] += term.program.pullback(self.theta, X, X, weights.upper, True)
            if term.table:
                smoothed = multiply(K, second.reshape(len(X), -1)).reshape(second.shape)
                gradient[span(term.table)] += (first @ smoothed.transpose(0, 2, 1)).sum(axis=0).ravel()
        return gradient

    @cached_property
    def _cholesky(self) -> Cholesky:
        matrix = DensePlan(self.model, self.data).matrix(self.theta)
        matrix.diagonal[:] += 1 / self.W
        return Cholesky(matrix)

    def solve(self, vectors: Array) -> Array:
        """Variances need so many solves that one dense factor is cheaper, if there is room for it."""
        gathered = self.cells.gather(vectors)
        if self.algebra.can_factorise:
            return self.cells.scatter(self._cholesky.solve(gathered))
        return self.cells.scatter(self._iterate(self.root * gathered, SOLVE_TOLERANCE))

    def inner_products(self, vectors: Array) -> Array:
        gathered = self.cells.gather(vectors)
        solved = self._iterate(self.root * gathered, CURVATURE_TOLERANCE)
        # In this form the error is of second order in that of the solve.
        products = multiply(solved.T, 2 * gathered - self._product(solved) - solved / self.W[:, None])
        values, shapes = np.linalg.eigh((products + products.T) / 2)
        return (shapes * np.abs(values)) @ shapes.T

    def explained_output_covariance(self, X: Array) -> Array:
        if not self.algebra.can_factorise:
            return super().explained_output_covariance(X)
        cross = self.model.program.matrix(self.theta, self.cells.points, self.model.all_cells(X))
        whitened = self._cholesky.whiten(cross, overwrite=True).reshape(-1, self.model.m, len(X))
        return paired_products(whitened, whitened)
