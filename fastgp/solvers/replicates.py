"""Replicates, which are rows with the same inputs, merged exactly, and blank ones dropped.

c rows with the same inputs and the same gaps tell the function only their mean, whose noise is Σ/c. Their
scatter around that mean is a separate Gaussian term in Σ alone. A row whose noise is Σ/w counts as w of the c.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data, distinct_rows
from fastgp.linalg import Cholesky, Symmetric, along, multiply
from fastgp.lowering.model import Model
from fastgp.solvers.protocol import LOG_2PI, Evaluation, Plan, Planner, Unsuitable
from fastgp.solvers.regrouped import Regrouped, RegroupedPlan
from fastgp.solvers.weighted import WeightedPlan, as_copies

LEAST_NOISE = 1e-12  # of the prior variance: equal repeats have no finite density without some


def _precisions(data: Data) -> Array | None:
    """(n,): what divides each row's noise, or None if a row's values differ in that, or have other data beside them."""
    if data.per_value.keys() - {"copies"} or data.repeats is not None:
        return None
    if (copies := data.copies) is None:
        return np.ones(data.n)
    return copies[:, 0] if data.m == 1 else None


def merged_replicates(data: Data) -> tuple[Data, Indices]:
    """The merged data, and each row's position in it. Raises Unsuitable if that would save nothing."""
    filled = np.flatnonzero(data.observed.any(axis=0))
    may_repeat = (precisions := _precisions(data)) is not None and not np.diff(np.sort(data.X[:, 0])).all()
    position = np.zeros(data.n, dtype=np.intp)
    first = position[filled] = np.arange(len(filled))
    if may_repeat:
        keys = data.X if data.is_complete else np.hstack([data.X, data.observed.T])[filled]
        first, position[filled] = distinct_rows(keys)
    if len(first) == data.n:
        raise Unsuitable("no row repeats")
    merged = data.rows(filled[first])
    if precisions is None or len(first) == len(filled):
        return merged, position
    repeats, offsets = np.bincount(position[filled], precisions[filled]), np.zeros_like(merged.Y)
    np.add.at(offsets, position[filled], precisions[filled, None] * (data.Y[filled] - merged.Y[position[filled]]))
    return replace(merged, Y=merged.Y + offsets / repeats[:, None], per_value={}, repeats=repeats), position


def plan_replicates(planner: Planner, model: Model, data: Data, budget: float) -> Plan:
    merged, position = merged_replicates(data)
    kind = RegroupedPlan if merged.repeats is None or data.repeats is not None else ReplicatesPlan
    return kind(planner(model, merged, budget), data, position)


def merged_if_possible(planner: Planner, model: Model, data: Data, budget: float) -> Plan:
    if "weights" in data.per_value:
        return WeightedPlan(planner(model, as_copies(data), budget), data)
    try:
        return plan_replicates(planner, model, data, budget)
    except Unsuitable:
        return planner(model, data, budget)


class Pattern(NamedTuple):
    """The repeated rows that observe one set of outputs."""

    outputs: Indices
    rows: Indices
    freedom: int  # rows, less the distinct ones among them
    scatter: Array


class ReplicatesPlan(RegroupedPlan):
    def __init__(self, inner: Plan, data: Data, position: Indices) -> None:
        super().__init__(inner, data, position)
        self.name, self.repeats = f"{inner.name}, with replicates", np.asarray(inner.data.repeats)
        self.weights = np.asarray(_precisions(data))

    @cached_property
    def deviations(self) -> Array:
        """Of each value from its replicates' mean, (m, n)."""
        return np.nan_to_num(self.data.Y - self.inner.data.Y[self.position]).T

    @cached_property
    def patterns(self) -> list[Pattern]:
        seen = self.data.observed.T
        counts = np.bincount(self.position, seen.any(axis=1))
        repeated = np.flatnonzero((counts[self.position] > 1) & seen.any(axis=1))
        first, kind = distinct_rows(seen[repeated])
        found = []
        for number, example in enumerate(repeated[first]):
            outputs, rows = np.flatnonzero(seen[example]), repeated[kind == number]
            own = self.deviations[np.ix_(outputs, rows)] * np.sqrt(self.weights[rows])
            found.append(Pattern(outputs, rows, len(rows) - len(np.unique(self.position[rows])), multiply(own, own.T)))
        return found

    @cached_property
    def log_jacobian(self) -> float:
        before = np.dot(np.log(self.weights), self.data.observed.sum(axis=0))
        return 0.5 * float(before - np.dot(np.log(self.repeats), self.inner.data.observed.sum(axis=0)))

    def wrap(self, inner: Evaluation) -> Replicates:
        return Replicates(self, inner)


