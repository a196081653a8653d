"""The collapsed variational bound (Titsias 2009), as sums over pieces of the data that can live anywhere.

With L Lᵀ = K_uu, A = L⁻¹ K_uf, noise Λ, residuals r and P = I + A Λ⁻¹ Aᵀ, the bound is

    log N(r; 0, AᵀA + Λ) − ½ tr Λ⁻¹ (K_ff − AᵀA).

The whitened inducing values have mean w = P⁻¹ A Λ⁻¹ r and covariance P⁻¹, and α = Λ⁻¹ (r − Aᵀw).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array, evenly_spaced
from fastgp.data.dataset import Data
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.lowering.model import Model
from fastgp.runtime.parallel import Resident, cluster_size
from fastgp.solvers.dense import Cells
from fastgp.solvers.protocol import LOG_2PI, Evaluation

LEAST_NOISE = 1e-10  # of the prior variance: the bound divides by the noise
JITTER = 1e-12  # on K_uu, and always there, so that the bound stays smooth as the points become redundant
BLOCK_NUMBERS = 1 << 20  # in one block of A
CORRELATED_BLOCK = 256  # cells, whose noise is held as a whole matrix


class Inducers:
    """The inducing cells at one θ."""

    def __init__(self, model: Model, theta: Array, points: Array) -> None:
        self.model, self.theta, self.points = model, theta, points
        matrix = Symmetric(len(points))
        model.program.matrix(theta, points, points, matrix.upper, True)
        matrix.diagonal[:] *= 1 + JITTER
        matrix.diagonal[matrix.diagonal == 0] = 1  # a cell without variance tells nothing, at any scale
        self.cholesky = Cholesky(matrix)

    def __reduce__(self) -> tuple[Any, ...]:
        return Inducers, (self.model, self.theta, self.points)

    def cross(self, points: Array) -> Array:
        return self.model.program.matrix(self.theta, self.points, points)

    def features(self, points: Array) -> Array:
        """A."""
        return self.cholesky.whiten(self.cross(points), overwrite=True)


def added_noise(model: Model, theta: Array, data: Data) -> Array:
    """(m,): what each output's noise lacks of LEAST_NOISE."""
    prior = model.prior_variance(theta, data.X[evenly_spaced(data.n, 64)]).max(axis=0)
    known = 0 if data.y_var is None else np.min(data.y_var, axis=0, where=data.observed.T, initial=np.inf)
    return np.maximum(LEAST_NOISE * prior - theta[model.noise].diagonal() - known, 0)


class Block:
    """The cells of some rows, under noise that is independent from cell to cell."""

    def __init__(self, model: Model, data: Data, theta: Array, added: Array) -> None:
        self.model, self.data, self.theta, self.cells = model, data, theta, Cells(model, data)
        cells = self.cells
        self.points, self.residuals = cells.points, cells.gather(model.residuals(theta, data))
        self.own_noise = added[cells.outputs] + (0 if cells.known_noise is None else cells.known_noise)

    @cached_property
    def precision(self) -> Array:
        return 1 / (self.theta[self.cells.noise_slots] * self.cells.noise_weights + self.own_noise)

    def weigh(self, rows: Array) -> Array:
        """rows · Λ⁻¹."""
        return rows * self.precision

    def fixed_terms(self) -> float:
        """log |Λ| + tr Λ⁻¹ K_ff."""
        return float(
            np.sum(self.precision * self.model.program.diagonal(self.theta, self.points) - np.log(self.precision))
        )

    def pull(self, alpha: Array, left: Array, right: Array, gradient: Array) -> None:
        """Add what comes through Λ and K_ff, where leftᵀ right = Aᵀ (I − P⁻¹) A."""
        program, precision = self.model.program, self.precision
        uncertain = program.diagonal(self.theta, self.points) - np.einsum("uc,uc->c", left, right)
        self._pull_noise(alpha**2 - precision + precision**2 * uncertain, gradient)
        gradient[program.slots] -= program.diagonal(self.theta, self.points, precision / 2)

    def _pull_noise(self, pulls: Array, gradient: Array) -> None:
        gradient += np.bincount(self.cells.noise_slots, pulls * self.cells.noise_weights / 2, len(gradient))


