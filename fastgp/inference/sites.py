"""What the inference methods share. A site is a Gaussian stand-in, of precision W, for one cell's likelihood."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastgp.data.dataset import Data
from fastgp.likelihoods.model import LatentModel, Observations
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.linalg.arrays import Array, add_to_diagonals, blocks
from fastgp.solvers.dense import Cells, DenseFactorisation, DensePlan
from fastgp.solvers.exact import Exact
from fastgp.solvers.protocol import Plan

# Of the prior's precision. A weaker site changes nothing, and its variance 1/W would swamp the arithmetic.
WEAKEST_SITE = 1e-8
MOST_STIFFNESS = 1e6  # about the condition number, up to which an explicit inverse loses no digit that matters


def as_sites(W: Array, slope: Array, f: Array) -> Array:
    """The natural parameters of sites that have this slope at f: their precisions, and those times their means."""
    return np.array([W, slope + W * f])


class Carried(NamedTuple):
    """What one evaluation hands to the next on the same rows. Each method takes the parts that it can use."""

    mode: Array | None = None  # in the observed cells
    sites: Array | None = None  # (2, m, n), see `as_sites`
    points: Array | None = None  # inducing points, which hold still for as long as the model is `chosen_for`
    chosen_for: LatentModel | None = None


class SitePlan(Plan):
    model: LatentModel
    exact = False

    @abstractmethod
    def approximate(self, theta: Array, start: Carried, tolerance: float) -> Approximation:
        """Iterate until less than `tolerance` nats are left to gain."""

    def evaluate(self, theta: Array, start: Carried | None = None, slack: float = 0.0) -> Approximation:
        # Few values get compared with other tools' digits, and their sweeps are cheap.
        tolerance = slack or self.data.count * min(1e-7, 1e-14 * self.data.count**2)
        return self.approximate(theta, start or Carried(), tolerance)

    def factor(self, theta: Array) -> Approximation:
        return self.evaluate(theta)

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.model, self.data)


class DenseSitePlan(SitePlan, DensePlan):  # type: ignore[misc]
    model: LatentModel

    def __init__(self, model: LatentModel, data: Data, sweeps: float) -> None:
        super().__init__(model, data)
        self.flops, self.memory = sweeps * self.flops, 3 * self.memory


class Approximation(Exact):
    """A Gaussian approximation to the posterior. `solve` is by K + W⁻¹."""

    model: LatentModel

    @property
    @abstractmethod
    def likelihood_scores(self) -> Array:
        """See `Observations.scores`."""

    @abstractmethod
    def sites(self) -> tuple[Array, Array]:
        """Each training row's W (n, m, m), and the slope of its sites at the posterior mean (n, m)."""

    def gradient(self) -> Array:
        return super().gradient() + self.likelihood_scores[0]

    def curvature(self, directions: Array) -> Array:
        return self.site_curvature(directions) + multiply(directions.T * self.likelihood_scores[1], directions)

    def site_curvature(self, directions: Array) -> Array:
        """The average information of the regression that the sites stand for."""
        return super().curvature(directions)

    def precision_blocks(self) -> Array:
        W = self.sites()[0]
        return W - W @ self.output_covariance(self.plan.data.X) @ W

    def unexplained(self, X: Array) -> Array | float:
        """The part of `output_covariance` that no site can reach."""
        return 0.0

    def cavities(self, by: str) -> tuple[Array, Array]:
        """The latent mean (n, m) and covariance (n, m, m) of each training row, without its sites or a cell's own."""
        X, (W, slopes), identity = self.plan.data.X, self.sites(), np.eye(self.model.m)
        rest = self.unexplained(X)
        kept = identity if by == "cell" else 1.0
        reached = (self.output_covariance(X) - rest) * kept
        covariance: Array = np.linalg.solve(identity - reached @ W, reached)
        return self.mean(X) - np.einsum("bij,bj->bi", covariance, slopes), covariance + rest * kept


class OnCells(Approximation):
    """An approximation with a site at each observed cell. Its vectors hold those cells, in stacked order."""

    plan: SitePlan
    W: Array
    weights: Array  # K⁻¹ (posterior mean − prior mean)

    def __init__(self, plan: SitePlan, theta: Array) -> None:
        Exact.__init__(self, plan, theta)
        self.cells, self.observations = plan.cells, Observations(plan.model, theta, plan.data.Y)
        self.level = self.cells.gather(self.model.prior_mean(theta, self.data.X).T)

    @cached_property
    def prior_variance(self) -> Array:
        return self.cells.gather(self.model.prior_variance(self.theta, self.data.X).T)

    @cached_property
    def floor(self) -> Array:
        return WEAKEST_SITE / np.maximum(self.prior_variance, 1e-200)

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return self.cells.scatter(self.weights)

    @abstractmethod
    def times(self, vector: Array) -> Array:
        """K · vector."""

    def moments(self, X: Array) -> tuple[Array, Array]:
        """Under one ICM an output's explained variance is kᵀQk, and for many points it pays to find Q of order n."""
        n, is_icm = self.data.n, self.model.is_separable and not self.model.is_uncorrelated
        if not is_icm or len(X) < 3 * n or n * np.max(self.W * self.prior_variance) > MOST_STIFFNESS:
            return super().moments(X)
        term, variance = self.model.terms[0], self.model.prior_variance(self.theta, X)
        for j, shares in enumerate(term.B(self.theta)):
            Q = np.einsum("i,iab->ab", shares, self.solve(shares[:, None, None] * np.eye(n)))
            for block in blocks(len(X), 2 * n):
                cross = term.program.matrix(self.theta, X[block], self.data.X)
                variance[block, j] -= np.einsum("bn,bn->b", multiply(cross, Q), cross)
        return self.mean(X), np.maximum(variance, 0)

    def sites(self) -> tuple[Array, Array]:
        W = np.zeros((self.data.n, self.model.m, self.model.m))
        return add_to_diagonals(W, self.cells.scatter(self.W).T), self.alpha.T


class DenseSites(OnCells, DenseFactorisation):
    """Dense regression with noise variances 1/W."""

    plan: DenseSitePlan

    def __init__(self, plan: DenseSitePlan, theta: Array) -> None:
        super().__init__(plan, theta)
        self.K = self.model.program.matrix(theta, self.cells.points, self.cells.points)
        self.prior_variance = self.K.diagonal()

    def times(self, vector: Array) -> Array:
        return multiply(self.K, vector[:, None])[:, 0]

    def place(self, precisions: Array) -> None:
        """Factorise for these sites."""
        self.W = np.maximum(precisions, self.floor)
        self.__dict__.pop("cholesky", None)  # so that its memory is free for the next
        matrix = Symmetric.of(self.K)
        matrix.diagonal[:] += 1 / self.W
        self.cholesky = Cholesky(matrix)
        self.jitter = self.cholesky.jitter and self.cholesky.jitter * float(self.K.max() / matrix.diagonal.max())

    def log_determinant(self) -> float:
        """Of I + KW."""
        return self.cholesky.log_determinant + float(np.log(self.W).sum())

    def variances(self, precision: Symmetric) -> tuple[Array, Array]:
        """Each cell's posterior variance, and that over its variance without its own site."""
        ratio = precision.diagonal / self.W
        return np.maximum(1 - ratio, 1e-16) / self.W, ratio
