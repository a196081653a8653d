"""Signs in held-out errors, on which both a fit and its checks act."""

from __future__ import annotations

import math

import numpy as np

from fastgp.arrays import Array, Indices

FEWEST_VALUES = 20
WILD_GAP, WILD_ODDS = 2.5, 4.5  # a ratio of sizes, and the log of the odds against the tail's leaving such a gap


def trends(features: Array, scores: Array) -> Array:
    """For each column, how clearly the scores' size changes along it: χ² on three degrees of freedom if it does not.

    Ties are broken by a fixed shuffle, so that the order of the rows shows nothing.
    """
    n = len(scores)
    shuffled = np.argsort(np.arange(n) * 0.6180339887498949 % 1)
    sizes, order = np.sqrt(np.abs(scores[shuffled])), np.argsort(features[shuffled], axis=0, kind="stable")
    waves = np.cos(np.outer([1, 2, 3], (np.arange(n) + 0.5) * math.pi / n))
    return np.sum((waves @ (sizes - sizes.mean())[order]) ** 2, axis=0) * 2 / (n * sizes.var() + 1e-300)


def peakedness(scores: Array) -> float:
    """In standard errors, how far the mean absolute score falls short of what normal tails would give."""
    ratio = np.abs(scores).mean() / math.sqrt(np.mean(scores**2) + 1e-300)
    return float(math.sqrt(2 / math.pi) - ratio) * math.sqrt(len(scores)) / 0.21


def detached(scores: Array, gap: float = WILD_GAP, odds: float = WILD_ODDS) -> Indices:
    """The few largest scores, if a gap parts them from the others that even their own tail would not leave.

    In a tail of power α, α k log(the k-th largest over the next) is exponential (Rényi). Hill's estimate of α from the
    values under the gap is small for a skewed output, whose long tail therefore is not wild.
    """
    n, order = len(scores), np.argsort(-np.abs(scores), kind="stable")
    sizes, most, tail = np.abs(scores[order]), n // 20 + 2, max(8, math.isqrt(n))
    if n < FEWEST_VALUES or not sizes[n // 2] > 0:
        return order[:0]
    logs = np.log(np.maximum(sizes[: most + tail + 1], sizes[n // 2] / 2))
    for k in 1 + np.flatnonzero(logs[:most] - logs[1 : most + 1] > math.log(gap))[::-1]:
        excess = logs[k : k + tail].mean() - logs[k + tail]
        if sizes[k - 1] > 3 * gap * sizes[n // 2] and k * (logs[k - 1] - logs[k]) > odds * min(excess, 1.0):
            return order[:k]
    return order[:0]
