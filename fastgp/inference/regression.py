"""The regression that sites stand for: values with known variances 1/W. Laplace and EP see no other algebra.

Any solver that takes `y_var` serves. Vectors hold the observed cells in stacked order, as (N,) or (N, r). The
function is written as its `rise` above the prior mean, which is K times its `weights`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data, distinct_rows
from fastgp.lowering.model import Model
from fastgp.solvers.dense import Cells
from fastgp.solvers.protocol import LOG_2PI, Differentiable, Method, Plan, Planner

Pair = tuple[Array, Array]

NUDGE = 1e-6  # of the values, for a derivative in them


class Algebra(Method, ABC):
    """A way to regress on sites, whatever θ. Its `flops` are those of one set of sites."""

    name = "{}"  # around the method's
    exact = False  # for its data's own values
    is_approximate = False  # for the sites

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.model, self.data)

    @abstractmethod
    def at(self, theta: Array) -> Regression: ...


class Regression(ABC):
    """At one θ, for the sites that were last placed."""

    W: Array
    shifts: Array  # W times the sites' rise

    @abstractmethod
    def place(self, W: Array, shifts: Array) -> None: ...

    @abstractmethod
    def respond(self, forces: Array) -> Pair:
        """How the weights and the rise change with the shifts: (I + WK)⁻¹ forces, and K times that."""

    def step_from(self, weights: Array, rise: Array) -> Pair:
        """The way from these to the posterior mean's."""
        return self.respond(self.shifts - self.W * rise - weights)

    @abstractmethod
    def log_determinant(self) -> float:
        """Of I + KW."""

    @abstractmethod
    def settled(self, weights: Array) -> Differentiable:
        """The factorisation, once the sites are final and the posterior mean has these weights."""

    @abstractmethod
    def pulled_gradient(self, pull: Pair) -> Array:
        """The settled factorisation's gradient, plus its derivative as the weights and the rise move along `pull`."""


class CellRegression(Regression):
    """One whose sites are each of a single cell."""

    @abstractmethod
    def variances(self) -> Pair:
        """Each cell's posterior variance, and that over its variance without its own site."""


def variances_from(precisions: Array, W: Array) -> Pair:
    """`variances`, from the diagonal of (K + W⁻¹)⁻¹."""
    ratio = precisions / W
    return np.maximum(1 - ratio, 1e-16) / W, ratio


class OnSolver(Algebra):
    """A regression solver's own plans and factorisations, made afresh for each set of sites."""

    def __init__(self, planner: Planner, model: Model, data: Data, budget: float) -> None:
        super().__init__(Model(model.layout, model.terms, model.noise, model.basis, model.coefficients), data)
        self.planner, self.budget = planner, budget
        self.typical = self.plan(np.zeros(data.count), 1.0 + np.arange(data.count))
        self.name, self.is_approximate = "{} on " + self.typical.name, not self.typical.exact
        self.flops, self.memory = self.typical.flops, 2 * self.typical.memory

    def plan(self, values: Array, variances: Array) -> Plan:
        Y, y_var = np.full(self.data.Y.shape, np.nan), np.zeros(self.data.Y.shape)
        Y.T[self.data.observed], y_var.T[self.data.observed] = values, variances
        return self.planner(self.model, replace(self.data, Y=Y, per_value={"y_var": y_var}, repeats=None), self.budget)

    def at(self, theta: Array) -> Solved:
        return Solved(self, theta)


