"""The one place that picks a solver, from structure and cost."""

from __future__ import annotations

import contextlib
from typing import Any

from fastgp.data import Data
from fastgp.linalg.memory import require_memory
from fastgp.model import Model
from fastgp.solvers.dense import Dense, DensePlan
from fastgp.solvers.kronecker import Kronecker
from fastgp.solvers.protocol import Plan, Solver, Unsuitable

NAMED: dict[str, Solver] = {"dense": Dense(), "kronecker": Kronecker()}
STRUCTURED: list[Solver] = [Kronecker()]
# Below this a dense solve is over before a search for structure would be.
TRIVIAL_FLOPS = 3e7


def check_solver(solver: Any) -> None:
    names = ["auto", "exact", *NAMED]
    if not isinstance(solver, Solver) and solver not in names:
        raise ValueError(f"solver is {solver!r}; expected one of {names}, or an object from fastgp.solvers")


def cheapest_exact(model: Model, data: Data, budget: float) -> Plan:
    """The exact plan of fewest flops within the budget or, if there is none, the one of least memory."""
    plans: list[Plan] = [DensePlan(model, data)]
    if plans[0].flops > TRIVIAL_FLOPS:
        for solver in STRUCTURED:
            with contextlib.suppress(Unsuitable):
                plans.append(solver.plan(model, data, budget))
    affordable = [plan for plan in plans if plan.memory <= budget]
    return min(affordable, key=lambda plan: plan.flops) if affordable else min(plans, key=lambda plan: plan.memory)


def choose(model: Model, data: Data, solver: str | Solver, budget: float) -> Plan:
    """A plan that fits in memory."""
    if solver in ("auto", "exact"):
        plan = cheapest_exact(model, data, budget)
    else:
        plan = (NAMED[solver] if isinstance(solver, str) else solver).plan(model, data, budget)
    work = f"the {plan.name} solver on {data.count:,} values"
    require_memory(plan.memory, work, budget, "raise max_memory, or use an approximate solver such as 'vecchia'")
    return plan
