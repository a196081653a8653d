"""Likelihoods of labels. They see each label as its position in `classes`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.arrays import Array, blocks
from fastgp.data import Data
from fastgp.likelihoods.base import Likelihood, Triple, standardised
from fastgp.likelihoods.quadrature import LEAST_VARIANCE, log_softmax, logistic_as_probits, normal_lattice, special
from fastgp.linalg import multiply

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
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
            self.__dict__["classes"] = classes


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

    def tilted(self, y: Array, mean: Array, variance: Array) -> Triple:
        noise, log_weights = (np.ones((1, 1)), 0.0) if self.link == "probit" else logistic_as_probits()
        sign, spread = 2 * y - 1, np.sqrt(variance + noise)
        z = sign * mean / spread
        values, slopes = _log_probit(z)
        shares, total = log_softmax(log_weights + values)
        slopes *= np.exp(shares) / spread
        return total, sign * slopes.sum(axis=0), -0.5 * (slopes * z / spread).sum(axis=0)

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
        return replace(data, Y=indicators, is_vector=False, named_outputs=None)

    def log_density(self, y: Array, f: Array) -> Array:
        return y * log_softmax(f)[0]

    def derivatives(self, y: Array, f: Array) -> Triple:
        """In each function by itself."""
        p = np.exp(log_softmax(f)[0])
        return y - p, p * (p - 1), p * (p - 1) * (1 - 2 * p)

    def _at_nodes(self, y: Array, mean: Array, variance: Array, tilt: bool) -> Triple:
        """`expected`, or `tilted`, for independent latent functions."""
        z, std = normal_lattice(len(y), FITTING_NODES), np.sqrt(np.maximum(variance, LEAST_VARIANCE))
        value, by_mean, by_std = np.empty((3, *y.shape))
        for rows in blocks(y.shape[1], 32 * z.size):
            shares = mean[:, None, rows] + std[:, None, rows] * z[:, :, None]
            shares -= shares.max(axis=0)
            logs = np.einsum("cn,cqn->qn", y[:, rows], shares)
            total = np.exp(shares, out=shares).sum(axis=0)
            logs -= np.log(total)
            weights, summary = np.full(logs.shape, 1 / FITTING_NODES), logs.mean(axis=0)
            if tilt:
                weights, summary = log_softmax(logs - math.log(FITTING_NODES))
                weights = np.exp(weights)
            shares *= weights / total
            value[:, rows], by_mean[:, rows] = y[:, rows] * summary, y[:, rows] - shares.sum(axis=1)
            by_std[:, rows] = y[:, rows] * multiply(z, weights) - np.einsum("cqn,cq->cn", shares, z)
        return value, by_mean, by_std / (2 * std)

    def expected(self, y: Array, mean: Array, variance: Array) -> Triple:
        return self._at_nodes(y, mean, variance, tilt=False)

    def tilted(self, y: Array, mean: Array, variance: Array) -> Triple:
        return self._at_nodes(y, mean, variance, tilt=True)

    def probabilities(self, mean: Array, covariance: Array) -> Array:
        """E softmax(f) for means (n, classes) and covariances (n, classes, classes)."""
        count = mean.shape[1]
        z, found = normal_lattice(count, PREDICTING_NODES), np.empty(mean.shape)
        centring = np.eye(count) - 1 / count  # a shift of all classes changes nothing, so it is given no nodes
        for rows in blocks(len(mean), 32 * z.size):
            values, vectors = np.linalg.eigh(centring @ covariance[rows] @ centring)
            roots = (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.transpose(0, 2, 1)
            shares = roots @ z + mean[rows, :, None]
            np.exp(np.subtract(shares, shares.max(axis=1, keepdims=True), out=shares), out=shares)
            found[rows] = np.einsum("ncq,nq->nc", shares, 1 / shares.sum(axis=1)) / PREDICTING_NODES
        return found

    def latent_guess(self, y: Array) -> Array:
        level = math.log((y.sum() + 0.5) / len(y) * len(self.classes))
        return level + LATENT_STD * LOGIT_PER_PROBIT * standardised(y)