class CorrelatedBlock(Block):
    """The same where the cells of a row share noise."""

    @cached_property
    def _noise(self) -> Cholesky:
        cells, matrix = self.cells, Symmetric.of(np.diag(self.own_noise))
        matrix.upper[cells.first, cells.second] += self.theta[cells.noise_slots] * cells.noise_weights
        return Cholesky(matrix)

    @cached_property
    def precision(self) -> Array:
        return self._noise.inverse().full()

    def weigh(self, rows: Array) -> Array:
        return multiply(np.atleast_2d(rows), self.precision).reshape(rows.shape)

    def _prior(self) -> Array:
        return self.model.program.matrix(self.theta, self.points, self.points)

    def fixed_terms(self) -> float:
        return self._noise.log_determinant + float(np.sum(self.precision * self._prior()))

    def pull(self, alpha: Array, left: Array, right: Array, gradient: Array) -> None:
        program, first, second = self.model.program, self.cells.first, self.cells.second
        uncertain = self.weigh(self.weigh(self._prior() - multiply(left.T, right)).T)
        pulls = alpha[first] * alpha[second] + (uncertain - self.precision)[first, second]
        self._pull_noise(pulls * (1 + (first != second)), gradient)
        gradient[program.slots] -= program.pullback(self.theta, self.points, self.points, self.precision / 2)


