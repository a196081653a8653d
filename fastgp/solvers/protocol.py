"""The contract of every solver: a Solver plans for a model and data, and a Plan factorises at any θ.

A factorisation is three things, which may be one object or several:

    Evaluation   the objective: the log likelihood and its derivatives, for the optimiser
    LinearSolve  products with C⁻¹, where C is the covariance of the observed cells
    Predictor    the latent function at new points

exact.py derives most of each from a solve. Stacked vectors are (m, n), or (m, n, r) for several, with zeros in the
missing cells.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices, Mask
from fastgp.data.dataset import Data
from fastgp.linalg import multiply
from fastgp.lowering.model import Model
from fastgp.parameters import Component
from fastgp.solvers.differences import characteristic_lengths, differences

LOG_2PI = math.log(2 * math.pi)


class Unsuitable(ValueError):
    """The model or the data lacks the structure that a solver needs."""


class Solver(Component):
    """A way of solving, with its settings. Pass one as `GP(solver=...)`."""

    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        """Cheap to call: it allocates nothing large. `budget` is in bytes. Unsuitable is its refusal."""
        raise Unsuitable(f"{self!r} is not a solver for Gaussian noise")


class Method:
    """How a model is solved on some data, and at what cost."""

    name: str
    exact = True
    flops: float  # of one likelihood and gradient, at the rate of a matrix product
    memory: float  # bytes at the peak
    # What a covariance between new points costs, beside an exact solver's. It decides how to sample.
    covariance_cost: Literal["low", "usual", "high"] = "usual"

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data = model, data

    @property
    def solves_exactly(self) -> bool:
        """Whether α and `solve` are those of the model's own C, even if the likelihood is an estimate."""
        return self.exact

    def renamed(self, name: str, model: Model, data: Data) -> Method:
        """The method of a factorisation that is built on one of this method's."""
        other = Method(model, data)
        other.name, other.exact, other.flops, other.memory = name, self.exact, self.flops, self.memory
        return other


class Plan(Method, ABC):
    """What a solver works out from a model and data, whatever the parameters. It remembers no evaluation."""

    estimates_gradient = False  # whether `evaluate` is much cheaper with some slack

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
    def factor(self, theta: Array) -> Differentiable:
        """May raise NotPositiveDefinite."""

    def evaluate(self, theta: Array, start: Any = None, slack: float = 0.0) -> Evaluation:
        """For a search. An iteration may stop `slack` nats short, and begins at an earlier evaluation's `carried`."""
        return self.factor(theta)


Planner = Callable[[Model, Data, float], Plan]


class Evaluation(ABC):
    """What the optimiser needs at one θ."""

    theta: Array
    log_likelihood: float
    # Small state for the next evaluation: sites to start from, and choices to hold still, such as inducing points.
    carried: Any = None

    @abstractmethod
    def gradient(self) -> Array:
        """Of the log likelihood in every slot of θ, derived ones included."""

    def curvature(self, directions: Array) -> Array:
        """A positive semi-definite stand-in for minus the Hessian, between directions (slots, p). Zero if unknown."""
        return np.zeros((directions.shape[1],) * 2)

    @cached_property
    def has_curvature(self) -> bool:
        return type(self).curvature is not Evaluation.curvature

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


class LinearSolve(ABC):
    """Products with C⁻¹ at one θ."""

    alpha: Array  # C⁻¹ (y − prior mean)

    @abstractmethod
    def solve(self, vectors: Array) -> Array:
        """C⁻¹ times vectors (m, n, r), whose missing cells are ignored."""

    @abstractmethod
    def precision_blocks(self) -> Array:
        """The (m, m) block of C⁻¹ for each row, with zeros for missing cells."""

    def inner_products(self, vectors: Array) -> Array:
        """Vᵀ C⁻¹ V."""
        count = vectors.shape[2]
        return multiply(vectors.reshape(-1, count).T, self.solve(vectors).reshape(-1, count))


class Predictor(ABC):
    """The latent function given the data, at n* new points."""

    model: Model
    data: Data
    theta: Array

    @abstractmethod
    def moments(self, X: Array) -> tuple[Array, Array]:
        """The mean and the variance, each (n*, m)."""

    @abstractmethod
    def output_covariance(self, X: Array) -> Array:
        """(n*, m, m)."""

    @abstractmethod
    def covariance(self, X: Array, Z: Array) -> Array:
        """(m·len(X), m·len(Z)), stacked output by output."""

    def mean(self, X: Array) -> Array:
        return self.moments(X)[0]

    def moments_among(self, X: Array, wanted: Mask) -> tuple[Array, Array]:
        """`moments`, which need be right only in the wanted cells."""
        return self.moments(X)

    def rough_mean(self, X: Array) -> Array:
        """`mean`, or a cheaper one that is good enough for ranking the inputs."""
        return self.mean(X)

    def mean_slopes(self, X: Array) -> Array:
        """The derivatives (n*, m, d) of the mean less the prior's."""
        return differences(lambda Z: self.mean(Z) - self.model.prior_mean(self.theta, Z), X, self.lengths)

    def variance_slopes(self, X: Array) -> Array:
        return differences(lambda Z: self.moments(Z)[1], X, self.lengths)

    @cached_property
    def lengths(self) -> Array:
        return characteristic_lengths(self.model, self.theta, self.data)

    @property
    def doubles_per_covariance(self) -> int:
        """The workspace of `covariance` for each point, which sets the size of its blocks."""
        return self.data.n * self.model.m**2


class Factorisation(LinearSolve):
    """What a posterior rests on."""

    log_likelihood: float
    jitter = 0.0
    appended = 0  # how many of the last rows were added to the factorisation of the others
    converged = True  # False if an iteration missed its tolerance

    def __init__(self, plan: Method, theta: Array) -> None:
        self.plan, self.model, self.data, self.theta = plan, plan.model, plan.data, theta

    @property
    @abstractmethod
    def predictor(self) -> Predictor: ...

    def by_part(self, compute: Callable[[Factorisation], Array], axis: int) -> Array:
        """Something about new points, from each independent group of outputs, joined along `axis`."""
        return compute(self)


class Differentiable(Factorisation, Evaluation):
    """A factorisation that is its own objective, so that a fit can keep its last evaluation."""

    plan: Plan

    def residual_weights(self) -> Array:
        return self.alpha

    def value_gradient(self) -> Array:
        """Of the log likelihood in the observed values, (m, n)."""
        return -self.solve(self.model.residuals(self.theta, self.data)[:, :, None])[:, :, 0]
