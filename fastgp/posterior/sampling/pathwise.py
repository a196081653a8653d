"""Draws by Matheron's rule: a prior path f, less the prediction made from f plus noise at the training rows.

That takes one solve a draw, not one a point, and a term B ⊗ K needs only draws with covariance K.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import distinct_rows
from fastgp.linalg import multiply
from fastgp.posterior.sampling.tree import Tree, root_rows, square_root
from fastgp.solvers.protocol import Factorisation


def noise_draws(noise: Array, known: Array | None, rows: int, count: int, rng: np.random.Generator) -> Array:
    """(m, rows, count), for a covariance (m, m) within each row and known variances (rows, m)."""
    draws = multiply(square_root(noise), rng.standard_normal((len(noise), rows * count))).reshape(
        len(noise), rows, count
    )
    return draws if known is None else draws + np.sqrt(known.T)[:, :, None] * rng.standard_normal(draws.shape)


def pathwise_draws(
    factorisation: Factorisation, X: Array, count: int, exact_values: float, rng: np.random.Generator
) -> Array:
    """(m, n*, count), about the predictive mean. The training rows are all knots of the root."""
    model, theta, data = factorisation.model, factorisation.theta, factorisation.data
    both = np.vstack([data.X, X])
    first, kind = distinct_rows(both)
    order = np.argsort(first)
    points, position = both[first[order]], np.argsort(order)[kind]
    root = root_rows(int(np.count_nonzero(first < data.n)), len(points), 1, exact_values, rng)
    lengths, prior = factorisation.predictor.lengths, np.zeros((model.m, len(points), count))
    for term in model.terms:
        std, outputs = np.sqrt(term.program.diagonal(theta, points))[None], list(term.outputs)
        paths = Tree(partial(term.program.matrix, theta), points, std, lengths, rng).draw(len(outputs) * count, root)
        by_output = paths.reshape(len(points), len(outputs), count).transpose(1, 0, 2).reshape(len(outputs), -1)
        prior[outputs] += multiply(square_root(term.B(theta)), by_output).reshape(len(outputs), -1, count)
    copies = np.ones((1, 1)) if data.copies is None else data.copies
    # The known variances are already those of the copies' mean.
    noise = noise_draws(theta[model.noise], None if data.y_var is None else data.y_var * copies, data.n, count, rng)
    observed = prior[:, position[: data.n]] + noise / np.sqrt(copies.T)[:, :, None]
    weights, draws = factorisation.solve(observed * data.observed[:, :, None]), prior[:, position[data.n :]]
    for term in model.terms:
        outputs = list(term.outputs)
        mixed = np.einsum("ij,jnr->nir", term.B(theta), weights[outputs], order="C").reshape(data.n, -1)
        explained = term.program.matvec(theta, X, data.X, mixed)
        draws[outputs] -= explained.reshape(len(X), len(outputs), count).transpose(1, 0, 2)
    return draws
