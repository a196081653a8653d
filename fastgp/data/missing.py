"""Missing inputs. A solver sees each as a likely value, in a row with an offset and some noise of its own.

The columns are modelled by their ranks, as a low-rank normal: each is its loadings times a row's few factors, plus
a part of its own. That never looks at Y, and costs the same for each cell however wide the table is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from fastgp.arrays import Array, Indices, Mask, blocks, column_label, evenly_spaced
from fastgp.data.dataset import Data, distinct_rows

DRAWS = 16  # of each missing value, one from each equally likely stretch of its distribution
SCORES = np.linspace(-2.5, 2.5, 65)  # the standard normal scores at which a column's quantiles are kept
MOST_FACTORS, ROWS_PER_FACTOR, MOST_ROWS, SWEEPS = 16, 8, 1500, 15
LEAST_FOR_LEVEL = 10  # rows that lack a category, for that to be a category of its own

_NODES = np.array([NormalDist().inv_cdf((draw + 0.5) / DRAWS) for draw in range(DRAWS)])
_NODES /= _NODES.std()
_SHARES = np.array([NormalDist().cdf(score) for score in SCORES])


def _posterior(loadings: Array, own: Array, seen: Mask) -> Array:
    """(rows, factors, factors): the covariance of each row's factors, given the columns seen."""
    rank = loadings.shape[1]
    by_column = (loadings[:, :, None] * loadings[:, None] / own[:, None, None]).reshape(len(own), -1)
    return np.linalg.inv((seen @ by_column).reshape(-1, rank, rank) + np.eye(rank))


def _factors(loadings: Array, own: Array, covariance: Array, centred: Array) -> Array:
    return np.einsum("bij,bj->bi", covariance, np.nan_to_num(centred) @ (loadings / own[:, None]))


