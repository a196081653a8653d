"""Inducing points in whitened form. With K_zz = LLᵀ and A = L⁻¹ K_zx, f = mean + Aᵀu + rest, where u ~ N(0, I)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgp._native.core import Program
from fastgp.arrays import Array
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg import Cholesky, Symmetric, multiply

NUGGETS = (1e-8, 1e-6)  # relative noise on the inducing values, which lets points be arbitrarily close


class Family(NamedTuple):
    """Latent functions that share one A. Its `members` are independent, and each has a vector u of its own.

    Independent functions with one kernel are a member each. Correlated ones together make a single member.
    """

    program: Program
    outputs: list[int]
    members: int
    points: Callable[[Array], Array]

    def own(self, stacked: Array) -> Array:
        """(m, n) as (members, cells)."""
        return stacked[self.outputs].reshape(self.members, -1)

    def by_output(self, values: Array) -> Array:
        return values.reshape(len(self.outputs), -1)


def families(model: LatentModel) -> list[Family]:
    if model.is_uncorrelated:
        return [Family(term.program, list(term.outputs), len(term.outputs), np.asarray) for term in model.terms]
    return [Family(model.program, list(range(model.m)), 1, model.all_cells)]


class Whitened:
    """A family's inducing points at one θ."""

    def __init__(self, family: Family, theta: Array, Z: Array) -> None:
        self.family, self.theta, self.Z = family, theta, family.points(Z)
        self.size = len(self.Z)
        matrix = Symmetric(self.size)
        family.program.matrix(theta, self.Z, self.Z, matrix.upper, True)
        matrix.diagonal[matrix.diagonal == 0] = 1  # a function that is zero there
        self.cholesky = Cholesky(matrix, NUGGETS)
        self.nugget = self.cholesky.jitter / float(matrix.diagonal.max())

    def features(self, X: Array) -> tuple[Array, Array]:
        """A, and the variance of the rest."""
        program, points = self.family.program, self.family.points(X)
        A = self.cholesky.whiten(program.matrix(self.theta, self.Z, points), overwrite=True)
        return A, np.maximum(program.diagonal(self.theta, points) - np.einsum("zn,zn->n", A, A), 0)

    def pullback(self, X: Array, A: Array, by_A: Array, by_rest: Array) -> Array:
        """The gradient in θ, from those in `features`, of anything that a rotation of u leaves alone."""
        program, points = self.family.program, self.family.points(X)
        by_cross = self.cholesky.unwhiten(by_A - A * (2 * by_rest), overwrite=True)
        by_inner = self.cholesky.unwhiten(multiply(A, by_cross.T), overwrite=True)
        by_inner = -0.25 * (by_inner + by_inner.T)
        by_inner[np.diag_indices(self.size)] *= 1 + self.nugget
        gradient = np.zeros(len(self.theta))
        gradient[program.slots] = (
            program.pullback(self.theta, self.Z, points, by_cross)
            + program.pullback(self.theta, self.Z, self.Z, by_inner, True)
            + program.diagonal(self.theta, points, by_rest)
        )
        return gradient

    def tangents(self, X: Array, A: Array, alpha: Array, directions: Array) -> Array:
        """The change in AᵀA α along each direction, for α (members, cells), as (members, cells, p)."""
        program, points = self.family.program, self.family.points(X)
        alpha, own = np.ascontiguousarray(alpha.T), directions[program.slots]
        beta = self.cholesky.unwhiten(multiply(A, alpha))

        def moved(left: Array, right: Array, vectors: Array) -> Array:
            by_slot = program.tangents(self.theta, left, right, vectors)
            return multiply(by_slot.reshape(-1, len(own)), own).reshape(len(left), -1)

        inner = self.cholesky.whiten(moved(self.Z, points, alpha) - moved(self.Z, self.Z, beta), overwrite=True)
        total = moved(points, self.Z, beta) + multiply(A.T, inner)
        return total.reshape(len(points), self.family.members, -1).transpose(1, 0, 2)


class Belief:
    """q(u) for each member of a family: N(P⁻¹h, P⁻¹), where P = I + A diag(W) Aᵀ. It starts as the prior."""

    def __init__(self, part: Whitened) -> None:
        self.precisions = [Symmetric.of(np.eye(part.size)) for _ in range(part.family.members)]
        self.shifts = np.zeros((part.family.members, part.size))

    def add(self, A: Array, W: Array, shifts: Array) -> None:
        """Take in some sites, each (members, cells)."""
        self.shifts += multiply(shifts, A.T)
        for precision, own in zip(self.precisions, W, strict=True):
            precision.add_product(A * own, A.T)

    def factorise(self, centred: bool) -> None:
        """With `centred`, the members' means sum to zero. A softmax cannot see that sum, so the optimum is there."""
        self.factors = [Cholesky(precision, (0.0,)) for precision in self.precisions]
        self.means = np.array([factor.solve(shift) for factor, shift in zip(self.factors, self.shifts, strict=True)])
        if centred and len(self.means) > 1:
            self.means -= self.means.sum(axis=0) / len(self.means)

    def marginals(self, A: Array) -> tuple[Array, Array]:
        """Of Aᵀu, each (members, cells)."""
        return multiply(self.means, A), np.array([factor.quadratic_forms(A) for factor in self.factors])

    def divergence(self) -> float:
        """From the prior, but for the trace of P⁻¹ − I, which is minus the sum of W times each cell's variance."""
        return 0.5 * (sum(factor.log_determinant for factor in self.factors) + float(np.vdot(self.means, self.means)))
