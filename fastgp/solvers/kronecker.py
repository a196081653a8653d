"""One term B ⊗ K and no gaps: m systems of order n in place of one of order mn."""

from __future__ import annotations

from functools import cached_property, partial, reduce

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, evenly_spaced
from fastgp.data.dataset import Data
from fastgp.linalg import along, multiply
from fastgp.linalg.eigen import LARGEST_ORDER
from fastgp.lowering.model import Model
from fastgp.lowering.program import point_slopes
from fastgp.solvers.exact import Exact
from fastgp.solvers.protocol import Evaluation, Plan, Shortcut, Unsuitable
from fastgp.solvers.separable import InEigenbasis, Separable, Setting, mix
from fastgp.solvers.shifted import (
    Axis,
    Banded,
    Diagonal,
    Factored,
    Shifted,
    Spectral,
    Spectrum,
    banded_flops,
    runs_of_equals,
    spectral_flops,
)

LEAST_NOISE = 1e-12  # of the signal's variance


def require_separable(model: Model, data: Data) -> None:
    if not model.is_separable:
        raise Unsuitable("Kronecker algebra needs a single ICM term over all outputs; use solver='exact'")
    if data.steady_y_var is None or (data.copies is not None and np.ptp(data.copies) > 0):
        raise Unsuitable(
            "Kronecker algebra needs the same noise in every row, but y_var differs or weights do; use solver='exact'"
        )


class KroneckerPlan(Plan):
    """The covariance of all m·n cells, observed or not."""

    name = "kronecker"
    prefers_differences = False

    def __init__(self, model: Model, data: Data, budget: float, method: str = "auto") -> None:
        require_separable(model, data)
        super().__init__(model, data)
        self.budget, self.method = budget, method
        self.flops, self.memory, _ = self._cheapest(data.m)
        self.solve_flops = 4.0 * data.Y.size * (data.n + data.m)  # for each vector
        self.doubles_per_point = data.n + data.m

    def _cheapest(self, factors: int) -> tuple[float, float, str]:
        n, vectors = self.data.n, 100.0 * self.data.Y.size
        routes = [(factors * (n**3 + 100.0 * n * n + 5e6), 8.0 * (factors + 2) * n * n + vectors, "cholesky")]
        routes.append((banded_flops(n, factors), 24.0 * n * n + 700.0 * factors * n + vectors, "band"))
        if self.method == "eigen" and n > LARGEST_ORDER:
            raise Unsuitable(f"an eigendecomposition is limited to {LARGEST_ORDER:,} rows, but X has {n:,}")
        if n <= LARGEST_ORDER:
            routes.append((spectral_flops([n]), 40.0 * n * n + vectors, "eigen"))
        routes = [route for route in routes if self.method in ("auto", route[2])]
        affordable = [route for route in routes if route[1] <= self.budget]
        return min(affordable) if affordable else min(routes, key=lambda route: route[1])

    @cached_property
    def axes(self) -> list[Axis]:
        return [Axis(self.model.terms[0].program, self.data.X)]

    def systems(self, theta: Array, b: Array, s: Array) -> Shifted:
        route = self._cheapest(len(runs_of_equals(b, s)))[2]
        if route == "eigen":
            return Spectral(Spectrum(self.axes, theta), b, s)
        return (Banded if route == "band" else Factored)(self.axes[0], theta, b, s)

    def algebra(self, theta: Array, least_noise: float = LEAST_NOISE) -> Separable:
        sample = self.data.X[evenly_spaced(self.data.n, 16)]
        level = float(self.model.terms[0].program.diagonal(theta, sample).mean()) or 1.0
        repeats = 1.0 if self.data.copies is None else float(self.data.copies[0, 0])
        return Separable(
            self.model,
            theta,
            Setting(level, repeats, self.data.steady_y_var, least_noise),
            partial(self.systems, theta),
        )

    def factor(self, theta: Array) -> Exact:
        return KroneckerFactorisation(self, self.algebra(theta))

    def latent_mean(self, theta: Array, X: Array, weights: Array) -> Array:
        return self.model.apply(theta, X, self.data.X, weights)


