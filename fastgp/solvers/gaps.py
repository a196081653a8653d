"""Missing cells in a Kronecker structure.

With P the precision of all cells and M the missing ones, the observed cells have the log-determinant
log|C| + log|P_MM| and the precision P − TTᵀ, where TTᵀ = P_·M P_MM⁻¹ P_M·. Few gaps give T exactly, from a
Cholesky factor of P_MM. Many give solves by conjugate gradients, and a random T of the right covariance.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, blocks
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.linalg.conjugate import Solution, conjugate_gradients
from fastgp.linalg.products import paired_products
from fastgp.solvers.exact import Exact
from fastgp.solvers.kronecker import KroneckerFactorisation, KroneckerPlan
from fastgp.solvers.protocol import LOG_2PI, Evaluator, Plan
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
        moving = 2 * min(2.0 * self.data.n * self.missing, whole.solve_flops / 2)
        self.flops = whole.flops + self.missing * (1.5 * whole.solve_flops + moving + 600.0 * cells + self.missing**2)
        self.memory = whole.memory + 8.0 * self.missing * (4 * cells + 3 * self.missing)

    def factor(self, theta: Array) -> Exact:
        return Schur(self, self.whole.algebra(theta, LEAST_NOISE_WITH_GAPS))


class IterativePlan(GapsPlan):
    """`whole` must solve by eigendecomposition."""

    exact, solves_exactly, covariance_cost = False, True, "high"

    def __init__(self, whole: KroneckerPlan, probes: int, seed: int) -> None:
        super().__init__(whole)
        self.name, self.probes, self.seed = f"{whole.name} with conjugate gradients", probes, seed
        self.flops = whole.flops + FITTING_PROBES * TYPICAL_ITERATIONS * (whole.solve_flops + 400.0 * self.data.Y.size)
        self.memory = whole.memory + 8.0 * self.data.Y.size * (2 * probes + 8 * FITTING_PROBES)

    def factor(self, theta: Array) -> Exact:
        return Iterative(self, self.whole.algebra(theta, LEAST_NOISE_WITH_GAPS))


class Gaps(KroneckerFactorisation):
    """Filling each gap with its conditional mean makes the complete solve the observed one."""

    def __init__(self, plan: GapsPlan, algebra: Separable) -> None:
        Exact.__init__(self, plan, algebra.theta)
        self.whole, self.algebra, self.jitter = plan.whole, algebra, algebra.jitter
        self.missing = ~self.data.observed
        self.filled = self.fill(self.model.residuals(self.theta, self.data)[:, :, None])
        self.solved, self._filled_density = algebra.score(self.filled)

    @abstractmethod
    def solve_gaps(self, targets: Array) -> Array:
        """P_MM⁻¹ targets."""

    def placed(self, in_gaps: Array) -> Array:
        vectors = np.zeros((*self.missing.shape, in_gaps.shape[1]))
        vectors[self.missing] = in_gaps
        return vectors

    def fill(self, vectors: Array) -> Array:
        """Vectors that are zero in the gaps, with the values there that make P·vectors zero there."""
        return vectors - self.placed(self.solve_gaps(self.algebra.solve(vectors)[self.missing]))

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

    def variance_weights(self, X: Array) -> Array:
        weights, unexplained = super().variance_weights(X), self._unexplained(X)
        T = self._T_by_row.reshape(self.model.m, -1, self.data.n)
        for output, own in enumerate(weights):
            own -= multiply(mix(self.loadings[[output]], T)[0].T, unexplained[:, output])
        return weights


class Schur(Gaps):
    @cached_property
    def _rows(self) -> list[tuple[slice, Array]] | None:
        """Each output's gaps, and their rows of the systems' basis. None where rotating all cells is cheaper."""
        outputs, rows = np.nonzero(self.missing)
        if 4 * self.data.n * len(rows) > self.whole.solve_flops:
            return None
        blank, position = np.unique(rows, return_inverse=True)
        indicators = np.zeros((1, self.data.n, len(blank)))
        indicators[0, blank, np.arange(len(blank))] = 1
        basis, edges = self.algebra.systems.into_basis(indicators)[0].T, outputs.searchsorted(range(self.data.m + 1))
        return [(slice(*ends), basis[position[slice(*ends)]]) for ends in pairwise(edges)]

    def _precision_times(self, in_gaps: Array) -> Array:
        """P_·M times values in the gaps, rotated."""
        if self._rows is None:
            return self.algebra.systems.solve(self.algebra.rotate(self.placed(in_gaps)))
        placed = np.stack([multiply(basis.T, in_gaps[own]) for own, basis in self._rows])
        return self.algebra.systems.solve(mix(self.algebra.V.T, placed))

    def _in_gaps(self, rotated: Array) -> Array:
        if self._rows is None:
            return self.algebra.rotate_back(rotated)[self.missing]
        by_output = zip(self._rows, mix(self.algebra.V, rotated), strict=True)
        return np.concatenate([multiply(basis, own) for (_, basis), own in by_output])

    def _by_columns(self, compute: Callable[[Array], Array], in_gaps: Array, out: Array) -> Array:
        for block in blocks(len(in_gaps), 4 * self.missing.size, least=96):
            out[..., block] = compute(in_gaps[:, block])
        return out

    @cached_property
    def corner(self) -> Cholesky:
        """Of P_MM."""
        matrix = Symmetric(count := int(self.missing.sum()))
        self._by_columns(lambda units: self._in_gaps(self._precision_times(units)), np.eye(count), matrix.upper)
        return Cholesky(matrix)

    def solve_gaps(self, targets: Array) -> Array:
        return self.corner.solve(targets, overwrite=True)

    @property
    def gap_log_determinant(self) -> float:
        return self.corner.log_determinant

    @cached_property
    def T(self) -> Array:
        root = self.corner.unwhiten(np.eye(self.corner.n), overwrite=True)
        # Laid out as predictions read it, so that they need no copy.
        T = np.empty((self.data.m, len(root), self.data.n)).transpose(0, 2, 1)
        return self._by_columns(self._precision_times, root, T)

    @property
    def doubles_per_covariance(self) -> int:
        return super().doubles_per_covariance + self.doubles_per_point

    def covariance(self, X: Array, Z: Array) -> Array:
        found, left = super().covariance(X, Z), self._unexplained(X).reshape(self.corner.n, -1)
        right = left if X is Z else self._unexplained(Z).reshape(self.corner.n, -1)
        return core.multiply(left.T, right, found, 1.0, True)


class Iterative(Gaps):
    """Means are exact to the tolerance. The likelihood, its gradient and variances rest on seeded probes."""

    def __init__(self, plan: IterativePlan, algebra: Separable) -> None:
        self.probes, self.seed = plan.probes, plan.seed
        self.diagonal = mix(algebra.V**2, algebra.systems.inverse_diagonals())[~plan.data.observed][:, None]
        super().__init__(plan, algebra)

    def _iterate(self, targets: Array, tolerance: float) -> Solution:
        """P_MM⁻¹ targets, preconditioned by its diagonal."""

        def apply(in_gaps: Array) -> Array:
            return self.algebra.solve(self.placed(in_gaps))[self.missing]

        solution = conjugate_gradients(apply, targets, lambda in_gaps: in_gaps / self.diagonal, tolerance)
        self.converged &= solution.converged
        return solution

    def solve_gaps(self, targets: Array) -> Array:
        return self._iterate(targets, SOLVE_TOLERANCE).vectors

    # A few probes show each variance, but not the covariances between many points.
    covariance, doubles_per_covariance = Exact.covariance, Exact.doubles_per_covariance

    def _signs(self, shape: tuple[int, ...], batch: int) -> Array:
        return np.random.default_rng([self.seed, batch]).choice([-1.0, 1.0], (*shape, FITTING_PROBES))

    @property
    def _batches(self) -> range:
        return range(math.ceil(self.probes / FITTING_PROBES))

    @cached_property
    def gap_log_determinant(self) -> float:
        probes = (np.sqrt(self.diagonal) * self._signs((len(self.diagonal),), batch) for batch in self._batches[:2])
        forms = [self._iterate(probe, PROBE_TOLERANCE).log_forms() for probe in probes]
        return float(np.log(self.diagonal).sum() + np.mean(forms))

    def _scatter(self, batch: int) -> Array:
        """Draws whose covariance is that of the gaps given the rest, P_MM⁻¹. They move smoothly with θ."""
        algebra = self.algebra
        white = algebra.systems.into_basis(mix(algebra.rotation.T, self._signs(self.missing.shape, batch)))
        pulls = algebra.rotate_back(white * np.sqrt(algebra.systems.reciprocals)[:, :, None])[self.missing]
        return self.placed(self._iterate(pulls, PROBE_TOLERANCE).vectors)

    @cached_property
    def T(self) -> Array:
        parts = [self.algebra.systems.solve(self.algebra.rotate(self._scatter(batch))) for batch in self._batches]
        return np.concatenate(parts, axis=2) / math.sqrt(len(parts) * FITTING_PROBES)

    def surrogate(self) -> Evaluator:
        values = self.filled + self.model.prior_mean(self.theta, self.data.X).T[:, :, None]
        filling, whole = np.concatenate([values, self._scatter(0) / math.sqrt(FITTING_PROBES)], axis=2), self.whole
        return lambda theta: KroneckerFactorisation(whole, whole.algebra(theta), filling)
