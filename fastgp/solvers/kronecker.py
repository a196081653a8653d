"""One term B ⊗ K and no gaps: m systems of order n in place of one of order mn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fastgp.arrays import Array, Indices, evenly_spaced
from fastgp.data import Data
from fastgp.linalg import multiply
from fastgp.model import Model
from fastgp.solvers.protocol import LOG_2PI, Evaluation, Factorisation, Plan, Solver, Unsuitable
from fastgp.solvers.separable import InEigenbasis, Separable
from fastgp.solvers.shifted import Axis, Factored, Shifted, Spectral, Spectrum, runs_of_equals, spectral_flops

# SciPy's and NumPy's threaded LAPACK is not safe from about order 16,000.
LARGEST_EIGENPROBLEM = 12_000


@dataclass(frozen=True, eq=False, repr=False)
class Kronecker(Solver):
    """For an ICM without gaps. `method` is "cholesky" (a factor per output), "eigen", or "auto" for the cheaper."""

    method: str = "auto"

    def check(self) -> None:
        if self.method not in ("auto", "cholesky", "eigen"):
            raise ValueError(f"method is {self.method!r}; expected 'auto', 'cholesky' or 'eigen'")

    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        if not data.is_complete:
            raise Unsuitable("the Kronecker solver needs every cell of Y; use solver='exact'")
        return KroneckerPlan(model, data, budget, self.method)


def require_separable(model: Model, data: Data) -> None:
    if not model.is_separable:
        raise Unsuitable("Kronecker algebra needs a single ICM term over all outputs; use solver='exact'")
    if data.y_var is not None or (data.repeats is not None and np.ptp(data.repeats) > 0):
        raise Unsuitable("Kronecker algebra needs the same noise in every row, so no y_var; use solver='exact'")


class KroneckerPlan(Plan):
    """The covariance of all m·n cells, observed or not."""

    name = "kronecker"

    def __init__(self, model: Model, data: Data, budget: float, method: str = "auto") -> None:
        require_separable(model, data)
        super().__init__(model, data)
        self.budget, self.method = budget, method
        self.flops, self.memory, _ = self._cheapest(data.m)
        self.solve_flops = 4.0 * data.m * data.n * (data.n + data.m)

    def _cheapest(self, factors: int) -> tuple[float, float, str]:
        n, vectors = self.data.n, 100.0 * self.data.Y.size
        routes = [(factors * (n**3 + 100.0 * n * n + 5e6), 8.0 * (factors + 2) * n * n + vectors, "cholesky")]
        if self.method == "eigen" or (self.method == "auto" and n <= LARGEST_EIGENPROBLEM):
            eigen = (spectral_flops([n]), 40.0 * n * n + vectors, "eigen")
            routes = [eigen] if self.method == "eigen" else [*routes, eigen]
        affordable = [route for route in routes if route[1] <= self.budget]
        return min(affordable) if affordable else min(routes, key=lambda route: route[1])

    @cached_property
    def axes(self) -> list[Axis]:
        return [Axis(self.model.terms[0].program, self.data.X)]

    def systems(self, theta: Array, b: Array, s: Array) -> Shifted:
        if self._cheapest(len(runs_of_equals(b, s)))[2] == "eigen":
            return Spectral(Spectrum(self.axes, theta), b, s)
        return Factored(self.axes[0], theta, b, s)

    def algebra(self, theta: Array, systems: Callable | None = None) -> Separable:
        sample = self.data.X[evenly_spaced(self.data.n, 16)]
        level = float(self.model.terms[0].program.diagonal(theta, sample).mean()) or 1.0
        repeats = 1.0 if self.data.repeats is None else float(self.data.repeats[0])
        return Separable(self.model, theta, level, repeats, systems or partial(self.systems, theta))

    def factor(self, theta: Array) -> Factorisation:
        return KroneckerFactorisation(self, theta, self.algebra(theta))

    def latent_mean(self, theta: Array, X: Array, weights: Array) -> Array:
        return self.model.apply(theta, X, self.data.X, weights)

    @property
    def doubles_per_point(self) -> int:
        return self.data.n + self.data.m


class KroneckerFactorisation(Factorisation):
    plan: KroneckerPlan

    def __init__(self, plan: KroneckerPlan, theta: Array, algebra: Separable) -> None:
        super().__init__(plan, theta)
        self.algebra, self.jitter = algebra, algebra.jitter
        self.residuals = self.completed(self.model.residuals(theta, self.data)[:, :, None])
        rotated = algebra.rotate(self.residuals)
        self.solved = algebra.systems.solve(rotated)
        fit = float(np.einsum("jnr,jnr->", rotated, self.solved))
        self.log_likelihood = -0.5 * (fit + algebra.log_determinant(self.data.n) + self.data.count * LOG_2PI)

    def completed(self, vectors: Array) -> Array:
        """The vectors with any missing cells filled in."""
        return vectors

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return self.algebra.rotate_back(self.solved)[:, :, 0] * self.data.observed

    def solve(self, vectors: Array) -> Array:
        return self.algebra.solve(vectors)

    def inner_products(self, vectors: Array) -> Array:
        rotated, count = self.algebra.rotate(self.completed(vectors)), vectors.shape[2]
        return multiply(rotated.reshape(-1, count).T, self.algebra.systems.solve(rotated).reshape(-1, count))

    def covariance_gradient(self) -> Array:
        return self.algebra.gradient(self.solved)

    def precision_blocks(self) -> Array:
        return _weighted_outer_products(self.algebra.V, self.algebra.systems.inverse_diagonals())

    def shortcut(self) -> tuple[Indices, Callable[[Array], Evaluation]] | None:
        if not isinstance(self.algebra.systems, Spectral) or not self.model.terms[0].table:
            return None
        slots = np.concatenate([self.model.terms[0].table, self.model.noise.ravel()])
        return slots, partial(InEigenbasis, self.algebra, self.algebra.systems.into_basis(self.residuals))

    def mean(self, X: Array) -> Array:
        return self.model.prior_mean(self.theta, X) + self.plan.latent_mean(self.theta, X, self.alpha)

    @property
    def doubles_per_point(self) -> int:
        return self.plan.doubles_per_point

    def explained_variance(self, X: Array) -> Array:
        return multiply(self.algebra.loadings**2, self.algebra.systems.explained(X)).T

    def explained_output_covariance(self, X: Array) -> Array:
        return _weighted_outer_products(self.algebra.loadings, self.algebra.systems.explained(X))


def _weighted_outer_products(vectors: Array, weights: Array) -> Array:
    """vectors · diag(w) · vectorsᵀ for each column w of `weights`, as (columns, m, m)."""
    m = len(vectors)
    return multiply((vectors * weights.T[:, None, :]).reshape(-1, m), vectors.T).reshape(-1, m, m)
