"""Likelihoods of counts, whose mean is eᶠ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgp.likelihoods.base import Likelihood, Triple, standardised
from fastgp.likelihoods.quadrature import special
from fastgp.linalg.arrays import Array, Mask
from fastgp.lowering.scales import Guess, Guesses, Scales
from fastgp.parameters import parameter

LARGEST_LOG = 300.0  # keeps the rate, and its square, finite at a wild trial step
LEAST_LATENT_STD = 0.5


def _rate(f: Array) -> Array:
    return np.exp(np.minimum(f, LARGEST_LOG))


class Counts(Likelihood):
    log_concave = True

    @property
    def excess(self) -> Any:
        """The variance is rate + excess · rate²."""
        return 0.0

    def impossible(self, y: Array) -> tuple[Mask, str]:
        return (y < 0) | (y != np.floor(y)), "counts: whole numbers from 0 up"

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        return np.log(y + 0.5), np.sqrt(1 / (y + 0.5) + self.excess)

    def first_site(self, y: Array, mean: Array, variance: Array) -> Triple:
        return super().first_site(y, self.peak(y)[0], variance)

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        rate = _rate(mean + variance / 2)
        return rate, rate + rate**2 * np.expm1(np.minimum(variance + np.log1p(self.excess), 100))

    def bracket(self, probability: float, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Markov's inequality, given that f is below a quantile of its own."""
        spare = (1 - probability) / 2
        return np.full(mean.shape, -1.0), np.ceil(_rate(mean - special().ndtri(spare) * np.sqrt(variance)) / spare)

    def trial(self, low: Array, high: Array, aim: Array) -> Array:
        aim = np.where((low < aim) & (aim < high), aim, np.sqrt(low + 1) * np.sqrt(high + 1) - 1)
        return np.clip(np.round(aim), low + 1, high - 1)

    def latent_guess(self, y: Array) -> Array:
        logs = np.log(y + 0.5)
        level = min(logs.mean(), np.log((y.sum() + 0.5) / len(y)))
        return level + max(logs.std(), LEAST_LATENT_STD) * standardised(logs)


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(Counts):
    """Counts with mean and variance eᶠ."""

    def log_density(self, y: Array, f: Array) -> Array:
        return y * np.minimum(f, LARGEST_LOG) - _rate(f) - special().gammaln(y + 1)

    def derivatives(self, y: Array, f: Array) -> Triple:
        rate = _rate(f)
        return y - rate, -rate, -rate

    def expected(self, y: Array, mean: Array, variance: Array) -> Triple:
        rate = _rate(mean + variance / 2)
        return y * mean - rate - special().gammaln(y + 1), y - rate, -rate / 2

    def cdf(self, y: Array, f: Array) -> Array:
        return special().gammaincc(y + 1, _rate(f))


@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomial(Counts):
    """Counts with mean μ = eᶠ and variance μ + dispersion · μ²."""

    dispersion: Any = parameter("positive")

    @property
    def excess(self) -> Any:
        return self.dispersion

    def _shares(self, f: Array) -> tuple[Any, Array, Array]:
        """r = 1/dispersion, μ/(μ + r) and r/(μ + r)."""
        odds = f + np.log(self.dispersion)
        return 1 / self.dispersion, special().expit(odds), special().expit(-odds)

    def log_density(self, y: Array, f: Array) -> Array:
        r, odds = 1 / self.dispersion, f + np.log(self.dispersion)
        ways = -special().betaln(r, y + 1) - np.log(y + r)
        return ways + y * special().log_expit(odds) + r * special().log_expit(-odds)

    def derivatives(self, y: Array, f: Array) -> Triple:
        r, p, q = self._shares(f)
        second = -(y + r) * p * q
        return y * q - r * p, second, second * (q - p)

    def sensitivities(self, y: Array, f: Array) -> dict[str, Triple]:
        (r, p, q), (first, second, third) = self._shares(f), self.derivatives(y, f)
        by_r = special().digamma(y + r) - special().digamma(r) + special().log_expit(-f - np.log(self.dispersion))
        return {"dispersion": (r * (first - r * by_r), r * (second + r * p), r * (third + r * p * q))}

    def cdf(self, y: Array, f: Array) -> Array:
        r, _, q = self._shares(f)
        return special().betainc(r, y + 1, q)

    def guess(self, scales: Scales) -> Guesses:
        start = np.full(scales.m, 0.2) if scales.m > 1 and self.dispersion is None else 0.2
        return {"dispersion": Guess(start, 0.2, width=3.0, limits=(-12, 8))}