@dataclass(frozen=True, eq=False)
class Piece:
    """Some rows of the data.

    This is the seam for working elsewhere: it pickles, and its methods return sums, of sizes that do not depend on
    the number of rows, which add up over the pieces.
    """

    model: Model
    data: Data

    def blocks(self, inducers: Inducers, added: Array) -> Iterator[tuple[slice, Block]]:
        correlated = self.model.has_correlated_noise
        cells = CORRELATED_BLOCK if correlated else min(8192, BLOCK_NUMBERS // len(inducers.points))
        size = max(1, cells * self.data.n // max(1, self.data.count))
        for rows in (slice(start, start + size) for start in range(0, self.data.n, size)):
            if (data := self.data.rows(rows)).count:
                yield rows, (CorrelatedBlock if correlated else Block)(self.model, data, inducers.theta, added)

    def statistics(self, inducers: Inducers, added: Array) -> tuple[Array, Array, float]:
        """A Λ⁻¹ Aᵀ, A Λ⁻¹ r, and the terms of −2 · bound that have no A."""
        count = len(inducers.points)
        gram, projected, rest = Symmetric.of(np.zeros((count, count))), np.zeros(count), 0.0
        for _, block in self.blocks(inducers, added):
            features, weighted = inducers.features(block.points), block.weigh(block.residuals)
            gram.add_product(block.weigh(features), features.T)
            projected += np.einsum("uc,c->u", features, weighted)
            rest += block.fixed_terms() + float(np.sum(weighted * block.residuals)) + len(weighted) * LOG_2PI
        return gram.full(), projected, rest

    def gradient(self, inducers: Inducers, added: Array, beta: Array, mixing: Array) -> Array:
        """All but what comes through K_uu, for β = L⁻ᵀw and mixing = L⁻ᵀ (I − P⁻¹)."""
        model, theta = self.model, inducers.theta
        gradient = np.zeros(len(theta))
        for _, block in self.blocks(inducers, added):
            cross = inducers.cross(block.points)
            alpha = block.weigh(block.residuals - np.einsum("uc,u->c", cross, beta))
            mixed = multiply(mixing, inducers.cholesky.whiten(cross))
            block.pull(alpha, cross, mixed, gradient)
            weights = block.weigh(mixed)
            weights += np.multiply(beta[:, None], alpha, out=cross)
            gradient[model.program.slots] += model.program.pullback(theta, inducers.points, block.points, weights)
            gradient += model.mean_pullback(block.data.X, block.cells.scatter(alpha))
        return gradient

    def tangents(self, inducers: Inducers, added: Array, beta: Array, directions: Array) -> tuple[Array, Array, Array]:
        """VᵀΛ⁻¹V, K_uf Λ⁻¹ V and ∂K_uf α, where V = ∂K_fu β + ∂Λ α + √2 ∂mean along each direction."""
        model, program, theta, points = self.model, self.model.program, inducers.theta, inducers.points
        p, moves = directions.shape[1], directions[program.slots]
        gram, projected, moved = np.zeros((p, p)), np.zeros((len(beta), p)), np.zeros((len(beta), len(moves)))
        for _, block in self.blocks(inducers, added):
            cells, data, cross = block.cells, block.data, inducers.cross(block.points)
            alpha = block.weigh(block.residuals - np.einsum("uc,u->c", cross, beta))
            V = multiply(program.tangents(theta, block.points, points, beta[:, None])[:, 0], moves)
            per_noise = cells.scatter(alpha).T / (1 if data.copies is None else data.copies)
            linear = np.hstack([per_noise, math.sqrt(2) * model.basis(data.X)])
            for output in np.unique(cells.outputs):
                own = cells.outputs == output
                V[own] += multiply(linear[cells.rows[own]], directions[model.linear_slots[output]])
            weighted = block.weigh(V.T)
            gram += multiply(weighted, V)
            projected += multiply(cross, weighted.T)
            moved += program.tangents(theta, points, block.points, alpha[:, None])[:, 0]
        return gram, projected, multiply(moved, moves)


class Bound:
    """The bound at fixed inducing cells, which makes it smooth in θ. Under Dask the pieces stay on the workers."""

    def __init__(self, model: Model, data: Data, points: Array) -> None:
        self.model, self.data, self.points = model, data, points
        size = -(-data.n // cluster_size())
        self.pieces = Resident(Piece(model, data.rows(slice(i, i + size))) for i in range(0, data.n, size))

    def total(self, method: Any, *arguments: Any) -> list[Any]:
        return [sum(parts) for parts in zip(*self.pieces.map(method, *arguments), strict=True)]

    def __call__(self, theta: Array) -> Collapsed:
        return Collapsed(self, theta)


class Collapsed(Evaluation):
    def __init__(self, bound: Bound, theta: Array) -> None:
        self.bound, self.theta = bound, theta
        self.inducers, self.added = (
            Inducers(bound.model, theta, bound.points),
            added_noise(bound.model, theta, bound.data),
        )
        self.gram, projected, rest = bound.total(Piece.statistics, self.inducers, self.added)
        self.posterior = Cholesky(Symmetric.of(self.gram + np.eye(len(projected))))  # of P
        self.w = self.posterior.solve(projected)
        self.beta = self.inducers.cholesky.unwhiten(self.w)
        explained = float(np.dot(projected, self.w) + self.gram.trace())
        self.log_likelihood = -0.5 * (rest + self.posterior.log_determinant - explained)

    def gradient(self) -> Array:
        program, points, factor = self.bound.model.program, self.bound.points, self.inducers.cholesky
        mixing = factor.unwhiten(self.posterior.solve(self.gram), overwrite=True)
        gradient = np.sum(self.bound.pieces.map(Piece.gradient, self.inducers, self.added, self.beta, mixing), axis=0)
        weights = factor.unwhiten(multiply(self.gram, mixing.T), overwrite=True) + np.outer(self.beta, self.beta)
        np.einsum("ii->i", weights)[:] *= 1 + JITTER
        gradient[program.slots] -= program.pullback(self.theta, points, points, weights) / 2
        return gradient

    def curvature(self, directions: Array) -> Array:
        """The average information of the bound's Gaussian term."""
        program, points, factor = self.bound.model.program, self.bound.points, self.inducers.cholesky
        gram, projected, moved = self.bound.total(Piece.tangents, self.inducers, self.added, self.beta, directions)
        own = program.tangents(self.theta, points, points, self.beta[:, None])[:, 0]
        through = factor.whiten(moved - multiply(own, directions[program.slots]))
        absorbed = self.posterior.whiten(factor.whiten(projected) - through)
        return (gram + multiply(through.T, through) - multiply(absorbed.T, absorbed)) / 2