class Replicates(Regrouped):
    plan: ReplicatesPlan

    def __init__(self, plan: ReplicatesPlan, inner: Any) -> None:
        super().__init__(plan, inner)
        noise = self.theta[self.model.noise]
        least = LEAST_NOISE * self.model.prior_variance(self.theta, self.data.X[:1])[0]
        added = np.where(noise.diagonal() > 0, 0, least)
        self.own_jitter, self.within, self.precisions = float(added.max()), plan.log_jacobian, []
        for pattern in plan.patterns:
            factor = Cholesky(Symmetric.of((noise + np.diag(added))[np.ix_(pattern.outputs, pattern.outputs)]))
            self.precisions.append(factor.inverse().full())
            normaliser = factor.log_determinant + len(pattern.outputs) * LOG_2PI
            self.within -= 0.5 * (pattern.freedom * normaliser + float(np.sum(self.precisions[-1] * pattern.scatter)))

    def _each_pattern(self) -> zip[tuple[Pattern, Array]]:
        return zip(self.plan.patterns, self.precisions, strict=True)

    def _noise_slots(self, pattern: Pattern) -> Indices:
        return self.model.noise[np.ix_(pattern.outputs, pattern.outputs)]

    @property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self.inner.log_likelihood + self.within

    @property
    def jitter(self) -> float:  # type: ignore[override]
        return max(self.inner.jitter, self.own_jitter)

    def gradient(self) -> Array:
        gradient = self.inner.gradient()
        for pattern, precision in self._each_pattern():
            weights = precision @ pattern.scatter @ precision - pattern.freedom * precision
            np.add.at(gradient, self._noise_slots(pattern), weights / 2)
        return gradient

    def curvature(self, directions: Array) -> Array:
        curvature, count = self.inner.curvature(directions), directions.shape[1]
        for pattern, precision in self._each_pattern():
            # ½ tr(Σ⁻¹SΣ⁻¹ · dΣ Σ⁻¹ dΣ′), for the scatter S.
            changes = directions[self._noise_slots(pattern)]
            left = along(precision @ pattern.scatter @ precision, changes).transpose(1, 0, 2)
            curvature += multiply(left.reshape(-1, count).T, along(precision, changes).reshape(-1, count)) / 2
        return curvature

    def gather(self, vectors: Array) -> Array:
        return super().gather(vectors * self.plan.weights[:, None]) / self.plan.repeats[:, None]

    def scatter(self, vectors: Array) -> Array:
        return super().scatter(vectors / self.plan.repeats[:, None]) * self.plan.weights[:, None]

    def _add_within(self, solved: Array, deviations: Array) -> Array:
        for pattern, precision in self._each_pattern():
            cells = np.ix_(pattern.outputs, pattern.rows)
            weights = self.plan.weights[pattern.rows].reshape(-1, *[1] * (solved.ndim - 2))
            solved[cells] += weights * np.tensordot(precision, deviations[cells], 1)
        return solved

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return self._add_within(self.scatter(self.inner.alpha[:, :, None])[:, :, 0], self.plan.deviations)

    def solve(self, vectors: Array) -> Array:
        means = self.gather(vectors)
        return self._add_within(self.scatter(self.inner.solve(means)), vectors - means[:, self.plan.position])

    def precision_blocks(self) -> Array:
        weights = self.plan.weights[:, None, None]
        shares = weights / self.plan.repeats[self.plan.position, None, None]
        found, within = super().precision_blocks() * shares**2, weights * (1 - shares)
        for pattern, precision in self._each_pattern():
            found[np.ix_(pattern.rows, pattern.outputs, pattern.outputs)] += within[pattern.rows] * precision
        return found
