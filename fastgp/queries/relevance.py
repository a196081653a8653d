"""Which inputs matter: how far the posterior mean moves when one column is shuffled.

This holds for any kernel, sums and products included, and does not depend on the units of X or Y.
"""

from collections.abc import Callable

import numpy as np

from fastgp.arrays import Array, Indices, evenly_spaced
from fastgp.data import Data

SAMPLED_ROWS = 400
DEFAULT_THRESHOLD = 0.1  # of the largest relevance


def shuffling_effects(mean: Callable[[Array], Array], data: Data) -> Array:
    """For each column, the root mean square change over √2 · std(Y), in the output where it is largest."""
    draw = np.random.default_rng(0)
    rows = np.resize(evenly_spaced(data.n, SAMPLED_ROWS), SAMPLED_ROWS)
    X, donors = data.X[rows], data.X[draw.permutation(rows)]
    spread, baseline = np.nanstd(data.Y, axis=0), mean(X)
    found = np.empty(data.d)
    for column in range(data.d):
        shuffled = X.copy()
        shuffled[:, column] = donors[:, column]
        change = np.sqrt(np.mean((mean(shuffled) - baseline) ** 2, axis=0) / 2)
        found[column] = np.max(change / np.where(spread > 0, spread, np.inf))
    return found


def selected(relevances: Array, threshold: float) -> Indices:
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold is {threshold}; expected a share of the largest relevance, from 0 to 1")
    return np.flatnonzero((relevances >= threshold * relevances.max()) & (relevances > 0))
