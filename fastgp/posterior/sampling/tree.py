"""Draws with any covariance function, down a tree of knots (a multi-resolution approximation).

A node draws some knots given those of its ancestors and then halves its other points. The two halves are taken as
independent given those knots, which lie along the cut, where they matter most. Each value keeps its exact variance,
and its exact covariance with its ancestors' knots and its own leaf. A tree of one node is an exact draw.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.linalg import Cholesky, NotPositiveDefinite, Symmetric, multiply

ROOT_KNOTS, NODE_KNOTS, LEAF_VALUES = 512, 96, 384  # in values, which are rows times outputs
# Of the prior variance: what is left out of a draw as rounding error, and the least that a knot must add.
NEGLIGIBLE, INFORMATIVE = 1e-14, 1e-10


def pivoted_root(covariance: Array) -> tuple[Array, Indices]:
    """L (order, rank) and an order of the rows in which L Lᵀ is the covariance, which may be singular."""
    from scipy.linalg.lapack import dpstrf

    factor, pivots, rank, _ = dpstrf(covariance, tol=NEGLIGIBLE, lower=1)
    # LAPACK takes the first pivot whatever the tolerance.
    return np.tril(factor[:, : rank if covariance.diagonal().max() > NEGLIGIBLE else 0]), pivots - 1


def any_root(covariance: Array) -> tuple[Array, Indices]:
    """`pivoted_root` where the order does not matter: without pivots it is many times quicker, if it succeeds."""
    try:
        return Cholesky(Symmetric.of(covariance), jitters=(0.0,)).triangle(), np.arange(len(covariance))
    except NotPositiveDefinite:
        return pivoted_root(covariance)


def square_root(covariance: Array) -> Array:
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
        extent = points.std(axis=0)
        # Categories have no length. Cutting between them loses little once the other sides are short.
        side = points[:, np.argmax(np.where(np.isfinite(self.lengths), extent / self.lengths, 0.3 * (extent > 0)))]
        ordered = rows[np.lexsort((self.rng.random(len(rows)), side))]
        count = max(1, NODE_KNOTS // self.m)
        middle = slice((len(rows) - count + 1) // 2, (len(rows) + count + 1) // 2)
        return ordered[middle], np.delete(ordered, middle)

    def _draw_node(self, rows: Indices, above: list[Knots], draws: Array, keep: bool) -> list[Knots]:
        known, own = np.concatenate([*(knots.rows for knots in above), rows]), self.points[rows]
        found = self.covariance(self.points[known] if above else own, own)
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
        root, order = pivoted_root(left) if keep else any_root(left)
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


def root_rows(fixed: int, total: int, m: int, exact_values: float, rng: np.random.Generator) -> Indices:
    """All of few rows; or else the first `fixed` and a sample of the others."""
    if total * m <= exact_values:
        return np.arange(total)
    more = min(total - fixed, max(1, ROOT_KNOTS // m))
    return np.concatenate([np.arange(fixed), fixed + rng.choice(total - fixed, more, replace=False)])
