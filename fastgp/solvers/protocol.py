"""The contract of every solver: a Solver plans for a model and data, and a Plan factorises at any θ.

Stacked vectors are (m, n), or (m, n, r) for several, with zeros in the missing cells.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from fastgp.data.dataset import Data
from fastgp.linalg import multiply
from fastgp.linalg.arrays import Array, Indices, Mask, blocks
from fastgp.lowering.model import Model
from fastgp.parameters import Component
from fastgp.solvers.differences import characteristic_lengths, differences
from fastgp.solvers.tangents import observed_tangents

LOG_2PI = math.log(2 * math.pi)


class Unsuitable(ValueError):
    """The model or the data lacks the structure that a solver needs."""


class Solver(Component):
    """A way of solving, with its settings. Pass one as `GP(solver=...)`."""

    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        """Cheap to call: it allocates nothing large. `budget` is in bytes. May raise Unsuitable."""
        raise NotImplementedError


class Plan(ABC):
    """What a solver works out from a model and data, whatever the parameters."""

    name: str
    exact = True
    flops: float  # of one likelihood and gradient, at the rate of a matrix product
    memory: float  # bytes at the peak
    # What a covariance between new points costs, beside an exact solver's. It decides how to sample.
    covariance_cost: Literal["low", "usual", "high"] = "usual"
    prefers_differences = False  # for derivatives in the inputs, where predictions are far cheaper than a formula

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data = model, data

    @property
    def solves_exactly(self) -> bool:
        """Whether α and `solve` are those of the model's own C, even if the likelihood is an estimate."""
        return self.exact

    @property
    def inner(self) -> Plan:
        """The plan that does the work, if this one only regroups the rows."""
        return self

    def around(self, inner: Plan) -> Plan:
        """The same regrouping, of another plan."""
        return inner

    def wrap(self, inner: Any) -> Any:
        """An evaluation on the inner plan's rows, as one on this plan's."""
        return inner

    @abstractmethod
    def factor(self, theta: Array) -> Factorisation:
        """May raise NotPositiveDefinite."""

    def evaluate(self, theta: Array, start: Any = None, slack: float = 0.0) -> Evaluation:
        """For a search. An iteration may stop `slack` nats short, and begins at an earlier evaluation's `carried`."""
        return self.factor(theta)


Planner = Callable[[Model, Data, float], Plan]


class Evaluation(ABC):
    """What the optimiser needs at one θ."""

    theta: Array
    log_likelihood: float
    has_curvature = True
    # Small state for the next evaluation: sites to start from, and choices to hold still, such as inducing points.
    carried: Any = None

    @abstractmethod
    def gradient(self) -> Array:
        """Of the log likelihood in every slot of θ, derived ones included."""

    def curvature(self, directions: Array) -> Array:
        """A positive semi-definite stand-in for minus the Hessian, between directions (slots, p)."""
        raise NotImplementedError(f"{type(self).__name__} is not minimised by a trust region")

    def residual_weights(self) -> Array | None:
        """α or its like, (m, n), in which a fit looks for structure that it has missed."""
        return None

    def chosen_again(self, least_gain: float) -> Any:
        """`carried` with its choices made afresh for this θ, or None unless that may gain so many nats."""
        return None

    def shortcut(self) -> Shortcut | None:
        return None

    def surrogate(self) -> Evaluator | None:
        """Where the likelihood is only an estimate, a smooth function to maximise in its place: one EM step."""
        return None


Evaluator = Callable[[Array], Evaluation]


class Shortcut(NamedTuple):
    """Ways to evaluate any θ that agrees with an evaluated one in the `frozen` slots, without factorising again."""

    frozen: Indices
    quick: Evaluator  # whose derivatives hold only in the other slots
    full: Evaluator


