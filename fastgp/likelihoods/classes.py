"""Likelihoods of labels. They see each label as its position in `classes`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.likelihoods.base import Likelihood, Triple, standardised
from fastgp.likelihoods.limits import LOG_ROOT_2PI
from fastgp.likelihoods.quadrature import (
    LEAST_VARIANCE,
    averaged,
    log_softmax,
    logistic_as_probits,
    normal_lattice,
    special,
)

LATENT_STD = 2.0  # at the start of a fit, for a probit
LOGIT_PER_PROBIT = 1.7
FITTING_NODES, PREDICTING_NODES = 64, 2048


class Labels(Likelihood):
    classes: Any

    log_concave = True

    def check(self) -> None:
        if self.classes is not None:
            if isinstance(self.classes, str) or not np.iterable(self.classes):
                raise TypeError(f"classes is {self.classes!r}; expected a list of labels")
            classes = tuple(label.item() if isinstance(label, np.generic) else label for label in self.classes)
            if len(set(classes)) < max(2, len(classes)):
                raise ValueError(f"classes is {list(classes)}; expected two or more distinct labels")
            self._settle(classes=classes)

    def first_site(self, y: Array, mean: Array, variance: Array) -> Triple:
        """A label has no scale of its own, so its site takes the prior's."""
        return *self.matched(y, mean, variance, least_kept=0.1)[1:], mean

    def censored(self, side: float) -> Likelihood:
        raise ValueError("censored is not 0 for a label, which is never a limit")


def _log_probit(z: Array) -> tuple[Array, Array]:
    """log Φ(z) and its derivative."""
    value = special().log_ndtr(z)
    return value, np.exp(-0.5 * z * z - LOG_ROOT_2PI - value)


@dataclass(frozen=True, eq=False, repr=False)
class Bernoulli(Labels):
    """Two classes. The later one has probability Φ(f) under the "probit" link, and 1/(1 + e⁻ᶠ) under "logit"."""

    link: str = "probit"
    classes: Any = None

    def check(self) -> None:
        super().check()
        if self.link not in ("probit", "logit"):
            raise ValueError(f"link is {self.link!r}; expected 'probit' or 'logit'")
        if self.classes is not None and len(self.classes) != 2:
            raise ValueError(f"classes has {len(self.classes)} labels; expected two, or likelihood='categorical'")

    def log_density(self, y: Array, f: Array) -> Array:
        z = (2 * y - 1) * f
        return special().log_ndtr(z) if self.link == "probit" else special().log_expit(z)

    def value_and_slope(self, y: Array, f: Array) -> tuple[Array, Array]:
        sign = 2 * y - 1
        if self.link == "probit":
            value, slope = _log_probit(sign * f)
            return value, sign * slope
        value = self.log_density(y, f)
        return value, -sign * np.expm1(value)

    def derivatives(self, y: Array, f: Array) -> Triple:
        first = self.value_and_slope(y, f)[1]
        if self.link == "probit":
            second = -first * (first + f)
            return first, second, -first - second * (2 * first + f)
        second = -special().expit(f) * special().expit(-f)
        return first, second, -second * np.tanh(f / 2)

    def _hinge(self, z: Array, variance: Array | float) -> Triple:
        """`expected` for a likelihood with the same corner and tails as this one at z = ±f, in closed form."""
        z, std = (
            (z - 0.5, np.sqrt(variance + 1.0))
            if self.link == "probit"
            else (z, np.sqrt(variance + LOGIT_PER_PROBIT**2))
        )
        below, density = special().ndtr(-z / std), np.exp(-0.5 * (z / std) ** 2 - LOG_ROOT_2PI)
        depth = std * density - z * below  # the mean of the part below zero
        if self.link == "probit":
            return 0.5 * (z * depth - std**2 * below), depth, -0.5 * below
        return -depth, below, -0.5 * density / std

    def expected(self, y: Array, mean: Array, variance: Array) -> Triple:
        """A wide normal's nodes would step over the corner, so they average only what `_hinge` leaves."""

        def remainder(z: Array) -> tuple[Array, Array]:
            (value, slope), corner = self.value_and_slope(np.ones(1), z), self._hinge(z, 0.0)
            return value - corner[0], slope - corner[1]

        sign = 2 * y - 1
        value, by_z, by_variance = np.add(
            self._hinge(sign * mean, variance), averaged(remainder, sign * mean, variance)
        )
        return value, sign * by_z, by_variance

    def tilted(self, y: Array, mean: Array, variance: Array) -> Triple:
        noise, log_weights = (1.0, None) if self.link == "probit" else logistic_as_probits()
        sign, spread = 2 * y - 1, np.sqrt(variance + noise)
        z = sign * mean / spread
        values, slopes = _log_probit(z)
        slopes /= spread
        by_mean, by_variance = sign * slopes, -0.5 * slopes * z / spread
        if log_weights is None:
            return values, by_mean, by_variance
        shares, total = log_softmax(log_weights + values)
        return total, (np.exp(shares) * by_mean).sum(axis=0), (np.exp(shares) * by_variance).sum(axis=0)

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        return np.zeros_like(y), LOGIT_PER_PROBIT

    def probabilities(self, mean: Array, variance: Array) -> Array:
        """(n, classes)."""
        return np.exp(np.column_stack([self.tilted(np.array(y), mean, variance)[0] for y in (0.0, 1.0)]))

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        rarer = np.exp(self.tilted(1.0 * (mean < 0), mean, variance)[0])
        return np.where(mean < 0, rarer, 1 - rarer), rarer * (1 - rarer)

    def quantile(self, probability: float, mean: Array, variance: Array) -> Array:
        return 1.0 * (1 - self.moments(mean, variance)[0] < probability)

    def latent_guess(self, y: Array) -> Array:
        level = special().ndtri((y.sum() + 0.5) / (len(y) + 1))
        return (level + LATENT_STD * standardised(y)) * (1.0 if self.link == "probit" else LOGIT_PER_PROBIT)


