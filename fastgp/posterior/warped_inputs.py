"""Any model of transformed inputs, asked about the inputs themselves."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.input_warps import Rescaled
from fastgp.posterior.conditioned import Conditioned, Query, Wrapper
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.prediction import Prediction

if TYPE_CHECKING:
    from fastgp.fittable import Fittable


class OnWarpedInputs(Wrapper):
    def __init__(self, inner: Conditioned, model: Fittable, warp: Rescaled, data: Data) -> None:
        super().__init__(inner, data)
        self.model, self.warp = model, warp

    @property
    def lengths(self) -> Array:
        return self.inner.lengths / self.warp.forward(self.data.X)[1].max(axis=0)

    def _seen(self, X: Array) -> Array:
        return self.warp.forward(X)[0]

    def extended(self, data: Data) -> OnWarpedInputs:
        return OnWarpedInputs(self.inner.extended(self.warp.applied(data)), self.model, self.warp, data)

    def predict(self, query: Query) -> Prediction:
        return self.inner.predict(query._replace(X=self._seen(query.X)))

    def mean(self, X: Array) -> Array:
        return self.inner.mean(self._seen(X))

    def latent_mean(self, X: Array) -> Array:
        return self.inner.latent_mean(self._seen(X))

    def covariance(self, X: Array, Z: Array | None, noise: bool) -> Array:
        return self.inner.covariance(self._seen(X), None if Z is None else self._seen(Z), noise)

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        return self.inner.sample(self._seen(X), count, rng, noise, exact)

    def gradient(self, X: Array) -> Gradient:
        Z, slopes = self.warp.forward(X)
        found = self.inner.gradient(Z)
        slopes = slopes if found.mean.ndim == 2 else slopes[:, None]
        return replace(found, mean=found.mean * slopes, _latent_std=lambda: found.latent_std * slopes)
