"""The leave-one-out objective: the sum over rows of each row's log density given all the others."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.linalg import Symmetric
from fastgp.linalg.memory import require_memory
from fastgp.lowering.model import Model
from fastgp.solvers.dense import DensePlan
from fastgp.solvers.protocol import LOG_2PI, Evaluation


def loo_plan(model: Model, data: Data, budget: float) -> DensePlan:
    plan = DensePlan(model, data)
    require_memory(4 * plan.memory, f"objective='loo' on {data.count:,} values", budget, "use 'evidence'")
    return plan


class LeaveOneOut(Evaluation):
    """With P = C⁻¹, row i has the precision Pᵢᵢ and the error rᵢ = Pᵢᵢ⁻¹ αᵢ. It takes 3N³ flops and 4N² numbers."""

    has_curvature = False

    def __init__(self, plan: Any, theta: Array) -> None:
        self.plan, self.theta, self.dense = plan, theta, plan.factor(theta)
        self.precision = self.dense.precision()
        blocks, alpha = self.dense.row_blocks(self.precision.upper), self.dense.alpha.T
        np.einsum("bjj->bj", blocks)[~plan.data.observed.T] = 1
        self.covariances = np.linalg.inv(blocks)
        self.errors = np.einsum("bij,bj->bi", self.covariances, alpha)
        fit = float(np.sum(self.errors * alpha) - np.linalg.slogdet(blocks)[1].sum())
        self.log_likelihood = -0.5 * (fit + plan.data.count * LOG_2PI)

    def gradient(self) -> Array:
        """The pullback of sym(P r αᵀ) − P D P, where D has the blocks ½(Pᵢᵢ⁻¹ + rᵢrᵢᵀ)."""
        cells, alpha = self.plan.cells, self.dense.weights
        P = self.precision.full()
        D = 0.5 * (self.covariances + self.errors[:, :, None] * self.errors[:, None, :])
        DP = cells.gather(np.einsum("bij,jbr->ibr", D, cells.scatter(P)))
        pulled = self.dense.cholesky.solve(cells.gather(self.errors.T))
        weights = Symmetric(len(P))
        weights.add_product(P, DP, -1.0, accumulate=False)
        weights.add_product(np.column_stack([pulled, alpha]), np.vstack([alpha, pulled]), 0.5)
        by_mean = self.plan.model.mean_pullback(self.plan.data.X, cells.scatter(pulled))
        return self.plan.pullback(self.theta, weights) + by_mean
