"""A covariance program with factors written in Python. It has the native program's operations, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from fastgp._native.core import Program
from fastgp.arrays import Array, Indices, blocks
from fastgp.linalg import multiply

TEMPORARIES = 16  # arrays of a block's size that a formula is assumed to hold at once, beside one for each column
DIAGONAL_BLOCK = 64
STEP = 6e-6  # balances the rounding and truncation errors of a central difference


class Formula(Protocol):
    """A factor in Python. It picks its own columns from the points."""

    @property
    def name(self) -> str: ...

    @property
    def slots(self) -> Sequence[int]: ...

    def value(self, theta: Array, X: Array, Z: Array) -> Array: ...

    def slopes(self, theta: Array, X: Array, Z: Array) -> Iterator[Array]:
        """The value's derivative in each of `slots`."""


class _Product:
    """The native factors of one product, as a program of their own, and its formulas."""

    def __init__(self, factors: Sequence[Any]) -> None:
        self.native = Program([[factor for factor in factors if factor.formula is None]])
        self.formulas: list[Formula] = [factor.formula for factor in factors if factor.formula is not None]

    def values(self, theta: Array, X: Array, Z: Array) -> list[Array]:
        return [formula.value(theta, X, Z) for formula in self.formulas]

    def slopes(self, theta: Array, X: Array, Z: Array, values: list[Array]) -> Iterator[tuple[int, Array]]:
        """The whole product's derivative in each slot of its formulas."""
        for position, formula in enumerate(self.formulas):
            rest = math.prod(values[:position] + values[position + 1 :], start=self.native.matrix(theta, X, Z))
            for slot, slope in zip(formula.slots, formula.slopes(theta, X, Z), strict=True):
                yield slot, rest * slope


class InterpretedProgram:
    """See `Program` in _native/core.pyi for what each operation means."""

    def __init__(self, products: Sequence[Sequence[Any]]) -> None:
        self.products = [_Product(factors) for factors in products]
        formulas = [formula for product in self.products for formula in product.formulas]
        groups = [product.native.slots for product in self.products] + [formula.slots for formula in formulas]
        self.slots: Indices = np.array(sorted({slot for group in groups for slot in group}), dtype=np.intp)

    def _rows(self, X: Array, Z: Array) -> Iterator[slice]:
        return blocks(len(X), len(Z) * (TEMPORARIES + X.shape[1]), least=8)

    def _block(self, theta: Array, X: Array, Z: Array) -> Array:
        total = np.zeros((len(X), len(Z)))
        for product in self.products:
            total += math.prod(product.values(theta, X, Z), start=product.native.matrix(theta, X, Z))
        return total

    def matrix(self, theta: Array, X: Array, Z: Array, out: Array | None = None, upper: bool = False) -> Array:
        out = np.empty((len(X), len(Z))) if out is None else out
        for rows in self._rows(X, Z):
            columns = slice(rows.start if upper else 0, None)
            block = self._block(theta, X[rows], Z[columns])
            np.copyto(out[rows, columns], block, where=np.triu(np.ones(block.shape, bool)) if upper else True)
        return out

    def diagonal(self, theta: Array, X: Array, weights: Array | None = None) -> Array:
        found = np.zeros(len(X) if weights is None else len(self.slots))
        for start in range(0, len(X), DIAGONAL_BLOCK):
            rows = slice(start, start + DIAGONAL_BLOCK)
            if weights is None:
                found[rows] = self._block(theta, X[rows], X[rows]).diagonal()
            else:
                found += self.pullback(theta, X[rows], X[rows], np.diag(weights[rows]))
        return found

    def matvec(self, theta: Array, X: Array, Z: Array, vectors: Array) -> Array:
        found = np.empty((len(X), vectors.shape[1]))
        for rows in self._rows(X, Z):
            found[rows] = multiply(self._block(theta, X[rows], Z), vectors)
        return found

    def tangents(self, theta: Array, X: Array, Z: Array, vectors: Array) -> Array:
        found = np.zeros((len(X), vectors.shape[1], len(self.slots)))
        for rows in self._rows(X, Z):
            for product in self.products:
                values, places = product.values(theta, X[rows], Z), self.slots.searchsorted(product.native.slots)
                for slot, slope in product.slopes(theta, X[rows], Z, values):
                    found[rows, :, self.slots.searchsorted(slot)] += multiply(slope, vectors)
                # The formulas weigh the vectors differently for each row, so the native part goes row by row.
                scales = math.prod(values, start=np.ones((len(X[rows]), len(Z))))
                by_row = [
                    product.native.tangents(theta, x[None], Z, scale[:, None] * vectors)
                    for x, scale in zip(X[rows], scales, strict=True)
                ]
                found[rows, :, places] += np.concatenate(by_row)
        return found

    def pullback(
        self, theta: Array, X: Array, Z: Array, weights: Array, upper: bool = False, Z_gradient: Array | None = None
    ) -> Array:
        gradient = np.zeros(len(theta))
        if Z_gradient is not None:
            Z_gradient[:] = 0
        for rows in self._rows(X, Z):
            x, z, pull = X[rows], Z, weights[rows]
            if upper:
                z, pull = Z[rows.start :], 2 * np.triu(pull[:, rows.start :])
                np.einsum("ii->i", pull[:, : len(x)])[:] /= 2
            for product in self.products:
                values = product.values(theta, x, z)
                for slot, slope in product.slopes(theta, x, z, values):
                    gradient[slot] += np.einsum("ij,ij->", pull, slope)
                moved = None if Z_gradient is None else np.empty(Z.shape)
                scaled = np.ascontiguousarray(math.prod(values, start=pull))
                gradient[product.native.slots] += product.native.pullback(theta, x, z, scaled, False, moved)
                if Z_gradient is not None and moved is not None:
                    Z_gradient += moved + _input_slopes(product, theta, X, rows, Z, pull)
        return gradient[self.slots]


def _input_slopes(product: _Product, theta: Array, X: Array, rows: slice, Z: Array, weights: Array) -> Array:
    """The formulas' share of the gradient in Z, by differences on the scale of each column's standard deviation."""
    found = np.zeros(Z.shape)
    if product.formulas:
        pull, points = weights * product.native.matrix(theta, X[rows], Z), np.vstack([X, Z])
        # A power of two that is not far below the last digit of any point moves each of them exactly.
        steps = 2 ** np.ceil(np.log2(np.maximum(STEP * points.std(axis=0), np.spacing(np.abs(points).max(axis=0)))))
        for column, step in enumerate(np.maximum(steps, 1e-100)):
            shift = step * (np.arange(Z.shape[1]) == column)
            above, below = (math.prod(product.values(theta, X[rows], Z + h), start=pull) for h in (shift, -shift))
            found[:, column] = (above - below).sum(axis=0) / (2 * step)
    return found
