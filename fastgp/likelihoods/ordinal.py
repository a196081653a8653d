"""Classes that have an order, such as ratings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.likelihoods.base import Lowered, Triple
from fastgp.likelihoods.classes import LATENT_STD, Labels
from fastgp.likelihoods.limits import Between
from fastgp.likelihoods.quadrature import special
from fastgp.lowering.program import Scope
from fastgp.lowering.scales import Guess, Guesses, Scales
from fastgp.parameters import parameter


@dataclass(frozen=True, eq=False, repr=False)
class Ordinal(Between, Labels):
    """The ordered probit: the class is the stretch between `cutpoints` in which f plus standard normal noise falls.

    classes  from the lowest to the highest. Numbers and ordered categoricals bring their own order.
    gaps     between the cutpoints, which average zero: one for each class but the outer two, or one for all.
    """

    classes: Any = None
    gaps: Any = parameter("positive", unset=1.0)

    @property
    def _by_gaps(self) -> Array:
        """The cutpoints are this matrix times the gaps."""
        sums = np.tri(len(self.classes) - 1, len(self.classes) - 2, -1)
        return sums - sums.mean(axis=0)

    @property
    def cutpoints(self) -> Array:
        return (self._by_gaps * (1.0 if self.gaps is None else self.gaps)).sum(axis=1)

    @property
    def values(self) -> Array:
        """What each class counts as in a mean or a quantile: itself if all are numbers, or else its position."""
        are_numbers = all(isinstance(label, int | float) for label in self.classes)
        is_rising = are_numbers and np.all(np.diff(self.classes) > 0)
        return np.array(self.classes if is_rising else range(len(self.classes)), dtype=np.float64)

    def limits(self, y: Array) -> tuple[Array, Array]:
        edges, position = np.concatenate([[-np.inf], self.cutpoints, [np.inf]]), np.asarray(y, dtype=np.intp)
        return edges[position], edges[position + 1]

    def _through_gaps(self, y: Array, by_limits: Array) -> Array:
        """Derivatives in each value's two limits as (gaps, n), or as (n,) if one gap stands for all."""
        by_edge, position = np.pad(self._by_gaps, ((1, 1), (0, 0))).T, y.astype(np.intp)
        found = by_edge[:, position] * by_limits[0] + by_edge[:, position + 1] * by_limits[1]
        return found if np.ndim(self.gaps) else found.sum(axis=0)

    def sensitivities(self, y: Array, f: Array) -> dict[str, Triple]:
        value, first, second = (self._through_gaps(y, each) for each in self._interval(y, f).limit_sensitivities())
        return {"gaps": (value, first, second)}

    def averaged_scores(self, y: Array, f: Array, weights: Array) -> dict[str, Array]:
        return {"gaps": self._through_gaps(y, (weights * self._interval(y, f).by_limits).sum(axis=1))}

    def tilted_scores(self, y: Array, mean: Array, variance: Array) -> dict[str, Array]:
        interval = self._interval(y, mean, variance)
        return {"gaps": self._through_gaps(y, interval.by_limits / interval.std)}

    def probabilities(self, mean: Array, variance: Array) -> Array:
        return np.exp(self._interval(np.arange(len(self.classes))[:, None], mean, variance).value).T

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        probabilities = self.probabilities(mean, variance)
        centre = probabilities @ self.values
        return centre, np.sum(probabilities * (self.values - centre[:, None]) ** 2, axis=1)

    def quantile(self, probability: float, mean: Array, variance: Array) -> Array:
        return self.values[np.searchsorted(self.cutpoints, mean + special().ndtri(probability) * np.sqrt(variance + 1))]

    def _normal_scores(self, y: Array) -> tuple[Array, Array]:
        """The cutpoints, and the middle of each class, that give f its starting variance and y its frequencies."""
        counts = np.bincount(y.astype(np.intp), minlength=len(self.classes)) + 0.5
        below, std = np.cumsum(counts) / counts.sum(), np.hypot(LATENT_STD, 1)
        cutpoints, middles = special().ndtri(below[:-1]), special().ndtri(below - counts / (2 * counts.sum()))
        return std * (cutpoints - cutpoints.mean()), std * (middles - cutpoints.mean())

    def latent_guess(self, y: Array) -> Array:
        return self._normal_scores(y)[1][y.astype(np.intp)]

    def guess(self, scales: Scales) -> Guesses:
        """The guesses of f rise with the class, so their ranks give the frequencies back."""
        guesses = scales.spread.data.Y[:, scales.outputs[0]]
        distinct, ranks = np.unique(guesses[~np.isnan(guesses)], return_inverse=True)
        gaps = np.diff(self._normal_scores(ranks if len(distinct) == len(self.classes) else ranks[:0])[0])
        start = gaps.mean() if isinstance(self.gaps, float) else gaps
        return {"gaps": Guess(start, start, width=2.0, limits=(-9, 5))}

    def lower(self, scope: Scope) -> list[Lowered]:
        slots = scope.per_output("gaps", (), (len(self.classes) - 2,))
        return [Lowered(self, {"gaps": np.array(slots) if len(slots) > 1 else slots[0]})] * scope.m
