"""The approximate likelihoods as an optimiser needs them: smooth in θ, since their choices are carried along."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data
from fastgp.fitting.objective import Evaluate
from fastgp.linalg.memory import require_memory
from fastgp.lowering.model import Model
from fastgp.solvers.inducing.bound import Bound
from fastgp.solvers.inducing.solver import Inducing, InducingPlan
from fastgp.solvers.protocol import Evaluation, Plan
from fastgp.solvers.replicates import merged_if_possible
from fastgp.solvers.vecchia.cells import CellTable
from fastgp.solvers.vecchia.likelihood import Terms, VecchiaLikelihood
from fastgp.solvers.vecchia.metric import Metric
from fastgp.solvers.vecchia.neighbors import Finder
from fastgp.solvers.vecchia.solver import Vecchia

STALE = 1.5  # the stretch of the metric at which neighbours are found again


class Held(Evaluation):
    """An evaluation under choices that may have been made for another θ."""

    def __init__(self, inner: Evaluation, carried: Any, choose_again: Callable[[], Any]) -> None:
        self.inner, self.carried, self.choose_again = inner, carried, choose_again
        self.theta, self.log_likelihood = inner.theta, inner.log_likelihood

    def gradient(self) -> Array:
        return self.inner.gradient()

    def curvature(self, directions: Array) -> Array:
        return self.inner.curvature(directions)

    def chosen_again(self, least_gain: float) -> Any:
        return self.choose_again()


def affordable(plan: Plan, budget: float) -> Plan:
    work = f"the {plan.name} solver on {plan.data.count:,} values"
    require_memory(plan.memory, work, budget, "raise max_memory, or use fewer neighbors or points")
    return plan


class Neighbours(NamedTuple):
    metric: Metric
    terms: Terms
    likelihood: VecchiaLikelihood


def _sample(count: int, size: int) -> Indices:
    """An eighth of it is the first terms, which alone see long scales in noisy data."""
    coarse = count if size >= count else size // 8
    drawn = np.random.default_rng(0).choice(count - coarse, min(size, count) - coarse, replace=False)
    return np.concatenate([np.arange(coarse), coarse + np.sort(drawn)])


def vecchia_terms(plan: Plan, settings: Vecchia, size: int, theta: Array) -> Callable[[Model], Evaluate]:
    """For any model, `size` of the likelihood's terms: the same ones, in an order that suits the plan's model at θ.

    Each keeps its neighbours from all the rows, so a sample of the terms sees the finest scales too.
    """
    data = plan.inner.data
    cells, targets = CellTable(plan.model, data, Metric(plan.model, theta, data.X)), _sample(data.count, size)

    def found(model: Model, theta: Array, before: Neighbours | None = None) -> Neighbours | None:
        metric = Metric(model, theta, data.X)
        if before is not None and metric.stretch_from(before.metric) < STALE:
            return None
        terms = Terms.of(Finder(cells.under(model), theta, metric), settings.neighbors, targets)
        return Neighbours(metric, terms, VecchiaLikelihood(terms))

    def evaluate(model: Model, theta: Array, held: Any, slack: float) -> Evaluation:
        held = held or found(model, theta)
        if held.terms.program is not model.program:
            terms = replace(held.terms, program=model.program)
            held = Neighbours(held.metric, terms, VecchiaLikelihood(terms))
        return Held(plan.wrap(held.likelihood(theta)), held, partial(found, model, theta, held))

    return lambda model: partial(evaluate, model)


def inducing_bound(settings: Inducing, usual: int, data: Data, budget: float, model: Model) -> Evaluate:
    """Unless the settings say how many, the points are as many as are needed, up to `usual`."""
    plan = merged_if_possible(lambda model, data, _: InducingPlan(model, data, settings, usual), model, data, budget)
    inner: Any = affordable(plan, budget).inner

    def chosen(theta: Array) -> Bound:
        return Bound(model, plan.inner.data, inner.select(theta))

    def evaluate(theta: Array, held: Any, slack: float) -> Evaluation:
        held = held if held is not None and held.model is model else chosen(theta)
        return Held(plan.wrap(held(theta)), held, partial(chosen, theta))

    return evaluate
