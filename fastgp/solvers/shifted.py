"""The m systems Cⱼ = bⱼK + sⱼI into which a separable covariance splits, solved in one of three ways.

Each way has its own orthonormal basis of the rows. Vectors are (m, n, r), in that basis unless said otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from fastgp._native.core import Program
from fastgp.arrays import Array, Indices
from fastgp.linalg import Cholesky, Symmetric, along, eigh, multiply
from fastgp.linalg.band import BAND, BandForm
from fastgp.linalg.products import kron_apply

MANY_VECTORS = 96


@dataclass(frozen=True)
class Axis:
    """One Kronecker factor of K. Scattered rows make one axis; a grid has several."""

    program: Program
    points: Array

    def matrix(self, theta: Array) -> Array:
        return self.program.matrix(theta, self.points, self.points)

    def tangents(self, theta: Array, vectors: Array) -> Array:
        return self.program.tangents(theta, self.points, self.points, np.ascontiguousarray(vectors))

    def add_pullback(self, theta: Array, weights: Symmetric, gradient: Array) -> None:
        gradient[self.program.slots] += self.program.pullback(theta, self.points, self.points, weights.upper, True)


class Shifted(Protocol):
    log_determinant: float  # of all m systems
    jitter: float

    def into_basis(self, vectors: Array) -> Array: ...
    def out_of_basis(self, vectors: Array) -> Array: ...
    def solve(self, vectors: Array) -> Array: ...
    def times_K(self, vectors: Array) -> Array: ...

    def differentiate(self, vectors: Array, gradient: Array) -> tuple[Array, Array]:
        """With Wⱼ = Cⱼ⁻¹ − Σ vⱼvⱼᵀ, add the pullback of Σ bⱼWⱼ through K. Return tr(K Cⱼ⁻¹) and tr Cⱼ⁻¹."""

    def tangents(self, vectors: Array) -> tuple[Indices, Array]:
        """Some slots, and ∂K/∂slot times vectors (m, n), as (m, n, slots)."""

    def inner_products(self, j: int, vectors: Array) -> Array:
        """Vᵀ Cⱼ⁻¹ V for vectors (n, r)."""

    def crosses(self, X: Array) -> list[Array]:
        """k(x) for each row of X, as one (size, n*) Kronecker factor per axis."""

    def explained(self, crosses: list[Array]) -> Array:
        """k(x)ᵀ Cⱼ⁻¹ k(x), (m, n*)."""

    def inverse_diagonals(self) -> Array:
        """The diagonal of each Cⱼ⁻¹ in the original basis, (m, n)."""


def runs_of_equals(b: Array, s: Array) -> list[slice]:
    """Neighbouring systems that are the same to rounding, as a low-rank B or Σ ∝ B gives, share a factor."""
    same = (np.abs(np.diff(b)) <= 4e-15 * b[-1]) & (np.abs(np.diff(s)) <= 4e-15 * s[1:])
    edges = [0, *(np.flatnonzero(~same) + 1), len(b)]
    return [slice(start, stop) for start, stop in zip(edges[:-1], edges[1:], strict=True)]


class Factored:
    """A Cholesky factor of each distinct system: n³ flops and n² numbers apiece."""

    def __init__(self, axis: Axis, theta: Array, b: Array, s: Array) -> None:
        self.axis, self.theta, self.b = axis, theta, b
        runs = runs_of_equals(b, s)
        distinct = [run.start for run in runs]
        self.factors = list(zip(runs, self._factorised(b[distinct], s[distinct]), strict=True))
        self.log_determinant = sum((run.stop - run.start) * factor.log_determinant for run, factor in self.factors)
        self.jitter = max(factor.jitter for _, factor in self.factors)

    def _factorised(self, b: Array, s: Array) -> list[Cholesky]:
        self.K = self.axis.matrix(self.theta)
        systems = [Symmetric.of(self.K, scale) for scale in b]
        for system, shift in zip(systems, s, strict=True):
            system.diagonal[:] += shift
        return [Cholesky(system) for system in systems]

    def into_basis(self, vectors: Array) -> Array:
        return vectors

    def out_of_basis(self, vectors: Array) -> Array:
        return vectors

    def solve(self, vectors: Array) -> Array:
        solved = vectors.copy()
        for run, factor in self.factors:
            factor.solve(solved[run.start] if run.stop - run.start == 1 else solved[run], overwrite=True)
        return solved

    def times_K(self, vectors: Array) -> Array:
        return along(self.K, vectors)

    def _subtract_outer_products(self, weights: Symmetric, vectors: Array, accumulate: bool = True) -> None:
        """Σ bⱼvⱼvⱼᵀ: in one product, unless each system has enough vectors to be worth its own."""
        if vectors.shape[2] < MANY_VECTORS:
            scaled = _as_columns(vectors * np.sqrt(self.b)[:, None, None])
            weights.add_product(scaled, scaled.T, -1.0, accumulate)
        else:
            for j, own in enumerate(vectors):
                weights.add_product(own, own.T, -self.b[j], accumulate or j > 0)

    def differentiate(self, vectors: Array, gradient: Array) -> tuple[Array, Array]:
        weights = Symmetric(len(self.K))
        self._subtract_outer_products(weights, vectors, accumulate=False)
        with_K, alone = np.empty((2, len(self.b)))
        for run, factor in self.factors:
            inverse = factor.inverse(out=factor.matrix)
            with_K[run], alone[run] = inverse.inner(self.K), inverse.diagonal.sum()
            weights.add(inverse, self.b[run].sum())
        self.axis.add_pullback(self.theta, weights, gradient)
        return with_K, alone

    def tangents(self, vectors: Array) -> tuple[Indices, Array]:
        return self.axis.program.slots, self.axis.tangents(self.theta, vectors.T).transpose(1, 0, 2)

    def inner_products(self, j: int, vectors: Array) -> Array:
        whitened = next(factor for run, factor in self.factors if j < run.stop).whiten(vectors)
        return multiply(whitened.T, whitened)

    def crosses(self, X: Array) -> list[Array]:
        return [self.axis.program.matrix(self.theta, self.axis.points, X)]

    def explained(self, crosses: list[Array]) -> Array:
        found = np.empty((len(self.b), crosses[0].shape[1]))
        for run, factor in self.factors:
            found[run] = factor.quadratic_forms(crosses[0])
        return found

    def inverse_diagonals(self) -> Array:
        found = np.empty((len(self.b), len(self.K)))
        for run, factor in self.factors:
            found[run] = factor.inverse_diagonal()
        return found


class Banded(Factored):
    """The systems in a basis where K is a band: 10n³/3 flops, and then BAND·n² for each."""

    def _factorised(self, b: Array, s: Array) -> list[Cholesky]:
        points = self.axis.points
        K = Symmetric(len(points))
        self.axis.program.matrix(self.theta, points, points, K.upper, True)
        self.form = BandForm(K)
        return self.form.factors(b, s)

    def into_basis(self, vectors: Array) -> Array:
        return _from_columns(self.form.rotate(_as_columns(vectors)), vectors.shape)

    def out_of_basis(self, vectors: Array) -> Array:
        return _from_columns(self.form.rotate_back(_as_columns(vectors)), vectors.shape)

    def times_K(self, vectors: Array) -> Array:
        return self.form.times(vectors)

    def differentiate(self, vectors: Array, gradient: Array) -> tuple[Array, Array]:
        runs, factors = zip(*self.factors, strict=True)
        weights, traces = self.form.inverse_sum(factors, np.array([self.b[run].sum() for run in runs]))
        self._subtract_outer_products(weights, vectors)
        self.form.rotate_back_both_sides(weights)
        self.axis.add_pullback(self.theta, weights, gradient)
        with_K, alone = np.repeat(traces, [run.stop - run.start for run in runs], axis=1)
        return with_K, alone

    def tangents(self, vectors: Array) -> tuple[Indices, Array]:
        slots, tangents = super().tangents(self.out_of_basis(vectors[:, :, None])[:, :, 0])
        return slots, self.into_basis(tangents)

    def crosses(self, X: Array) -> list[Array]:
        return [self.form.rotate(super().crosses(X)[0])]

    def inverse_diagonals(self) -> Array:
        return self.explained([self.form.rotate(np.eye(self.form.n))])


def _as_columns(vectors: Array) -> Array:
    """A copy of (m, n, r) as (n, m·r)."""
    return vectors.transpose(1, 0, 2).copy().reshape(vectors.shape[1], -1)


def _from_columns(columns: Array, shape: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(columns.reshape(shape[1], shape[0], shape[2]).transpose(1, 0, 2))


class Diagonal:
    """The systems in K's eigenbasis, where they are the numbers G = bλᵀ + s."""

    def __init__(self, eigenvalues: Array, b: Array, s: Array) -> None:
        self.eigenvalues, self.b = eigenvalues, b
        # Eigenvalues are known only to rounding beside the largest, so the noise must stand above that.
        floor = 1e-14 * eigenvalues.max() * b
        self.jitter = float(np.maximum(floor - s, 0).max())
        G = b[:, None] * eigenvalues + np.maximum(s, floor)[:, None]
        self.log_determinant = float(np.log(G).sum())
        self.reciprocals = np.reciprocal(G, out=G)

    def into_basis(self, vectors: Array) -> Array:
        return vectors

    out_of_basis = into_basis

    def solve(self, vectors: Array) -> Array:
        return vectors * self.reciprocals[:, :, None]

    def times_K(self, vectors: Array) -> Array:
        return vectors * self.eigenvalues[:, None]

    def differentiate(self, vectors: Array, gradient: Array) -> tuple[Array, Array]:
        return np.einsum("jn,n->j", self.reciprocals, self.eigenvalues), self.reciprocals.sum(axis=1)

    def tangents(self, vectors: Array) -> tuple[Indices, Array]:
        return np.empty(0, dtype=np.intp), np.empty((*vectors.shape, 0))

    def inner_products(self, j: int, vectors: Array) -> Array:
        return multiply(vectors.T, vectors * self.reciprocals[j, :, None])


