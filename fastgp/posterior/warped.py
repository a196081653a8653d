"""The posterior of a warped GP: a normal one in z, mapped back to Y's units."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander

from fastgp.data.dataset import Data
from fastgp.linalg.arrays import Array
from fastgp.posterior.base import Posterior
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.prediction import Prediction
from fastgp.solvers.protocol import Factorisation
from fastgp.warps import Warp

NODES, ORDERS = 40, 16


@cache
def _quadrature() -> tuple[Array, Array]:
    nodes, weights = hermegauss(NODES)
    return nodes, weights / weights.sum()


def _nodes() -> Iterator[tuple[float, float]]:
    return zip(*_quadrature(), strict=True)


def _moments(warp: Warp, mean: Array, std: Array) -> tuple[Array, Array]:
    """The mean and std of y for a normal z, summed around the median so that a small std does not cancel."""
    median, first, second = warp.inverse(mean), np.zeros_like(mean), np.zeros_like(mean)
    for node, weight in _nodes():
        offset = warp.inverse(mean + node * std) - median
        first += weight * offset
        second += weight * offset**2
    return median + first, np.sqrt(np.maximum(second - first**2, 0))


def _hermite_coefficients(warp: Warp, mean: Array, std: Array) -> Array:
    """(ORDERS, …): y in orthonormal Hermite polynomials of z's standard score, from the first order on."""
    nodes, weights = _quadrature()
    norms = np.sqrt([float(math.factorial(order)) for order in range(ORDERS + 1)])
    basis = (hermevander(nodes, ORDERS) / norms)[:, 1:] * weights[:, None]
    return np.tensordot(basis.T, np.array([warp.inverse(mean + node * std) for node in nodes]), 1)


def _mapped_covariance(covariance: Array, stds: Array, left: Array, right: Array) -> Array:
    """Mehler's formula: Σₖ ρᵏ aₖ bₖ, for z's correlation ρ and the two sides' Hermite coefficients."""
    correlation, total = covariance / np.maximum(stds, 1e-300), np.zeros_like(covariance)
    for a, b in zip(left[::-1], right[::-1], strict=True):
        total = (total + a[..., :, None] * b[..., None, :]) * correlation
    return total


@dataclass(frozen=True, eq=False)
class WarpedPrediction(Prediction):
    """`mean` and the stds are moments in Y's units. The distribution is skewed: `median` is the typical value,
    and intervals are not symmetric. `unwarped` is the normal prediction of z."""

    unwarped: Prediction = field(repr=False)
    warp: Warp = field(repr=False)

    def quantile(self, probability: float) -> Array:
        return self.warp.inverse(self.unwarped.quantile(probability))

    def _warped(self, Y: Any) -> tuple[Array, Array]:
        values = self._like_mean(Y).reshape(len(self.mean), -1)
        return self.warp.forward(values).reshape(self.mean.shape), self.warp.log_slopes(values)

    def log_density(self, Y: Any) -> Array:
        Z, log_slopes = self._warped(Y)
        return self.unwarped.log_density(Z) + log_slopes.reshape(Z.shape)

    def row_log_density(self, Y: Any) -> Array:
        Z, log_slopes = self._warped(Y)
        return self.unwarped.row_log_density(Z) + np.nansum(log_slopes, axis=1)

    def columns(self) -> dict[str, np.ndarray]:
        return self._by_output(mean=self.mean, std=self.std, latent_std=self.latent_std, median=self.median)


@dataclass(frozen=True)
class _OutputCovariance:
    unwarped: Prediction
    warp: Warp

    def __call__(self) -> Array:
        mean, std = (values.reshape(len(values), -1) for values in (self.unwarped.mean, self.unwarped.std))
        coefficients = _hermite_coefficients(self.warp, mean, std)
        stds = std[:, :, None] * std[:, None, :]
        return _mapped_covariance(self.unwarped.output_covariance, stds, coefficients, coefficients)


