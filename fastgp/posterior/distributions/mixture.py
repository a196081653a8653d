"""A weighted mixture of predictions, which need not be of one family."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data.tables import wide
from fastgp.posterior.distributions.likelihood import ClassPrediction, LatentPrediction, LikelihoodPrediction
from fastgp.posterior.prediction import Prediction

MOST_STEPS, CLOSE_ENOUGH = 100, 1e-10  # of a quantile; the latter in standard normal deviates


def average(weights: Array, values: Iterable[Array]) -> Array:
    """Summed around the first, so that values on which all agree stay exactly as they are."""
    first, *others = values
    return first + sum(weight * (other - first) for weight, other in zip(weights[1:], others, strict=True))


def deviations(weights: Array, means: Sequence[Array]) -> list[Array]:
    centre = average(weights, means)
    return [mean - centre for mean in means]


def mixed_std(weights: Array, means: Sequence[Array], stds: Iterable[Array]) -> Array:
    return np.sqrt(average(weights, (s**2 + gap**2 for s, gap in zip(stds, deviations(weights, means), strict=True))))


def mixture(weights: Array, members: Sequence[Prediction]) -> Prediction:
    if isinstance(members[0], LatentPrediction):
        return (ClassMixture if isinstance(members[0], ClassPrediction) else LikelihoodMixture)(weights, members)
    return MixturePrediction(weights, members)


class MixturePrediction(Prediction):
    """Its stds include the members' disagreement, and its intervals need not be symmetric."""

    def __init__(self, weights: Array, members: Sequence[Any]) -> None:
        self.weights, self.members = weights, members

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mean={self.mean!r}, std={self.std!r})"

    def _each(self, name: str) -> list[Array]:
        return [getattr(member, name) for member in self.members]

    @cached_property
    def mean(self) -> Array:
        return average(self.weights, self._each("mean"))

    @cached_property
    def std(self) -> Array:
        return mixed_std(self.weights, self._each("mean"), self._each("std"))

    @cached_property
    def latent_std(self) -> Array:
        return mixed_std(self.weights, self._each("_function_mean"), self._each("latent_std"))

    @property
    def _function_mean(self) -> Array:
        return average(self.weights, self._each("_function_mean"))

    def _between_outputs(self, means: str, covariances: str) -> Array:
        gaps = map(wide, deviations(self.weights, self._each(means)))
        each = zip(self._each(covariances), gaps, strict=True)
        return average(self.weights, (own + gap[:, :, None] * gap[:, None] for own, gap in each))

    def _output_covariance(self) -> Array:
        return self._between_outputs("mean", "output_covariance")

    def _log_average(self, values: Array, compute: Callable[[Any, Array, Array], Array]) -> Array:
        """`compute` gets a member, the values that it can produce, and −1 or +1 for those below or above them."""
        found = []
        for weight, member in zip(self.weights, self.members, strict=True):
            low, high = member._support()
            beyond = 1.0 * (values >= high) - (values <= low)
            found.append(np.log(weight) + compute(member, np.where(beyond, np.nan, values), beyond))
        with np.errstate(invalid="ignore"):
            return np.logaddexp.reduce(found)

    def _log_density(self, values: Array) -> Array:
        def compute(member: Prediction, inside: Array, beyond: Array) -> Array:
            found = member._log_density(inside)
            return np.where(beyond.reshape(found.shape), -np.inf, found)

        return self._log_average(values, compute)

    def _row_log_density(self, values: Array) -> Array:
        return self._log_average(
            values,
            lambda member, inside, beyond: np.where(beyond.any(axis=1), -np.inf, member._row_log_density(inside)),
        )

    def _log_tail(self, values: Array, side: float) -> Array:
        def compute(member: Prediction, inside: Array, beyond: Array) -> Array:
            return np.where(beyond, np.where(beyond == side, -np.inf, 0.0), member._log_tail(inside, side))

        return self._log_average(values, compute)

    def _quantile(self, probability: float) -> Array:
        """It lies among the members'. Regula falsi (Illinois) finds it, or bisection among whole numbers."""
        from scipy.special import ndtri

        def gap(values: Array) -> Array:
            with np.errstate(divide="ignore", invalid="ignore"):
                return ndtri(np.clip(self._cdf(values), 1e-300, 1 - 1e-16)) - ndtri(probability)

        each = np.array([member._quantile(probability) for member in self.members])
        low, high, is_whole = each.min(axis=0), each.max(axis=0), (each % 1 == 0).all(axis=0)
        below, above, was_below = gap(low), gap(high), np.zeros(low.shape)
        high = np.where(below > -CLOSE_ENOUGH, low, high)
        for _ in range(MOST_STEPS):
            share = np.where(is_whole, 0.5, below / np.minimum(below - above, -1e-300))
            trial = low + np.clip(share, 0, 1) * (high - low)
            trial = np.where(is_whole, np.floor(trial), trial)
            if not (is_open := (low < trial) & (trial < high)).any():
                break
            found = gap(np.where(is_open, trial, np.nan))
            is_below, is_above = found < CLOSE_ENOUGH, found > -CLOSE_ENOUGH
            low, below = np.where(is_below, trial, low), np.where(is_below, found, below / (1 + (was_below < 0)))
            high, above = np.where(is_above, trial, high), np.where(is_above, found, above / (1 + (was_below > 0)))
            was_below = -found
        return np.where(is_whole | np.isnan(trial), high, trial)


class _LatentMixture(MixturePrediction):
    """The members share their classes, so the first one's likelihoods can name them."""

    def __init__(self, weights: Array, members: Sequence[Any]) -> None:
        super().__init__(weights, members)
        vars(self).update(likelihoods=members[0].likelihoods, _latent_mean=self._function_mean)

    def _latent_covariance(self) -> Array:
        return self._between_outputs("latent_mean", "latent_covariance")


class ClassMixture(_LatentMixture, ClassPrediction):
    pass


class LikelihoodMixture(_LatentMixture, LikelihoodPrediction):
    @cached_property
    def _by_class(self) -> dict[int, Array]:
        return {j: average(self.weights, (own[j] for own in self._each("_by_class"))) for j in self._labels()}

    def _cdf(self, values: Array) -> Array:
        return average(self.weights, (member._cdf(values) for member in self.members))
