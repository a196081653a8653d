"""The algebra of C = B ⊗ K + Σ ⊗ I, which one change of basis among the outputs splits into m systems.

Vectors are (m, n, r). "Rotated" ones are in the basis of those systems.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.linalg import Cholesky, Symmetric, along, eigh, multiply
from fastgp.model import Model
from fastgp.program import span
from fastgp.solvers.protocol import LOG_2PI, Evaluation


def mix(matrix: Array, vectors: Array) -> Array:
    """A matrix applied across the outputs of vectors (m, …)."""
    return multiply(matrix, vectors.reshape(len(vectors), -1)).reshape(len(matrix), *vectors.shape[1:])


class Separable:
    """VᵀBV = diag(b) and VᵀΣV = diag(s). Then C⁻¹ = (V ⊗ I) diag(Cⱼ⁻¹) (Vᵀ ⊗ I) with Cⱼ = bⱼK + sⱼI.

    V whitens `level`·B + Σ, where `level` is a typical k(x, x), so that either of B and Σ may be singular.
    Each noise variance is raised to `least_noise` times its signal's, if it is less.
    `systems(b, s)` makes the solver of the Cⱼ, from shifted.py.
    """

    def __init__(
        self, model: Model, theta: Array, level: float, repeats: float, least_noise: float, systems: Callable[..., Any]
    ) -> None:
        self.model, self.theta, self.level, self.repeats = model, theta, level, repeats
        self.B, noise = model.terms[0].B(theta), theta[model.noise] / repeats
        self.least_noise = least_noise
        added = np.maximum(least_noise * level * self.B.diagonal() - noise.diagonal(), 0)
        self.is_raised = added > 0
        noise = noise + np.diag(added)
        total = level * self.B + noise
        factor = Cholesky(Symmetric.of(total))
        b, self.rotation = eigh(factor.whiten(factor.whiten(self.B).T))
        self.V, self.b = factor.unwhiten(self.rotation), np.maximum(b, 0)
        self.systems = systems(self.b, np.maximum(np.einsum("ij,ij->j", self.V, multiply(noise, self.V)), 0))
        self.log_scale = factor.log_determinant
        self.jitter = float(added.max()) + factor.jitter + self.systems.jitter * float(total.diagonal().max())

    def at(self, theta: Array, systems: Callable[..., Any]) -> Separable:
        return Separable(self.model, theta, self.level, self.repeats, self.least_noise, systems)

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
        by_B, by_noise = (
            multiply(multiply(self.V, M), self.V.T) for M in (by_B, np.diag(alone) - multiply(flat, flat.T))
        )
        by_floor = np.diag(by_noise.diagonal() * self.is_raised)  # a raised noise follows B, not its own parameter
        if table := self.model.terms[0].table:
            gradient[span(table)] += (by_B + self.least_noise * self.level * by_floor).ravel()
        np.add.at(gradient, self.model.noise, (by_noise - by_floor) / self.repeats)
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
        combinations, shared = np.concatenate(weights, axis=1), np.concatenate(features, axis=1)
        whole, removed = np.zeros((count, count)), np.zeros((0 if less is None else less.shape[2], count))
        for j, combination in enumerate(combinations):
            own = np.concatenate([shared, tangents[j]], axis=1)
            if len(own) < 2 * own.shape[1]:  # with so few rows, the tangents themselves are no larger
                own = multiply(own, combination)
                whole += systems.inner_products(j, own)
                removed += 0 if less is None else multiply(less[j].T, own)
            else:
                whole += multiply(combination.T, multiply(systems.inner_products(j, own), combination))
                removed += 0 if less is None else multiply(multiply(less[j].T, own), combination)
        return 0.5 * (whole - multiply(removed.T, removed))


class InEigenbasis(Evaluation):
    """The likelihood as a function of B and Σ alone, for residuals already in K's eigenbasis: O(nm²)."""

    def __init__(self, algebra: Separable, residuals: Array) -> None:
        self.algebra, self.theta = algebra, algebra.theta
        self.solved, self.log_likelihood = algebra.score(residuals)

    def gradient(self) -> Array:
        return self.algebra.gradient(self.solved)

    def curvature(self, directions: Array) -> Array:
        return self.algebra.curvature(self.solved[:, :, :1], directions)
