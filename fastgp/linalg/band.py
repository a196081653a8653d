"""Many shifts bK + sI of one symmetric matrix, for about the price of four Cholesky factors and inverses.

An eigendecomposition spends most of its time on the way from a band to a diagonal, in steps that memory bounds.
Reflections take K to a band at the rate of a matrix product, and there each shift is cheap enough.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastgp._native import core
from fastgp.arrays import Array
from fastgp.linalg.cholesky import Cholesky, Symmetric
from fastgp.linalg.products import multiply

BAND, ALIGNMENT = core.band_layout()
MERGED_PANELS, STRIP = 4, 4 * BAND


class Reflections:
    """The product of I − 2vvᵀ over the unit rows v of `normals`, as I − VᵀTV on the rows from `start` on."""

    def __init__(self, start: int, normals: Array) -> None:
        self.start, self.V = start, normals
        # T's inverse is the upper triangle of V Vᵀ with its diagonal halved.
        count, lower = len(normals), core.triangles(len(normals))[0]
        lower[:] = np.eye(len(lower))
        np.einsum("ii->i", core.multiply(normals, normals.T, lower[:count, :count]))[:] /= 2
        self.T = np.eye(count)
        core.solve(lower, self.T, False, True)

    @staticmethod
    def merged(run: Sequence[Reflections]) -> Reflections:
        start = run[0].start
        normals = np.zeros((sum(len(part.V) for part in run), run[0].V.shape[1]))
        for part in run:
            normals[part.start - start :, part.start - start :][: len(part.V)] = part.V
        return Reflections(start, normals)

    def apply(self, vectors: Array, transposed: bool) -> None:
        """In place, on columns."""
        tail = vectors[self.start :]
        core.multiply(self.V.T, multiply(self.T.T if transposed else self.T, multiply(self.V, tail)), tail, -1, True)

    def conjugate(self, upper: Array, transposed: bool) -> None:
        """A ← H A Hᵀ, or Hᵀ A H, on the upper triangle from row `start` on."""
        A, V, T = upper[self.start :, self.start :], self.V, self.T.T if transposed else self.T
        count, stacked = len(V), np.empty((3 * len(V), len(A)))
        stacked[:count] = stacked[2 * count :] = V
        AV = core.multiply(A, V.T, np.empty(V.T.shape), symmetric=True)
        Y = core.multiply(T, AV.T, stacked[count : 2 * count])
        core.multiply(multiply(T, multiply(V, Y.T)), V, Y, -0.5, True)
        core.multiply(stacked[: 2 * count].T, stacked[count:], A, -1, True, True)


def _skewed(buffer: Array, n: int, step: int) -> Array:
    """An (n, n) matrix whose rows overlap in memory, so that only `step` + 1 neighbouring diagonals are distinct."""
    return as_strided(buffer, (n, n), (8 * step, 8))


class _Shift(Symmetric):
    """b · band + s, in the overlapping rows that the native loops take for a band."""

    def __init__(self, diagonals: Array, b: float, s: float, upper: Array) -> None:
        n = len(diagonals)
        padded, step = -(-n // ALIGNMENT) * ALIGNMENT, BAND + ALIGNMENT
        np.multiply(diagonals, b, out=upper)
        upper[:, 0] += s
        self.lower, self.upper = _skewed(np.empty(padded * (step + 1)), padded, step), _skewed(upper, n, 2 * BAND)


class BandForm:
    """K = Q · band · Qᵀ for an orthogonal Q, in 4n³/3 flops. The band takes the place of K."""

    def __init__(self, matrix: Symmetric) -> None:
        self.band, self.n = matrix.upper, len(matrix.upper)
        panels = []
        for start in range(BAND, self.n - 1, BAND):
            normals = np.empty((min(BAND, self.n - start), self.n - start))
            core.reflect(self.band[start - BAND : start, start:], normals)
            panels.append(Reflections(start, normals))
            panels[-1].conjugate(self.band, transposed=True)
        self.Q = [Reflections.merged(panels[i : i + MERGED_PANELS]) for i in range(0, len(panels), MERGED_PANELS)]

    def rotate(self, vectors: Array) -> Array:
        """Qᵀ times vectors (n, r), in place."""
        for reflections in self.Q:
            reflections.apply(vectors, transposed=True)
        return vectors

    def rotate_back(self, vectors: Array) -> Array:
        """Q times vectors (n, r), in place."""
        for reflections in reversed(self.Q):
            reflections.apply(vectors, transposed=False)
        return vectors

    def rotate_back_both_sides(self, matrix: Symmetric) -> None:
        """M ← Q M Qᵀ, in 2n³ flops."""
        for reflections in reversed(self.Q):
            above, V = matrix.upper[: reflections.start, reflections.start :], reflections.V
            core.multiply(multiply(multiply(above, V.T), reflections.T.T), V, above, -1, True)
            reflections.conjugate(matrix.upper, transposed=False)

    def times(self, vectors: Array) -> Array:
        """The band times vectors (n, r) or (left, n, r), a few rows at a time."""
        found = np.empty(vectors.shape)
        for rows, near, block in self._strips:
            core.multiply(block, vectors[..., near, :], found[..., rows, :])
        return found

    @cached_property
    def _strips(self) -> list[tuple[slice, slice, Array]]:
        """Runs of rows, the columns that the band crosses in them, and its entries there."""
        strips = []
        for start in range(0, self.n, STRIP):
            near = slice(max(0, start - BAND), start + STRIP + BAND)
            upper = np.triu(self.band[near, near])
            block = (upper + np.triu(upper, 1).T)[start - near.start :][:STRIP]
            strips.append((slice(start, start + STRIP), near, block))
        return strips

    def factors(self, b: Array, s: Array) -> list[Cholesky]:
        """Of each bⱼ · band + sⱼI, in O(n) time and space. They solve, but only `inverse_sum` inverts them."""
        rows = np.arange(self.n)[:, None]
        diagonals = self.band[rows, np.minimum(rows + np.arange(2 * BAND + 1), self.n - 1)]
        workspace = np.empty(diagonals.shape)
        return [Cholesky(_Shift(diagonals, *shift, workspace)) for shift in zip(b, s, strict=True)]

    def inverse_sum(self, factors: Sequence[Cholesky], weights: Array) -> tuple[Symmetric, Array]:
        """Σ wⱼCⱼ⁻¹ over the factorised Cⱼ, and as two rows, each tr(band · Cⱼ⁻¹) and each tr Cⱼ⁻¹."""
        total, traces = Symmetric(self.n), np.empty((2, len(factors)))
        core.band_inverses([factor.matrix.lower for factor in factors], weights, self.band, total.upper, traces)
        return total, traces