class Solved(CellRegression):
    """K is never formed: the rise is what the weights leave of the shifts."""

    def __init__(self, algebra: OnSolver, theta: Array) -> None:
        self.algebra, self.cells, self.theta = algebra, algebra.cells, theta
        self.level = self.cells.gather(algebra.model.prior_mean(theta, algebra.data.X).T)

    def _factor(self, nudge: Array | float = 0.0) -> Differentiable:
        return self.algebra.plan(self.level + self.shifts / self.W + nudge, 1 / self.W).factor(self.theta)

    def place(self, W: Array, shifts: Array) -> None:
        self.W, self.shifts = W, shifts
        self.found = self._factor()
        self.weights = self.cells.gather(self.found.alpha)

    def respond(self, forces: Array) -> Pair:
        values = (forces.T / self.W).T.reshape(len(forces), -1)
        step = self.cells.gather(self.found.solve(self.cells.scatter(values))).reshape(forces.shape)
        return step, ((forces - step).T / self.W).T

    def step_from(self, weights: Array, rise: Array) -> Pair:
        """Not as a correction, in which an approximate solver's errors would add up."""
        return self.weights - weights, (self.shifts - self.weights) / self.W - rise

    def log_determinant(self) -> float:
        fit = np.dot(self.weights, self.shifts / self.W)
        return float(np.sum(np.log(self.W) - LOG_2PI) - fit - 2 * self.found.log_likelihood)

    def variances(self) -> Pair:
        return variances_from(self.cells.gather(np.einsum("bjj->jb", self.found.precision_blocks())), self.W)

    def settled(self, weights: Array) -> Differentiable:
        return self.found

    def pulled_gradient(self, pull: Pair) -> Array:
        """A gradient is quadratic in the values, so a small difference loses little."""
        gradient, along = self.found.gradient(), pull[1] + pull[0] / self.W
        if not (size := abs(np.dot(along, pull[0]))):
            return gradient
        step = NUDGE * np.sqrt(len(along) / size)
        return gradient + (self._factor(step * along).gradient() - gradient) / step


def distinct_inputs(data: Data) -> tuple[Data, Indices]:
    """Data with each input once and every cell that was observed there, and each cell's position among theirs."""
    first, kind = distinct_rows(data.X)
    (outputs, rows), Y = np.nonzero(data.observed), np.full((len(first), data.m), np.nan)
    Y[kind[rows], outputs] = 0
    distinct = replace(data.rows(first), Y=Y, per_value={}, repeats=None)
    return distinct, (np.cumsum(distinct.observed).reshape(data.m, -1) - 1)[outputs, kind[rows]]


class OnDistinctInputs(Algebra):
    """Sites on the same value of the function add up to one."""

    def __init__(self, inner: Algebra, data: Data, position: Indices) -> None:
        super().__init__(inner.model, data)
        self.inner, self.position, self.is_approximate = inner, position, inner.is_approximate
        self.name, self.flops, self.memory = f"{inner.name}, with replicates", inner.flops, inner.memory

    def at(self, theta: Array) -> Merged:
        inner = self.inner.at(theta)
        assert isinstance(inner, CellRegression)
        return Merged(inner, self.position)


class Merged(CellRegression):
    def __init__(self, inner: CellRegression, position: Indices) -> None:
        self.inner, self.position = inner, position

    def _total(self, vectors: Array) -> Array:
        if vectors.ndim == 1:
            return np.bincount(self.position, vectors)
        return np.column_stack([self._total(vector) for vector in vectors.T])

    def _common(self, rise: Array) -> Array:
        common = np.empty(len(self.inner.W))
        common[self.position] = rise
        return common

    def _shared_out(self, forces: Array, step: Array, change: Array) -> Pair:
        own = forces.T - self.shares * self._total(forces)[self.position].T
        return (own + self.shares * step[self.position].T).T, change[self.position]

    def place(self, W: Array, shifts: Array) -> None:
        self.inner.place(self._total(W), self._total(shifts))
        self.W, self.shifts, self.shares = W, shifts, W / self.inner.W[self.position]

    def respond(self, forces: Array) -> Pair:
        return self._shared_out(forces, *self.inner.respond(self._total(forces)))

    def step_from(self, weights: Array, rise: Array) -> Pair:
        merged = self.inner.step_from(self._total(weights), self._common(rise))
        return self._shared_out(self.shifts - self.W * rise - weights, *merged)

    def log_determinant(self) -> float:
        return self.inner.log_determinant()

    def variances(self) -> Pair:
        variance, ratio = (values[self.position] for values in self.inner.variances())
        return variance, 1 - self.shares + self.shares * ratio

    def settled(self, weights: Array) -> Differentiable:
        return self.inner.settled(self._total(weights))

    def pulled_gradient(self, pull: Pair) -> Array:
        return self.inner.pulled_gradient((self._total(pull[0]), self._common(pull[1])))
