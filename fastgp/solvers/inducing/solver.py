"""Inducing points behind the solvers' protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array, as_points, blocks, read_only, require_count
from fastgp.data.dataset import Data
from fastgp.linalg import multiply
from fastgp.linalg.products import paired_products
from fastgp.lowering.model import Model
from fastgp.lowering.program import point_slopes
from fastgp.runtime.progress import Progress
from fastgp.solvers.inducing.bound import Bound, Collapsed, Piece, added_noise
from fastgp.solvers.inducing.selection import pivots
from fastgp.solvers.inexact import Inexact, inverse_among
from fastgp.solvers.protocol import Plan, Solver
from fastgp.solvers.replicates import merged_if_possible

USUAL_POINTS = 1024
ENOUGH = 1e-4  # unexplained variance, as a share of the noise
CANDIDATES_PER_POINT, LEAST_CANDIDATES = 5, 4096


@dataclass(frozen=True, eq=False, repr=False)
class Inducing(Solver):
    """The collapsed variational bound, for any kernel, outputs and gaps: O(N M²) time and O(M²) memory.

    points  M, the most cells to pick from the data; or their inputs (M, d), at which every output is used. By
            default, as many as make the approximation negligible beside the noise, up to 1024.
    """

    points: Any = None

    def check(self) -> None:
        if np.ndim(self.points):
            self._settle(points=read_only(as_points("points", self.points).copy()))
            require_count("the number of points", len(self.points))
        elif self.points is not None:
            require_count("points", self.points)

    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        return merged_if_possible(lambda model, data, _: InducingPlan(model, data, self), model, data, budget)


class InducingPlan(Plan):
    name, exact, covariance_cost = "inducing", False, "low"

    def __init__(self, model: Model, data: Data, settings: Inducing, usual: int = USUAL_POINTS) -> None:
        super().__init__(model, data)
        self.given = as_points("points", settings.points, data.d) if np.ndim(settings.points) else None
        self.enough = ENOUGH if settings.points is None else 0.0
        wanted = min(settings.points or usual, data.count) if self.given is None else len(self.given) * model.m
        self.most = int(wanted)
        self.candidates = min(data.count, max(LEAST_CANDIDATES, CANDIDATES_PER_POINT * self.most))
        self.flops, self.memory = 5.0 * data.count * self.most**2, 8.0 * self.most * (self.candidates + 8 * self.most)

    def select(self, theta: Array) -> Array:
        """The inducing cells."""
        model, data = self.model, self.data
        noise = theta[model.noise].diagonal() + added_noise(model, theta, data) + 1e-300
        if self.given is not None:
            return pivots(model, theta, model.all_cells(self.given), noise.repeat(len(self.given)), self.most, 0.0)
        drawn = np.sort(np.random.default_rng(0).choice(data.count, self.candidates, replace=False))
        outputs, rows = np.divmod(np.flatnonzero(data.observed)[drawn], data.n)
        noise = noise[outputs] / (1 if data.copies is None else data.copies[rows, outputs])
        noise += 0 if data.y_var is None else data.y_var[rows, outputs]
        return pivots(model, theta, model.cells(data.X[rows], outputs), noise, self.most, self.enough)

    def factor(self, theta: Array) -> InducingFactorisation:
        return InducingFactorisation(self, theta)


class InducingFactorisation(Inexact):
    """C is Q + Λ, where Q is the part of K that the inducing cells explain."""

    plan: InducingPlan

    @cached_property
    def points(self) -> Array:
        return self.plan.select(self.theta)

    @cached_property
    def collapsed(self) -> Collapsed:
        return Bound(self.model, self.data, self.points)(self.theta)

    @property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self.collapsed.log_likelihood

    @property
    def jitter(self) -> float:  # type: ignore[override]
        return max(float(self.collapsed.added.max()), self.collapsed.inducers.cholesky.jitter)

    def gradient(self) -> Array:
        return self.collapsed.gradient()

    def curvature(self, directions: Array) -> Array:
        return self.collapsed.curvature(directions)

    def solve(self, vectors: Array) -> Array:
        inducers, piece = self.collapsed.inducers, Piece(self.model, self.data)
        projected, solved = np.zeros((len(self.points), vectors.shape[2])), np.zeros(vectors.shape)
        for rows, block in piece.blocks(inducers, self.collapsed.added):
            projected += multiply(inducers.cross(block.points), block.weigh(block.cells.gather(vectors[:, rows]).T).T)
        weights = inducers.cholesky.unwhiten(self.collapsed.posterior.solve(inducers.cholesky.whiten(projected)))
        for rows, block in piece.blocks(inducers, self.collapsed.added):
            rest = block.cells.gather(vectors[:, rows]).T - multiply(weights.T, inducers.cross(block.points))
            solved[:, rows] = block.cells.scatter(block.weigh(rest).T)
        return solved

    def _blocks(self, count: int) -> Iterator[slice]:
        with Progress(None, "predict", "rows", count) as progress:
            for block in blocks(count, 4 * self.model.m * (len(self.points) + self.model.m), least=24):
                yield block
                progress.step(block.stop - block.start)

    def _features(self, X: Array) -> tuple[Array, Array]:
        """A and P^−½ A: the first's products leave the prior covariance, and the second's return to it."""
        features = self.collapsed.inducers.features(self.model.all_cells(X))
        return features, self.collapsed.posterior.whiten(features)

    def _row_covariances(self, X: Array) -> tuple[Array, Array]:
        """Each (n*, m, m): what the inducing cells leave unexplained, and what comes of their own uncertainty."""
        explained, uncertain = (part.reshape(-1, self.model.m, len(X)) for part in self._features(X))
        prior = self.model.prior_output_covariance(self.theta, X)
        return prior - paired_products(explained, explained), paired_products(uncertain, uncertain)

    def rows_left_out(self) -> tuple[Array, Array]:
        data, identity = self.data, np.eye(self.data.m)
        errors, covariances = np.nan_to_num(data.Y - self.mean(data.X)), np.empty((data.n, data.m, data.m))
        shared = self.theta[self.model.noise]
        for rows in self._blocks(data.n):
            seen, (unexplained, uncertain) = data.observed.T[rows], self._row_covariances(data.X[rows])
            own = self.collapsed.added + (0 if data.y_var is None else data.y_var[rows])
            noise = shared / (1 if data.copies is None else data.copies[rows, :, None]) + own[..., None] * identity
            noise = noise * (seen[:, :, None] & seen[:, None])
            inflation = noise @ inverse_among(noise - uncertain, seen)
            errors[rows] = np.einsum("bij,bj->bi", inflation, errors[rows])
            covariances[rows] = inflation @ noise + unexplained
        return errors, covariances

    def mean(self, X: Array) -> Array:
        mean, beta = self.model.prior_mean(self.theta, X), self.collapsed.beta[:, None]
        for block in blocks(len(X), self.model.m * (X.shape[1] + 2)):
            stacked = self.model.program.matvec(self.theta, self.model.all_cells(X[block]), self.points, beta)
            mean[block] += stacked.reshape(self.model.m, -1).T
        return mean

    def moments(self, X: Array) -> tuple[Array, Array]:
        mean, variance = self.model.prior_mean(self.theta, X), np.empty((len(X), self.model.m))
        for block in self._blocks(len(X)):
            features = self.collapsed.inducers.features(self.model.all_cells(X[block]))
            mean[block] += np.einsum("uc,u->c", features, self.collapsed.w).reshape(self.model.m, -1).T
            change = self.collapsed.posterior.quadratic_forms(features) - np.einsum("uc,uc->c", features, features)
            variance[block] = self.model.prior_variance(self.theta, X[block]) + change.reshape(self.model.m, -1).T
        return mean, np.maximum(variance, 0, out=variance)

    def _slopes(self, X: Array, weights: Callable[[Array], Array]) -> Array:
        """Of the covariances with the inducing cells, under `weights` for a block of the points."""
        found = np.empty((len(X), self.model.m, X.shape[1]))
        for block in self._blocks(len(X)):
            cells = self.model.all_cells(X[block])
            stacked = point_slopes(self.model.program, self.theta, self.points, cells, weights(cells))
            found[block] = stacked[:, : X.shape[1]].reshape(self.model.m, -1, X.shape[1]).transpose(1, 0, 2)
        return found

    def mean_slopes(self, X: Array) -> Array:
        return self._slopes(X, lambda _: self.collapsed.beta[:, None])

    def variance_slopes(self, X: Array) -> Array:
        def weights(cells: Array) -> Array:
            features = self.collapsed.inducers.features(cells)
            return self.collapsed.inducers.cholesky.unwhiten(self.collapsed.posterior.solve(features) - features)

        return self.model.prior_variance_slopes(self.theta, X) + 2 * self._slopes(X, weights)

    def output_covariance(self, X: Array) -> Array:
        found = np.empty((len(X), self.model.m, self.model.m))
        for block in self._blocks(len(X)):
            found[block] = np.add(*self._row_covariances(X[block]))
        return found

    def covariance(self, X: Array, Z: Array) -> Array:
        (left, left_uncertain), (right, right_uncertain) = self._features(X), self._features(Z)
        change = multiply(left_uncertain.T, right_uncertain) - multiply(left.T, right)
        return self.model.prior_covariance(self.theta, X, Z) + change
