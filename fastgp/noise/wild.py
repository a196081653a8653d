"""Wild values, such as a slipped decimal point or a code for "missing".

They distort the very fit that should show them. So a lenient screen picks suspects, and a fit without them judges.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, evenly_spaced
from fastgp.data.dataset import Data
from fastgp.fitting.options import Fitted
from fastgp.noise.errors import with_errors
from fastgp.posterior.conditioned import Query
from fastgp.posterior.residuals import FEWEST_VALUES, detached

Learn = Callable[[Data], Fitted[Any]]

JURY = 1000  # the most rows of the fit that judges
FEW_VALUES = 200  # among which wild ones may hide their gap, by pulling their neighbours' errors up
NEIGHBOURS = 6
SUSPECT, FAR = 6.0, 7.5  # medians of the absolute errors: four and five standard deviations


def suspects(scores: Array) -> Indices:
    sizes = np.abs(scores)
    if len(sizes) < FEWEST_VALUES or not sizes.max() > SUSPECT * (typical := np.sort(sizes)[len(sizes) // 2]) > 0:
        return np.empty(0, np.intp)
    if len(sizes) > FEW_VALUES:
        found = detached(scores, 1.7, 3.0)
        return found if len(found) <= JURY // 10 else found[:0]  # so many are part of the data
    largest = np.argsort(-sizes, kind="stable")[: len(sizes) // 10 + 2]
    return largest[sizes[largest] > 0.6 * SUSPECT * typical]


class _Trial:
    """A fit to a jury of rows that are not accused, and what it makes of those that are."""

    def __init__(self, data: Data, accused: Indices, learn: Learn) -> None:
        self.data, self.accused, self.others = data, accused, np.setdiff1d(np.flatnonzero(data.observed[0]), accused)
        jury, own = data.rows(self.others[evenly_spaced(len(self.others), JURY)]), data.rows(accused)
        fitted, (usual,) = with_errors(learn(jury), jury)
        self.posterior, self.usual = fitted.prior.posterior(jury, fitted.report, fitted.factorisation), usual.scores
        found = self.posterior.conditioned.predict(Query(own.X, **own.per_value))
        self.errors = own.Y[:, 0] - found.mean.ravel()
        self.scores = self.errors / np.maximum(found.std.ravel(), 1e-300)

    def has_company(self, position: int) -> bool:
        """A value is a feature of the function if a sound neighbour shares it, as at a step, or its two nearest do."""
        data, row, y = self.data, self.accused[position], self.data.less_offset().Y[:, 0]
        distances = np.nansum(((data.X - data.X[row]) / self.posterior.factorisation.predictor.lengths) ** 2, axis=1)
        distances[np.isnan(y)] = distances[row] = np.inf
        nearest = np.argsort(distances, kind="stable")[:NEIGHBOURS]
        gaps = np.abs((y[nearest] - y[row]) / self.errors[position])
        return bool(np.all(gaps[:2] < 1 / 2) or np.any(gaps[~np.isin(nearest, self.accused)] < 1 / 4))


def confirmed(data: Data, accused: Indices, learn: Learn) -> Indices:
    """The wild ones among these rows of one output."""
    trial, y = _Trial(data, accused, learn), data.Y[:, 0]
    far, rest = detached(np.concatenate([trial.scores, trial.usual])), y[trial.others]
    # A missing input may explain any value within the others' range.
    is_excused = np.isnan(data.X[accused]).any(axis=1) & (np.abs(y[accused] - rest.mean()) < np.ptp(rest))
    if (
        np.mean(rest == np.median(rest)) > 1 / 2
    ):  # where most values tie, errors have no scale, and rare events are data
        is_excused |= np.abs(y[accused] - np.median(rest)) < FAR * np.ptp(rest)
    far = far[far < len(accused)]
    far = far[~is_excused[far]]
    rows = accused[[i for i in far if abs(trial.errors[i]) > rest.std() / 2 and not trial.has_company(i)]]
    if not len(high := rows[y[rows] > rest.max()]) or rest.min() < 0 or not rest.any() or data.per_value:
        return rows
    # A value that is ordinary among the logarithms belongs to a long tail.
    y = np.where(np.isin(np.arange(data.n), np.setdiff1d(accused, high)), np.nan, y)
    shift = 0.0 if rest.min() > 0 else np.median(rest[rest > 0])
    logs = _Trial(replace(data, Y=np.log(y + shift)[:, None]), high, learn)
    limit = min(FAR * np.median(np.abs(logs.usual)), 2 * np.abs(logs.usual).max())
    return np.setdiff1d(rows, high[(logs.scores < limit) | (logs.errors < np.log(2))])
