"""Which way to draw, by the solver and the sizes."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastgp._native.core import Program
from fastgp.arrays import Array
from fastgp.data import distinct_rows
from fastgp.linalg.memory import require_memory
from fastgp.model import Model
from fastgp.queries.gradients import characteristic_lengths
from fastgp.queries.sampling.pathwise import pathwise_draws
from fastgp.queries.sampling.sequential import sequential_draws
from fastgp.queries.sampling.tree import Tree, root_rows
from fastgp.solvers.gaps import Iterative
from fastgp.solvers.inducing.solver import InducingFactorisation
from fastgp.solvers.parts import by_part
from fastgp.solvers.protocol import Factorisation
from fastgp.solvers.vecchia.solver import VecchiaFactorisation

# In values, which are rows times outputs.
EXACT_VALUES = 4096
MOST_EXACT_VALUES = 12_000  # threaded LAPACK is not safe much beyond
LARGE_DATA = 16_384  # in the training data, beyond which the covariance of many values takes too long
EXACT_VALUES_ON_LARGE_DATA = 512
WORKSPACE = 1 << 25  # numbers in one block of covariances with the training cells


def latent_draws(factorisation: Factorisation, X: Array, count: int, exact: bool, rng: np.random.Generator) -> Array:
    """Draws of the function less its predictive mean, (m, n*, count)."""
    require_memory(32.0 * factorisation.model.m * len(X) * count, f"sampling {count:,} draws at {len(X):,} points")
    first, kind = distinct_rows(X)
    return by_part(factorisation, lambda part: _at_distinct_points(part, X[first], count, exact, rng), 0)[:, kind]


def _needs_neighbors(factorisation: Factorisation, values: int) -> bool:
    """Whether the covariance of so many values takes too long, and the neighbours' native loops can stand in."""
    is_native_and_gaussian = type(factorisation.model) is Model and isinstance(factorisation.model.program, Program)
    if isinstance(factorisation, InducingFactorisation) or not is_native_and_gaussian:
        return False
    if factorisation.data.Y.size > LARGE_DATA:
        return values > EXACT_VALUES_ON_LARGE_DATA
    return values > EXACT_VALUES and isinstance(factorisation, Iterative | VecchiaFactorisation)


def _at_distinct_points(
    factorisation: Factorisation, X: Array, count: int, exact: bool, rng: np.random.Generator
) -> Array:
    model, data = factorisation.model, factorisation.data
    values, most = model.m * len(X), MOST_EXACT_VALUES if exact else EXACT_VALUES
    is_iterative, is_large = isinstance(factorisation, Iterative), data.Y.size > LARGE_DATA
    has_paths = (factorisation.plan.exact or is_iterative) and all(term.is_separable for term in model.terms)
    if has_paths and data.n <= EXACT_VALUES and (values > EXACT_VALUES or is_iterative or is_large):
        is_whole = len(X) <= most and data.n + len(X) <= MOST_EXACT_VALUES
        if is_whole or not exact:
            return pathwise_draws(factorisation, X, count, np.inf if is_whole else 0, rng)
    if exact and values > most:
        raise MemoryError(
            f"exact=True needs the covariance of {values:,} values but takes at most {most:,}; "
            "ask for fewer points, or leave it out"
        )
    if not exact and _needs_neighbors(factorisation, values):
        return sequential_draws(factorisation, X, count, rng)
    std = np.sqrt(model.prior_variance(factorisation.theta, X)).T
    tree = Tree(partial(joint_covariance, factorisation), X, std, characteristic_lengths(factorisation), rng)
    return tree.draw(count, root_rows(0, len(X), model.m, most, rng))


def joint_covariance(factorisation: Factorisation, X: Array, Z: Array) -> Array:
    """`covariance` in blocks, so that the workspace stays bounded however many training rows there are."""
    m, data = factorisation.model.m, factorisation.data
    require_memory(24.0 * m * m * len(X) * len(Z), f"the covariance of {m * len(X):,} by {m * len(Z):,} values")
    found = np.empty((m, len(X), m, len(Z)))
    size = max(1, WORKSPACE // (data.n * m * m)) if factorisation.plan.exact else max(len(X), len(Z), 1)
    for i in range(0, len(X), size):
        for j in range(0, len(Z), size):
            block = found[:, i : i + size, :, j : j + size]
            block[:] = factorisation.covariance(X[i : i + size], Z[j : j + size]).reshape(block.shape)
    return found.reshape(m * len(X), m * len(Z))
