"""A plan on the same values in other rows: sorted onto a grid, or with repeats pooled."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.linalg.arrays import Array, Indices, Mask
from fastgp.solvers.protocol import Evaluation, Evaluator, Factorisation, Plan, Shortcut


class RegroupedPlan(Plan):
    """Row i of the data is row `position[i]` of the inner plan's. That of a blank row does not matter."""

    def __init__(self, inner: Plan, data: Data, position: Indices) -> None:
        super().__init__(inner.model, data)
        self._inner, self.position = inner, position
        self.name, self.exact = inner.name, inner.exact
        self.flops, self.memory = inner.flops + 1e3 * data.Y.size + 2e7, inner.memory + 32.0 * data.Y.size

    @property
    def inner(self) -> Plan:
        return self._inner

    def around(self, inner: Plan) -> RegroupedPlan:
        return type(self)(inner, self.data, self.position)

    def factor(self, theta: Array) -> Factorisation:
        return self.wrap(self.inner.factor(theta))

    def wrap(self, inner: Evaluation) -> Regrouped:
        return Regrouped(self, inner)


class Regrouped(Factorisation):
    plan: RegroupedPlan

    def __init__(self, plan: RegroupedPlan, inner: Any) -> None:
        super().__init__(plan, inner.theta)
        self.inner = inner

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

    def covariance_gradient(self) -> Array:
        return self.gradient() - self.model.mean_pullback(self.data.X, self.alpha)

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

    def spread(self, vectors: Array) -> Array:
        """The transpose of `gather`."""
        return vectors[:, self.plan.position] * self.data.observed[:, :, None]

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return self.spread(self.inner.alpha[:, :, None])[:, :, 0]

    def solve(self, vectors: Array) -> Array:
        return self.spread(self.inner.solve(self.gather(vectors)))

    def precision_blocks(self) -> Array:
        filled = self.data.observed.any(axis=0)
        return self.inner.precision_blocks()[self.plan.position] * filled.reshape(-1, 1, 1)

    def mean(self, X: Array) -> Array:
        return self.inner.mean(X)

    def moments(self, X: Array) -> tuple[Array, Array]:
        return self.inner.moments(X)

    def moments_among(self, X: Array, wanted: Mask) -> tuple[Array, Array]:
        return self.inner.moments_among(X, wanted)

    def rough_mean(self, X: Array) -> Array:
        return self.inner.rough_mean(X)

    def mean_slopes(self, X: Array) -> Array:
        return self.inner.mean_slopes(X)

    def variance_slopes(self, X: Array) -> Array:
        return self.inner.variance_slopes(X)

    def by_part(self, compute: Callable[[Factorisation], Array], axis: int) -> Array:
        return self.inner.by_part(compute, axis)

    @property
    def doubles_per_covariance(self) -> int:
        return self.inner.doubles_per_covariance

    def output_covariance(self, X: Array) -> Array:
        return self.inner.output_covariance(X)

    def covariance(self, X: Array, Z: Array) -> Array:
        return self.inner.covariance(X, Z)
