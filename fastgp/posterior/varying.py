"""A regression whose errors vary in size, and may have heavy tails."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from functools import partial

import numpy as np

from fastgp.aliases import RowOrCell
from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.data.tables import wide
from fastgp.fitting.noise_profile import NoiseProfile, rescaled
from fastgp.posterior.conditioned import Conditioned, Query, Wrapper
from fastgp.posterior.distributions.elliptical import NormalPrediction, StudentPrediction
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.prediction import Prediction
from fastgp.solvers.conditionals import Moments
from fastgp.solvers.differences import differences


def _rescaled_covariance(plain: Prediction, ratio: Array) -> Array:
    return plain.output_covariance * ratio[:, :, None] * ratio[:, None]


class VaryingNoise(Wrapper):
    """`inner` has weighed each training value by the profile's precisions, and gives new rows the model's own noise."""

    is_plug_in = False

    def __init__(self, inner: Conditioned, profile: NoiseProfile, data: Data) -> None:
        super().__init__(inner, data)
        self.profile, self.report = profile, inner.report and replace(inner.report, noise=profile)

    @property
    def plug_in(self) -> Conditioned:
        twin = copy.copy(self)
        twin.is_plug_in = True
        return twin

    @property
    def lengths(self) -> Array:
        return self.inner.lengths

    def mean(self, X: Array) -> Array:
        return self.inner.mean(X)

    def latent_mean(self, X: Array) -> Array:
        return self.inner.latent_mean(X)

    def extended(self, data: Data) -> VaryingNoise:
        profile, X = self.profile, data.X[self.data.n :]
        if profile.precisions is not None:
            mean = wide(self.mean(X))
            profile = replace(profile, precisions=np.vstack([profile.precisions, 1 / profile.factors(X, mean)]))
        return VaryingNoise(self.inner.extended(data.with_precisions(profile.precisions)), profile, data)

    def _variances(
        self, plain: Prediction, X: Array, mean: Array, known: Array | float, precisions: Array | float
    ) -> tuple[Array, Array]:
        """Of an observation, and of the function."""
        factors, latent, total = self.profile.factors(X, mean), wide(plain.latent_std) ** 2, wide(plain.std) ** 2
        noise = np.maximum(total - latent - known, 0) * precisions
        own = rescaled(latent, factors, self.profile.reach)
        return (own + factors * noise + known) * (total != 0), own

    def _resized(self, plain: Prediction, variance: Array, latent: Array) -> Prediction:
        ratio = np.sqrt(variance) / np.maximum(wide(plain.std), 1e-300)
        # Under a warp this std moves the mean, and one that a few values have made large would carry it far away.
        at_optimum = wide(plain.std if plain._plug_in_std is None else plain._plug_in_std)
        plug_in: Array | None = (np.minimum(ratio, 1) * at_optimum) ** 2
        if self.is_plug_in and plug_in is not None:
            variance, plug_in = plug_in, None
        moments = Moments(wide(plain.mean), variance, latent, partial(_rescaled_covariance, plain, ratio), plug_in)
        df = min(self.profile.df, getattr(plain, "df", math.inf))
        return (
            NormalPrediction.of(moments, self.data) if df == math.inf else StudentPrediction.of(moments, self.data, df)
        )

    def predict(self, query: Query) -> Prediction:
        plain, known = self.inner.predict(query), 0.0 if query.y_var is None else query.y_var
        mean = wide(plain.mean) - (0.0 if query.offset is None else query.offset)
        return self._resized(plain, *self._variances(plain, query.X, mean, known, 1.0))

    def _at_training_rows(self, plain: Prediction, mean: Array) -> Prediction:
        precisions = 1.0 if self.profile.precisions is None else self.profile.precisions
        mean = mean - self.data.filled("offset")
        return self._resized(plain, *self._variances(plain, self.data.X, mean, self.data.filled("y_var"), precisions))

    def impute(self) -> Prediction:
        return self._at_training_rows(plain := self.inner.impute(), wide(plain.mean))

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        plain = self.inner.loo(by, optimism)
        # The correction moves a mean away from its own value, which must not tell the profile how large the error is.
        return self._at_training_rows(plain, self.data.Y + (wide(plain.mean) - self.data.Y) / optimism)

    def _stretch(self, X: Array) -> tuple[Array, Array, Array]:
        """The mean, the factor on the function's deviations from it, and the noise variance, each (n*, m)."""
        plain = self.inner.predict(Query(X))
        variance, latent = self._variances(plain, X, mean := wide(plain.mean), 0.0, 1.0)
        return mean, np.sqrt(latent) / np.maximum(wide(plain.latent_std), 1e-300), variance - latent

    def covariance(self, X: Array, Z: Array | None, noise: bool) -> Array:
        found, (_, stretch, added) = self.inner.covariance(X, Z, False), self._stretch(X)
        found *= np.outer(stretch.T, (stretch if Z is None else self._stretch(Z)[1]).T)
        if noise and Z is None:
            np.einsum("ii->i", found)[:] += added.T.ravel()
        return found

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        draws = self.inner.sample(X, count, rng, False, exact)
        mean, stretch, added = map(self.data.shaped, self._stretch(X))
        draws = mean + stretch * (draws - mean)
        if not noise:
            return draws
        df = min(self.profile.df, 1e9)
        return draws + np.sqrt(added * (1 - 2 / df)) * rng.standard_t(df, draws.shape)

    def gradient(self, X: Array) -> Gradient:
        mean, X = self.inner.gradient(X).mean, X.copy()

        def slopes(name: str) -> Array:
            lengths = self.lengths
            return differences(lambda Z: wide(getattr(self.predict(Query(Z)), name)), X, lengths).reshape(mean.shape)

        return Gradient(mean, partial(slopes, "latent_std"), _std=partial(slopes, "std"))
