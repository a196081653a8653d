"""Joint draws from a posterior, at any number of points.

A few thousand values are drawn from their whole covariance. More are drawn down a tree (a multi-resolution
approximation): a node draws some knots given those of its ancestors and then halves its other points, whose two
halves are taken as independent given those knots. Each value keeps its exact variance and its exact covariance
with its ancestors' knots and its own leaf, and the knots lie along the cut, where they matter most.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data import distinct_rows
from fastgp.gradients import characteristic_lengths
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.linalg.memory import require_memory
from fastgp.solvers.protocol import Factorisation

# In values, which are rows times outputs.
EXACT_VALUES, ROOT_KNOTS, NODE_KNOTS, LEAF_VALUES = 4096, 512, 96, 384
MOST_EXACT_VALUES = 12_000  # threaded LAPACK is not safe much beyond
# Of the prior variance: what is left out of a draw as rounding error, and the least that a knot must add.
NEGLIGIBLE, INFORMATIVE = 1e-14, 1e-10
WORKSPACE = 1 << 25  # numbers in one block of covariances with the training cells


def pivoted_root(covariance: Array) -> tuple[Array, Indices]:
    """L (order, rank) and an order of the rows in which L Lᵀ is the covariance, which may be singular."""
    from scipy.linalg.lapack import dpstrf

    factor, pivots, rank, _ = dpstrf(covariance, tol=NEGLIGIBLE, lower=1)
    # LAPACK takes the first pivot whatever the tolerance.
    return np.tril(factor[:, : rank if covariance.diagonal().max() > NEGLIGIBLE else 0]), pivots - 1


def _square_root(covariance: Array) -> Array:
    """A square R with R Rᵀ = covariance, whose rows may be in any units."""
    std = np.sqrt(covariance.diagonal())
    unit = np.where(std > 0, std, 1.0)
    root, order = pivoted_root(covariance / np.outer(unit, unit))
    square = np.zeros(covariance.shape)
    square[order, : root.shape[1]] = root
    return square * std[:, None]


def _product(left: Array, right: Array) -> Array:
    return multiply(left, right) if left.size else np.zeros((len(left), right.shape[1]))


class Knots(NamedTuple):
    """One node's block of rows in the Cholesky factor of all the knots from the root down to it."""

    rows: Indices  # of the points
    values: Indices  # among those rows' stacked values
    coupling: Array  # to the knots above
    factor: Cholesky
    normals: Array  # (knots, count): those that made their draws


