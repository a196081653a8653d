"""Which way to draw, by what the solver offers and by the sizes."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastgp._native.core import Program
from fastgp.arrays import Array
from fastgp.data.dataset import distinct_rows
from fastgp.linalg.eigen import LARGEST_ORDER
from fastgp.linalg.memory import require_memory
from fastgp.lowering.model import Model
from fastgp.posterior.covariance import joint_covariance
from fastgp.posterior.sampling.pathwise import pathwise_draws
from fastgp.posterior.sampling.sequential import sequential_draws
from fastgp.posterior.sampling.tree import Tree, root_rows
from fastgp.solvers.protocol import Factorisation

# In values, which are rows times outputs.
EXACT_VALUES = 4096
LARGE_DATA = 16_384  # in the training data, beyond which the covariance of many values takes too long
EXACT_VALUES_ON_LARGE_DATA = 512


def latent_draws(factorisation: Factorisation, X: Array, count: int, exact: bool, rng: np.random.Generator) -> Array:
    """Draws of the function less its predictive mean, (m, n*, count)."""
    require_memory(32.0 * factorisation.model.m * len(X) * count, f"sampling {count:,} draws at {len(X):,} points")
    first, kind = distinct_rows(X)
    return factorisation.by_part(lambda part: _at_distinct_points(part, X[first], count, exact, rng), 0)[:, kind]


def _needs_neighbors(factorisation: Factorisation, values: int) -> bool:
    """Whether the covariance of so many values takes too long, and the neighbours' native loops can stand in."""
    model, cost = factorisation.model, factorisation.plan.covariance_cost
    if cost == "low" or type(model) is not Model or not isinstance(model.program, Program):
        return False
    if factorisation.data.Y.size > LARGE_DATA:
        return values > EXACT_VALUES_ON_LARGE_DATA
    return values > EXACT_VALUES and cost == "high"


def _at_distinct_points(
    factorisation: Factorisation, X: Array, count: int, exact: bool, rng: np.random.Generator
) -> Array:
    model, data = factorisation.model, factorisation.data
    values, most = model.m * len(X), LARGEST_ORDER if exact else EXACT_VALUES
    has_paths = factorisation.plan.solves_exactly and all(term.is_separable for term in model.terms)
    is_slow = factorisation.plan.covariance_cost == "high" or data.Y.size > LARGE_DATA or values > EXACT_VALUES
    # Paths need the covariance of rows, not of values, so they gain with the outputs.
    if has_paths and data.n <= EXACT_VALUES and (is_slow or values > 2 * (data.n + len(X))):
        is_whole = len(X) <= most and data.n + len(X) <= LARGEST_ORDER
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
    tree = Tree(partial(joint_covariance, factorisation), X, std, factorisation.predictor.lengths, rng)
    return tree.draw(count, root_rows(0, len(X), model.m, most, rng))