class Spectrum:
    """K = U diag(λ) Uᵀ, from one eigendecomposition per axis."""

    def __init__(self, axes: Sequence[Axis], theta: Array) -> None:
        self.axes, self.theta = axes, theta
        pairs = [eigh(axis.matrix(theta)) for axis in axes]
        self.values = [np.maximum(values, 0) for values, _ in pairs]
        self.vectors = [vectors for _, vectors in pairs]
        self.eigenvalues = _outer(self.values)


def _outer(vectors: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, vectors, np.ones(())).ravel()


class Spectral(Diagonal):
    """One eigendecomposition serves every system, however many."""

    def __init__(self, spectrum: Spectrum, b: Array, s: Array) -> None:
        super().__init__(spectrum.eigenvalues, b, s)
        self.spectrum = spectrum

    def into_basis(self, vectors: Array) -> Array:
        return kron_apply([U.T for U in self.spectrum.vectors], vectors)

    def out_of_basis(self, vectors: Array) -> Array:
        return kron_apply(self.spectrum.vectors, vectors)

    def differentiate(self, vectors: Array, gradient: Array) -> tuple[Array, Array]:
        values, count = self.spectrum.values, vectors.shape[2]
        for i, (axis, U) in enumerate(zip(self.spectrum.axes, self.spectrum.vectors, strict=True)):
            before, after, size = _outer([self.b, *values[:i]]), _outer(values[i + 1 :]), len(U)
            diagonal = np.einsum("l,lir,r->i", before, self.reciprocals.reshape(len(before), size, -1), after)
            scaled = vectors.reshape(len(before), size, -1, count) * np.sqrt(np.outer(before, after))[:, None, :, None]
            rotated = multiply(U, scaled.transpose(1, 0, 2, 3).reshape(size, -1))
            weights = Symmetric(size)
            weights.add_product(U * diagonal, U.T, accumulate=False)
            weights.add_product(rotated, rotated.T, -1.0)
            axis.add_pullback(self.spectrum.theta, weights, gradient)
        return super().differentiate(vectors, gradient)

    def tangents(self, vectors: Array) -> tuple[Indices, Array]:
        spectrum, found = self.spectrum, []
        if len(spectrum.axes) == 1:
            axis, U = spectrum.axes[0], spectrum.vectors[0]
            return axis.program.slots, along(
                U.T, axis.tangents(spectrum.theta, multiply(U, vectors.T)).transpose(1, 0, 2)
            )
        for i, (axis, U) in enumerate(zip(spectrum.axes, spectrum.vectors, strict=True)):
            before, after = _outer([np.ones(len(vectors)), *spectrum.values[:i]]), _outer(spectrum.values[i + 1 :])
            scaled = vectors.reshape(len(before), len(U), -1) * np.outer(before, after)[:, None]
            # An axis of a grid has far fewer points than vectors along it, so rotate ∂K itself.
            for change in axis.tangents(spectrum.theta, U).transpose(2, 0, 1):
                found.append(along(multiply(U.T, change), scaled).reshape(vectors.shape))
        return np.concatenate([axis.program.slots for axis in spectrum.axes]), np.stack(found, axis=2)

    def crosses(self, X: Array) -> list[Array]:
        spectrum = self.spectrum
        crosses = [axis.program.matrix(spectrum.theta, axis.points, X) for axis in spectrum.axes]
        return [multiply(U.T, cross) for U, cross in zip(spectrum.vectors, crosses, strict=True)]

    def explained(self, crosses: list[Array]) -> Array:
        return contract_axes(self.reciprocals, [cross**2 for cross in crosses])

    def inverse_diagonals(self) -> Array:
        return kron_apply([U**2 for U in self.spectrum.vectors], self.reciprocals[:, :, None])[:, :, 0]


def contract_axes(tensors: Array, factors: Sequence[Array]) -> Array:
    """Each row of `tensors` (r, n) against the Kronecker product of column b of every factor, as (r, b)."""
    found = multiply(tensors.reshape(-1, len(factors[-1])), factors[-1])
    for factor in reversed(factors[:-1]):
        found = np.einsum("lib,ib->lb", found.reshape(-1, *factor.shape), factor)
    return found


def banded_flops(n: int, systems: int) -> float:
    return 3.5 * n**3 + 2000.0 * n * n + 1e6 * n + systems * (1.5 * BAND * n * n + 5e4 * n + 5e6)


def spectral_flops(sizes: Sequence[int]) -> float:
    """LAPACK's eigensolver takes as long as about 13 n³ flops of a matrix product, and longer when small."""
    return math.fsum(14.0 * size**3 + 9000.0 * size**2 for size in sizes)
