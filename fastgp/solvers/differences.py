"""Central differences in the inputs, on the scale over which a model changes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.lowering.model import Model

STEP = 1e-5  # of that scale


def differences(function: Callable[[Array], Array], X: Array, lengths: Array) -> Array:
    """Central differences of a function with values (n*, q), in each column of finite length."""
    found = np.zeros((len(X), function(X[:1]).shape[1], X.shape[1]))
    for column in np.flatnonzero(np.isfinite(lengths)):
        above, below = X.copy(), X.copy()
        step = np.maximum(STEP * lengths[column], 4 * np.spacing(np.abs(X[:, column])))
        above[:, column] += step
        below[:, column] -= step
        found[:, :, column] = (function(above) - function(below)) / (above - below)[:, [column]]
    return found


def characteristic_lengths(model: Model, theta: Array, data: Data) -> Array:
    """(d,): the shortest distance along each column over which the model changes. Infinite for categories."""
    ranges = np.ptp(data.X, axis=0)
    lengths, is_coded = np.where(ranges > 0, ranges, np.inf), np.zeros(data.d, dtype=bool)
    is_coded[list(data.categorical_columns)] = True
    for factor in (factor for term in model.terms for factor in term.factors):
        columns = list(factor.columns)
        is_coded[columns] |= factor.reads_codes
        lengths[columns] = np.minimum(lengths[columns], factor.lengths(theta))
    return np.where(is_coded, np.inf, np.where(np.isfinite(lengths), lengths, 1.0))
