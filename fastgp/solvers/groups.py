"""Groups of outputs that nothing links, each solved on its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, Mask
from fastgp.data.dataset import Data
from fastgp.lowering.model import Model
from fastgp.solvers.protocol import (
    Differentiable,
    Evaluation,
    Evaluator,
    Factorisation,
    Plan,
    Planner,
    Predictor,
    Unsuitable,
)


class GroupsPlan(Plan):
    def __init__(self, planner: Planner, model: Model, data: Data, budget: float) -> None:
        super().__init__(model, data)
        self.groups = model.groups()
        if len(self.groups) == 1:
            raise Unsuitable("all outputs are linked")
        self.parts = [
            planner(model.restricted(group), data.outputs(group), budget * len(group) / model.m)
            for group in self.groups
        ]
        self.name = f"{' and '.join(sorted({part.name for part in self.parts}))}, in {len(self.parts)} groups"
        self.exact = all(part.exact for part in self.parts)
        self.flops, self.memory = sum(part.flops for part in self.parts), sum(part.memory for part in self.parts)

    def factor(self, theta: Array) -> Groups:
        return Groups(self, [part.factor(theta) for part in self.parts])

    def evaluate(self, theta: Array, start: Any = None, slack: float = 0.0) -> Groups:
        starts = zip(self.parts, start or [None] * len(self.parts), strict=True)
        return Groups(self, [part.evaluate(theta, own, slack) for part, own in starts])


class Groups(Differentiable, Predictor):
    plan: GroupsPlan

    def __init__(self, plan: GroupsPlan, parts: list) -> None:
        super().__init__(plan, parts[0].theta)
        self.parts, self.jitter = parts, max(part.jitter for part in parts)
        if any(part.carried is not None for part in parts):
            self.carried = [part.carried for part in parts]

    def _each(self) -> Iterator[tuple[Indices, Factorisation]]:
        return zip(map(np.array, self.plan.groups), self.parts, strict=True)

    def _side_by_side(self, compute: Callable[[Indices, Factorisation], Array], axis: int) -> Array:
        joined = np.concatenate([compute(group, part) for group, part in self._each()], axis)
        return joined.take(np.argsort(np.concatenate(self.plan.groups)), axis)

    def _block_diagonals(self, count: int, compute: Callable[[Factorisation], Array]) -> Array:
        found = np.zeros((count, self.model.m, self.model.m))
        for group, part in self._each():
            found[:, group[:, None], group] = compute(part)
        return found

    @cached_property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return sum(part.log_likelihood for part in self.parts)

    @property
    def converged(self) -> bool:  # type: ignore[override]
        return all(part.converged for part in self.parts)

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return self._side_by_side(lambda group, part: part.alpha, 0)

    def solve(self, vectors: Array) -> Array:
        return self._side_by_side(lambda group, part: part.solve(vectors[group]), 0)

    def gradient(self) -> Array:
        return np.sum([part.gradient() for part in self.parts], axis=0)

    def curvature(self, directions: Array) -> Array:
        total = np.zeros((directions.shape[1],) * 2)
        for part in self.parts:
            slots = np.concatenate([part.model.program.slots, part.model.linear_slots.ravel()])
            if len(own := np.flatnonzero(directions[slots].any(axis=0))):
                total[np.ix_(own, own)] += part.curvature(directions[:, own])
        return total

    def surrogate(self) -> Evaluator | None:
        surrogates: list[Callable[[Array], Evaluation] | None] = [part.surrogate() for part in self.parts]
        if not any(surrogates):
            return None
        plan, pairs = self.plan, list(zip(surrogates, self.plan.parts, strict=True))
        return lambda theta: Groups(plan, [(surrogate or part.factor)(theta) for surrogate, part in pairs])

    def precision_blocks(self) -> Array:
        return self._block_diagonals(self.data.n, lambda part: part.precision_blocks())

    @property
    def predictor(self) -> Predictor:
        return self

    def mean(self, X: Array) -> Array:
        return self._side_by_side(lambda group, part: part.predictor.mean(X), 1)

    def by_part(self, compute: Callable[[Factorisation], Array], axis: int) -> Array:
        return self._side_by_side(lambda group, part: part.by_part(compute, axis), axis)

    def mean_slopes(self, X: Array) -> Array:
        return self._side_by_side(lambda group, part: part.predictor.mean_slopes(X), 1)

    def variance_slopes(self, X: Array) -> Array:
        return self._side_by_side(lambda group, part: part.predictor.variance_slopes(X), 1)

    def rough_mean(self, X: Array) -> Array:
        return self._side_by_side(lambda group, part: part.predictor.rough_mean(X), 1)

    def moments(self, X: Array) -> tuple[Array, Array]:
        mean, variance = np.empty((2, len(X), self.model.m))
        for group, part in self._each():
            mean[:, group], variance[:, group] = part.predictor.moments(X)
        return mean, variance

    def moments_among(self, X: Array, wanted: Mask) -> tuple[Array, Array]:
        mean, variance = np.zeros((2, len(X), self.model.m))
        for group, part in self._each():
            if len(rows := np.flatnonzero(wanted[:, group].any(axis=1))):
                cells = np.ix_(rows, group)
                mean[cells], variance[cells] = part.predictor.moments_among(X[rows], wanted[cells])
        return mean, variance

    def output_covariance(self, X: Array) -> Array:
        return self._block_diagonals(len(X), lambda part: part.predictor.output_covariance(X))

    def covariance(self, X: Array, Z: Array) -> Array:
        found = np.zeros((self.model.m, self.model.m, len(X), len(Z)))
        for group, part in self._each():
            own = part.predictor.covariance(X, Z).reshape(len(group), len(X), len(group), len(Z))
            found[group[:, None], group] = own.transpose(0, 2, 1, 3)
        return found.transpose(0, 2, 1, 3).reshape(self.model.m * len(X), -1)
