"""Which outputs should share a kernel.

Sharing pays when outputs covary, and loses when they depend on different inputs. Each output is fitted alone, a
few groups are fitted together, and evidence and leave-one-out errors decide.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.search import Fitted
from fastgp.linalg.arrays import Array, Indices
from fastgp.lowering.scales import Spread
from fastgp.solvers.conditionals import Imputation, leave_one_out

MOST_ROWS, TRIAL_FLOPS = 1200, 2e10  # for the trials: rows, and m·n³
LEAST_VALUES = 12  # of each output among those rows
MOST_GROUP_FITS = 5
LEAST_LIKENESS = (0.15, 0.5, 0.8)  # tried in turn, until the outputs fall apart
CLEARLY_WORSE, WORSE_ON_THE_WHOLE = 1.1, 1.02  # ratios of squared errors
SIGNIFICANT = 2.0  # standard errors


def selection_rows(data: Data) -> Indices:
    """The rows on which the trials run."""
    most = min(MOST_ROWS, round((TRIAL_FLOPS / data.m) ** (1 / 3)))
    return np.arange(data.n) if data.n <= 1.2 * most else sampled_rows(data, most)


def sampled_rows(data: Data, most: int) -> Indices:
    """About `most` rows, among which every output has some values."""
    # Drawn at random, since evenly spaced rows of a grid or a periodic design lie on a few lines.
    order = np.random.default_rng(0).permutation(data.n)
    return np.unique(np.concatenate([order[:most], *(order[seen[order]][:LEAST_VALUES] for seen in data.observed)]))


@dataclass(frozen=True)
class Candidate:
    outputs: list[int]
    fitted: Fitted[Any]


def _merit(candidates: list[Candidate]) -> float:
    return sum(candidate.fitted.merit for candidate in candidates)


def _correlation(values: Array) -> Array:
    """The size of the correlation between centred columns with gaps, or zero where chance could explain it."""
    seen, values = np.isfinite(values).astype(float), np.nan_to_num(values)
    sizes = (values**2).T @ seen
    correlation = np.abs(values.T @ values) / np.sqrt(np.maximum(sizes * sizes.T, 1e-300))
    return correlation * (correlation > 3 / np.sqrt(seen.T @ seen + 9))


class Grouping:
    def __init__(self, fit: Callable[[Data], Fitted[Any]], data: Data) -> None:
        self.fit, self.data, self.fits_left = fit, data, MOST_GROUP_FITS
        # By a candidate's outputs: their leave-one-out errors, (n, outputs).
        self.errors: dict[tuple[int, ...], Array] = {}
        self.alone = [self._trial([j]) for j in range(data.m)]

    def _trial(self, outputs: list[int]) -> Candidate:
        part = self.data.outputs(outputs)
        fitted = self.fit(part)
        factorisation = fitted.factorisation or fitted.prior.factorise(part)
        # The parameters have seen the left-out values, and each that the data determine flatters the errors.
        honesty = np.exp(min(1.0, fitted.freedom / part.count))
        self.errors[tuple(outputs)] = (part.Y - leave_one_out(factorisation, "row").mean) * honesty
        return Candidate(outputs, fitted if len(outputs) == self.data.m else replace(fitted, factorisation=None))

    def _errors_alone(self, outputs: list[int]) -> Array:
        return np.hstack([self.errors[(j,)] for j in outputs])

    def choose(self) -> list[Candidate]:
        is_constant = Spread(self.data).y_variance == 0
        constants = [self.alone[j] for j in np.flatnonzero(is_constant)]
        return self._best(np.flatnonzero(~is_constant).tolist()) + constants

    def _best(self, outputs: list[int]) -> list[Candidate]:
        if len(outputs) < 2 or self.fits_left == 0:
            return [self.alone[j] for j in outputs]
        self.fits_left -= 1
        together, apart = [self._trial(outputs)], [self.alone[j] for j in outputs]
        losers = self._losers(outputs)
        if _merit(together) > _merit(apart) and not losers:
            return together
        if len(clusters := self._clusters(outputs)) > 1:
            apart = [candidate for cluster in clusters for candidate in self._best(cluster)]
        if _merit(apart) > _merit(together) or not losers:
            return apart
        divided = self._best([j for j in outputs if j not in losers]) + [self.alone[j] for j in losers]
        return min(together, divided, key=self._risk)

    def _clusters(self, outputs: list[int]) -> list[list[int]]:
        """The outputs, split where neither their values nor their errors when fitted alone correlate. Largest first."""
        Y = self.data.Y[:, outputs]
        likeness = np.maximum(_correlation(self._errors_alone(outputs)), _correlation(Y - np.nanmean(Y, axis=0)) ** 2)
        for least in LEAST_LIKENESS:
            linked = (likeness > least) | np.eye(len(outputs), dtype=bool)
            while ((wider := linked @ linked) != linked).any():
                linked = wider
            if not linked.all():
                break
        return sorted((np.compress(row, outputs).tolist() for row in np.unique(linked, axis=0)), key=len, reverse=True)

    def _losers(self, outputs: list[int]) -> list[int]:
        """The outputs that the group predicts worse at new inputs than they do alone: clearly, or on the whole."""
        shared, alone = self.errors[tuple(outputs)] ** 2, self._errors_alone(outputs) ** 2
        excess, counts = shared - alone, np.isfinite(alone).sum(axis=0)
        is_significant = np.nanmean(excess, axis=0) * np.sqrt(counts) > SIGNIFICANT * np.nanstd(excess, axis=0)
        ratios = np.nansum(shared, axis=0) / np.maximum(np.nansum(alone, axis=0), 1e-300)
        if ratios.mean() > WORSE_ON_THE_WHOLE:
            return np.compress(ratios > WORSE_ON_THE_WHOLE, outputs).tolist()
        return np.compress(is_significant & (ratios > CLEARLY_WORSE), outputs).tolist()

    def _risk(self, candidates: list[Candidate]) -> float:
        """Log squared errors at new inputs, plus log variances in the gaps, which weigh more the more is missing."""
        total = 0.0
        for candidate in candidates:
            part = self.data.outputs(candidate.outputs)
            total += float(np.log(np.nanmean(self.errors[tuple(candidate.outputs)] ** 2, axis=0) + 1e-300).sum())
            if not part.is_complete:
                factorisation = candidate.fitted.factorisation or candidate.fitted.prior.factorise(part)
                variance = Imputation(factorisation, 0).moments().variance.mean(axis=0)
                weights = np.minimum(10 * (1 - part.observed.mean(axis=1)), 3)
                total += float(np.dot(weights, np.log(variance + 1e-300)))
        return total