class Tree:
    """Draws of a process with m outputs at `points`, whose prior standard deviations are `std` (m, n)."""

    def __init__(
        self,
        covariance: Callable[[Array, Array], Array],
        points: Array,
        std: Array,
        lengths: Array,
        rng: np.random.Generator,
    ) -> None:
        self.covariance, self.points, self.lengths, self.rng = covariance, points, lengths, rng
        self.m, self.unit = len(std), np.where(std > 0, std, 1.0)

    def draw(self, count: int, root: Indices) -> Array:
        """(m, n, count). The rows `root` are drawn together, and all others given them."""
        draws = np.empty((self.m, len(self.points), count))
        rest = self.rng.permutation(np.setdiff1d(np.arange(len(self.points)), root))
        pending: list[tuple[Indices, Indices, list[Knots]]] = [(root, rest, [])]
        while pending:
            rows, rest, above = pending.pop()
            knots = self._draw_node(rows, above, draws, keep=len(rest) > 0)
            halves = [rest] if rows is root else np.array_split(rest, 2)
            pending += [(*self._cut(half), above + knots) for half in halves if len(half)]
        return draws

    def _cut(self, rows: Indices) -> tuple[Indices, Indices]:
        """The rows nearest the middle of the longest side, and the others in order along it."""
        if len(rows) <= max(1, LEAF_VALUES // self.m):
            return rows, rows[:0]
        points = self.points[rows]
        spread = points.std(axis=0)
        # Categories have no length. Cutting between them loses little once the other sides are short.
        side = points[:, np.argmax(np.where(np.isfinite(self.lengths), spread / self.lengths, 0.3 * (spread > 0)))]
        ordered = rows[np.lexsort((self.rng.random(len(rows)), side))]
        count = max(1, NODE_KNOTS // self.m)
        middle = slice((len(rows) - count + 1) // 2, (len(rows) + count + 1) // 2)
        return ordered[middle], np.delete(ordered, middle)

    def _draw_node(self, rows: Indices, above: list[Knots], draws: Array, keep: bool) -> list[Knots]:
        known = np.concatenate([*(knots.rows for knots in above), rows])
        found = self.covariance(self.points[known], self.points[rows])
        found /= self.unit[:, known].reshape(-1, 1)
        found /= self.unit[:, rows].reshape(1, -1)
        by_row = found.reshape(self.m, len(known), -1)
        whitened = np.empty((sum(len(knots.values) for knots in above), found.shape[1]))
        start = done = 0
        for knots in above:
            block = by_row[knots.values // len(knots.rows), start + knots.values % len(knots.rows)]
            block -= _product(knots.coupling, whitened[:done])
            whitened[done : done + len(block)] = knots.factor.whiten(block, overwrite=True)
            start, done = start + len(knots.rows), done + len(block)
        left = by_row[:, start:].reshape(found.shape[1], -1)
        if above:
            left = left - multiply(whitened.T, whitened)
        root, order = pivoted_root(left)
        normals = self.rng.standard_normal((root.shape[1], draws.shape[2]))
        values = np.empty((len(order), draws.shape[2]))
        values[order] = _product(root, normals)
        if above:
            values += multiply(whitened.T, np.concatenate([knots.normals for knots in above]))
        draws[:, rows] = values.reshape(self.m, len(rows), -1) * self.unit[:, rows, None]
        kept = order[: np.count_nonzero(root.diagonal() ** 2 > INFORMATIVE)]
        if not keep or not len(kept):
            return []
        needed, position = np.unique(kept % len(rows), return_inverse=True)
        factor = Cholesky(Symmetric.of(left[np.ix_(kept, kept)]))
        among_needed = kept // len(rows) * len(needed) + position
        return [Knots(rows[needed], among_needed, whitened[:, kept].T, factor, normals[: len(kept)])]


def _root(fixed: int, total: int, m: int, exact_values: float, rng: np.random.Generator) -> Indices:
    """All of few rows; or else the first `fixed` and a sample of the others."""
    if total * m <= exact_values:
        return np.arange(total)
    more = min(total - fixed, max(1, ROOT_KNOTS // m))
    return np.concatenate([np.arange(fixed), fixed + rng.choice(total - fixed, more, replace=False)])


def noise_draws(noise: Array, known: Array | None, rows: int, count: int, rng: np.random.Generator) -> Array:
    """(m, rows, count), for a covariance (m, m) within each row and known variances (rows, m)."""
    draws = multiply(_square_root(noise), rng.standard_normal((len(noise), rows * count))).reshape(
        len(noise), rows, count
    )
    return draws if known is None else draws + np.sqrt(known.T)[:, :, None] * rng.standard_normal(draws.shape)


def _pathwise(
    factorisation: Factorisation, X: Array, count: int, exact_values: float, rng: np.random.Generator
) -> Array:
    """Matheron's rule: a prior path f, less the prediction made from f plus noise at the training rows.

    It takes one solve a draw, not one a point, and a term B ⊗ K needs only draws with covariance K.
    """
    model, theta, data = factorisation.model, factorisation.theta, factorisation.data
    both = np.vstack([data.X, X])
    first, kind = distinct_rows(both)
    order = np.argsort(first)
    points, position = both[first[order]], np.argsort(order)[kind]
    root = _root(int(np.count_nonzero(first < data.n)), len(points), 1, exact_values, rng)
    lengths, prior = characteristic_lengths(factorisation), np.zeros((model.m, len(points), count))
    for term in model.terms:
        std, outputs = np.sqrt(term.program.diagonal(theta, points))[None], list(term.outputs)
        paths = Tree(partial(term.program.matrix, theta), points, std, lengths, rng).draw(len(outputs) * count, root)
        by_output = paths.reshape(len(points), len(outputs), count).transpose(1, 0, 2).reshape(len(outputs), -1)
        prior[outputs] += multiply(_square_root(term.B(theta)), by_output).reshape(len(outputs), -1, count)
    observed = prior[:, position[: data.n]] + noise_draws(theta[model.noise], data.y_var, data.n, count, rng)
    weights, draws = factorisation.solve(observed * data.observed[:, :, None]), prior[:, position[data.n :]]
    for term in model.terms:
        outputs = list(term.outputs)
        mixed = np.einsum("ij,jnr->nir", term.B(theta), weights[outputs], order="C").reshape(data.n, -1)
        explained = term.program.matvec(theta, X, data.X, mixed)
        draws[outputs] -= explained.reshape(len(X), len(outputs), count).transpose(1, 0, 2)
    return draws


def latent_draws(factorisation: Factorisation, X: Array, count: int, exact: bool, rng: np.random.Generator) -> Array:
    """Draws of the function less its predictive mean, (m, n*, count)."""
    model, data = factorisation.model, factorisation.data
    require_memory(32.0 * model.m * len(X) * count, f"sampling {count:,} draws at {len(X):,} points")
    first, kind = distinct_rows(X)
    points, exact_values = X[first], MOST_EXACT_VALUES if exact else EXACT_VALUES
    if model.m * len(points) > EXACT_VALUES and factorisation.plan.exact and all(t.is_separable for t in model.terms):
        sites = len(distinct_rows(data.X)[0])
        if sites <= EXACT_VALUES and (not exact or sites + len(points) <= exact_values):
            return _pathwise(factorisation, points, count, exact_values, rng)[:, kind]
    if exact and model.m * len(points) > exact_values:
        raise MemoryError(
            f"exact=True needs the covariance of {model.m * len(points):,} values but takes at most {exact_values:,}; "
            "ask for fewer points, or leave it out"
        )
    std = np.sqrt(model.prior_variance(factorisation.theta, points)).T
    tree = Tree(partial(joint_covariance, factorisation), points, std, characteristic_lengths(factorisation), rng)
    return tree.draw(count, _root(0, len(points), model.m, exact_values, rng))[:, kind]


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
