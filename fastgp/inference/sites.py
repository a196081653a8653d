"""What the inference methods share. A site is a Gaussian stand-in, of precision W, for one cell's likelihood."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.inference.regression import Algebra
from fastgp.likelihoods.model import LatentModel
from fastgp.likelihoods.observations import Observations
from fastgp.linalg import multiply
from fastgp.solvers.protocol import Differentiable, Factorisation, Plan, Predictor

# Of the prior's precision. A weaker site changes nothing, and its variance 1/W would swamp the arithmetic.
WEAKEST_SITE = 1e-8
APPROXIMATE_TOLERANCE = 1e-6  # nats for each value: as the sites move, a solver's choice of neighbours may too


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


class Approximation(Differentiable):
    """A Gaussian approximation to the posterior. `solve` is by K + W⁻¹."""

    model: LatentModel

    @property
    @abstractmethod
    def likelihood_scores(self) -> Array:
        """See `Observations.scores`."""

    @abstractmethod
    def sites(self) -> tuple[Array, Array]:
        """Each training row's W (n, m, m), and the slope of its sites at the posterior mean (n, m)."""

    def curvature(self, directions: Array) -> Array:
        return self.site_curvature(directions) + multiply(directions.T * self.likelihood_scores[1], directions)

    @abstractmethod
    def site_curvature(self, directions: Array) -> Array:
        """The average information of the regression that the sites stand for."""

    def value_gradient(self) -> Array:
        """For a likelihood of y − f alone."""
        return -self.alpha

    def precision_blocks(self) -> Array:
        W = self.sites()[0]
        return W - W @ self.predictor.output_covariance(self.plan.data.X) @ W

    def unexplained(self, X: Array) -> Array | float:
        """The part of `output_covariance` that no site can reach."""
        return 0.0

    def cavities(self, by: str, optimism: float = 1.0) -> tuple[Array, Array]:
        """The latent mean (n, m) and covariance (n, m, m) of each training row, without its sites or a cell's own."""
        X, (W, slopes), identity = self.plan.data.X, self.sites(), np.eye(self.model.m)
        rest = self.unexplained(X)
        kept = identity if by == "cell" else 1.0
        reached = (self.predictor.output_covariance(X) - rest) * kept
        covariance: Array = np.linalg.solve(identity - reached @ W, reached)
        shifts = np.einsum("bij,bj->bi", covariance, slopes)
        if optimism != 1:  # a site's error is its slope times its variance, here a typical one, plus the cavity's
            shifts += (optimism**2 - 1) * (shifts + slopes / np.einsum("bjj->j", W).clip(1e-300) * len(W))
        return self.predictor.mean(X) - shifts, covariance + rest * kept

    def left_out_log_density(self) -> float:
        """Of the training values, each predicted without its own site."""
        (mean, covariance), seen = self.cavities("cell"), self.plan.data.observed
        observations = Observations(self.model, self.theta, self.plan.data)
        variance = np.maximum(np.einsum("bjj->jb", covariance)[seen], 0)
        return float(np.sum(observations.copies * observations.tilted(mean.T[seen], variance)[0]))


class CellPlan(SitePlan):
    """A method of inference on an algebra, which it is expected to call on `sweeps` times."""

    def __init__(self, method: type[OnCells], sweeps: float, algebra: Algebra, model: LatentModel, data: Data) -> None:
        super().__init__(model, data)
        self.method, self.algebra, self.name = method, algebra, algebra.name.format(method.name)
        self.flops, self.memory = sweeps * algebra.flops, algebra.memory

    def approximate(self, theta: Array, start: Carried, tolerance: float) -> OnCells:
        least = APPROXIMATE_TOLERANCE * self.data.count if self.algebra.is_approximate else 0.0
        return self.method(self, theta, start, max(tolerance, least))


class OnCells(Approximation):
    """An approximation with a site at each observed cell. Its vectors hold those cells, in stacked order."""

    name: str
    plan: CellPlan
    weights: Array  # K⁻¹ (posterior mean − prior mean)

    def __init__(self, plan: CellPlan, theta: Array, start: Carried, tolerance: float) -> None:
        super().__init__(plan, theta)
        self.cells, self.observations = plan.algebra.cells, Observations(plan.model, theta, plan.data)
        self.level = self.cells.gather(self.model.prior_mean(theta, self.data.X).T)
        self.prior_variance = self.cells.gather(self.model.prior_variance(theta, self.data.X).T)
        self.floor, self.regression = WEAKEST_SITE / np.maximum(self.prior_variance, 1e-200), plan.algebra.at(theta)
        converged = self.iterate(start, tolerance)
        self.fit, self.alpha = self.regression.settled(self.weights), self.cells.scatter(self.weights)
        self.jitter, self.converged = self.fit.jitter, converged and self.fit.converged

    @abstractmethod
    def iterate(self, start: Carried, tolerance: float) -> bool:
        """Set `weights`, `log_likelihood` and `carried`, leave the sites in place, and say whether they settled."""

    @property
    def predictor(self) -> Predictor:
        return self.fit.predictor

    def by_part(self, compute: Callable[[Factorisation], Array], axis: int) -> Array:
        return self.fit.by_part(compute, axis)

    def solve(self, vectors: Array) -> Array:
        forces = np.einsum("bij,jbr->ibr", self.sites()[0], vectors)
        return self.cells.scatter(self.regression.respond(self.cells.gather(forces))[0])

    def site_curvature(self, directions: Array) -> Array:
        return self.fit.curvature(directions)

    def sites(self) -> tuple[Array, Array]:
        return self.cells.scatter(self.regression.W).T[:, :, None] * np.eye(self.model.m), self.alpha.T
