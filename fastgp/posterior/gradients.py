"""Derivatives of the predictive mean and variance in the new points, each shaped (n*, m, d)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastgp.arrays import Array, blocks
from fastgp.means import ones
from fastgp.solvers.differences import differences
from fastgp.solvers.protocol import Factorisation


@dataclass(frozen=True, eq=False)
class Gradient:
    """Derivatives in X, shaped (*mean.shape, d). They are zero in a category's column, and per day in a date's."""

    mean: Array
    _latent_std: Callable[[], Array] = field(repr=False)
    _function_mean: Callable[[], Array] | None = field(
        default=None, repr=False
    )  # where that is not an observation's mean
    _std: Callable[[], Array] | None = field(default=None, repr=False)  # of an observation, if its noise varies

    @cached_property
    def latent_std(self) -> Array:
        """Computed on request: it takes O(n²) a point, where the mean's takes O(n)."""
        return self._latent_std()


def mean_gradient(factorisation: Factorisation, X: Array) -> Array:
    model, found = factorisation.model, factorisation.predictor.mean_slopes(X)
    if model.basis is not ones:
        # Differences of the basis, not of the mean, are exact for a linear one whatever the columns' offsets.
        for block in blocks(len(X), len(model.coefficients) * X.shape[1]):
            basis_slopes = differences(model.basis, X[block], factorisation.predictor.lengths)
            found[block] += np.einsum("bqc,qj->bjc", basis_slopes, factorisation.theta[model.coefficients])
    return found
