"""The distribution of y when z = warp(y) is normal."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from fastgp.arrays import Array
from fastgp.data.tables import wide
from fastgp.posterior.prediction import Prediction
from fastgp.warps import Warp

NODES, ORDERS = 40, 16


@cache
def _quadrature() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
    return nodes, weights / weights.sum()


def normal_nodes() -> Iterator[tuple[float, float]]:
    return zip(*_quadrature(), strict=True)


def support(warp: Warp, shape: tuple[int, ...]) -> tuple[Array, Array]:
    return warp.inverse(np.full(shape, -np.inf)), warp.inverse(np.full(shape, np.inf))


def warped_moments(warp: Warp, mean: Array, std: Array) -> tuple[Array, Array]:
    """The mean and std of y for a normal z, summed around the median so that a small std does not cancel."""
    median, first, second = warp.inverse(mean), np.zeros_like(mean), np.zeros_like(mean)
    for node, weight in normal_nodes():
        offset = warp.inverse(mean + node * std) - median
        first += weight * offset
        second += weight * offset**2
    return median + first, np.sqrt(np.maximum(second - first**2, 0))


def hermite_coefficients(warp: Warp, mean: Array, std: Array) -> Array:
    """(ORDERS, …): y in orthonormal Hermite polynomials of z's standard score, from the first order on."""
    nodes, weights = _quadrature()
    norms = np.sqrt([float(math.factorial(order)) for order in range(ORDERS + 1)])
    basis = (np.polynomial.hermite_e.hermevander(nodes, ORDERS) / norms)[:, 1:] * weights[:, None]
    return np.tensordot(basis.T, np.array([warp.inverse(mean + node * std) for node in nodes]), 1)


def mapped_covariance(covariance: Array, stds: Array, left: Array, right: Array) -> Array:
    """Mehler's formula: Σₖ ρᵏ aₖ bₖ, for z's correlation ρ and the two sides' Hermite coefficients."""
    correlation, total = covariance / np.maximum(stds, 1e-300), np.zeros_like(covariance)
    for a, b in zip(left[::-1], right[::-1], strict=True):
        total = (total + a[..., :, None] * b[..., None, :]) * correlation
    return total


@dataclass(frozen=True, eq=False)
class WarpedPrediction(Prediction):
    """`mean` and the stds are moments in Y's units. The distribution is skewed: `median` is the typical value,
    and intervals are not symmetric. `unwarped` is the normal prediction of z."""

    mean: Array
    std: Array
    latent_std: Array
    unwarped: Prediction = field(repr=False)
    warp: Warp = field(repr=False)

    @staticmethod
    def of(z: Prediction, warp: Warp, known: Array | None = None) -> WarpedPrediction:
        """`known` values stay exactly as they came, not as the round trip through z would leave them.

        Under a Student-t, y may have no moments. So `mean` is at the optimum, and the stds take z as normal.
        """
        mean, std = warped_moments(warp, z.mean, z.std)
        if z._plug_in_std is not None:
            mean = warped_moments(warp, z.mean, z._plug_in_std)[0]
        if known is not None:
            np.copyto(wide(mean), known, where=~np.isnan(known))
        return WarpedPrediction(mean, std, warped_moments(warp, z.mean, z.latent_std)[1], z, warp)

    @property
    def _function_mean(self) -> Array:
        return warped_moments(self.warp, self.unwarped.mean, self.unwarped.latent_std)[0]

    def _support(self) -> tuple[Array, Array]:
        return support(self.warp, self.mean.shape)

    def _forward(self, values: Array) -> Array:
        return self.warp.forward(wide(values)).reshape(values.shape)

    def _quantile(self, probability: float) -> Array:
        return self.warp.inverse(self.unwarped._quantile(probability))

    def _log_density(self, values: Array) -> Array:
        log_slopes = self.warp.log_slopes(wide(values)).reshape(values.shape)
        return self.unwarped._log_density(self._forward(values)) + log_slopes

    def _log_tail(self, values: Array, side: float) -> Array:
        return self.unwarped._log_tail(self._forward(values), side)

    def _row_log_density(self, values: Array) -> Array:
        return self.unwarped._row_log_density(self._forward(values)) + np.nansum(self.warp.log_slopes(values), axis=1)

    def _output_covariance(self) -> Array:
        mean, std = wide(self.unwarped.mean), wide(self.unwarped.std)
        coefficients = hermite_coefficients(self.warp, mean, std)
        stds = std[:, :, None] * std[:, None, :]
        return mapped_covariance(self.unwarped.output_covariance, stds, coefficients, coefficients)

    def _columns(self) -> dict[str, np.ndarray]:
        return self._by_output(mean=self.mean, std=self.std, latent_std=self.latent_std, median=self.median)
