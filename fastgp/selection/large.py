"""The last stages, where an exact likelihood of all the rows is out of reach.

An exact fit to a sample sees the function's broad shape, but no detail between its rows. Vecchia's likelihood sees
the detail, but its few neighbours can miss a shape that only many rows show together. So the search goes on from the
sample's leader under Vecchia's, and held-out values say whether that was for the better.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting.approximate import affordable, inducing_bound, vecchia_terms
from fastgp.fitting.options import Fitted
from fastgp.fitting.problem import Problem
from fastgp.lowering.program import python_kernels
from fastgp.selection.candidate import Candidate
from fastgp.selection.columns import more_columns
from fastgp.selection.policy import POLICY
from fastgp.selection.residuals import agreement
from fastgp.selection.schedule import Stage, is_worth_sampling, leading_to, sampled_rows, stage_on, subset
from fastgp.selection.search import Search
from fastgp.solvers.approximate import approximate_plan
from fastgp.solvers.choice import resolved
from fastgp.solvers.inducing.bound import Inducers
from fastgp.solvers.inducing.solver import USUAL_POINTS, Inducing, InducingPlan
from fastgp.solvers.vecchia.solver import Vecchia


def _rows(problem: Problem[Any], values: float) -> float:
    """How many rows hold so many values."""
    return values * problem.data.n / problem.data.count


def _on_exact_sample(search: Search, values: float) -> Search:
    problem = search.problem
    values = min(values, math.sqrt(problem.prior.max_memory / 32))  # two dense matrices, in half the budget
    exact = problem.but(problem.prior.replace(solver="exact", max_memory=math.inf))
    last = stage_on(exact, subset(problem, _rows(problem, values)))
    if last is None or not is_worth_sampling(search.rows_seen, last.data.n):
        return search
    return search.run(leading_to(exact, last, search.rows_seen))


def vecchia_stage(leader: Candidate, terms: float) -> Stage:
    problem, prior = leader.problem, leader.problem.prior
    settings = prior.solver if isinstance(prior.solver, Vecchia) else Vecchia()
    plan = affordable(settings.plan(problem.model, problem.data, prior.max_memory), prior.max_memory)
    count, terms = plan.inner.data.count, max(terms, POLICY.values_per_column * problem.coordinates.size)
    size = int(terms) if is_worth_sampling(terms, count) else count
    likelihood = vecchia_terms(plan, settings, size, leader.point.theta)
    return Stage(problem.data, likelihood, least_tolerance=POLICY.nats_per_value * size, terms=size)


def on_all_terms(search: Search, rivals: Sequence[Candidate] = ()) -> Search:
    """The stages that follow a first one under Vecchia's likelihood. Only weak columns need all of it to show."""
    for terms in POLICY.terms, math.inf:
        if (stage := vecchia_stage(search.leader, terms)).terms > search.stage.terms or rivals and terms < math.inf:
            search.run([stage], None if terms < math.inf else [more_columns], rivals)
    return search


def _on_inducing_points(search: Search, settings: Inducing, usual: int, rows: float) -> Search:
    """The bound favours functions that its points can follow, so it starts from an exact fit, which does not."""
    data = subset(search.problem, rows if is_worth_sampling(rows, search.problem.data.n) else math.inf)
    if search.stage.is_bound and not is_worth_sampling(search.rows_seen, data.n):
        return search
    bound = partial(inducing_bound, settings, usual, data, search.problem.prior.max_memory)
    stage = Stage(data, bound, least_tolerance=POLICY.nats_per_value * data.count, is_bound=True)
    return search.run([stage], [more_columns])


def _summary(leader: Candidate) -> tuple[int, float]:
    """How many inducing points the function needs, up to a limit; and what they leave, as a share of the noise."""
    model, theta, data = leader.problem.model, leader.point.theta, leader.problem.data
    points = InducingPlan(model, data, Inducing(), POLICY.low_rank).select(theta)
    probes = model.all_cells(data.X[sampled_rows(data, POLICY.sample / data.m)])
    explained = np.square(Inducers(model, theta, points).features(probes)).sum(axis=0)
    left = model.program.diagonal(theta, probes) - explained
    return len(points), float(np.max(left.reshape(data.m, -1).mean(axis=1) / (theta[model.noise].diagonal() + 1e-300)))


def _held_out_gain(first: Candidate, second: Candidate) -> float:
    """By how many standard errors the first predicts better, each with the approximation that serves it."""
    problem, data = first.problem, first.problem.data
    rows = np.random.default_rng(1).permutation(sampled_rows(data, _rows(problem, 3 * POLICY.terms)))
    count = int(min(_rows(problem, POLICY.sample), len(rows) / 4)) + 1
    held, rest = (data.rows(np.sort(part)) for part in np.split(rows, [count]))

    def losses(candidate: Candidate) -> Array:
        model, theta = candidate.problem.model, candidate.point.theta
        plan = approximate_plan(model, rest, problem.prior.max_memory, Vecchia(prediction_neighbors=120))
        mean, variance = plan.factor(theta).predictor.moments_among(held.X, held.observed.T)
        variance += theta[model.noise].diagonal() + (0 if held.y_var is None else held.y_var) + 1e-200
        return (np.log(variance) + (held.Y - mean) ** 2 / variance)[held.observed.T]

    return float(agreement(losses(second) - losses(first)))


def finish_large(search: Search) -> Fitted[Any]:
    problem, solver = search.problem, resolved(search.problem.prior.solver)
    if solver != "auto":  # refused now, if at all
        affordable(solver.plan(problem.model, problem.data, problem.prior.max_memory), problem.prior.max_memory)
    broad, some_rows = _on_exact_sample(search, POLICY.sample), _rows(problem, POLICY.terms)
    has_python_kernel = solver == "auto" and any(python_kernels(term.products) for term in problem.model.terms)
    if isinstance(solver, Inducing) or has_python_kernel:  # which neighbour sets cannot run
        for rows in some_rows, math.inf:
            _on_inducing_points(broad, Inducing() if solver == "auto" else solver, USUAL_POINTS, rows)
        return broad.finished()
    local = broad.branch().run([vecchia_stage(broad.leader, POLICY.sample * POLICY.growth)])
    detail = local.leader.point.score / local.stage.terms - broad.leader.point.score / broad.stage.data.count
    # Few inducing points take the broad view to many more rows. Neighbours must then show that they see more.
    if is_low_rank := detail < POLICY.detail and _summary(broad.leader)[1] < POLICY.unexplained:
        _on_inducing_points(broad, Inducing(), POLICY.low_rank, some_rows)
    if solver == "auto" and detail < POLICY.detail:
        gain = _held_out_gain(broad.leader, local.leader)
        if is_low_rank and gain > -POLICY.significance:
            rows = _rows(problem, POLICY.low_rank_flops / (5 * _summary(broad.leader)[0] ** 2))
            return _on_sample(_on_inducing_points(broad, Inducing(), POLICY.low_rank, rows))
        if gain > POLICY.significance:
            return _on_sample(_on_exact_sample(broad, POLICY.sample * POLICY.growth))
    # Neighbours are chosen for the length scales at hand, so a descent may settle where better ones would not.
    return on_all_terms(local, [broad.leader] if detail < POLICY.detail else []).finished()


def _on_sample(search: Search) -> Fitted[Any]:
    fitted, seen, data = search.finished(), search.stage.data, search.problem.data
    if seen is data:
        return fitted
    scaled = replace(fitted, score=fitted.score * data.count / seen.count)
    return scaled.noting(f"parameters learned from {seen.n:,} of the rows")
