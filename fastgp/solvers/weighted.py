"""Weights in regression. A value of weight w counts as w equal observations.

They tell the function what one would whose noise is Σ/w. That they are equal is a further term in Σ alone.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, add_to_diagonals
from fastgp.data.dataset import Data
from fastgp.linalg import NotPositiveDefinite
from fastgp.lowering.model import Model
from fastgp.solvers.inexact import inverse_among
from fastgp.solvers.protocol import LOG_2PI, Evaluation, Plan
from fastgp.solvers.regrouped import Regrouped, RegroupedPlan


def as_copies(data: Data) -> Data:
    """The data for the plan inside a `WeightedPlan`."""
    weights = data.per_value["weights"]
    known = {} if data.y_var is None else {"y_var": data.y_var / weights}
    return replace(data, per_value={"copies": weights * data.per_value.get("copies", 1.0), **known})


def _row_weights(model: Model, data: Data) -> Array | None:
    """Under correlated noise, where only whole rows can have copies."""
    if not model.has_correlated_noise:
        return None
    weights, seen = data.per_value["weights"], data.observed.T
    most = np.max(weights, axis=1, where=seen, initial=0)
    for row in np.flatnonzero(np.any(weights != most[:, None], axis=1, where=seen))[:1]:
        raise ValueError(f"weights differ within row {row}, but correlated noise needs one weight for each row")
    return np.where(most > 0, most, 1)


class WeightedPlan(RegroupedPlan):
    def __init__(self, inner: Plan, data: Data, position: Indices | None = None) -> None:
        super().__init__(inner, data, np.arange(data.n))
        self.flops, self.row_weights = inner.flops, _row_weights(self.model, data)

    def factor(self, theta: Array) -> Regrouped:
        found = self.inner.factor(theta)  # which may only now choose its approximation, and so its name
        return (self if found.plan is self.inner else self.around(found.plan)).wrap(found)

    def wrap(self, inner: Evaluation) -> Weighted:
        return Weighted(self, inner)


class Weighted(Regrouped):
    """The term is −½ Σ (w − 1) log |2πΣ| − ½ Σ log w."""

    plan: WeightedPlan

    def __init__(self, plan: WeightedPlan, inner: Any) -> None:
        super().__init__(plan, inner)
        data, noise, seen = self.data, self.theta[self.model.noise], self.data.observed.T
        weights = np.where(seen, data.per_value["weights"], 1)
        variances = np.where(weights != 1, noise.diagonal() + data.filled("y_var"), 1)
        if not variances.all():
            raise NotPositiveDefinite("a weight other than 1 needs some noise; allow some, or give no weights")
        if plan.row_weights is None:
            size, self.by_noise = (
                np.vdot(weights - 1, np.log(variances)),
                np.diag(((weights - 1) / variances).sum(axis=0)),
            )
        else:
            both, extra = seen[:, :, None] & seen[:, None], plan.row_weights - 1
            matrices = add_to_diagonals(np.tile(noise, (data.n, 1, 1)), data.filled("y_var"))
            size = np.dot(extra, np.linalg.slogdet(np.where(both, matrices, np.eye(data.m)))[1])
            self.by_noise = np.tensordot(extra, inverse_among(matrices, seen), 1)
        self.term = -0.5 * float(size + LOG_2PI * np.sum(weights - 1) + np.log(weights).sum())

    @property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self.inner.log_likelihood + self.term

    def gradient(self) -> Array:
        gradient = self.inner.gradient()
        np.add.at(gradient, self.model.noise, -0.5 * self.by_noise)
        return gradient
