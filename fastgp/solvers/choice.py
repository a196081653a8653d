"""The one place that picks a solver, from structure and cost."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from functools import partial
from typing import Any

from fastgp.data.dataset import Data
from fastgp.linalg.memory import require_memory
from fastgp.lowering.model import Model
from fastgp.solvers.approximate import approximate_plan
from fastgp.solvers.dense import Dense, DensePlan
from fastgp.solvers.groups import GroupsPlan
from fastgp.solvers.inducing import Inducing
from fastgp.solvers.kronecker import KroneckerPlan
from fastgp.solvers.protocol import Plan, Planner, Solver, Unsuitable
from fastgp.solvers.replicates import plan_replicates
from fastgp.solvers.structured import ConjugateGradients, Grid, Kronecker
from fastgp.solvers.vecchia import Vecchia
from fastgp.solvers.weighted import WeightedPlan, as_copies

NAMED: dict[str, Solver] = {
    "dense": Dense(),
    "kronecker": Kronecker(),
    "grid": Grid(),
    "conjugate_gradients": ConjugateGradients(),
    "vecchia": Vecchia(),
    "inducing": Inducing(),
}

# In flops of one likelihood and gradient. A dense solver spends n³ on n values.
TRIVIAL = 3e7  # a dense solve is over before a search for structure would be
EXACT_FIT = 1.3e11
EXACT_POSTERIOR = 1.1e12
# Conjugate gradients slow down as the gaps widen, while the neighbours' methods only gain.
MOST_MISSING = 0.6
MANY_OUTPUTS = 10
SLOW_GAPS = 6e9


def check_solver(solver: Any) -> None:
    names = ["auto", "exact", *NAMED]
    if not isinstance(solver, Solver) and solver not in names:
        raise ValueError(f"solver is {solver!r}; expected one of {names}, or an object from fastgp.solvers")


def resolved(solver: str | Solver) -> Any:
    """The object that a name stands for. "auto" and "exact" stay as they are."""
    return NAMED.get(solver, solver) if isinstance(solver, str) else solver


def for_evidence(solver: str | Solver) -> str | Solver:
    """A likelihood that is asked for by itself is exact, unless an approximation was named."""
    return "exact" if solver == "auto" else solver


def allows_any_kernel(solver: str | Solver) -> bool:
    return not isinstance(resolved(solver), Kronecker | Grid | ConjugateGradients)


def _suitable(planners: Iterable[Planner], model: Model, data: Data, budget: float) -> list[Plan]:
    plans = []
    for planner in planners:
        with contextlib.suppress(Unsuitable):
            plans.append(planner(model, data, budget))
    return plans


def cheapest_exact(model: Model, data: Data, budget: float) -> Plan:
    """The exact plan of fewest flops within the budget or, if there is none, the one of least memory."""
    dense = DensePlan(model, data)
    if dense.flops <= TRIVIAL:
        return dense
    if model.m > 1 and (groups := _suitable([partial(GroupsPlan, cheapest_exact)], model, data, budget)):
        return groups[0]
    planners: list[Planner] = [NAMED["grid"].plan, partial(plan_replicates, cheapest_exact)]
    plans = [dense, *_suitable([*planners, NAMED["kronecker"].plan] if model.m > 1 else planners, model, data, budget)]
    affordable = [plan for plan in plans if plan.memory <= budget]
    return min(affordable, key=lambda plan: plan.flops) if affordable else min(plans, key=lambda plan: plan.memory)


def _iterative(model: Model, data: Data, budget: float) -> Plan | None:
    if data.count < (1 - MOST_MISSING) * data.Y.size:
        return None
    return next(iter(_suitable([NAMED["conjugate_gradients"].plan], model, data, budget)), None)


def structured(model: Model, data: Data, budget: float, most_flops: float) -> Plan | None:
    """An exact plan within the limits or else, for many gaps in a Kronecker structure, an iterative one."""
    plan = cheapest_exact(model, data, budget)
    if plan.flops <= most_flops and plan.memory <= budget:
        return plan
    iterative = _iterative(model, data, budget)
    return iterative if iterative and iterative.flops <= EXACT_POSTERIOR and iterative.memory <= budget else None


def for_fitting(model: Model, data: Data, solver: str | Solver, budget: float, is_brief: bool = False) -> Plan | None:
    """The plan for the optimiser to evaluate again and again, or None if only an approximation is practical.

    A fit that `is_brief` takes only a few steps on it, and so can afford whatever a posterior can.
    """
    if isinstance(resolved(solver), Vecchia | Inducing):
        return None
    if "weights" in data.per_value:
        inner = for_fitting(model, as_copies(data), solver, budget, is_brief)
        return inner and WeightedPlan(inner, data)
    most = EXACT_POSTERIOR if is_brief else EXACT_FIT
    plan = structured(model, data, budget, most) if solver == "auto" else choose(model, data, solver, budget)
    if solver in ("auto", "exact") and type(plan) is KroneckerPlan and data.m >= MANY_OUTPUTS:
        # Eigenvectors cost more, but B and the noise are then optimised without factorising again.
        for eigen in _suitable([Kronecker("eigen").plan], model, data, budget):
            if eigen.flops < 3 * plan.flops and eigen.memory <= budget:
                return eigen
    if solver == "auto" and plan and plan.exact and plan.flops > SLOW_GAPS and data.m > 1 and not data.is_complete:
        # Hundreds of gaps make each exact step dear. The posterior at the end is exact all the same.
        iterative = _iterative(model, data, budget)
        if iterative and iterative.flops < plan.flops / 3:
            return iterative
    return plan


def automatic(model: Model, data: Data, budget: float) -> Plan:
    """Exact where that is practical. Unlinked groups of outputs each get the plan that suits them."""
    # A check of an approximate posterior approximates too, though hiding values may bring an exact one in reach.
    if plan := structured(model, data, budget, EXACT_POSTERIOR * data.share**3):
        return plan
    groups = _suitable([partial(GroupsPlan, automatic)], model, data, budget)
    return groups[0] if groups else approximate_plan(model, data, budget)


def choose(model: Model, data: Data, solver: str | Solver, budget: float) -> Plan:
    """The plan that a posterior rests on. It fits in memory."""
    if "weights" in data.per_value:
        return WeightedPlan(choose(model, as_copies(data), solver, budget), data)
    if solver == "auto":
        plan = automatic(model, data, budget)
    elif solver == "exact":
        plan = cheapest_exact(model, data, budget)
    else:
        plan = resolved(solver).plan(model, data, budget)
    work = f"the {plan.name} solver on {data.count:,} values"
    require_memory(plan.memory, work, budget, "raise max_memory, or use an approximate solver such as 'vecchia'")
    return plan
