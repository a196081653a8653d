"""The algebra of C = B ⊗ K + Σ ⊗ I, which one change of basis among the outputs splits into m systems."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.model import Model
from fastgp.program import span
from fastgp.solvers.protocol import LOG_2PI, Evaluation
from fastgp.solvers.shifted import Diagonal


def mix(matrix: Array, vectors: Array) -> Array:
    """A matrix applied across the outputs of vectors (m, …)."""
    return multiply(matrix, vectors.reshape(len(vectors), -1)).reshape(len(matrix), *vectors.shape[1:])


class Separable:
    """VᵀBV = diag(b) and VᵀΣV = diag(s). Then C⁻¹ = (V ⊗ I) diag(Cⱼ⁻¹) (Vᵀ ⊗ I) with Cⱼ = bⱼK + sⱼI.

    V whitens `level`·B + Σ, where `level` is a typical k(x, x), so that either of B and Σ may be singular.
    """

    def __init__(self, model: Model, theta: Array, level: float, repeats: float, systems: Callable) -> None:
        self.model, self.repeats, self.level = model, repeats, level
        self.B, noise = model.terms[0].B(theta), theta[model.noise] / repeats
        total = Cholesky(Symmetric.of(level * self.B + noise))
        b, rotation = np.linalg.eigh(total.whiten(total.whiten(self.B).T))
        self.V = total.unwhiten(rotation)
        s = np.einsum("ij,ij->j", self.V, noise @ self.V)
        self.systems = systems(np.maximum(b, 0), np.maximum(s, 0))
        self.log_scale = total.log_determinant
        self.jitter = total.jitter + self.systems.jitter * float((level * self.B + noise).diagonal().max())

    def log_determinant(self, n: int) -> float:
        return self.systems.log_determinant + n * self.log_scale

    def rotate(self, vectors: Array) -> Array:
        return self.systems.into_basis(mix(self.V.T, vectors))

    def rotate_back(self, vectors: Array) -> Array:
        return mix(self.V, self.systems.out_of_basis(vectors))

    def solve(self, vectors: Array) -> Array:
        return self.rotate_back(self.systems.solve(self.rotate(vectors)))

    def gradient(self, solved: Array) -> Array:
        """The pullback of ½(Σ aaᵀ − C⁻¹), for vectors a given as they are before `rotate_back`."""
        gradient = np.zeros(self.model.layout.size)
        with_K, alone = self.systems.differentiate(solved, gradient)
        flat = solved.reshape(len(solved), -1)
        by_B = np.diag(with_K) - multiply(flat, self.systems.times_K(solved).reshape(flat.shape).T)
        by_noise = np.diag(alone) - multiply(flat, flat.T)
        if table := self.model.terms[0].table:
            gradient[span(table)] += self._both_sides(by_B).ravel()
        gradient += np.bincount(
            self.model.noise.ravel(), self._both_sides(by_noise).ravel() / self.repeats, len(gradient)
        )
        return -0.5 * gradient

    def _both_sides(self, matrix: Array) -> Array:
        return multiply(multiply(self.V, matrix), self.V.T)

    @cached_property
    def loadings(self) -> Array:
        """BV: how each output draws on the m systems."""
        return self.B @ self.V


class InEigenbasis(Evaluation):
    """The likelihood as a function of B and Σ alone, for residuals (m, n, 1) in K's eigenbasis: O(nm²)."""

    def __init__(self, around: Separable, residuals: Array, theta: Array) -> None:
        def systems(b: Array, s: Array) -> Diagonal:
            return Diagonal(around.systems.eigenvalues, b, s)

        self.theta, self.algebra = theta, Separable(around.model, theta, around.level, around.repeats, systems)
        rotated = self.algebra.rotate(residuals)
        self.solved = self.algebra.systems.solve(rotated)
        fit = float(np.einsum("jnr,jnr->", rotated, self.solved))
        self.log_likelihood = -0.5 * (fit + self.algebra.log_determinant(rotated.shape[1]) + rotated.size * LOG_2PI)

    def gradient(self) -> Array:
        return self.algebra.gradient(self.solved)

    def curvature(self, directions: Array) -> Array:
        """The Fisher information ½ Σᵢⱼₖ (λᵢ dBⱼₖ + dΣⱼₖ)² / (Gᵢⱼ Gᵢₖ), with dB and dΣ rotated by V."""
        algebra, model = self.algebra, self.algebra.model
        m, systems = model.m, algebra.systems

        def rotated(changes: Array) -> Array:
            half = mix(algebra.V.T, changes.reshape(m, m, -1))
            return mix(algebra.V.T, np.ascontiguousarray(half.transpose(1, 0, 2))).reshape(m * m, -1)

        dB, dS = rotated(directions[span(model.terms[0].table)]), rotated(directions[model.noise] / algebra.repeats)
        plain, scaled = systems.reciprocals, systems.reciprocals * systems.eigenvalues
        BB, BS, SS = (multiply(a, b.T).reshape(-1, 1) for a, b in ((scaled, scaled), (scaled, plain), (plain, plain)))
        return 0.5 * (multiply(dB.T, BB * dB + BS * dS) + multiply(dS.T, BS * dB + SS * dS))
