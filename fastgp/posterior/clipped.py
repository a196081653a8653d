"""Predictions of a quantity that cannot cross a limit: what would fall beyond it falls on it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from fastgp.aliases import RowOrCell
from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.posterior.conditioned import Conditioned, Query, Wrapper
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.prediction import Prediction

Support = tuple[float | None, float | None]


class ClippedPrediction(Prediction):
    """Means and quantiles stay within the limits. Spreads and densities are those of the model, which has none."""

    def __init__(self, inner: Prediction, limits: Support) -> None:
        self.inner, self.limits = inner, limits

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mean={self.mean!r}, std={self.std!r})"

    @cached_property
    def mean(self) -> Array:
        return np.clip(self.inner.mean, *self.limits)

    @property
    def std(self) -> Array:
        return self.inner.std

    @property
    def latent_std(self) -> Array:
        return self.inner.latent_std

    @property
    def _function_mean(self) -> Array:
        return np.clip(self.inner._function_mean, *self.limits)

    def _quantile(self, probability: float) -> Array:
        return np.clip(self.inner._quantile(probability), *self.limits)

    def _log_density(self, values: Array) -> Array:
        return self.inner._log_density(values)

    def _log_tail(self, values: Array, side: float) -> Array:
        return self.inner._log_tail(values, side)

    def _row_log_density(self, values: Array) -> Array:
        return self.inner._row_log_density(values)

    def _output_covariance(self) -> Array:
        return self.inner._output_covariance()


def within(conditioned: Conditioned, limits: Support) -> Conditioned:
    """A limit that one of the values has crossed is no limit."""
    Y, (low, high) = conditioned.data.Y, limits
    if limits == (None, None) or low is not None and (low > Y).any() or high is not None and (high < Y).any():
        return conditioned
    return Clipped(conditioned, limits)


class Clipped(Wrapper):
    def __init__(self, inner: Conditioned, limits: Support) -> None:
        super().__init__(inner, inner.data)
        self.limits = limits

    def extended(self, data: Data) -> Conditioned:
        return within(self.inner.extended(data), self.limits)

    def predict(self, query: Query) -> Prediction:
        return ClippedPrediction(self.inner.predict(query), self.limits)

    def impute(self) -> Prediction:
        return ClippedPrediction(self.inner.impute(), self.limits)

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        return ClippedPrediction(self.inner.loo(by, optimism), self.limits)

    def mean(self, X: Array) -> Array:
        return np.clip(self.inner.mean(X), *self.limits)

    def latent_mean(self, X: Array) -> Array:
        return np.clip(self.inner.latent_mean(X), *self.limits)

    def covariance(self, X: Array, Z: Array | None, noise: bool) -> Array:
        return self.inner.covariance(X, Z, noise)

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        return np.clip(self.inner.sample(X, count, rng, noise, exact), *self.limits)

    def gradient(self, X: Array) -> Gradient:
        found, mean = self.inner.gradient(X), self.inner.mean(X)
        return replace(found, mean=found.mean * (mean == np.clip(mean, *self.limits))[..., None])
