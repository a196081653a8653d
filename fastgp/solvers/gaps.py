"""Missing cells in a Kronecker structure.

With P the precision of all cells and M the missing ones, the observed cells have the log-determinant
log|C| + log|P_MM| and the precision P − TTᵀ, where TTᵀ = P_·M P_MM⁻¹ P_M·. Few gaps give T exactly, from a
Cholesky factor of P_MM. Many give solves by conjugate gradients, and a random T of the right covariance.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.linalg.conjugate import Solution, conjugate_gradients
from fastgp.solvers.kronecker import KroneckerFactorisation, KroneckerPlan
from fastgp.solvers.protocol import LOG_2PI, Evaluator, Factorisation, Plan, paired_products
from fastgp.solvers.separable import Separable, mix
from fastgp.solvers.shifted import contract_axes

SOLVE_TOLERANCE, PROBE_TOLERANCE = 1e-10, 1e-4
LEAST_NOISE_WITH_GAPS = 1e-10  # of the signal's variance; P_MM is lost to rounding sooner than C is
FITTING_PROBES = 8
TYPICAL_ITERATIONS = 30


class GapsPlan(Plan):
    def __init__(self, whole: KroneckerPlan) -> None:
        super().__init__(whole.model, whole.data)
        self.whole, self.missing = whole, whole.data.Y.size - whole.data.count


class SchurPlan(GapsPlan):
    def __init__(self, whole: KroneckerPlan) -> None:
        super().__init__(whole)
        self.name, cells = f"{whole.name} with gaps", self.data.Y.size
        self.flops = whole.flops + self.missing * (1.5 * whole.solve_flops + cells * (2.0 * self.missing + 600))
        self.memory = whole.memory + 8.0 * self.missing * (5 * cells + self.missing)

    def factor(self, theta: Array) -> Factorisation:
        return Schur(self, self.whole.algebra(theta, LEAST_NOISE_WITH_GAPS))


class IterativePlan(GapsPlan):
    """`whole` must solve by eigendecomposition."""

    exact = False

    def __init__(self, whole: KroneckerPlan, probes: int, seed: int) -> None:
        super().__init__(whole)
        self.name, self.probes, self.seed = f"{whole.name} with conjugate gradients", probes, seed
        self.flops = whole.flops + FITTING_PROBES * TYPICAL_ITERATIONS * (whole.solve_flops + 400.0 * self.data.Y.size)
        self.memory = whole.memory + 8.0 * self.data.Y.size * (2 * probes + 8 * FITTING_PROBES)

    def factor(self, theta: Array) -> Factorisation:
        return Iterative(self, self.whole.algebra(theta, LEAST_NOISE_WITH_GAPS))


class Gaps(KroneckerFactorisation):
    """Filling each gap with its conditional mean makes the complete solve the observed one."""

    def __init__(self, plan: GapsPlan, algebra: Separable) -> None:
        Factorisation.__init__(self, plan, algebra.theta)
        self.whole, self.algebra, self.jitter = plan.whole, algebra, algebra.jitter
        self.missing = ~self.data.observed
        self.filled = self.fill(self.model.residuals(self.theta, self.data)[:, :, None])
        self.solved, self._filled_density = algebra.score(self.filled)

    @abstractmethod
    def fill(self, vectors: Array) -> Array:
        """Vectors that are zero in the gaps, with the values there that make P·vectors zero there."""

    @property
    @abstractmethod
    def gap_log_determinant(self) -> float:
        """log|P_MM|."""

    @property
    @abstractmethod
    def T(self) -> Array:
        """Rotated."""

    @cached_property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self._filled_density - 0.5 * (self.gap_log_determinant - int(self.missing.sum()) * LOG_2PI)

    def solve(self, vectors: Array) -> Array:
        """Zero in the gaps only to rounding, as α is. That remainder cancels the error of the filling, so it stays."""
        return self.algebra.solve(self.fill(vectors * self.data.observed[:, :, None]))

    def covariance_gradient(self) -> Array:
        return self.algebra.gradient(np.concatenate([self.solved, self.T], axis=2))

    def curvature(self, directions: Array) -> Array:
        return self.algebra.curvature(self.solved, directions, self.model.basis(self.data.X), self.T)

    def shortcut(self) -> None:
        """P_MM changes with B and Σ, so there is none."""

    def precision_blocks(self) -> Array:
        T, seen = self.algebra.rotate_back(self.T).transpose(2, 0, 1), self.data.observed.T
        return (super().precision_blocks() - paired_products(T, T)) * seen[:, :, None] * seen[:, None, :]

    @property
    def doubles_per_point(self) -> int:
        axes = self.whole.axes
        return self.whole.doubles_per_point + 2 * self.T.size // len(axes[-1].points)

    @cached_property
    def _T_by_row(self) -> Array:
        return self.T.transpose(0, 2, 1).reshape(-1, self.data.n)

    def _unexplained(self, X: Array) -> Array:
        """Tᵀ cov(f, f(X)), as (r, m, n*)."""
        per_system = contract_axes(self._T_by_row, self.algebra.systems.crosses(X))
        return mix(self.loadings, per_system.reshape(self.model.m, -1, len(X))).transpose(1, 0, 2)

    def explained_variance(self, X: Array) -> Array:
        unexplained = self._unexplained(X)
        return super().explained_variance(X) - np.einsum("rjb,rjb->bj", unexplained, unexplained)

    def explained_output_covariance(self, X: Array) -> Array:
        unexplained = self._unexplained(X)
        return super().explained_output_covariance(X) - paired_products(unexplained, unexplained)


class Schur(Gaps):
    def __init__(self, plan: GapsPlan, algebra: Separable) -> None:
        outputs, rows = np.nonzero(~plan.data.observed)
        indicators = np.zeros((1, plan.data.n, len(rows)))
        indicators[0, rows, np.arange(len(rows))] = 1
        rotated = algebra.V.T[:, None, outputs] * algebra.systems.into_basis(indicators)
        self.columns = algebra.systems.solve(rotated).reshape(-1, len(rows))  # P_·M, rotated
        corner = Symmetric(len(rows))
        corner.add_product(rotated.reshape(self.columns.shape).T, self.columns, accumulate=False)
        self.corner = Cholesky(corner)
        super().__init__(plan, algebra)

    def fill(self, vectors: Array) -> Array:
        pulls = multiply(self.columns.T, self.algebra.rotate(vectors).reshape(len(self.columns), -1))
        filled = vectors.copy()
        filled[self.missing] = -self.corner.solve(pulls, overwrite=True)
        return filled

    @property
    def gap_log_determinant(self) -> float:
        return self.corner.log_determinant

    @cached_property
    def T(self) -> Array:
        root = self.corner.unwhiten(np.eye(self.corner.n), overwrite=True)
        return multiply(self.columns, root).reshape(self.model.m, self.data.n, -1)


class Iterative(Gaps):
    """Means are exact to the tolerance. The likelihood, its gradient and variances rest on seeded probes."""

    def __init__(self, plan: IterativePlan, algebra: Separable) -> None:
        self.probes, self.seed = plan.probes, plan.seed
        self.diagonal = mix(algebra.V**2, algebra.systems.inverse_diagonals())[~plan.data.observed][:, None]
        super().__init__(plan, algebra)

    def _placed(self, in_gaps: Array) -> Array:
        vectors = np.zeros((*self.missing.shape, in_gaps.shape[1]))
        vectors[self.missing] = in_gaps
        return vectors

    def _solve_gaps(self, targets: Array, tolerance: float) -> Solution:
        """P_MM⁻¹ targets, preconditioned by its diagonal."""

        def apply(in_gaps: Array) -> Array:
            return self.algebra.solve(self._placed(in_gaps))[self.missing]

        solution = conjugate_gradients(apply, targets, lambda in_gaps: in_gaps / self.diagonal, tolerance)
        self.converged &= solution.converged
        return solution

    def fill(self, vectors: Array) -> Array:
        pulls = self.algebra.solve(vectors)[self.missing]
        return vectors - self._placed(self._solve_gaps(pulls, SOLVE_TOLERANCE).vectors)

    def _signs(self, shape: tuple[int, ...], batch: int) -> Array:
        return np.random.default_rng([self.seed, batch]).choice([-1.0, 1.0], (*shape, FITTING_PROBES))

    @property
    def _batches(self) -> range:
        return range(math.ceil(self.probes / FITTING_PROBES))

    @cached_property
    def gap_log_determinant(self) -> float:
        probes = (np.sqrt(self.diagonal) * self._signs((len(self.diagonal),), batch) for batch in self._batches[:2])
        forms = [self._solve_gaps(probe, PROBE_TOLERANCE).log_forms() for probe in probes]
        return float(np.log(self.diagonal).sum() + np.mean(forms))

    def _scatter(self, batch: int) -> Array:
        """Draws whose covariance is that of the gaps given the rest, P_MM⁻¹. They move smoothly with θ."""
        algebra = self.algebra
        white = algebra.systems.into_basis(mix(algebra.rotation.T, self._signs(self.missing.shape, batch)))
        pulls = algebra.rotate_back(white * np.sqrt(algebra.systems.reciprocals)[:, :, None])[self.missing]
        return self._placed(self._solve_gaps(pulls, PROBE_TOLERANCE).vectors)

    @cached_property
    def T(self) -> Array:
        parts = [self.algebra.systems.solve(self.algebra.rotate(self._scatter(batch))) for batch in self._batches]
        return np.concatenate(parts, axis=2) / math.sqrt(len(parts) * FITTING_PROBES)

    def surrogate(self) -> Evaluator:
        values = self.filled + self.model.prior_mean(self.theta, self.data.X).T[:, :, None]
        filling, whole = np.concatenate([values, self._scatter(0) / math.sqrt(FITTING_PROBES)], axis=2), self.whole
        return lambda theta: KroneckerFactorisation(whole, whole.algebra(theta), filling)
