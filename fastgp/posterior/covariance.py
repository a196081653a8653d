"""The posterior covariance between any number of values, stacked output by output."""

from __future__ import annotations

from itertools import combinations_with_replacement, product

import numpy as np

from fastgp.arrays import Array, runs
from fastgp.linalg.memory import require_memory
from fastgp.solvers.protocol import Factorisation

WORKSPACE = 1 << 25  # numbers in one block of covariances with the training cells
TILE = 256  # rows that are mirrored at a time, to stay in the cache


def joint_covariance(factorisation: Factorisation, X: Array, Z: Array) -> Array:
    """`covariance` in blocks, so that the workspace stays bounded however many training rows there are."""
    m, size = factorisation.model.m, max(1, WORKSPACE // factorisation.predictor.doubles_per_covariance)
    require_memory(24.0 * m * m * len(X) * len(Z), f"the covariance of {m * len(X):,} by {m * len(Z):,} values")
    if len(X) and len(Z) and (max(len(X), len(Z)) <= size or not factorisation.plan.exact):
        return factorisation.predictor.covariance(X, Z)
    found, rows = np.empty((m, len(X), m, len(Z))), runs(len(X), size)
    for i, j in combinations_with_replacement(rows, 2) if X is Z else product(rows, runs(len(Z), size)):
        block = found[:, i, :, j]
        block[:] = factorisation.predictor.covariance(X[i], Z[j]).reshape(block.shape)
        if X is Z and i != j:
            found[:, j, :, i] = block.transpose(2, 3, 0, 1)
    return found.reshape(m * len(X), m * len(Z))


def square_covariance(factorisation: Factorisation, X: Array) -> Array:
    """Exactly symmetric, and with no negative variance."""
    found = joint_covariance(factorisation, X, X)
    for i, j in combinations_with_replacement(runs(len(found), TILE), 2):
        found[j, i] = (found[i, i] + found[i, i].T) / 2 if i == j else found[i, j].T
    np.fill_diagonal(found, np.maximum(found.diagonal(), 0))
    return found
