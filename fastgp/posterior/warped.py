"""A warped model: any model of z = warp(y), mapped back to Y's units."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastgp.aliases import RowOrCell
from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.data.tables import wide
from fastgp.posterior.conditioned import Conditioned, Query, Wrapper
from fastgp.posterior.distributions.warped import (
    WarpedPrediction,
    hermite_coefficients,
    mapped_covariance,
    normal_nodes,
    support,
    warped_moments,
)
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.prediction import Prediction
from fastgp.warps import Warp


class Warped(Wrapper):
    """`relevance` and `output_correlation` are of z, and all else is of y."""

    def __init__(self, inner: Conditioned, warp: Warp, data: Data) -> None:
        super().__init__(inner, data)
        self.warp = warp

    @property
    def log_likelihood(self) -> float:
        return self.inner.log_likelihood + self.warp.log_jacobian(self.data)

    def allows(self, Y: Array) -> bool:
        low, high = support(self.warp, Y.shape)
        return not ((low >= Y) | (high <= Y)).any()

    def extended(self, data: Data) -> Warped:
        return Warped(self.inner.extended(self.warp.carried(data)), self.warp, data)

    def predict(self, query: Query) -> Prediction:
        if query.y_var is not None:
            z = wide(self.inner.predict(Query(query.X, offset=query.offset)).mean)  # to first order, at the median
            query = query._replace(y_var=query.y_var / np.maximum(self.warp.inverse_slope(z) ** 2, 1e-300))
        given = None if query.given is None else self.warp.forward(query.given, "given")
        return WarpedPrediction.of(self.inner.predict(query._replace(given=given)), self.warp, query.given)

    def impute(self) -> Prediction:
        return WarpedPrediction.of(self.inner.impute(), self.warp, self.data.Y)

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        return WarpedPrediction.of(self.inner.loo(by, optimism), self.warp)

    def mean(self, X: Array) -> Array:
        z = self.inner.plug_in.predict(Query(X))
        return warped_moments(self.warp, z.mean, z.std)[0]

    def latent_mean(self, X: Array) -> Array:
        z = self.inner.predict(Query(X))
        return warped_moments(self.warp, z.mean, z.latent_std)[0]

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        return self.warp.inverse(self.inner.sample(X, count, rng, noise, exact))

    def shifted_sample(self, query: Query, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        return self.warp.inverse(self.inner.shifted_sample(query, count, rng, noise, exact))

    def _expansion(self, X: Array, noise: bool) -> tuple[Array, Array]:
        """The std of z and the Hermite coefficients of y, stacked output by output."""
        z = self.inner.predict(Query(X))
        mean, std = wide(z.mean), wide(z.std if noise else z.latent_std)
        coefficients = hermite_coefficients(self.warp, mean, std).transpose(0, 2, 1)
        return std.T.ravel(), coefficients.reshape(len(coefficients), -1)

    def covariance(self, X: Array, Z: Array | None, noise: bool) -> Array:
        covariance, first = self.inner.covariance(X, Z, noise), self._expansion(X, noise)
        second = first if Z is None else self._expansion(Z, noise)
        return mapped_covariance(covariance, np.outer(first[0], second[0]), first[1], second[1])

    def gradient(self, X: Array) -> Gradient:
        plain = self.inner.plug_in
        slopes, z = plain.gradient(X), plain.predict(Query(X))
        std_slopes = slopes.latent_std * (z.latent_std / np.maximum(z.std, 1e-300))[..., None]
        std_slopes = std_slopes if slopes._std is None else slopes._std()
        of_mean = self._moment_slopes(z.mean, z.std, slopes.mean, std_slopes)[0]
        of_function = partial(self._function_slopes, X.copy())
        return Gradient(of_mean, partial(of_function, 1), partial(of_function, 0))

    def _function_slopes(self, X: Array, moment: int) -> Array:
        slopes, z = self.inner.gradient(X), self.inner.predict(Query(X))
        return self._moment_slopes(z.mean, z.latent_std, slopes.mean, slopes.latent_std)[moment]

    def _moment_slopes(self, mean: Array, std: Array, mean_slopes: Array, std_slopes: Array) -> tuple[Array, Array]:
        """Of y's mean and std, from those of z."""
        centre, spread = warped_moments(self.warp, mean, std)
        of_mean, of_variance = np.zeros((2, *mean_slopes.shape))
        for node, weight in normal_nodes():
            z = mean + node * std
            moves = weight * self.warp.inverse_slope(z)[..., None] * (mean_slopes + node * std_slopes)
            of_mean += moves
            of_variance += (self.warp.inverse(z) - centre)[..., None] * moves
        return of_mean, of_variance / np.maximum(spread, 1e-300)[..., None]
