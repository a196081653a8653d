"""Likelihoods of real values around f."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.likelihoods.base import Likelihood, Triple
from fastgp.likelihoods.limits import NormalTail
from fastgp.likelihoods.quadrature import special, student_as_normals
from fastgp.lowering.scales import Guess, Guesses, Scales
from fastgp.parameters import parameter

FEWEST_DF, MOST_DF = 2.1, 200.0  # that a fit learns; above 2 the variance is finite


class Noisy(Likelihood):
    """y = f + noise. It takes its `noise` from the GP's, if that is given."""

    noise: Any

    @property
    def scale(self) -> float:  # type: ignore[override]
        return float(np.sqrt(self.noise))

    def with_noise(self, noise: Any) -> Likelihood:
        return self.replace(noise=noise)

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        return y, np.sqrt(self.noise)

    def latent_guess(self, y: Array) -> Array:
        return y

    def guess(self, scales: Scales) -> Guesses:
        return {"noise": scales.noise(int(scales.m > 1) if self.noise is None else np.ndim(self.noise))}


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Noisy):
    """Normal noise of variance `noise`, for use beside other likelihoods or under the variational solver."""

    noise: Any = parameter("positive")

    log_concave = True

    def log_density(self, y: Array, f: Array) -> Array:
        return -0.5 * ((y - f) ** 2 / self.noise + np.log(2 * np.pi * self.noise))

    def derivatives(self, y: Array, f: Array) -> Triple:
        first = (y - f) / self.noise
        return first, np.full(first.shape, -1 / self.noise), np.zeros(first.shape)

    def sensitivities(self, y: Array, f: Array) -> dict[str, Triple]:
        first, second, _ = self.derivatives(y, f)
        return {"noise": (0.5 * (first**2 + second), -first / self.noise, second**2)}

    def expected(self, y: Array, mean: Array, variance: Array) -> Triple:
        first, second, _ = self.derivatives(y, mean)
        return self.log_density(y, mean) + 0.5 * second * variance, first, 0.5 * second

    def tilted(self, y: Array, mean: Array, variance: Array) -> Triple:
        total = variance + self.noise
        first = (y - mean) / total
        return self.at(noise=total).log_density(y, mean), first, 0.5 * (first**2 - 1 / total)

    def tilted_scores(self, y: Array, mean: Array, variance: Array) -> dict[str, Array]:
        return {"noise": self.tilted(y, mean, variance)[2]}

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean, variance + self.noise

    def quantile(self, probability: float, mean: Array, variance: Array) -> Array:
        return mean + special().ndtri(probability) * np.sqrt(variance + self.noise)

    def averaged_cdf(self, y: Array, mean: Array, variance: Array) -> Array:
        return special().ndtr((y - mean) / np.sqrt(variance + self.noise))

    def censored(self, side: float) -> Likelihood:
        return NormalTail(side, self.noise)


@dataclass(frozen=True, eq=False, repr=False)
class Tobit(Gaussian):
    """What regression becomes when some values are `censored`: normal noise, and no exact solver."""


@dataclass(frozen=True, eq=False, repr=False)
class StudentT(Noisy):
    """y = f + √noise · t, where t has `df` degrees of freedom. The fewer they are, the less outliers count."""

    df: Any = parameter("positive")
    noise: Any = parameter("positive")

    def log_density(self, y: Array, f: Array) -> Array:
        width = self.df * self.noise
        constant = -special().betaln(self.df / 2, 0.5) - 0.5 * np.log(width)
        return constant - 0.5 * (self.df + 1) * np.log1p((y - f) ** 2 / width)

    def majorant(self, y: Array, f: Array) -> Array:
        return (self.df + 1) / (self.df * self.noise + (y - f) ** 2)

    def _parts(self, y: Array, f: Array) -> Triple:
        """With r = y − f and D = df · noise + r²: (df + 1)/D, r/D and r²/D."""
        weight = self.majorant(y, f)
        ratio = (y - f) * weight / (self.df + 1)
        return weight, ratio, ratio * (y - f)

    def derivatives(self, y: Array, f: Array) -> Triple:
        weight, ratio, share = self._parts(y, f)
        return weight * (y - f), weight * (2 * share - 1), 2 * weight * ratio * (4 * share - 3)

    def sensitivities(self, y: Array, f: Array) -> dict[str, Triple]:
        (weight, ratio, share), df, width = self._parts(y, f), self.df, self.df * self.noise
        by_width = np.array([((df + 1) * share - 1) / (2 * width), -weight * ratio, weight**2 * (1 - 4 * share)])
        by_width[2] /= df + 1
        shape = special().digamma((df + 1) / 2) - special().digamma(df / 2) - np.log1p((y - f) ** 2 / width)
        by_power = np.array([shape / 2, ratio, weight * (2 * share - 1) / (df + 1)])
        return {"df": tuple(by_power + self.noise * by_width), "noise": tuple(df * by_width)}

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean, variance + (self.noise * self.df / (self.df - 2) if self.df > 2 else np.inf)

    def cdf(self, y: Array, f: Array) -> Array:
        return special().stdtr(self.df, (y - f) / np.sqrt(self.noise))

    def tail(self, y: Array, f: Array, side: float) -> Array:
        return self.cdf(-side * y, -side * f)

    def averaged_cdf(self, y: Array, mean: Array, variance: Array) -> Array:
        variances, weights = student_as_normals(float(self.df))
        return np.einsum("q,qn->n", weights, special().ndtr((y - mean) / np.sqrt(variance + self.noise * variances)))

    def bracket(self, probability: float, mean: Array, variance: Array) -> tuple[Array, Array]:
        tail = min(probability, 1 - probability) / 2
        reach = -special().ndtri(tail) * np.sqrt(variance) - special().stdtrit(self.df, tail) * np.sqrt(self.noise)
        return mean - reach, mean + reach

    def latent_guess(self, y: Array) -> Array:
        """Outliers are clipped, lest they set the units."""
        low, high = np.quantile(y, [0.15, 0.85])
        return np.clip(y, 2 * low - high, 2 * high - low) if high > low else y

    def guess(self, scales: Scales) -> Guesses:
        limits = (np.log(FEWEST_DF / 4), np.log(MOST_DF / 4))
        return {"df": Guess(4.0, 4.0, width=1.0, limits=limits), **super().guess(scales)}
