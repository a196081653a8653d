"""A plan on the same values in other rows: sorted onto a grid, or with replicates merged."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data
from fastgp.solvers.protocol import Differentiable, Evaluation, Evaluator, Factorisation, Plan, Predictor, Shortcut


class RegroupedPlan(Plan):
    """Row i of the data is row `position[i]` of the inner plan's. That of a blank row does not matter."""

    def __init__(self, inner: Plan, data: Data, position: Indices) -> None:
        super().__init__(inner.model, data)
        self._inner, self.position = inner, position
        self.name, self.exact, self.estimates_gradient = inner.name, inner.exact, inner.estimates_gradient
        self.flops, self.memory = inner.flops + 1e3 * data.Y.size + 2e7, inner.memory + 32.0 * data.Y.size

    @property
    def inner(self) -> Plan:
        return self._inner

    def around(self, inner: Plan) -> RegroupedPlan:
        return type(self)(inner, self.data, self.position)

    def factor(self, theta: Array) -> Regrouped:
        return self.wrap(self.inner.factor(theta))

    def evaluate(self, theta: Array, start: Any = None, slack: float = 0.0) -> Evaluation:
        return self.wrap(self.inner.evaluate(theta, start, slack))

    def wrap(self, inner: Evaluation) -> Regrouped:
        return Regrouped(self, inner)


class Regrouped(Differentiable):
    plan: RegroupedPlan

    def __init__(self, plan: RegroupedPlan, inner: Any) -> None:
        super().__init__(plan, inner.theta)
        self.inner, self.carried = inner, inner.carried

    @property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self.inner.log_likelihood

    @property
    def jitter(self) -> float:  # type: ignore[override]
        return self.inner.jitter

    @property
    def converged(self) -> bool:  # type: ignore[override]
        return self.inner.converged

    def gradient(self) -> Array:
        return self.inner.gradient()

    def curvature(self, directions: Array) -> Array:
        return self.inner.curvature(directions)

    def _wrapped(self, evaluate: Evaluator) -> Evaluator:
        plan = self.plan
        return lambda theta: plan.wrap(evaluate(theta))

    def shortcut(self) -> Shortcut | None:
        inner = self.inner.shortcut()
        return inner and Shortcut(inner.frozen, self._wrapped(inner.quick), self._wrapped(inner.full))

    def surrogate(self) -> Evaluator | None:
        inner = self.inner.surrogate()
        return inner and self._wrapped(inner)

    def gather(self, vectors: Array) -> Array:
        """Vectors (m, n, r) over the data's rows, summed into the inner plan's."""
        summed = np.zeros((self.model.m, self.plan.inner.data.n, vectors.shape[2]))
        np.add.at(
            summed.transpose(1, 0, 2), self.plan.position, (vectors * self.data.observed[:, :, None]).transpose(1, 0, 2)
        )
        return summed

    def scatter(self, vectors: Array) -> Array:
        """The transpose of `gather`."""
        return vectors[:, self.plan.position] * self.data.observed[:, :, None]

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return self.scatter(self.inner.alpha[:, :, None])[:, :, 0]

    def solve(self, vectors: Array) -> Array:
        return self.scatter(self.inner.solve(self.gather(vectors)))

    def precision_blocks(self) -> Array:
        filled = self.data.observed.any(axis=0)
        return self.inner.precision_blocks()[self.plan.position] * filled.reshape(-1, 1, 1)

    @property
    def predictor(self) -> Predictor:
        return self.inner.predictor

    def by_part(self, compute: Callable[[Factorisation], Array], axis: int) -> Array:
        return self.inner.by_part(compute, axis)