class KroneckerFactorisation(Exact):
    """`filling` (m, n, r) stands in for missing cells: its first vector holds their values, and any further
    ones their scatter, which makes the likelihood the expected one that an EM step maximises."""

    def __init__(self, plan: KroneckerPlan, algebra: Separable, filling: Array | None = None) -> None:
        super().__init__(plan, algebra.theta)
        self.whole, self.algebra, self.filling, self.jitter = plan, algebra, filling, algebra.jitter
        self.solved, self.log_likelihood = algebra.score(self.residuals())

    def residuals(self) -> Array:
        if self.filling is None:
            return self.model.residuals(self.theta, self.data)[:, :, None]
        residuals = self.filling.copy()
        residuals[:, :, 0] -= self.model.prior_mean(self.theta, self.data.X).T
        return residuals

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return self.algebra.rotate_back(self.solved[:, :, :1])[:, :, 0]

    def solve(self, vectors: Array) -> Array:
        return self.algebra.solve(vectors)

    def covariance_gradient(self) -> Array:
        return self.algebra.gradient(self.solved)

    def curvature(self, directions: Array) -> Array:
        return self.algebra.curvature(self.solved[:, :, :1], directions, self.model.basis(self.data.X))

    def precision_blocks(self) -> Array:
        return _weighted_outer_products(self.algebra.V, self.algebra.systems.inverse_diagonals())

    def shortcut(self) -> Shortcut | None:
        algebra, systems, table = self.algebra, self.algebra.systems, self.model.terms[0].table
        if not isinstance(systems, Spectral) or not table:
            return None
        step_flops = self.data.Y.size * (8 * self.data.m**2 + 3000)
        if spectral_flops([len(U) for U in systems.spectrum.vectors]) < 5 * step_flops:
            return None  # as on a grid, where the eigendecompositions are the small part
        residuals = systems.into_basis(self.residuals())

        def quick(theta: Array) -> Evaluation:
            return InEigenbasis(algebra.at(theta, partial(Diagonal, systems.eigenvalues)), residuals)

        def full(theta: Array) -> Evaluation:
            return KroneckerFactorisation(
                self.whole, algebra.at(theta, partial(Spectral, systems.spectrum)), self.filling
            )

        return Shortcut(np.append(self.model.terms[0].program.slots, self.model.coefficients), quick, full)

    def mean(self, X: Array) -> Array:
        return self.model.prior_mean(self.theta, X) + self.whole.latent_mean(self.theta, X, self.alpha)

    @property
    def prefers_differences(self) -> bool:
        return self.whole.prefers_differences

    @property
    def doubles_per_point(self) -> int:
        return self.whole.doubles_per_point

    @property
    def loadings(self) -> Array:
        """BV: how each output draws on the m systems."""
        return multiply(self.algebra.B, self.algebra.V)

    def explained_variance(self, X: Array) -> Array:
        systems = self.algebra.systems
        return multiply(self.loadings**2, systems.explained(systems.crosses(X))).T

    def explained_output_covariance(self, X: Array) -> Array:
        systems = self.algebra.systems
        return _weighted_outer_products(self.loadings, systems.explained(systems.crosses(X)))

    @property
    def doubles_per_covariance(self) -> int:
        return 2 * self.data.Y.size

    def _crosses(self, X: Array) -> tuple[Array, Array]:
        """k(x) in the systems' basis, (n, n*), and each Cⱼ⁻¹ k(x)."""
        cross = reduce(_by_column_products, self.algebra.systems.crosses(X))
        return cross, self.algebra.systems.solve(np.broadcast_to(cross, (self.model.m, *cross.shape)))

    def covariance(self, X: Array, Z: Array) -> Array:
        """Each system explains k(x)ᵀ Cⱼ⁻¹ k(z), and the loadings mix those."""
        m, term, (cross, solved) = self.model.m, self.model.terms[0], self._crosses(Z)
        cross = cross if X is Z else reduce(_by_column_products, self.algebra.systems.crosses(X))
        parts = np.concatenate([term.program.matrix(self.theta, X, Z)[None], along(cross.T, solved)])
        shares = np.concatenate([self.algebra.B[:, :, None], -self.loadings[:, None] * self.loadings], axis=2)
        found = np.empty((m, len(X), m, len(Z)))
        for output in range(m):
            core.multiply(shares[output], parts.transpose(1, 0, 2), found[output])
        return found.reshape(m * len(X), -1)

    def pulled(self, weights: Array, X: Array, output: int) -> Array:
        """Here the weights are (n, n*), with B already in them."""
        return point_slopes(self.model.terms[0].program, self.theta, self.data.X, X, weights)

    def exact_mean_slopes(self, X: Array) -> Array:
        return self.slopes_by_output(X, 1, lambda _: multiply(self.algebra.B, self.alpha)[:, :, None])

    def variance_weights(self, X: Array) -> Array:
        """For each output, the w in the systems' basis for which the variance changes by −2 wᵀ ∂k(x)."""
        return mix(self.loadings**2, self._crosses(X)[1])

    def explained_slopes(self, X: Array) -> Array:
        return self.slopes_by_output(X, 3, lambda part: self.algebra.systems.out_of_basis(self.variance_weights(part)))


def _by_column_products(left: Array, right: Array) -> Array:
    """The Kronecker product of each column of one with the same column of the other."""
    return (left[:, None] * right).reshape(-1, right.shape[1])


def _weighted_outer_products(vectors: Array, weights: Array) -> Array:
    """vectors · diag(w) · vectorsᵀ for each column w of `weights`, as (columns, m, m)."""
    m = len(vectors)
    return multiply((vectors * weights.T[:, None, :]).reshape(-1, m), vectors.T).reshape(-1, m, m)