class Factorisation(Evaluation):
    """The covariance C of the observed cells at one θ.

    Given `solve`, everything else but the gradient has a default here, which a solver replaces where its
    structure is faster. Predictions are of the latent function and are computed in blocks.
    """

    alpha: Array  # C⁻¹ (y − prior mean)
    jitter = 0.0
    appended = 0  # how many of the last rows were added to the factorisation of the others
    converged = True  # False if an iteration missed its tolerance

    def __init__(self, plan: Plan, theta: Array) -> None:
        self.plan, self.model, self.data, self.theta = plan, plan.model, plan.data, theta

    @abstractmethod
    def solve(self, vectors: Array) -> Array:
        """C⁻¹ times vectors (m, n, r), whose missing cells are ignored."""

    @abstractmethod
    def covariance_gradient(self) -> Array:
        """The part of `gradient` that comes through C: the pullback of ½(ααᵀ − C⁻¹)."""

    @abstractmethod
    def precision_blocks(self) -> Array:
        """The (m, m) block of C⁻¹ for each row, with zeros for missing cells."""

    def residual_weights(self) -> Array:
        return self.alpha

    def gradient(self) -> Array:
        return self.covariance_gradient() + self.model.mean_pullback(self.data.X, self.alpha)

    def value_gradient(self) -> Array:
        """Of the log likelihood in the observed values, (m, n)."""
        return -self.solve(self.model.residuals(self.theta, self.data)[:, :, None])[:, :, 0]

    def curvature(self, directions: Array) -> Array:
        """The average information."""
        tangents = np.zeros((*self.alpha.shape, directions.shape[1]))
        tangents[self.data.observed] = observed_tangents(self.model, self.data, self.theta, self.alpha, directions)
        return 0.5 * self.inner_products(tangents)

    def inner_products(self, vectors: Array) -> Array:
        """Vᵀ C⁻¹ V."""
        count = vectors.shape[2]
        return multiply(vectors.reshape(-1, count).T, self.solve(vectors).reshape(-1, count))

    def mean(self, X: Array) -> Array:
        """(n*, m)."""
        return self.model.prior_mean(self.theta, X) + self.model.apply(self.theta, X, self.data.X, self.alpha)

    def moments(self, X: Array) -> tuple[Array, Array]:
        """The mean and the variance, each (n*, m)."""
        mean, variance = np.empty((2, len(X), self.model.m))
        for block in blocks(len(X), self.doubles_per_point, least=192):
            mean[block] = self.mean(X[block])
            variance[block] = self.model.prior_variance(self.theta, X[block]) - self.explained_variance(X[block])
        return mean, np.maximum(variance, 0, out=variance)

    def moments_among(self, X: Array, wanted: Mask) -> tuple[Array, Array]:
        """`moments`, which need be right only in the wanted cells."""
        return self.moments(X)

    def rough_mean(self, X: Array) -> Array:
        """`mean`, or a cheaper one that is good enough for ranking the inputs."""
        return self.mean(X)

    def by_part(self, compute: Callable[[Factorisation], Array], axis: int) -> Array:
        """Something about new points, from each independent group of outputs, joined along `axis`."""
        return compute(self)

    @cached_property
    def lengths(self) -> Array:
        return characteristic_lengths(self.model, self.theta, self.data)

    def mean_slopes(self, X: Array) -> Array:
        """The derivatives (n*, m, d) of the mean less the prior's."""
        if self.plan.solves_exactly and not self.plan.prefers_differences:
            return self.exact_mean_slopes(X)
        return differences(lambda Z: self.mean(Z) - self.model.prior_mean(self.theta, Z), X, self.lengths)

    def variance_slopes(self, X: Array) -> Array:
        """The same for the variance: ∂k(x, x) − 2 ∂k(x)ᵀ C⁻¹ k(x)."""
        if self.plan.solves_exactly and not self.plan.prefers_differences:
            return self.model.prior_variance_slopes(self.theta, X) - 2 * self.explained_slopes(X)
        return differences(lambda Z: self.moments(Z)[1], X, self.lengths)

    def exact_mean_slopes(self, X: Array) -> Array:
        return self.slopes_by_output(X, 1, lambda _: [self.alpha[:, :, None]] * self.model.m)

    def explained_slopes(self, X: Array) -> Array:
        """∂k(x)ᵀ C⁻¹ k(x)."""
        m, n = self.alpha.shape

        def solved(points: Array) -> Array:
            return np.moveaxis(self.solve(self.cross(points)).reshape(m, n, m, len(points)), 2, 0)

        return self.slopes_by_output(X, m, solved)

    def slopes_by_output(self, X: Array, copies: int, weights: Callable[[Array], Iterable[Array]]) -> Array:
        """`pulled` under each output's `weights` for a block of the points, which take `copies` of Y a point."""
        found = np.empty((len(X), self.model.m, self.data.d))
        for block in blocks(len(X), copies * self.data.Y.size, least=24):
            for output, own in enumerate(weights(X[block])):
                found[block, output] = self.pulled(own, X[block], output)
        return found

    def pulled(self, weights: Array, X: Array, output: int) -> Array:
        return self.model.slopes(self.theta, self.data.X, weights, X, output)

    def output_covariance(self, X: Array) -> Array:
        """(n*, m, m)."""
        covariance = self.model.prior_output_covariance(self.theta, X)
        for block in blocks(len(X), self.doubles_per_point + self.model.m**2, least=24):
            covariance[block] -= self.explained_output_covariance(X[block])
        return covariance

    def covariance(self, X: Array, Z: Array) -> Array:
        """(m·len(X), m·len(Z)), stacked output by output."""
        left, right = self.cross(X), self.solve(self.cross(Z))
        explained = multiply(left.reshape(-1, left.shape[2]).T, right.reshape(-1, right.shape[2]))
        return self.model.prior_covariance(self.theta, X, Z) - explained

    @property
    def doubles_per_point(self) -> int:
        """The workspace of a prediction, which sets the size of its blocks."""
        return self.data.n * self.model.m**2

    @property
    def doubles_per_covariance(self) -> int:
        """The same for a point of `covariance`."""
        return self.data.n * self.model.m**2

    def cross(self, X: Array) -> Array:
        """The prior covariance of the training cells with every output at X, as (m, n, m·n*)."""
        return self.model.prior_covariance(self.theta, self.data.X, X).reshape(self.model.m, self.data.n, -1)

    def explained_variance(self, X: Array) -> Array:
        """How much the data lowers the prior variance, (n*, m)."""
        return np.einsum("bjj->bj", self.explained_output_covariance(X))

    def explained_output_covariance(self, X: Array) -> Array:
        cross, shape = self.cross(X), (-1, self.model.m, len(X))
        return paired_products(cross.reshape(shape), self.solve(cross).reshape(shape))


def paired_products(left: Array, right: Array) -> Array:
    """Σ_r left[r, i, b] · right[r, j, b], as (b, i, j)."""
    return np.ascontiguousarray(left.transpose(2, 1, 0)) @ np.ascontiguousarray(right.transpose(2, 0, 1))