class WarpedPosterior(Posterior):
    @cached_property
    def unwarped(self) -> Posterior:
        """The posterior of z."""
        warped = self.gp.warp.applied(self.data)
        posterior = self.gp.replace(warp=None).posterior(warped, self.report, self.__dict__["_factorisation"])
        posterior.__dict__["appended"] = self.appended
        return posterior

    def ready(self) -> Posterior:
        self.unwarped.ready()
        return self

    @property
    def factorisation(self) -> Factorisation:
        return self.unwarped.factorisation

    @property
    def log_likelihood(self) -> float:
        return self.unwarped.log_likelihood + self.gp.warp.log_jacobian(self.data.Y)

    solver = property(lambda self: self.unwarped.solver)
    exact = property(lambda self: self.unwarped.exact)
    converged = property(lambda self: self.unwarped.converged)
    jitter = property(lambda self: self.unwarped.jitter)
    _relevance = property(lambda self: self.unwarped.relevance())

    def output_correlation(self) -> Array:
        """Of z."""
        return self.unwarped.output_correlation()

    def _mapped(self, z: Prediction) -> Prediction:
        warp = self.gp.warp
        mean, std = _moments(warp, z.mean, z.std)
        latent_std = _moments(warp, z.mean, z.latent_std)[1]
        return WarpedPrediction(mean, std, latent_std, _OutputCovariance(z, warp), z, warp, labels=z.labels)

    def _restored(self, prediction: Prediction, known: Array) -> Prediction:
        """With known values exactly as they came, not as the round trip through z leaves them."""
        np.copyto(prediction.mean, self.data.shaped(known), where=~np.isnan(self.data.shaped(known)))
        return prediction

    def mean(self, X: Any) -> Array:
        """Under a warp the mean depends on the variance, so this costs as much as `predict`."""
        return self.predict(X).mean

    def predict(self, X: Any, y_var: Any = None, given: Any = None) -> Prediction:
        if y_var is not None:
            raise ValueError("y_var is in Y's units, so it cannot go with a warp")
        if given is None:
            return self._mapped(self.unwarped.predict(X))
        known = self.data.values("given", given, len(self._points(X)), partial=True)
        return self._restored(self._mapped(self.unwarped.predict(X, given=self.gp.warp.forward(known, "given"))), known)

    def impute(self) -> Prediction:
        return self._restored(self._mapped(self.unwarped.impute()), self.data.Y)

    def loo(self, by: str = "row") -> Prediction:
        return self._mapped(self.unwarped.loo(by))

    def sample(self, X: Any, count: int = 1, seed: Any = 0, noise: bool = False, exact: bool = False) -> Array:
        return self.gp.warp.inverse(self.unwarped.sample(X, count, seed, noise, exact))

    def covariance(self, X: Any, Z: Any = None, noise: bool = False) -> Array:
        sides = []
        for points in (X, X if Z is None else Z):
            z = self.unwarped.predict(points)
            mean, std = (values.reshape(len(values), -1) for values in (z.mean, z.std if noise else z.latent_std))
            sides.append((std.T.ravel(), _hermite_coefficients(self.gp.warp, mean, std).transpose(0, 2, 1)))
        left, right = (coefficients.reshape(ORDERS, -1) for _, coefficients in sides)
        return _mapped_covariance(
            self.unwarped.covariance(X, Z, noise), np.outer(sides[0][0], sides[1][0]), left, right
        )

    def gradient(self, X: Any) -> Gradient:
        warp, z, slopes = self.gp.warp, self.unwarped.predict(X), self.unwarped.gradient(X)
        std_slopes = slopes.latent_std * (z.latent_std / np.maximum(z.std, 1e-300))[..., None]
        centre, spread = _moments(warp, z.mean, z.latent_std)
        of_mean, of_variance = np.zeros_like(slopes.mean), np.zeros_like(slopes.mean)
        for node, weight in _nodes():
            of_mean += weight * warp.inverse_slope(z.mean + node * z.std)[..., None] * (slopes.mean + node * std_slopes)
            latent = z.mean + node * z.latent_std
            pull = (warp.inverse(latent) - centre) * warp.inverse_slope(latent)
            of_variance += weight * pull[..., None] * (slopes.mean + node * slopes.latent_std)
        return Gradient(of_mean, (of_variance / np.maximum(spread, 1e-300)[..., None]).copy)

    def _with_more(self, data: Data) -> Posterior:
        updated = WarpedPosterior(self.gp, data, self.report)
        unwarped = self.unwarped._with_more(self.gp.warp.applied(data))
        updated.__dict__.update(unwarped=unwarped, appended=unwarped.appended)
        return updated
