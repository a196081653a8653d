"""The normal and the Student-t: distributions that a mean and a covariance describe."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np

from fastgp.arrays import Array, add_to_diagonals
from fastgp.data.dataset import Data
from fastgp.posterior.distributions.addend import Addend
from fastgp.posterior.prediction import Prediction
from fastgp.solvers.conditionals import Moments

Self = TypeVar("Self", bound="EllipticalPrediction")


@lru_cache
def student_quantile(df: float, probability: float) -> float:
    """Newton's method on the tail's logarithm. Importing SciPy for it would take longer than most commands do."""
    nodes = np.linspace(-4.5, 4.5, 433)
    offsets = np.append(0, np.exp(np.sinh(nodes)))  # the double-exponential rule, on a half line
    weights = offsets * np.append(0, np.cosh(nodes)) * (nodes[1] - nodes[0])
    t, aim, whole = 0.0, math.log(2 * min(probability, 1 - probability)), None
    for _ in range(500):
        logs = -(df + 1) / 2 * np.log1p((t + (1 + t) * offsets) ** 2 / df)
        tail_over_density = (1 + t) * float(np.dot(weights, np.exp(logs - logs[0])))
        whole = whole or tail_over_density
        step = (logs[0] + math.log(tail_over_density / whole) - aim) * tail_over_density
        t += min(max(step, -t / 2), 1 + t)
        if abs(step) <= 1e-9 * t:
            break
    return math.copysign(t, probability - 0.5)


@dataclass(frozen=True, eq=False)
class EllipticalPrediction(Prediction):
    mean: Array
    std: Array
    latent_std: Array
    _covariance: Callable[[], Array] = field(repr=False)
    _plug_in_std: Array | None = field(default=None, repr=False, kw_only=True)

    @classmethod
    def of(cls: type[Self], moments: Moments, data: Data, *parameters: float) -> Self:
        """It takes over the moments' arrays."""
        std, latent_std = (np.sqrt(variance, out=variance) for variance in (moments.variance, moments.latent_variance))
        shaped, plain = data.shaped, moments.plug_in_variance
        return cls(
            shaped(moments.mean),
            shaped(std),
            shaped(latent_std),
            moments.output_covariance,
            *parameters,
            _plug_in_std=None if plain is None else shaped(np.sqrt(plain)),
        )

    def plus(self, addend: Addend) -> Prediction:
        mean, covariance = self.mean + addend.mean.reshape(self.mean.shape), partial(addend.added_to, self._covariance)
        std, latent_std = addend.widen(self.std), addend.widen(self.latent_std)
        plain = None if self._plug_in_std is None else addend.widen(self._plug_in_std)
        return replace(self, mean=mean, std=std, latent_std=latent_std, _covariance=covariance, _plug_in_std=plain)

    @abstractmethod
    def _standard_log_density(self, squared_distance: Array, dimensions: Array | int) -> Array:
        """At zero mean and unit covariance."""

    def _output_covariance(self) -> Array:
        return self._covariance()

    def _log_density(self, values: Array) -> Array:
        return self._standard_log_density(((values - self.mean) / self.std) ** 2, 1) - np.log(self.std)

    def _row_log_density(self, values: Array) -> Array:
        errors = (values - self.mean) / self.std
        seen = ~np.isnan(errors)
        scale = seen / self.std
        correlation = add_to_diagonals(self.output_covariance * scale[:, :, None] * scale[:, None, :], ~seen)
        errors = np.nan_to_num(errors)
        distance = np.einsum("bj,bj->b", errors, np.linalg.solve(correlation, errors[:, :, None])[:, :, 0])
        log_volume = np.linalg.slogdet(correlation)[1] / 2 + np.sum(seen * np.log(self.std), axis=1)
        return np.where(seen.any(axis=1), self._standard_log_density(distance, seen.sum(axis=1)) - log_volume, np.nan)


@dataclass(frozen=True, eq=False)
class NormalPrediction(EllipticalPrediction):
    def _quantile(self, probability: float) -> Array:
        from statistics import NormalDist

        return self.mean + NormalDist().inv_cdf(probability) * self.std

    def _log_tail(self, values: Array, side: float) -> Array:
        from scipy.special import log_ndtr

        return log_ndtr(side * (self.mean - values) / self.std)

    def _standard_log_density(self, squared_distance: Array, dimensions: Array | int) -> Array:
        return -0.5 * (squared_distance + dimensions * math.log(2 * math.pi))


@dataclass(frozen=True, eq=False)
class StudentPrediction(EllipticalPrediction):
    """Student-t with `df` degrees of freedom. `std` is its standard deviation, a little above its scale."""

    df: float

    @property
    def scale(self) -> Array:
        return self.std * math.sqrt((self.df - 2) / self.df)

    def _quantile(self, probability: float) -> Array:
        return self.mean + student_quantile(self.df, float(probability)) * self.scale

    def _log_tail(self, values: Array, side: float) -> Array:
        from scipy.special import stdtr

        return np.log(np.maximum(stdtr(self.df, side * (self.mean - values) / self.scale), 1e-300))

    def _standard_log_density(self, squared_distance: Array, dimensions: Array | int) -> Array:
        from scipy.special import betaln, gammaln

        half = np.maximum(dimensions, 1) / 2
        # log Γ(df/2 + half) − log Γ(df/2), in a form that does not cancel at a large df.
        constant = gammaln(half) - betaln(self.df / 2, half) - half * math.log((self.df - 2) * math.pi)
        return constant - (self.df / 2 + half) * np.log1p(squared_distance / (self.df - 2))
