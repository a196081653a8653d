"""One radial factor over many columns, on matrix products: r² = ‖x‖² + ‖z‖² − 2xᵀz, and its gradient likewise.

That takes a third of the operations of differences. The points are centred first, and wherever the form could
still lose accuracy the native loops run instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, blocks, runs
from fastgp.linalg import multiply

LEAST_COLUMNS, LEAST_ROWS = 100, 64  # with fewer, copying the points costs more than the products save
LARGEST_NORM = 1e3  # squared, in length scales. The error in r² is about this times the rounding unit
STEEPEST = 1e3  # of a profile at zero. At a cusp it would magnify that error
BLOCK_ROWS = 192


class Scaled(NamedTuple):
    """Points, centred and in length scales."""

    points: Array
    norms: Array  # squared

    def rows(self, rows: slice) -> Scaled:
        return Scaled(self.points[rows], self.norms[rows])


def is_wide(products: Sequence[Sequence[Any]]) -> bool:
    factor, *others = (factor for product in products for factor in product)
    if others or factor.kind != "euclidean" or factor.extra or len(factor.columns) < LEAST_COLUMNS:
        return False
    slope = np.empty((1, 1))
    core.radial(factor.profile, 1.0, np.zeros((1, 1)), np.full(1, 1e-20), np.zeros(1), slope)
    return bool(abs(slope[0, 0]) < STEEPEST)


class WideProgram(core.Program):
    """See `Program` in _native/core.pyi for what each operation means."""

    def __init__(self, products: Sequence[Sequence[Any]]) -> None:
        super().__init__(products)
        self.factor = products[0][0]
        self.columns = np.array(self.factor.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return WideProgram, ([(self.factor,)],)

    def _scaled(self, theta: Array, X: Array, Z: Array) -> tuple[Scaled, Scaled] | None:
        if min(len(X), len(Z)) < LEAST_ROWS:
            return None
        centre, found = Z[:: len(Z) // 16, self.columns].mean(axis=0), []
        for given in (X,) if X is Z else (X, Z):
            points = given.take(self.columns, axis=1)
            points -= centre
            points *= 1 / theta[self.factor.lengthscale]
            found.append(Scaled(points, np.einsum("nc,nc->n", points, points)))
        return (found[0], found[-1]) if all(part.norms.max() <= LARGEST_NORM for part in found) else None

    def _variance(self, theta: Array) -> float:
        return float(theta[self.factor.variance].prod())

    def _blocks(self, x: Scaled, z: Scaled, upper: bool = False) -> Iterator[tuple[slice, Array, Array]]:
        """For each run of x's rows, the profile and its slope in r². With `upper`, from the diagonal on."""
        for rows in runs(len(x.points), BLOCK_ROWS):
            left, right = x.rows(rows), z.rows(slice(rows.start if upper else 0, None))
            values = multiply(left.points, right.points.T)
            slopes = np.empty(values.shape)
            core.radial(self.factor.profile, 1.0, values, left.norms, right.norms, slopes)
            yield rows, values, slopes

    def matrix(self, theta: Array, X: Array, Z: Array, out: Array | None = None, upper: bool = False) -> Array:
        if not (scaled := self._scaled(theta, X, Z)):
            return super().matrix(theta, X, Z, out, upper)
        (x, z), out = scaled, np.empty((len(X), len(Z))) if out is None else out
        core.multiply(x.points, z.points.T, out, upper=upper)
        core.radial(self.factor.profile, self._variance(theta), out, x.norms, z.norms, upper=upper)
        return out

    def matvec(self, theta: Array, X: Array, Z: Array, vectors: Array) -> Array:
        found = np.empty((len(X), vectors.shape[1]))
        for rows in blocks(len(X), 4 * X.shape[1], least=4 * BLOCK_ROWS):
            if scaled := self._scaled(theta, X[rows], Z):
                found[rows] = np.concatenate([multiply(K, vectors) for _, K, _ in self._blocks(*scaled)])
                found[rows] *= self._variance(theta)
            else:
                found[rows] = super().matvec(theta, X[rows], Z, vectors)
        return found

    def pullback(
        self, theta: Array, X: Array, Z: Array, weights: Array, upper: bool = False, Z_gradient: Array | None = None
    ) -> Array:
        if not (scaled := self._scaled(theta, X, Z)):
            return super().pullback(theta, X, Z, weights, upper, Z_gradient)
        (x, z), by_variance = scaled, np.zeros(())
        of_x, of_z, pulled = np.empty(len(X)), np.zeros(len(Z)), np.zeros(z.points.shape)
        for rows, values, slopes in self._blocks(x, z, upper):
            columns, own = slice(rows.start if upper else 0, None), weights[rows]
            if upper:  # half of the symmetric sum
                own = own[:, columns].copy()
                own[:, : len(own)] = np.triu(own[:, : len(own)], 1) + np.diag(own.diagonal() / 2)
            by_variance += np.einsum("ij,ij->", own, values)
            slopes *= own
            of_x[rows] = slopes.sum(axis=1)
            of_z[columns] += slopes.sum(axis=0)
            core.multiply(slopes.T, x.points[rows], pulled[columns], 1.0, True)
        gaps, rates = of_z[:, None] * z.points - pulled, 2 * self._variance(theta) / theta[self.factor.lengthscale]
        if Z_gradient is not None:
            Z_gradient[:] = 0
            Z_gradient.reshape(Z.shape)[:, self.columns] = rates * gaps
        squares = np.einsum("n,nc,nc->c", of_x, x.points, x.points) + np.einsum("nc,nc->c", z.points, gaps - pulled)
        by_length = -rates * (squares if len(rates) > 1 else squares.sum())
        return (1 + upper) * np.append(by_variance, by_length)[-len(self.slots) :]  # the variance may have no slot
