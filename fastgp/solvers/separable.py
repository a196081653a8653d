"""The algebra of C = B ⊗ K + Σ ⊗ I, which one change of basis among the outputs splits into m systems.

Vectors are (m, n, r). "Rotated" ones are in the basis of those systems.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import combinations_with_replacement, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.linalg import Cholesky, Symmetric, along, eigh, multiply
from fastgp.lowering.factors import span
from fastgp.lowering.model import Model
from fastgp.solvers.protocol import LOG_2PI, Evaluation


def mix(matrix: Array, vectors: Array) -> Array:
    """A matrix applied across the outputs of vectors (m, …)."""
    return multiply(matrix, vectors.reshape(len(vectors), -1)).reshape(len(matrix), *vectors.shape[1:])


class Setting(NamedTuple):
    """What holds at every θ. Σ is the noise over `repeats`, plus the `known` variances."""

    level: float  # a typical k(x, x)
    repeats: float
    known: Any
    least_noise: float  # each noise variance is raised to this times its signal's, if it is less


class Separable:
    """VᵀBV = diag(b) and VᵀΣV = diag(s). Then C⁻¹ = (V ⊗ I) diag(Cⱼ⁻¹) (Vᵀ ⊗ I) with Cⱼ = bⱼK + sⱼI.

    V whitens level·B + Σ, so that either of B and Σ may be singular.
    `systems(b, s)` makes the solver of the Cⱼ, from shifted.py.
    """

    def __init__(self, model: Model, theta: Array, setting: Setting, systems: Callable[..., Any]) -> None:
        self.model, self.theta, self.setting = model, theta, setting
        level, self.repeats, known, least_noise = setting
        self.B, noise = model.terms[0].B(theta), theta[model.noise] / self.repeats + np.diag(known)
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
        return Separable(self.model, theta, self.setting, systems)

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
            gradient[span(table)] += (by_B + self.setting.least_noise * self.setting.level * by_floor).ravel()
        np.add.at(gradient, self.model.noise, (by_noise - by_floor) / self.repeats)
        return -0.5 * gradient

    def curvature(
        self, alpha: Array, directions: Array, basis: Array | None = None, less: Array | None = None
    ) -> Array:
        """The average information under the precision C⁻¹ − less·lessᵀ, for rotated α (m, n, 1) and `less`.

        In system j every tangent is a combination of the same few features: each Kαₖ, each αₖ, the mean's
        basis and each ∂K·αⱼ. So the solves number O(m), where the directions number O(m²).
        """
        model, systems, count, m = self.model, self.systems, directions.shape[1], self.model.m

        # Most directions move B alone, and most others do not move it. Each kind has its own features.
        slots, tangents = systems.tangents(alpha[:, :, 0])
        others = np.unique(np.concatenate([model.noise, model.coefficients, slots], axis=None))
        moved = np.flatnonzero(directions[others].any(axis=0))
        by_noise, noise_weights = self._across(alpha[:, :, 0].T, directions[np.ix_(model.noise.ravel(), moved)])
        features, weights = [by_noise], [noise_weights / self.repeats]
        if basis is not None:
            features.append(math.sqrt(2) * systems.into_basis(basis[None])[0])
            weights.append(mix(self.V.T, directions[model.coefficients.T][:, :, moved]))
        weights.append(self.b[:, None, None] * directions[np.ix_(slots, moved)])
        kinds = [(moved, np.concatenate(weights, axis=1))]
        if table := model.terms[0].table:
            moved = np.flatnonzero(directions[span(table)].any(axis=0))
            by_B, B_weights = self._across(systems.times_K(alpha.T)[0], directions[span(table)].take(moved, axis=1))
            features.insert(0, by_B)
            kinds.insert(0, (moved, B_weights))
        shared = np.concatenate(features, axis=1)
        own = [np.concatenate([shared, tangents[j]], axis=1) for j in range(m)]
        whole = _combined_forms([systems.inner_products(j, own[j]) for j in range(m)], kinds, count)
        if less is not None:
            removed = _combined([multiply(less[j].T, own[j]) for j in range(m)], kinds, count)
            whole -= multiply(removed.T, removed)
        return 0.5 * whole

    def _across(self, features: Array, changes: Array) -> tuple[Array, Array]:
        """Features and each system's weights on them, for changes (m², p) of a matrix that mixes the given (n, m).

        With fewer rows than outputs, the rows themselves are the fewer features.
        """
        (n, m), right = features.shape, self.V.T
        if n < m:
            features, right = np.eye(n), multiply(features, right)
        return features, mix(self.V.T, along(right, changes.reshape(m, m, -1)))


# Some directions, and in each system their weights on a run of the features: (m, features, directions).
Kinds = list[tuple[Indices, Array]]


def _runs(kinds: Kinds) -> list[tuple[slice, Indices, Array]]:
    edges = np.cumsum([0, *(weights.shape[1] for _, weights in kinds)])
    return [(slice(*ends), *kind) for ends, kind in zip(pairwise(edges), kinds, strict=True) if len(kind[0])]


def _combined(by_feature: list[Array], kinds: Kinds, count: int) -> Array:
    """Σⱼ by_feature[j] · weightsⱼ."""
    total = np.zeros((len(by_feature[0]), count))
    for run, moved, weights in _runs(kinds):
        total[:, moved] += multiply(np.hstack([part[:, run] for part in by_feature]), weights.reshape(-1, len(moved)))
    return total


def _combined_forms(forms: list[Array], kinds: Kinds, count: int) -> Array:
    """Σⱼ weightsⱼᵀ · forms[j] · weightsⱼ."""
    total = np.zeros((count, count))
    for (rows, first, left), (columns, second, right) in combinations_with_replacement(_runs(kinds), 2):
        weighted = np.concatenate([multiply(form[rows, columns], own) for form, own in zip(forms, right, strict=True)])
        if rows == columns:
            block = Symmetric(len(first))
            block.add_product(left.reshape(-1, len(first)).T, weighted, accumulate=False)
            total[np.ix_(first, first)] += block.full()
        else:
            between = multiply(left.reshape(-1, len(first)).T, weighted)
            total[np.ix_(first, second)] += between
            total[np.ix_(second, first)] += between.T
    return total


class InEigenbasis(Evaluation):
    """The likelihood as a function of B and Σ alone, for residuals already in K's eigenbasis: O(nm²)."""

    def __init__(self, algebra: Separable, residuals: Array) -> None:
        self.algebra, self.theta = algebra, algebra.theta
        self.solved, self.log_likelihood = algebra.score(residuals)

    def gradient(self) -> Array:
        return self.algebra.gradient(self.solved)

    def curvature(self, directions: Array) -> Array:
        return self.algebra.curvature(self.solved[:, :, :1], directions)