@dataclass(frozen=True, eq=False, repr=False)
class Categorical(Labels):
    """Three or more classes, with a latent function each and probabilities softmax(f).

    Its methods take the classes along the first axis, and y as indicators.
    """

    classes: Any = None

    is_joint = True

    def latent_data(self, data: Data) -> Data:
        if data.m > 1:
            return data
        indicators = np.where(np.isnan(data.Y), np.nan, np.arange(len(self.classes)) == data.Y)
        beside = {kind: values * np.ones(len(self.classes)) for kind, values in data.per_value.items()}
        return replace(data, Y=indicators, per_value=beside, is_vector=False, named_outputs=None)

    def log_density(self, y: Array, f: Array) -> Array:
        return y * log_softmax(f)[0]

    def _at_nodes(self, y: Array, mean: Array, variance: Array, tilt: bool) -> Triple:
        """`expected`, or `tilted`, for independent latent functions."""
        std = np.sqrt(np.maximum(variance, LEAST_VARIANCE))
        nodes = normal_lattice(len(y), FITTING_NODES)
        value, by_mean, by_std = core.softmax(mean.T.copy(), std.T.copy(), y.T.copy(), nodes, tilt)
        return y * value, by_mean.T, by_std.T / (2 * std)

    def expected(self, y: Array, mean: Array, variance: Array) -> Triple:
        return self._at_nodes(y, mean, variance, tilt=False)

    def tilted(self, y: Array, mean: Array, variance: Array) -> Triple:
        return self._at_nodes(y, mean, variance, tilt=True)

    def probabilities(self, mean: Array, covariance: Array) -> Array:
        """E softmax(f) for means (n, classes) and covariances (n, classes, classes)."""
        variance, nodes = np.einsum("ncc->nc", covariance), normal_lattice(mean.shape[1], PREDICTING_NODES)
        if np.count_nonzero(covariance) == np.count_nonzero(variance):
            roots = np.sqrt(np.maximum(variance, 0))
        else:
            values, vectors = np.linalg.eigh(covariance)
            roots = (vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.swapaxes(1, 2)).reshape(len(mean), -1)
        # With no label, the slope in the means is minus the probabilities.
        return np.abs(core.softmax(mean.copy(), roots.copy(), np.zeros(mean.shape), nodes, False)[1])

    def latent_guess(self, y: Array) -> Array:
        level = math.log((y.sum() + 0.5) / len(y) * len(self.classes))
        return level + LATENT_STD * LOGIT_PER_PROBIT * standardised(y)
