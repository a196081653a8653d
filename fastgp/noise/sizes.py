"""The second model: a regression of the size of held-out errors on the inputs and the predicted mean.

It is a Student-t likelihood under an additive GP prior on the log variance, fitted by Fisher scoring. Each replicate
brings an error of its own, so replicates count in full.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting.noise_profile import LOG_RANGE
from fastgp.noise.errors import Errors
from fastgp.posterior.residuals import trends

DEGREES = (2.5, 3.0, 4.0, 5.0, 7.0, 10.0, 20.0, math.inf)
MOST_LINES, MOST_KNOTS, MOST_COEFFICIENTS, STEPS = 13, 24, 90, 14
SETTLED = 0.1  # a change in the log variance
SHARED = 0.3  # the weight, in coefficients, of the lines' common size in that of each
SMOOTHNESS = 0.35  # a line's length scale, as a share of the rows


class Line(NamedTuple):
    column: int
    knots: Array
    heights: Array  # (knots,), or while it is being fitted (knots, coefficients)


class Sizes(NamedTuple):
    lines: list[Line]
    level: float
    reach: float
    df: float
    log_density: float  # of errors that it has not seen
    factors: Array
    left_out_logs: Array  # of each value's factor, were its own error not seen

    def left_out(self, errors: Errors, shift: float = 0.0) -> Array:
        """The log density of each error, with the level moved by `shift`."""
        return log_density(errors.error**2, errors.variance(_factors(self.left_out_logs + shift), self.reach), self.df)


def log_density(squares: Array, variance: Array | float, df: float) -> Array:
    if df == math.inf:
        return -0.5 * (squares / variance + np.log(2 * math.pi * variance))
    scaled, constant = (df - 2) * variance, math.lgamma((df + 1) / 2) - math.lgamma(df / 2)
    return constant - 0.5 * ((df + 1) * np.log1p(squares / scaled) + np.log(math.pi * scaled))


def _line(column: int, values: Array, most: int, is_category: bool) -> tuple[Line, Array] | None:
    """Its knots, a root of their heights' prior covariance, and that root at each row."""
    known = np.sort(values)
    knots = np.unique(known if is_category else known[np.arange(most) * (len(known) - 1) // (most - 1)])
    if not 1 < len(knots) <= 3 * MOST_KNOTS:
        return None
    if is_category:  # a level that is new has a later code, and no effect
        root, knots = np.eye(len(knots) + 1, len(knots)), np.append(knots, knots[-1] + 1)
    else:
        ranks = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")) / (2 * len(known))
        distance = np.abs(ranks[:, None] - ranks) * math.sqrt(3) / SMOOTHNESS
        root = np.linalg.cholesky((1 + distance) * np.exp(-distance) + 1e-3 * np.eye(len(knots)))
    place = np.interp(values, knots, np.arange(len(knots), dtype=float))
    hats = np.maximum(1 - np.abs(place[:, None] - np.arange(len(knots))), 0)
    root = root - hats.mean(axis=0) @ root
    return Line(column, knots, root), hats @ root


def _tails(squares: Array, variance: Array, df: float, degrees: Sequence[float]) -> tuple[float, float]:
    """The best of the neighbouring degrees of freedom, and the log of the factor on the variance that suits it."""
    at, best, ratio = degrees.index(df), (-math.inf, df, 0.0), squares / variance
    for other in degrees[max(at - 1, 0) : at + 2]:
        factor = (1 - 2 / df) / (1 - 2 / other) * math.exp(1.4 * (1 / df - 1 / other))
        factor *= math.exp(min(1.0, (1 + 3 / other) * _excess(ratio / factor, other).sum() / len(ratio)))
        best = max(best, (log_density(ratio, factor, other).sum(), other, math.log(factor)))
    return best[1:]


def _excess(ratio: Array, df: float) -> Array:
    """Twice the slope of the log density in the log variance, for squared errors over their variances."""
    return (1 + 1 / df) * ratio / (1 + (ratio - 2) / df) - 1


def _factors(logs: Array) -> Array:
    return np.exp(logs.clip(-LOG_RANGE, LOG_RANGE))


def fit_sizes(errors: Errors, reach: float, categories: Sequence[int], degrees: Sequence[float]) -> Sizes:
    columns = np.argsort(-trends(errors.features, errors.scores), kind="stable")[:MOST_LINES]
    most = min(MOST_KNOTS, MOST_COEFFICIENTS // len(columns))
    built = [found for c in columns if (found := _line(int(c), errors.features[:, c], most, c in categories))]
    basis = np.hstack([np.ones((len(errors.error), 1)), *(own for _, own in built)])
    owner = np.repeat(np.arange(len(built) + 1), [1, *(own.shape[1] for _, own in built)])
    squares, moved = errors.error**2, errors.noise + np.minimum(errors.latent, reach)
    weights, spreads = np.zeros(len(owner)), np.array([25.0] + [1.0 / max(len(built), 1)] * len(built))
    df, logs = degrees[len(degrees) // 3], np.zeros(len(squares))
    for step in range(STEPS):
        variance = errors.variance(factors := _factors(logs), reach)
        share = factors * moved / variance
        pull = share * _excess(squares / variance, df) / 2
        if step % 3 == 0:
            information = (basis.T * (share**2 / 2)) @ basis
        covariance = np.linalg.inv(information / (1 + 3 / df) + np.diag(1 / spreads[owner]))
        change = covariance @ (basis.T @ pull - weights / spreads[owner])
        weights += change / max(1.0, (largest := np.abs(basis @ change).max()) / 3)
        logs = basis @ weights
        if step > 3 and largest < SETTLED:
            break
        if step < STEPS - 2:
            # Each line's size by MacKay's rule, drawn towards that of the others.
            determined = np.bincount(owner, 1 - covariance.diagonal() / spreads[owner])[1:]
            sizes = np.bincount(owner, weights**2)[1:]
            common = sizes.sum() / max(determined.sum(), 1e-9)
            spreads[1:] = ((sizes + SHARED * common) / (determined + SHARED)).clip(1e-4, 25)
        if step in (1, 3, 5, 8):
            df, shift = _tails(squares, errors.variance(_factors(logs), reach), df, degrees)
            weights[0], logs = weights[0] + shift, logs + shift
    # The level, the tails and the score come from the lines as they would be without each error, to first order.
    doubt = np.einsum("ij,ij->i", basis @ covariance, basis)
    left_out = logs - doubt * pull / np.maximum(1 - doubt * share**2 / (2 + 6 / df), 0.3)
    for _ in degrees:
        df, shift = _tails(squares, errors.variance(_factors(left_out), reach), df, degrees)
        weights[0], left_out = weights[0] + shift, left_out + shift
        if abs(shift) < SETTLED / 4:
            break
    score = log_density(squares, errors.variance(_factors(left_out), reach), df).sum() - 2
    score -= len(columns) * math.log(errors.features.shape[1] / len(columns))  # for the choice of columns
    lines = [line._replace(heights=line.heights @ weights[owner == g + 1]) for g, (line, _) in enumerate(built)]
    return Sizes(lines, float(weights[0]), reach, df, score, _factors(basis @ weights), left_out)
