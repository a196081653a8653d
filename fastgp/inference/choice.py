"""The one place that picks a method of inference, and makes its plan."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastgp.arrays import Array, as_points
from fastgp.data.dataset import Data
from fastgp.inference.dense import DenseAlgebra
from fastgp.inference.kronecker import KroneckerAlgebra
from fastgp.inference.laplace import CellByCell
from fastgp.inference.propagation import Propagation
from fastgp.inference.regression import Algebra, OnDistinctInputs, OnSolver, distinct_inputs
from fastgp.inference.sites import CellPlan, SitePlan
from fastgp.inference.softmax import SoftmaxAlgebra, SoftmaxLaplace
from fastgp.inference.variational import Sparse, VariationalPlan
from fastgp.likelihoods import Bernoulli, Binomial, Gaussian, Ordinal, Tobit
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg.memory import require_memory
from fastgp.solvers import Dense, Inducing, Kronecker
from fastgp.solvers import choice as regression
from fastgp.solvers.methods import ExpectationPropagation, Inference, Laplace, Variational
from fastgp.solvers.protocol import Factorisation, Solver, Unsuitable

INDUCING_POINTS, MOST_VALUES, FEWEST_POINTS = 512, 768, 32
# In flops of one evaluation. Past them a cheaper approximation takes over.
DENSE_FLOPS, KRONECKER_FLOPS = 5e10, 2.5e11
MOST_SHORTFALL, FINER_FLOPS = 0.003, 4e11  # nats for each value; what a fit that falls shorter may spend
MOST_KRONECKER_CELLS = 20_000  # whose variances still come from one dense factor

MOST_DISTINCT = 0.9  # of the values, for merging replicates to pay
REPLANNING = 2.0  # what it costs to go through a solver's plans, beside keeping K

NAMED: dict[str, Inference] = {
    "laplace": Laplace(),
    "ep": ExpectationPropagation(),
    "variational": Variational(),
}


def _algebra(solver: str | Solver, model: LatentModel, data: Data, budget: float) -> Algebra:
    dense, solver = DenseAlgebra(model, data), regression.resolved(solver)
    if isinstance(solver, Dense) or isinstance(solver, str) and dense.flops <= regression.TRIVIAL:
        return dense
    distinct, position = distinct_inputs(data)
    # An approximate solver would spend its neighbours on the replicates.
    if distinct.count < data.count * (MOST_DISTINCT if isinstance(solver, str) else 1):
        return OnDistinctInputs(_algebra(solver, model, distinct, budget), data, position)
    if isinstance(solver, str):
        exact = OnSolver(regression.cheapest_exact, model, data, budget)
        is_better = REPLANNING * exact.flops < dense.flops or exact.flops < dense.flops and dense.memory > budget
        return exact if is_better else dense
    try:
        return OnSolver(solver.plan, model, data, budget)
    except Unsuitable as error:
        raise Unsuitable(
            f"{solver!r} cannot take this likelihood, which acts as a y_var for each value: {error}"
        ) from None


def _plan(method: Inference, model: LatentModel, data: Data, budget: float) -> SitePlan:
    if isinstance(method, Variational):
        return VariationalPlan(model, data, _points(method, model, data), method.batch)
    if isinstance(method, ExpectationPropagation):
        if model.is_joint or not model.is_log_concave:
            raise Unsuitable(
                "solver 'ep' needs log-concave likelihoods of one cell each, so not categorical, student_t or "
                "your own; use solver='laplace' or 'variational'"
            )
        return CellPlan(Propagation, 8, _algebra(method.solver, model, data, budget), model, data)
    assert isinstance(method, Laplace)
    if method.kronecker:
        return CellPlan(CellByCell, 1, KroneckerAlgebra(model, data, budget), model, data)
    if not model.is_joint:
        algebra = _algebra(method.solver, model, data, budget)
        if algebra.is_approximate and not model.is_log_concave:
            raise Unsuitable(
                f"solver {method.solver!r} needs log-concave likelihoods, so not student_t or your own; "
                "use solver='laplace' or 'variational'"
            )
        return CellPlan(CellByCell, 3 if model.is_log_concave else 8, algebra, model, data)
    if method.solver not in ("auto", "exact") and not isinstance(regression.resolved(method.solver), Dense):
        raise Unsuitable(
            f"solver {method.solver!r} cannot take the categorical likelihood; use solver='laplace' or 'variational'"
        )
    return CellPlan(SoftmaxLaplace, 1, SoftmaxAlgebra(model, data), model, data)


def _points(method: Variational, model: LatentModel, data: Data) -> int | Array:
    if method.points is not None:
        return method.points if isinstance(method.points, int) else as_points("points", method.points, data.d)
    # A sweep costs m · points² a row for independent functions, and m³ · points² for correlated ones.
    affordable = INDUCING_POINTS * (2 / model.m) ** 0.5 if model.is_uncorrelated else MOST_VALUES / model.m
    return int(np.clip(affordable, FEWEST_POINTS, INDUCING_POINTS))


def is_inference(solver: Any) -> bool:
    """Whether the solver needs a likelihood object, even a Gaussian one."""
    return isinstance(solver, Inference) or isinstance(solver, str) and solver in NAMED


def check_inference(solver: Any, likelihood: Any) -> None:
    names = ["auto", "exact", *NAMED, *regression.NAMED]
    if not isinstance(solver, Solver) and solver not in names:
        raise ValueError(
            f"solver is {solver!r}, which cannot take the likelihood {likelihood!r}; expected one of {names}, or "
            "an object from fastgp.solvers"
        )


def method_for(model: LatentModel, data: Data, solver: str | Solver, budget: float) -> Inference:
    """A regression solver stands for the likelihood's usual method on it."""
    if model.is_joint and not model.is_uncorrelated:
        raise Unsuitable(
            "the categorical likelihood needs an input kernel, which all classes share, or Independent(...); "
            "it cannot correlate the classes' latent functions"
        )
    solver = NAMED.get(solver, regression.resolved(solver)) if isinstance(solver, str) else solver
    if isinstance(solver, Inference):
        return solver
    if isinstance(solver, Inducing):
        return Variational(solver.points)
    if isinstance(solver, Kronecker):
        return Laplace(kronecker=True)
    # Where a value only bounds the function, the posterior is skewed and its mode is far from its mean.
    skewed, parts = Bernoulli | Binomial | Ordinal | Tobit, [part.likelihood for part in model.likelihoods]
    is_skewed = "censored" in data.per_value or any(isinstance(part, skewed) for part in parts)
    usual = NAMED["ep" if is_skewed and all(isinstance(part, skewed | Gaussian) for part in parts) else "laplace"]
    if solver != "auto":
        return usual.replace(solver=solver)
    if model.is_joint:
        return NAMED["variational"]
    if _affords(usual, model, data, budget, DENSE_FLOPS):
        return usual
    has_few_cells = data.m > 1 and data.count <= MOST_KRONECKER_CELLS
    if has_few_cells and _affords(Laplace(kronecker=True), model, data, budget, KRONECKER_FLOPS):
        return Laplace(kronecker=True)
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
    if not model.is_joint:
        if _affords(exact := method_for(model, data, "exact", budget), model, data, budget, FINER_FLOPS):
            return exact
        # Neighbours follow fine detail but average little noise away, so they have to show that they do better.
        if _affords(local := method_for(model, data, "vecchia", budget), model, data, budget, DENSE_FLOPS):
            rival = _plan(local, model, data, budget).evaluate(found.theta, found.carried)
            if rival.converged and rival.left_out_log_density() > found.left_out_log_density():
                return local
    more = Variational(2 * found.plan.most_points)
    return more if _affords(more, model, data, budget, FINER_FLOPS) else None


def choose_inference(model: LatentModel, data: Data, solver: str | Solver, budget: float) -> SitePlan:
    """A plan that fits in memory."""
    plan = _plan(method_for(model, data, solver, budget), model, data, budget)
    work = f"the {plan.name} solver on {data.count:,} values"
    require_memory(plan.memory, work, budget, "raise max_memory, or use solvers.Variational with fewer points")
    return plan
