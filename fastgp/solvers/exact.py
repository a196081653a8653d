"""What follows from solving with the model's own covariance. A solver replaces the parts that it can do faster."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable

import numpy as np

from fastgp.arrays import Array, blocks
from fastgp.linalg import multiply
from fastgp.linalg.products import paired_products
from fastgp.solvers.protocol import Differentiable, Factorisation, Predictor
from fastgp.solvers.tangents import observed_tangents


class SolvingPredictor(Factorisation, Predictor):
    """Predictions from α and `solve`, in blocks."""

    @property
    def predictor(self) -> Predictor:
        return self

    @property
    def prefers_differences(self) -> bool:
        """For derivatives in the inputs: where the formula does not hold, or predictions are far cheaper."""
        return not self.plan.solves_exactly

    def mean(self, X: Array) -> Array:
        return self.model.prior_mean(self.theta, X) + self.model.apply(self.theta, X, self.data.X, self.alpha)

    def moments(self, X: Array) -> tuple[Array, Array]:
        mean, variance = np.empty((2, len(X), self.model.m))
        for block in blocks(len(X), self.doubles_per_point, least=192):
            mean[block] = self.mean(X[block])
            variance[block] = self.model.prior_variance(self.theta, X[block]) - self.explained_variance(X[block])
        return mean, np.maximum(variance, 0, out=variance)

    def mean_slopes(self, X: Array) -> Array:
        return super().mean_slopes(X) if self.prefers_differences else self.exact_mean_slopes(X)

    def variance_slopes(self, X: Array) -> Array:
        """∂k(x, x) − 2 ∂k(x)ᵀ C⁻¹ k(x)."""
        if self.prefers_differences:
            return super().variance_slopes(X)
        return self.model.prior_variance_slopes(self.theta, X) - 2 * self.explained_slopes(X)

    def exact_mean_slopes(self, X: Array) -> Array:
        return self.slopes_by_output(X, 1, lambda _: [self.alpha[:, :, None]] * self.model.m)

    def explained_slopes(self, X: Array) -> Array:
        """∂k(x)ᵀ C⁻¹ k(x)."""
        m, n = self.alpha.shape

        def solved(points: Array) -> Array:
            return np.moveaxis(self.solve(self.cross(points)).reshape(m, n, m, len(points)), 2, 0)

        return self.slopes_by_output(X, m, solved)

    def slopes_by_output(self, X: Array, copies: int, weights: Callable[[Array], Iterable[Array]]) -> Array:
        """`pulled` under each output's `weights` for a block of the points, which take `copies` of Y a point."""
        found = np.empty((len(X), self.model.m, self.data.d))
        for block in blocks(len(X), copies * self.data.Y.size, least=24):
            for output, own in enumerate(weights(X[block])):
                found[block, output] = self.pulled(own, X[block], output)
        return found

    def pulled(self, weights: Array, X: Array, output: int) -> Array:
        return self.model.slopes(self.theta, self.data.X, weights, X, output)

    def output_covariance(self, X: Array) -> Array:
        covariance = self.model.prior_output_covariance(self.theta, X)
        for block in blocks(len(X), self.doubles_per_point + self.model.m**2, least=24):
            covariance[block] -= self.explained_output_covariance(X[block])
        return covariance

    def covariance(self, X: Array, Z: Array) -> Array:
        left, right = self.cross(X), self.solve(self.cross(Z))
        explained = multiply(left.reshape(-1, left.shape[2]).T, right.reshape(-1, right.shape[2]))
        return self.model.prior_covariance(self.theta, X, Z) - explained

    @property
    def doubles_per_point(self) -> int:
        """The workspace of a prediction, which sets the size of its blocks."""
        return self.data.n * self.model.m**2

    def cross(self, X: Array) -> Array:
        """The prior covariance of the training cells with every output at X, as (m, n, m·n*)."""
        return self.model.prior_covariance(self.theta, self.data.X, X).reshape(self.model.m, self.data.n, -1)

    def explained_variance(self, X: Array) -> Array:
        """How much the data lowers the prior variance, (n*, m)."""
        return np.einsum("bjj->bj", self.explained_output_covariance(X))

    def explained_output_covariance(self, X: Array) -> Array:
        cross, shape = self.cross(X), (-1, self.model.m, len(X))
        return paired_products(cross.reshape(shape), self.solve(cross).reshape(shape))


class Exact(SolvingPredictor, Differentiable):
    """All three parts, from `log_likelihood`, `alpha`, `solve`, `precision_blocks` and `covariance_gradient`."""

    @abstractmethod
    def covariance_gradient(self) -> Array:
        """The part of `gradient` that comes through C: the pullback of ½(ααᵀ − C⁻¹)."""

    def gradient(self) -> Array:
        return self.covariance_gradient() + self.model.mean_pullback(self.data.X, self.alpha)

    def curvature(self, directions: Array) -> Array:
        """The average information."""
        tangents = np.zeros((*self.alpha.shape, directions.shape[1]))
        tangents[self.data.observed] = observed_tangents(self.model, self.data, self.theta, self.alpha, directions)
        return 0.5 * self.inner_products(tangents)
