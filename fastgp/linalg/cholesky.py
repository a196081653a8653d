"""Symmetric matrices and their Cholesky factors, two to a buffer."""

from __future__ import annotations

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array

# Relative to each diagonal entry, so that the units of an output do not matter.
JITTERS = (0.0, 1e-12, 1e-11, 1e-10, 1e-9, 1e-8, 1e-7, 1e-6)
DIAGONAL_BLOCK = 192


class NotPositiveDefinite(np.linalg.LinAlgError):
    """A covariance matrix that the largest jitter could not mend. It is a ValueError."""


class Symmetric:
    """A symmetric matrix of order n. Only the upper triangle of `upper` may be read, or written from NumPy:
    the space below it is kept for a Cholesky factor, so that both take n² numbers together."""

    def __init__(self, n: int) -> None:
        self.lower, self.upper = core.triangles(n)

    @staticmethod
    def of(matrix: Array, scale: float = 1.0) -> Symmetric:
        copy = Symmetric(len(matrix))
        core.blend(np.ascontiguousarray(matrix), copy.upper, scale)
        return copy

    @property
    def diagonal(self) -> Array:
        """A writable view."""
        return np.einsum("ii->i", self.upper)

    def add(self, other: Symmetric, scale: float) -> None:
        core.blend(other.upper, self.upper, scale, True)

    def add_product(self, left: Array, right: Array, scale: float = 1.0, accumulate: bool = True) -> None:
        """Add scale · left @ right, which must be symmetric."""
        core.multiply(left, right, self.upper, scale, accumulate, True)

    def inner(self, other: Array) -> float:
        """The trace of the product with another symmetric matrix."""
        rows = np.empty(len(self.upper))
        core.blend(self.upper, other, inner=rows)
        return float(rows.sum())

    def full(self) -> Array:
        return np.where(np.tri(len(self.upper), dtype=bool), self.upper.T, self.upper)


class Cholesky:
    """L Lᵀ = matrix + jitter, in the matrix's own buffer, for n³/3 flops. The matrix itself is left as it was."""

    def __init__(self, matrix: Symmetric, jitters: tuple[float, ...] = JITTERS) -> None:
        self.matrix, self._lower, self.n = matrix, matrix.lower, len(matrix.upper)
        for jitter in jitters:
            if not (bad_row := core.cholesky(matrix.upper, self._lower, jitter)):
                self.jitter = jitter * float(matrix.diagonal.max()) if jitter else 0.0
                return
        raise NotPositiveDefinite(
            f"a covariance matrix of order {self.n} is not positive definite at row {bad_row - 1}, even with a "
            f"relative jitter of {jitters[-1]:g}; check that the variances are positive and the kernel is valid"
        )

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self._lower.diagonal()).sum())

    def triangle(self) -> Array:
        """L as an ordinary array."""
        return np.tril(self._lower[: self.n, : self.n])

    def solve(self, vectors: Array, overwrite: bool = False) -> Array:
        """(L Lᵀ)⁻¹ times vectors (n,), (n, r) or (left, n, r)."""
        return self._sweep(vectors, True, True, overwrite)

    def whiten(self, vectors: Array, overwrite: bool = False) -> Array:
        """L⁻¹ times vectors."""
        return self._sweep(vectors, True, False, overwrite)

    def unwhiten(self, vectors: Array, overwrite: bool = False) -> Array:
        """L⁻ᵀ times vectors, which completes a solve after `whiten`."""
        return self._sweep(vectors, False, True, overwrite)

    def _sweep(self, vectors: Array, forward: bool, backward: bool, overwrite: bool) -> Array:
        result = vectors if overwrite else vectors.copy()
        core.solve(self._lower, result, forward, backward)
        return result

    def quadratic_forms(self, vectors: Array) -> Array:
        """vᵀ (L Lᵀ)⁻¹ v for each column v."""
        forms = np.empty(vectors.shape[1])
        core.solve(self._lower, vectors, True, False, forms)
        return forms

    def inverse(self, out: Symmetric | None = None) -> Symmetric:
        """(L Lᵀ)⁻¹, for 2n³/3 flops. With `out=self.matrix` it takes no more memory, and L stays usable."""
        out = out or Symmetric(self.n)
        core.invert(self._lower, out.upper)
        return out

    def inverse_diagonal(self) -> Array:
        """The diagonal of `inverse`, for half its flops."""
        diagonal = np.empty(self.n)
        for start in range(0, self.n, DIAGONAL_BLOCK):
            units = np.eye(self.n - start, min(DIAGONAL_BLOCK, self.n - start))
            core.solve(self._lower[start:, start:], units, True, False, diagonal[start : start + DIAGONAL_BLOCK])
        return diagonal
