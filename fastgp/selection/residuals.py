"""Signs that a fit has left structure in its residuals."""

from __future__ import annotations

import math

import numpy as np

from fastgp.arrays import Array, Indices, evenly_spaced
from fastgp.data.dataset import Data
from fastgp.selection.policy import POLICY


def beyond_chance(tests: int) -> float:
    """The score that the largest of so many passes as seldom as a single one is significant."""
    return math.sqrt(POLICY.significance**2 + 2 * math.log(tests))


def agreement(products: Array) -> Array:
    """The mean along the last axis, in standard errors."""
    return products.sum(axis=-1) / np.sqrt(np.einsum("...b,...b->...", products, products) + 1e-300)


def probed_rows(data: Data) -> Indices:
    """So few that a test of every column and output reads about a million numbers."""
    return evenly_spaced(data.n, max(POLICY.fewest_values, 10**6 // (data.d * data.m)))
