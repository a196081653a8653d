"""Likelihoods of counts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fastgp.arrays import Array, Indices, Mask
from fastgp.likelihoods.base import Likelihood, Triple, standardised
from fastgp.likelihoods.classes import LOGIT_PER_PROBIT, Bernoulli
from fastgp.likelihoods.quadrature import focused, special
from fastgp.lowering.scales import Guess, Guesses, Scales
from fastgp.parameters import parameter

LARGEST_LOG = 300.0  # keeps the rate, and its square, finite at a wild trial step
LEAST_LATENT_STD = 0.5


def _rate(f: Array) -> Array:
    return np.exp(np.minimum(f, LARGEST_LOG))


def _widened(guesses: Array, level: float) -> Array:
    return level + max(guesses.std(), LEAST_LATENT_STD) * standardised(guesses)


class Counts(Likelihood):
    """By default their mean is eᶠ."""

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
        return _widened(logs, min(logs.mean(), np.log((y.sum() + 0.5) / len(y))))

    def guess_without(self, y: Array, offset: Array) -> Array:
        """A small exposure says little, so its rate is drawn towards the overall one."""
        level = np.log(y.sum() + 0.5) - special().logsumexp(offset)
        logs = level + np.log((y + 0.5) / (np.exp(level + offset) + 0.5))
        return _widened(logs, logs.mean())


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

    def tail(self, y: Array, f: Array, side: float) -> Array:
        return self.cdf(y, f) if side < 0 else np.where(y > 0, special().gammainc(y, _rate(f)), 1)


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

    def tail(self, y: Array, f: Array, side: float) -> Array:
        r, p, _ = self._shares(f)
        return self.cdf(y, f) if side < 0 else np.where(y > 0, special().betainc(np.maximum(y, 1), r, p), 1)

    def guess(self, scales: Scales) -> Guesses:
        start = np.full(scales.m, 0.2) if scales.m > 1 and self.dispersion is None else 0.2
        return {"dispersion": Guess(start, 0.2, width=3.0, limits=(-12, 8))}


@dataclass(frozen=True, eq=False, repr=False)
class Binomial(Counts):
    """Successes out of `trials`, each with probability 1/(1 + e⁻ᶠ) under the "logit" link, and Φ(f) under "probit"."""

    link: str = "logit"

    if TYPE_CHECKING:
        _one: ClassVar[Bernoulli]
        _trials: ClassVar[Any]

    def check(self) -> None:
        self._settle(_one=Bernoulli(self.link), _trials=1.0)

    def with_trials(self, trials: Array) -> Likelihood:
        return self.at(_trials=trials)

    def among(self, positions: Indices) -> Likelihood:
        return self.with_trials(self._trials[positions]) if np.ndim(self._trials) else self

    def _summed(self, method: Callable[..., Any], y: Array, *latent: Array) -> Any:
        """Something linear in a log density, over the trials."""
        success, failure = (np.array(method(np.array(outcome), *latent)) for outcome in (1.0, 0.0))
        return y * success + (self._trials - y) * failure

    def _log_ways(self, y: Array) -> Array:
        return -np.log1p(self._trials) - special().betaln(y + 1, self._trials - y + 1)

    def log_density(self, y: Array, f: Array) -> Array:
        return self._log_ways(y) + self._summed(self._one.log_density, y, f)

    def derivatives(self, y: Array, f: Array) -> Triple:
        return tuple(self._summed(self._one.derivatives, y, f))

    def expected(self, y: Array, mean: Array, variance: Array) -> Triple:
        value, by_mean, by_variance = self._summed(self._one.expected, y, mean, variance)
        return self._log_ways(y) + value, by_mean, by_variance

    def tilted(self, y: Array, mean: Array, variance: Array) -> Triple:
        if (y > self._trials).any():  # of values to score; those to learn from were checked at the door
            raise ValueError(f"Y has {y[y > self._trials][0]:g} successes in fewer trials; give trials= to predict")
        return super().tilted(y, mean, variance)

    def _chance(self, f: Array) -> Array:
        return special().expit(f) if self.link == "logit" else special().ndtr(f)

    def _inverse(self, chance: Array) -> Array:
        return special().logit(chance) if self.link == "logit" else special().ndtri(chance)

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        width = np.sqrt(1 / (y + 0.5) + 1 / (self._trials - y + 0.5))
        return self._inverse((y + 0.5) / (self._trials + 1)), width / (1 if self.link == "logit" else LOGIT_PER_PROBIT)

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        f, log_weights = focused(mean, variance, np.zeros(1), 1.0)
        weights, chances, n = np.exp(log_weights), self._chance(f), self._trials
        chance = np.sum(weights * chances, axis=0)
        between, within = (chances - chance) ** 2, chances * self._chance(-f)
        return n * chance, np.sum(weights * (n**2 * between + n * within), axis=0)

    def cdf(self, y: Array, f: Array) -> Array:
        return self.tail(self._trials - y, -f, 1)

    def tail(self, y: Array, f: Array, side: float) -> Array:
        if side < 0:
            return self.cdf(y, f)
        return np.where(y > 0, special().betainc(np.maximum(y, 1), self._trials - y + 1, self._chance(f)), 1)

    def bracket(self, probability: float, mean: Array, variance: Array) -> tuple[Array, Array]:
        return np.full(mean.shape, -1.0), np.zeros(mean.shape) + self._trials

    def latent_guess(self, y: Array) -> Array:
        """Few trials say little, so their share is drawn towards the overall one."""
        overall = (y.sum() + 0.5) / (np.sum(self._trials + 0 * y) + 1)
        guesses = self._inverse((y + overall) / (self._trials + 1))
        return _widened(guesses, guesses.mean())

    def guess_without(self, y: Array, offset: Array) -> Array:
        return self.latent_guess(y) - offset
