"""The algebra of C = B ⊗ K + Σ ⊗ I, which one change of basis among the outputs splits into m systems.

Vectors are (m, n, r). "Rotated" ones are in the basis of those systems.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.linalg import Cholesky, Symmetric, along, multiply
from fastgp.model import Model
from fastgp.program import span
from fastgp.solvers.protocol import LOG_2PI, Evaluation


def mix(matrix: Array, vectors: Array) -> Array:
    """A matrix applied across the outputs of vectors (m, …)."""
    return multiply(matrix, vectors.reshape(len(vectors), -1)).reshape(len(matrix), *vectors.shape[1:])


class Separable:
    """VᵀBV = diag(b) and VᵀΣV = diag(s). Then C⁻¹ = (V ⊗ I) diag(Cⱼ⁻¹) (Vᵀ ⊗ I) with Cⱼ = bⱼK + sⱼI.

    V whitens `level`·B + Σ, where `level` is a typical k(x, x), so that either of B and Σ may be singular.
    `systems(b, s)` makes the solver of the Cⱼ, from shifted.py.
    """

    def __init__(self, model: Model, theta: Array, level: float, repeats: float, systems: Callable[..., Any]) -> None:
        self.model, self.theta, self.level, self.repeats = model, theta, level, repeats
        self.B, noise = model.terms[0].B(theta), theta[model.noise] / repeats
        total = level * self.B + noise
        factor = Cholesky(Symmetric.of(total))
        b, self.rotation = np.linalg.eigh(factor.whiten(factor.whiten(self.B).T))
        self.V, self.b = factor.unwhiten(self.rotation), np.maximum(b, 0)
        self.systems = systems(self.b, np.maximum(np.einsum("ij,ij->j", self.V, noise @ self.V), 0))
        self.log_scale = factor.log_determinant
        self.jitter = factor.jitter + self.systems.jitter * float(total.diagonal().max())

    def at(self, theta: Array, systems: Callable[..., Any]) -> Separable:
        return Separable(self.model, theta, self.level, self.repeats, systems)

    def rotate(self, vectors: Array) -> Array:
        return self.systems.into_basis(mix(self.V.T, vectors))

    def rotate_back(self, vectors: Array) -> Array:
        return mix(self.V, self.systems.out_of_basis(vectors))

    def solve(self, vectors: Array) -> Array:
        return self.rotate_back(self.systems.solve(self.rotate(vectors)))

    def score(self, residuals: Array) -> tuple[Array, float]:
        """C⁻¹ residuals, rotated, and the log density whose quadratic form sums over all r of them."""
        rotated = self.rotate(residuals)
        solved, (m, n, _) = self.systems.solve(rotated), rotated.shape
        fit = float(np.einsum("jnr,jnr->", rotated, solved))
        return solved, -0.5 * (fit + self.systems.log_determinant + n * self.log_scale + m * n * LOG_2PI)

    def gradient(self, solved: Array) -> Array:
        """The pullback of ½(Σ aaᵀ − C⁻¹), for rotated vectors a."""
        gradient = np.zeros(self.model.layout.size)
        with_K, alone = self.systems.differentiate(solved, gradient)
        flat = solved.reshape(len(solved), -1)
        by_B = np.diag(with_K) - multiply(flat, self.systems.times_K(solved).reshape(flat.shape).T)
        by_noise = (np.diag(alone) - multiply(flat, flat.T)) / self.repeats
        if table := self.model.terms[0].table:
            gradient[span(table)] += multiply(multiply(self.V, by_B), self.V.T).ravel()
        np.add.at(gradient, self.model.noise, multiply(multiply(self.V, by_noise), self.V.T))
        return -0.5 * gradient

    def curvature(
        self, alpha: Array, directions: Array, basis: Array | None = None, less: Array | None = None
    ) -> Array:
        """The average information under the precision C⁻¹ − less·lessᵀ, for rotated α (m, n, 1) and `less`.

        In system j every tangent is a combination of the same few features: each Kαₖ, each αₖ, the mean's
        basis and each ∂K·αⱼ. So the solves number O(m), where the directions number O(m²).
        """
        model, systems, count = self.model, self.systems, directions.shape[1]

        def both_sides(changes: Array) -> Array:
            return along(self.V.T, mix(self.V.T, changes.reshape(model.m, model.m, count)))

        features, weights = [alpha[:, :, 0].T], [both_sides(directions[model.noise] / self.repeats)]
        if table := model.terms[0].table:
            features.append(systems.times_K(features[0][None])[0])
            weights.append(both_sides(directions[span(table)]))
        if basis is not None:
            features.append(math.sqrt(2) * systems.into_basis(basis[None])[0])
            weights.append(mix(self.V.T, directions[model.coefficients.T]))
        slots, tangents = systems.tangents(alpha[:, :, 0])
        weights.append(self.b[:, None, None] * directions[slots])
        combinations, all_features = np.concatenate(weights, axis=1), np.concatenate([*features, tangents[0]], axis=1)
        pushed, removed = np.empty_like(combinations), np.zeros((0 if less is None else less.shape[2], count))
        for j in range(model.m):
            all_features[:, all_features.shape[1] - len(slots) :] = tangents[j]
            pushed[j] = multiply(systems.inner_products(j, all_features), combinations[j])
            if less is not None:
                removed += multiply(multiply(less[j].T, all_features), combinations[j])
        whole = multiply(combinations.reshape(-1, count).T, pushed.reshape(-1, count))
        return 0.5 * (whole if less is None else whole - multiply(removed.T, removed))


class InEigenbasis(Evaluation):
    """The likelihood as a function of B and Σ alone, for residuals already in K's eigenbasis: O(nm²)."""

    def __init__(self, algebra: Separable, residuals: Array) -> None:
        self.algebra, self.theta = algebra, algebra.theta
        self.solved, self.log_likelihood = algebra.score(residuals)

    def gradient(self) -> Array:
        return self.algebra.gradient(self.solved)

    def curvature(self, directions: Array) -> Array:
        return self.algebra.curvature(self.solved[:, :, :1], directions)