def _factor_analysis(scores: Array) -> tuple[Array, Array, Array]:
    """Loadings, centres and own variances, by EM under a prior worth one row."""
    (n, d), seen, known = scores.shape, ~np.isnan(scores), np.nan_to_num(scores)
    rank = max(1, min(d - 1, MOST_FACTORS, n // ROWS_PER_FACTOR))
    loadings = known.T @ np.random.default_rng(0).normal(size=(n, rank))
    for _ in range(3):  # towards the principal components
        loadings = known.T @ np.linalg.qr(known @ loadings)[0] / np.sqrt(n)
    centre, own = np.zeros(d), np.maximum(1 - np.sum(loadings**2, axis=1), 0.05)
    for _ in range(SWEEPS):
        covariance = _posterior(loadings, own, seen)
        factors = np.column_stack([_factors(loadings, own, covariance, scores - centre), np.ones(n)])
        squares = factors[:, :, None] * factors[:, None]
        squares[:, :rank, :rank] += covariance
        gram, pulls = (seen.T @ squares.reshape(n, -1)).reshape(d, rank + 1, -1) + np.eye(rank + 1), known.T @ factors
        solved = np.linalg.solve(gram, pulls[:, :, None])[:, :, 0]
        loadings, centre = solved[:, :rank].copy(), solved[:, rank].copy()
        own = (np.sum(known**2, axis=0) - np.sum(solved * pulls, axis=1) + 1) / (seen.sum(axis=0) + 1)
    return loadings, centre, own


def _stand_in(codes: Array, missing: int) -> float:
    """For a missing category: a code that no other is likely to have or, if that would be rare, the commonest."""
    levels, counts = np.unique(codes, return_counts=True)
    return levels[0] - np.euler_gamma if missing >= LEAST_FOR_LEVEL else levels[counts.argmax()]


@dataclass(frozen=True, eq=False)
class Filler:
    """What a model does about missing inputs. It treats a row alike whichever rows come with it."""

    quantiles: Array  # (d, len(SCORES))
    stand_ins: Array  # (d,): the code for a missing category, and NaN for a column of numbers
    loadings: Array  # (d, factors)
    centre: Array  # (d,)
    own: Array  # (d,): the variance that the factors leave
    # Each (d, latent functions): what the absence of a column does to a row's function.
    variance: Array  # over the values that it might have
    bias: Array  # its mean over those values, less its value at their mean
    effect: Array  # anything more, where absence itself is informative
    # The per-value data in which a solver is told of these: "offset", and "y_var" or under a likelihood "blur".
    kinds: tuple[str, ...]
    # While those are being learned, each gap gets one of its draws. Rows that all had the mean would lie so close
    # together that a kernel could take their effect for a spike in the function.
    is_trial: bool = False

    @staticmethod
    def of(data: Data, coded: Collection[int], kinds: tuple[str, ...]) -> Filler:
        """From the inputs alone, of which the `coded` hold categories."""
        X, d = data.X, data.d
        quantiles, stand_ins, nothing = np.empty((d, len(SCORES))), np.full(d, np.nan), np.zeros((d, 1))
        for position, column in enumerate(X.T):
            values = np.sort(column[~np.isnan(column)])
            if not len(values):
                label = column_label(position, data.columns and [column.name for column in data.columns])
                raise ValueError(f"X has no value in column {label}, so nothing can be learned of it; leave it out")
            quantiles[position] = values[(_SHARES * len(values)).astype(np.intp)]
            if position in coded:
                stand_ins[position] = _stand_in(values, len(X) - len(values))
        unlinked = Filler(quantiles, stand_ins, nothing, np.zeros(d), np.ones(d), nothing, nothing, nothing, kinds)
        loadings, centre, own = _factor_analysis(unlinked._scores(X[evenly_spaced(len(X), MOST_ROWS)]))
        return replace(unlinked, loadings=loadings, centre=centre, own=own)

    def check(self, d: int, functions: int) -> None:
        """Refuse arrays, as from a file, that are not for so many inputs and latent functions."""
        by_function = (self.variance, self.bias, self.effect)
        is_shaped = self.quantiles.shape == (d, len(SCORES)) and all(a.shape == (d, functions) for a in by_function)
        is_shaped &= self.stand_ins.shape == self.centre.shape == self.own.shape == self.loadings.shape[:-1] == (d,)
        is_finite = all(np.isfinite(a).all() for a in (self.quantiles, self.loadings, self.centre, *by_function))
        is_possible = is_finite and not np.isinf(self.stand_ins).any() and self.own.min() > 0 <= self.variance.min()
        if not (is_shaped and is_possible and 0 < self.loadings.shape[1] <= MOST_FACTORS):
            raise ValueError("its account of missing inputs does not describe X")

    @cached_property
    def has_level(self) -> Mask:
        """(d,): whether absence is a category of its own."""
        return self.stand_ins < self.quantiles[:, 0] - np.euler_gamma / 2

    @cached_property
    def _knots(self) -> list[tuple[int, Array, Array]]:
        """For each column of numbers, its distinct quantiles and the score at the middle of each one's share."""
        found, weights = [], np.exp(-(SCORES**2) / 2)
        for position in np.flatnonzero(np.isnan(self.stand_ins)).tolist():
            values, kind = np.unique(self.quantiles[position], return_inverse=True)
            found.append((position, values, np.bincount(kind, weights * SCORES) / np.bincount(kind, weights)))
        return found

    def _scores(self, X: Array) -> Array:
        """Normal scores. Categories have no order, and so have none."""
        found = np.full(X.shape, np.nan)
        for position, values, scores in self._knots:
            found[:, position] = np.interp(X[:, position], values, scores)
        return np.where(np.isnan(X), np.nan, found)

    def _values(self, X: Array, is_joint: bool) -> tuple[Indices, Indices, Array]:
        """The missing cells' rows and columns, and DRAWS values for each: rising, or else paired up within a row."""
        scores, (rows, columns) = self._scores(X), np.nonzero(np.isnan(X))
        first, pattern = distinct_rows(np.packbits(np.isnan(X), axis=1).astype(float))
        covariance = _posterior(self.loadings, self.own, ~np.isnan(scores[first]))
        factors = _factors(self.loadings, self.own, covariance[pattern], scores - self.centre)
        roots, nodes = (self.loadings @ np.linalg.cholesky(covariance))[pattern[rows], columns], _NODES
        if is_joint:
            rank = roots.shape[1]
            normal = np.random.default_rng(0).normal(size=(rank + len(self.own), DRAWS // 2))
            half = roots @ normal[:rank] + (np.sqrt(self.own)[:, None] * normal[rank:])[columns]
            nodes = nodes[np.hstack([half, -half]).argsort(axis=1).argsort(axis=1)]
        mean = self.centre[columns] + np.einsum("cr,cr->c", factors[rows], self.loadings[columns])
        drawn = mean[:, None] + np.sqrt(np.sum(roots**2, axis=1) + self.own[columns])[:, None] * nodes
        place = np.clip((drawn - SCORES[0]) / (SCORES[1] - SCORES[0]), 0, len(SCORES) - 1.001)
        below, above = (self.quantiles[columns[:, None], place.astype(np.intp) + step] for step in (0, 1))
        return rows, columns, below + (above - below) * (place % 1) * np.isnan(self.stand_ins[columns, None])

    def incomplete_rows(self, X: Array) -> Iterator[Indices]:
        """In blocks that have room for their draws."""
        rows = np.flatnonzero(np.isnan(X).any(axis=1))
        return (rows[block] for block in blocks(len(rows), 2 * DRAWS * (X.shape[1] + MOST_FACTORS), least=16))

    def filled(self, X: Array) -> Array:
        """With each missing number at its mean given the rest of its row, and each category at its stand-in."""
        found = X.copy()
        for block in self.incomplete_rows(X):
            rows, columns, values = self._values(X[block], is_joint=False)
            mean = values[:, 0] + np.mean(values - values[:, :1], axis=1)  # exact for a constant column
            found[block[rows], columns] = np.where(np.isnan(self.stand_ins[columns]), mean, self.stand_ins[columns])
        return found

    def draws(self, X: Array, keep_levels: bool = True) -> Array:
        """(DRAWS, rows, d): ways to complete a block of rows. Where absence is a category, it can stay that."""
        found, (rows, columns, values) = np.tile(X, (DRAWS, 1, 1)), self._values(X, is_joint=True)
        found[:, rows, columns] = np.where(keep_levels & self.has_level[columns], self.stand_ins[columns], values.T)
        return found

    def _drawn(self, X: Array) -> Array:
        found, rng = X.copy(), np.random.default_rng(0)
        for rows in self.incomplete_rows(X):
            found[rows] = self.draws(X[rows])[rng.integers(DRAWS, size=len(rows)), np.arange(len(rows))]
        return found

    def applied(self, data: Data) -> Data:
        """The data for a solver."""
        if not data.lacks_inputs:
            return data
        per_value, missing = dict(data.per_value), np.isnan(data.X)
        variance, offset = (
            (2 * self.variance, self.effect) if self.is_trial else (self.variance, self.bias + self.effect)
        )
        for kind, by_column in (("y_var", variance), ("blur", variance), ("offset", offset)):
            if kind in self.kinds and by_column.any():
                per_value[kind] = data.filled(kind) + missing @ by_column
        return replace(data, X=self._drawn(data.X) if self.is_trial else self.filled(data.X), per_value=per_value)
