"""Derivatives of the predictive mean and variance in the new points, each shaped (n*, m, d)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastgp.arrays import Array, blocks
from fastgp.means import ones
from fastgp.solvers.protocol import Factorisation

STEP = 1e-5  # of the distance over which a function changes, for central differences


@dataclass(frozen=True, eq=False)
class Gradient:
    """Derivatives in X, shaped (*mean.shape, d). They are zero in a category's column, and per day in a date's."""

    mean: Array
    _latent_std: Callable[[], Array] = field(repr=False)

    @cached_property
    def latent_std(self) -> Array:
        """Computed on request: it takes O(n²) a point, where the mean's takes O(n)."""
        return self._latent_std()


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


def characteristic_lengths(factorisation: Factorisation) -> Array:
    """(d,): the shortest distance along each column over which the model changes. Infinite for categories."""
    X, theta = factorisation.data.X, factorisation.theta
    spread = np.ptp(X, axis=0)
    lengths, is_coded = np.where(spread > 0, spread, np.inf), np.zeros(X.shape[1], dtype=bool)
    is_coded[list(factorisation.data.categorical_columns)] = True
    for factor in (factor for term in factorisation.model.terms for part in term.products for factor in part):
        columns, own = list(factor.columns), theta[factor.lengthscale]
        if factor.kind == "hamming":
            is_coded[columns] = True
        elif factor.kind == "convolved":
            lengths[columns] = np.minimum(lengths[columns], own.reshape(-1, len(columns)).min(axis=0))
        elif columns:
            own = np.minimum(own, 1) * theta[factor.extra] / np.pi if factor.kind == "periodic" else own
            lengths[columns] = np.minimum(lengths[columns], own)
    return np.where(is_coded, np.inf, np.where(np.isfinite(lengths), lengths, 1.0))


def _mean_gradient(factorisation: Factorisation, X: Array) -> Array:
    model, theta = factorisation.model, factorisation.theta
    if (found := factorisation.mean_slopes(X)) is None:
        return differences(factorisation.mean, X, characteristic_lengths(factorisation))
    if model.basis is not ones:
        # Differences of the basis, not of the mean, are exact for a linear one whatever the columns' offsets.
        lengths = characteristic_lengths(factorisation)
        for block in blocks(len(X), len(model.coefficients) * X.shape[1]):
            basis_slopes = differences(model.basis, X[block], lengths)
            found[block] += np.einsum("bqc,qj->bjc", basis_slopes, theta[model.coefficients])
    return found


def _variance_gradient(factorisation: Factorisation, X: Array) -> Array:
    if (found := factorisation.variance_slopes(X)) is None:
        return differences(lambda Z: factorisation.moments(Z)[1], X, characteristic_lengths(factorisation))
    return found


def mean_gradient(factorisation: Factorisation, X: Array) -> Array:
    return factorisation.by_part(lambda part: _mean_gradient(part, X), 1)


def std_gradient(factorisation: Factorisation, X: Array) -> Array:
    """Zero where the std is: it has a corner there."""
    std = np.sqrt(factorisation.moments(X)[1])[:, :, None]
    return factorisation.by_part(lambda part: _variance_gradient(part, X), 1) / np.where(std > 0, 2 * std, np.inf)
