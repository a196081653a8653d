"""The one place that picks a method of inference, and makes its plan."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.inference.kronecker import KroneckerLaplacePlan
from fastgp.inference.laplace import LaplacePlan
from fastgp.inference.propagation import PropagationPlan
from fastgp.inference.sites import SitePlan
from fastgp.inference.softmax import SoftmaxPlan
from fastgp.inference.variational import Sparse, VariationalPlan
from fastgp.likelihoods import Bernoulli, Gaussian
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg.arrays import Array, as_points
from fastgp.linalg.memory import require_memory
from fastgp.solvers.methods import ExpectationPropagation, Inference, Laplace, Variational
from fastgp.solvers.protocol import Factorisation, Unsuitable

INDUCING_POINTS, MOST_VALUES, FEWEST_POINTS = 512, 768, 32
# In flops of one evaluation. Past them a cheaper approximation takes over.
DENSE_FLOPS, KRONECKER_FLOPS = 5e10, 2.5e11
MOST_SHORTFALL, FINER_FLOPS = 0.003, 4e11  # nats for each value; what a fit that falls shorter may spend
MOST_KRONECKER_CELLS = 20_000  # whose variances still come from one dense factor


NAMED: dict[str, Inference] = {
    "laplace": Laplace(),
    "ep": ExpectationPropagation(),
    "variational": Variational(),
    "kronecker": Laplace(kronecker=True),
    "inducing": Variational(),
}
UNSPARSE = ("exact", "dense")


def _plan(method: Inference, model: LatentModel, data: Data, budget: float) -> SitePlan:
    if isinstance(method, Variational):
        return VariationalPlan(model, data, _points(method, model, data), method.batch)
    if isinstance(method, Laplace):
        if method.kronecker:
            return KroneckerLaplacePlan(model, data, budget)
        return SoftmaxPlan(model, data) if model.is_joint else LaplacePlan(model, data)
    if model.is_joint or not model.is_log_concave:
        raise Unsuitable(
            "solver 'ep' needs log-concave likelihoods of one cell each, so not categorical, student_t or "
            "your own; use solver='laplace' or 'variational'"
        )
    return PropagationPlan(model, data)


def _points(method: Variational, model: LatentModel, data: Data) -> int | Array:
    if method.points is not None:
        return method.points if isinstance(method.points, int) else as_points("points", method.points, data.d)
    # A sweep costs m · points² a row for independent functions, and m³ · points² for correlated ones.
    affordable = INDUCING_POINTS * (2 / model.m) ** 0.5 if model.is_uncorrelated else MOST_VALUES / model.m
    return int(np.clip(affordable, FEWEST_POINTS, INDUCING_POINTS))


def is_inference(solver: Any) -> bool:
    """Whether the solver needs a likelihood object, even a Gaussian one."""
    return isinstance(solver, Inference) or isinstance(solver, str) and solver in ("laplace", "ep", "variational")


def check_inference(solver: Any, likelihood: Any) -> None:
    names = ["auto", *UNSPARSE, *NAMED]
    if not isinstance(solver, Inference) and solver not in names:
        raise ValueError(
            f"solver is {solver!r}, which cannot take the likelihood {likelihood!r}; expected one of {names}, or "
            "Laplace, ExpectationPropagation or Variational from fastgp.solvers"
        )


def method_for(model: LatentModel, data: Data, solver: str | Inference, budget: float) -> Inference:
    if model.is_joint and not model.is_uncorrelated:
        raise Unsuitable(
            "the categorical likelihood needs an input kernel, which all classes share, or Independent(...); "
            "it cannot correlate the classes' latent functions"
        )
    if solver not in ("auto", *UNSPARSE):
        return NAMED[solver] if isinstance(solver, str) else solver
    kinds = {type(part.likelihood) for part in model.likelihoods}
    dense = NAMED["ep" if Bernoulli in kinds and kinds <= {Bernoulli, Gaussian} else "laplace"]
    if solver in UNSPARSE:
        return dense
    if model.is_joint:
        return NAMED["variational"]
    if _affords(dense, model, data, budget, DENSE_FLOPS):
        return dense
    has_few_cells = data.m > 1 and data.count <= MOST_KRONECKER_CELLS
    if has_few_cells and _affords(NAMED["kronecker"], model, data, budget, KRONECKER_FLOPS):
        return NAMED["kronecker"]
    return NAMED["variational"]


def for_objective(solver: str | Inference, objective: str) -> str | Inference:
    return "variational" if objective == "loo" and solver == "auto" else solver


def _affords(method: Inference, model: LatentModel, data: Data, budget: float, most_flops: float) -> bool:
    try:
        plan = _plan(method, model, data, budget)
    except Unsuitable:
        return False
    return plan.flops <= most_flops and plan.memory <= budget


def finer_than(found: Factorisation | None, budget: float) -> Inference | None:
    """Where inducing points miss much of f, a method that misses less and is still practical."""
    if not isinstance(found, Sparse) or found.shortfall() < MOST_SHORTFALL:
        return None
    model, data = found.model, found.plan.data
    dense = [] if model.is_joint else [method_for(model, data, "dense", budget)]
    methods = [*dense, Variational(2 * found.plan.most_points)]
    return next((method for method in methods if _affords(method, model, data, budget, FINER_FLOPS)), None)


def choose_inference(model: LatentModel, data: Data, solver: str | Inference, budget: float) -> SitePlan:
    """A plan that fits in memory."""
    plan = _plan(method_for(model, data, solver, budget), model, data, budget)
    work = f"the {plan.name} solver on {data.count:,} values"
    require_memory(plan.memory, work, budget, "raise max_memory, or use solvers.Variational with fewer points")
    return plan
