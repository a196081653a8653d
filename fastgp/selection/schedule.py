"""The stages of a search: growing subsets of the rows, each with the likelihood that judges candidates on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastgp.arrays import Indices
from fastgp.data.dataset import Data
from fastgp.fitting.objective import Evaluate
from fastgp.fitting.problem import Problem, label_outputs
from fastgp.inference.choice import choose_inference, method_for
from fastgp.inference.leave_one_out import leave_one_out
from fastgp.lowering.model import Model
from fastgp.selection.policy import POLICY
from fastgp.solvers.choice import choose, for_fitting
from fastgp.solvers.leave_one_out import LeaveOneOut, loo_plan
from fastgp.solvers.methods import Variational
from fastgp.solvers.protocol import Plan

# Of the optimiser's tolerance, for the sites. The evidence is stationary in them, and the other objective is not.
SITE_SLACK = {"evidence": 0.15, "loo": 1e-4}


@dataclass(frozen=True, eq=False)
class Stage:
    data: Data
    likelihood: Callable[[Model], Evaluate]
    flops: float = 0.0  # of one evaluation
    is_frugal: bool = False
    slack: float = 0.0  # see `Plan.evaluate`
    least_tolerance: float = 0.0
    terms: int = 0  # of Vecchia's likelihood, if it is that
    is_bound: bool = False  # whether it is that of inducing points
    is_whole: bool = True  # False for a subset that only leads to a larger stage


def is_worth_sampling(size: float, whole: float) -> bool:
    """A sample of most of the data would save too little."""
    return size * math.sqrt(POLICY.growth) < whole


def sampled_rows(data: Data, most: float) -> Indices:
    """About `most` rows, among which every output has some values. A smaller sample lies within a larger one."""
    # Drawn at random, since evenly spaced rows of a grid or a periodic design lie on a few lines.
    order, least = np.random.default_rng(0).permutation(data.n), int(POLICY.values_per_column / 2)
    return np.unique(np.concatenate([order[: int(most)], *(order[seen[order]][:least] for seen in data.observed)]))


def balanced_sample(data: Data, are_labels: list[bool], most: float) -> Data:
    """About `most` rows. Rare classes and rarely observed outputs get more than their share, and a lower weight."""
    rarity = np.zeros(data.n)
    for is_label, y, seen in zip(are_labels, data.Y.T, data.observed, strict=True):
        for kind in np.unique(y[seen])[:, None] == y if is_label else (seen,):
            rarity[kind] = np.maximum(rarity[kind], np.count_nonzero(kind) ** -0.5 if kind.any() else 0)
    chances = np.minimum(most * rarity / rarity.sum(), 1)
    order = np.lexsort((np.random.default_rng(0).random(data.n), chances))
    rows = np.sort(order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0])
    rows = np.union1d(rows, data.observed[~data.observed[:, rows].any(axis=1)].argmax(axis=1))  # lose no output
    weights = chances.max() / chances[rows] * (1.0 if data.repeats is None else data.repeats[rows])
    return replace(data.rows(rows), repeats=weights)


def subset(problem: Problem[Any], rows: float) -> Data:
    if rows >= problem.data.n:
        return problem.data
    if problem.prior.is_latent:
        return balanced_sample(problem.data, label_outputs(problem.prior, problem.data.m), rows)
    return problem.data.rows(sampled_rows(problem.data, rows))


def _plan(problem: Problem[Any], data: Data, model: Any) -> Plan | None:
    prior = problem.prior
    if prior.is_latent:  # the same method on every subset, since the priors depend on it
        method = method_for(model, problem.data, prior.solver, prior.max_memory)
        plan: Any = choose_inference(model, data, method, prior.max_memory)
        points = max(POLICY.low_rank / POLICY.growth, data.n / POLICY.growth**2)
        if data is not problem.data and isinstance(method, Variational) and plan.chooses and points < plan.most_points:
            return choose_inference(model, data, method.replace(points=int(points)), prior.max_memory)
        return plan
    if problem.options.objective == "loo":
        return loo_plan(model, data, prior.max_memory)
    is_brief = data.m == 1 and not problem.options.is_default  # few parameters, and no rivals
    is_as_asked = data is problem.data or prior.solver == "exact"  # another solver may need what a subset lacks
    return for_fitting(model, data, prior.solver if is_as_asked else "auto", prior.max_memory, is_brief)


def _least_tolerance(problem: Problem[Any], data: Data) -> float:
    return POLICY.nats_per_value * data.count if problem.prior.is_latent and problem.options.priors else 0.0


def _likelihood(problem: Problem[Any], data: Data, first: Plan, model: Model) -> Evaluate:
    plan: Any = first if model is first.model else _plan(problem, data, model) or choose(model, data, "exact", math.inf)
    objective = problem.options.objective
    if problem.prior.is_latent:
        sites = partial(leave_one_out, plan) if objective == "loo" else plan.evaluate
        slack = SITE_SLACK[objective] * max(problem.tolerance, _least_tolerance(problem, data))
        return lambda theta, carried, _: sites(theta, carried, slack)
    if objective == "loo":
        return lambda theta, *_: LeaveOneOut(plan, theta)
    return plan.evaluate


def stage_on(problem: Problem[Any], data: Data) -> Stage | None:
    """None where the data is too large for anything but the approximations of large.py."""
    if (plan := _plan(problem, data, problem.model)) is None:
        return None
    likelihood, is_frugal = partial(_likelihood, problem, data, plan), 4 * plan.memory > problem.prior.max_memory
    options = problem.options
    slack = options.tolerance or (POLICY.slack if options.priors else problem.tolerance)
    slack *= plan.estimates_gradient and not problem.prior.is_latent and options.objective == "evidence"
    return Stage(data, likelihood, plan.flops, is_frugal, slack, _least_tolerance(problem, data))


def leading_to(problem: Problem[Any], last: Stage, seen: int = 0) -> list[Stage]:
    """Stages that end with `last`, each of more than `seen` rows and far cheaper than the next."""
    stages, rows, data = [last], last.data.n / POLICY.growth, problem.data
    fewest = max(POLICY.fewest_values * data.n / data.count, POLICY.values_per_column * data.d / POLICY.growth**2)
    while rows >= fewest and is_worth_sampling(seen, rows) and problem.coordinates.size:
        # Where structure makes all the rows cheap, a random subset of them may be dearer.
        if rows**3 < stages[0].flops:
            stage = stage_on(problem, subset(problem, rows))
            if stage is not None and is_worth_sampling(stage.flops, stages[0].flops):
                stages.insert(0, replace(stage, slack=stage.slack and POLICY.rough, is_whole=False))
        rows /= POLICY.growth
    return stages
