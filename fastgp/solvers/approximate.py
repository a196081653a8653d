"""The choice between the approximations: whichever, at the given θ, predicts with the smaller variance."""

from __future__ import annotations

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.lowering.model import Model
from fastgp.solvers.inducing.bound import Inducers
from fastgp.solvers.inducing.solver import Inducing, InducingFactorisation, InducingPlan
from fastgp.solvers.protocol import Differentiable, Plan, Unsuitable
from fastgp.solvers.vecchia.solver import Vecchia, VecchiaFactorisation

NEGLIGIBLE = 0.01  # of the noise: inducing points that explain all but this are as good as exact


def approximate_plan(model: Model, data: Data, budget: float, local: Vecchia | None = None) -> Plan:
    """It merges replicates itself. A factorisation's own plan names the approximation that it is."""
    try:
        return EitherPlan((local or Vecchia()).plan(model, data, budget), budget)
    except Unsuitable:
        return Inducing().plan(model, data, budget)


def inducing_serves_better(local: VecchiaFactorisation, summary: InducingFactorisation) -> bool:
    """Neighbours cannot average much noise away, and inducing points cannot follow fine detail."""
    model, theta, probes = local.model, local.theta, local.kriging.probes
    points, noise = local.finder.cells.points(probes), local.kriging.probe_noise
    features = Inducers(model, theta, summary.points).features(points)
    unexplained = np.maximum(model.program.diagonal(theta, points) - np.einsum("uc,uc->c", features, features), 0)
    if np.all(unexplained <= NEGLIGIBLE * noise):
        return True
    # Learning M values from N adds about M/N of the variance that they leave.
    variances = (noise + unexplained) * (1 + len(summary.points) / local.data.count)
    return bool(np.log(variances + 1e-300).mean() < local.kriging.log_variance)


class EitherPlan(Plan):
    name, exact = "approximate", False

    def __init__(self, vecchia: Plan, budget: float) -> None:
        super().__init__(vecchia.model, vecchia.data)
        self.vecchia, self.budget, self.flops, self.memory = vecchia, budget, vecchia.flops, vecchia.memory

    def factor(self, theta: Array) -> Differentiable:
        outer, local = self.vecchia, self.vecchia.inner.factor(theta)
        summary = InducingPlan(self.model, local.data, Inducing()).factor(theta)
        assert isinstance(local, VecchiaFactorisation)
        better = summary if summary.plan.memory <= self.budget and inducing_serves_better(local, summary) else local
        return outer.around(better.plan).wrap(better)
