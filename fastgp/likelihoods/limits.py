"""Likelihoods of values that are known only to lie beyond or between limits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.likelihoods.base import Likelihood, Triple
from fastgp.likelihoods.quadrature import special
from fastgp.parameters import parameter

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class NormalInterval:
    """log P(low < f + noise < high) for normal noise, and its derivatives. Either limit may be infinite."""

    def __init__(self, low: Array, high: Array, f: Array, variance: Array | float) -> None:
        self.std = np.sqrt(variance)
        a, b = self.limits = np.array([(low - f) / self.std, (high - f) / self.std])
        # In the lower tail no digits cancel.
        near, far = (special().log_ndtr(np.where(a > -b, -one, other)) for one, other in ((a, b), (b, a)))
        self.value = near + np.log(np.maximum(-np.expm1(far - near), 1e-300))
        self.by_limits = np.exp(-0.5 * self.limits**2 - LOG_ROOT_2PI - self.value)  # in standard deviations
        self.by_limits[0] *= -1
        self.limits[np.isinf(self.limits)] = 0

    def _moment(self, power: int) -> Array:
        return (self.by_limits * self.limits**power).sum(axis=0)

    def derivatives(self) -> Triple:
        """The first three in f."""
        m0, m1, m2 = map(self._moment, range(3))
        bend = np.clip(m1 + m0**2, 0, 1)
        return -m0 / self.std, -bend / self.std**2, (m0 - m2 - m0 * (3 * m1 + 2 * m0**2)) / self.std**3

    def tilted(self) -> Triple:
        """The value, and its derivatives in f and the variance."""
        return self.value, -self._moment(0) / self.std, -0.5 * self._moment(1) / self.std**2

    def limit_sensitivities(self) -> Triple:
        """For a variance of one: the derivatives in each limit of the value and of its first two in f."""
        first, second, _ = self.derivatives()
        pull = self.limits - first
        return self.by_limits, self.by_limits * pull, self.by_limits * (pull**2 - 1 - second)


class Between(Likelihood):
    """f plus normal noise lies between two limits, which depend on y."""

    noise: Any = 1.0
    log_concave = True

    def limits(self, y: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _interval(self, y: Array, f: Array, variance: Array | float = 0.0) -> NormalInterval:
        return NormalInterval(*self.limits(y), f, self.noise + variance)

    def log_density(self, y: Array, f: Array) -> Array:
        return self._interval(y, f).value

    def value_and_slope(self, y: Array, f: Array) -> tuple[Array, Array]:
        return self._interval(y, f).tilted()[:2]

    def derivatives(self, y: Array, f: Array) -> Triple:
        return self._interval(y, f).derivatives()

    def tilted(self, y: Array, mean: Array, variance: Array) -> Triple:
        return self._interval(y, mean, variance).tilted()

    def first_site(self, y: Array, mean: Array, variance: Array) -> Triple:
        return *self.matched(y, mean, variance, least_kept=0.1)[1:], mean

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        return np.clip(0, *self.limits(y)), np.sqrt(self.noise)


@dataclass(frozen=True, eq=False, repr=False)
class NormalTail(Between):
    """A censored Gaussian value: the truth is at most y on side −1, and at least y on side +1."""

    side: float
    noise: Any = parameter("positive")

    def limits(self, y: Array) -> tuple[Array, Array]:
        beyond = np.full(np.shape(y), self.side * np.inf)
        return (y, beyond) if self.side > 0 else (beyond, y)

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        return y, np.sqrt(self.noise)

    def tilted_scores(self, y: Array, mean: Array, variance: Array) -> dict[str, Array]:
        return {"noise": self.tilted(y, mean, variance)[2]}
