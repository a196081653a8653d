"""Which inputs matter: how far the posterior mean moves when one column is shuffled.

This holds for any kernel, sums and products included, and does not depend on the units of X or Y.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, evenly_spaced
from fastgp.data.dataset import Data

SAMPLED_ROWS, SCREENING_ROWS = 400, 40
MANY_COLUMNS, SCREENED_OUT = 50, 0.01  # the latter of the largest relevance
DEFAULT_THRESHOLD = 0.1  # of the largest relevance


def shuffling_effects(mean: Callable[[Array], Array], data: Data) -> Array:
    """For each column, the root mean square change over √2 · std(Y), in the output where it is largest."""
    draw = np.random.default_rng(0)
    rows = np.resize(evenly_spaced(data.n, SAMPLED_ROWS), SAMPLED_ROWS)
    X, donors = data.X[rows], data.X[draw.permutation(rows)]
    std, baseline = np.nanstd(data.Y, axis=0), mean(X)
    std = np.where(std > 0, std, np.inf)

    def effect(column: Any, count: int) -> float:
        shuffled = X[:: SAMPLED_ROWS // count].copy()
        shuffled[:, column] = donors[:: SAMPLED_ROWS // count, column]
        change = mean(shuffled) - baseline[:: SAMPLED_ROWS // count]
        return float(np.max(np.sqrt(np.mean(change**2, axis=0) / 2) / std))

    if data.d <= MANY_COLUMNS:
        return np.array([effect(column, SAMPLED_ROWS) for column in range(data.d)])
    # Each column costs a prediction over all columns, so those that hardly matter are measured only roughly.
    found = np.array([effect(column, SCREENING_ROWS) for column in range(data.d)])
    leading = np.argsort(-found, kind="stable")[:MANY_COLUMNS]
    for column in leading[found[leading] > SCREENED_OUT * found.max()]:
        found[column] = effect(column, SAMPLED_ROWS)
    return found


def selected(relevances: Array, threshold: float) -> Indices:
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold is {threshold}; expected a share of the largest relevance, from 0 to 1")
    return np.flatnonzero((relevances >= threshold * relevances.max()) & (relevances > 0))
