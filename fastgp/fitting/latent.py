"""Fitting under a likelihood other than the Gaussian."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.binding import bind
from fastgp.data import Data
from fastgp.fitting.objective import Objective, Outcome, Point
from fastgp.fitting.optimise import descend
from fastgp.fitting.search import Fitted, Options, Search
from fastgp.fitting.smoothness import fit_with_smoothness
from fastgp.kernels import ICM, Kernel, Matern32, Matern52
from fastgp.kernels.trend import Trend
from fastgp.likelihoods.classes import Labels
from fastgp.prior import AnyPrior, Prior
from fastgp.solvers.inference.choice import Variational, choose_inference, method_for
from fastgp.solvers.inference.leave_one_out import leave_one_out
from fastgp.solvers.inference.sites import SitePlan
from fastgp.solvers.inference.variational import VariationalPlan
from fastgp.solvers.protocol import Factorisation

# A label says little, so length scales that are left free fit the training labels' accidents.
LABEL_LENGTH_CENTRE, LABEL_LENGTH_WIDTH = 0.5, 1.4
ROWS_PER_INPUT = 25  # of labels, before their evidence is trusted to choose the smoothness
MOST_FULL_RANK_OUTPUTS, RANK = 12, 4
NATS_PER_VALUE = 2e-5  # the tolerance on large data, where no prediction would show a smaller gain
FEWEST_SCOUT_POINTS, SCOUT_ROWS, SCOUT_TOLERANCE = 64, 4000, 0.3
MOST_ROUNDS, ROUND_GAIN = 4, 2e-4  # nats for each value that new inducing points must gain


def _has_labels(prior: Prior, data: Data) -> bool:
    return any(isinstance(part, Labels) for part in prior.likelihood.per_output(data.m))


class LatentSearch(Search[AnyPrior]):
    """Each evaluation starts from the sites of the last."""

    def __init__(self, prior: AnyPrior, data: Data, options: Options) -> None:
        super().__init__(prior, data, options)
        if options.tolerance is None and options.priors:
            self.tolerance = max(self.tolerance, NATS_PER_VALUE * data.count)
        if _has_labels(prior, data):
            lengths = self.coordinates.with_role("length")
            self.coordinates.centre[lengths] = LABEL_LENGTH_CENTRE
            self.coordinates.precision[lengths] = (self.coordinates.precision[lengths] > 0) / LABEL_LENGTH_WIDTH**2

    @cached_property
    def plan(self) -> SitePlan:
        model: Any = self.model
        plan = choose_inference(model, self.data, self.prior.solver, self.prior.max_memory)
        plan.searching = True
        return plan

    def at(self, u: Array) -> Point | None:
        plan: Any = self.plan
        evaluate = partial(leave_one_out, plan) if self.options.objective == "loo" else plan.factor
        return Objective(self.coordinates, evaluate, self.options.progress).at(u)

    def scout(self) -> None:
        """Move the start to where a rough fit of the evidence ends, with fewer rows and points if there are many."""
        plan: Any = self.plan
        is_large = plan.chooses and plan.most_points >= 3 * FEWEST_SCOUT_POINTS
        if self.was_started_by_user or not is_large and self.options.objective == "evidence":
            return
        scout = self.variant(self.prior.replace(solver=Variational(plan.most_points // 3)) if is_large else self.prior)
        scout.data = learning_rows(self.prior, self.data, SCOUT_ROWS)
        scout.options = replace(self.options, objective="evidence")
        if outcome := scout.descend_from(self.start, SCOUT_TOLERANCE):
            self.start_from_data, self.start = self.start, outcome.point.u

    def descend_from(self, u: Array, tolerance: float, rival: float = math.inf) -> Outcome | None:
        """Inducing points hold still during a descent, and are chosen again for where it ends."""
        outcome, plan = super().descend_from(u, tolerance, rival), self.plan
        for _ in range(MOST_ROUNDS):
            if outcome is None or not outcome.converged or not isinstance(plan, VariationalPlan) or not plan.chooses:
                break
            kept, plan.Z = plan.Z, None
            start = self.at(outcome.point.u)
            if start is None or start.value > outcome.point.value - max(1, ROUND_GAIN * self.data.count):
                plan.Z = kept
                break
            outcome = descend(start, tolerance, rival)
        return outcome


def _default_kernel(prior: Prior, data: Data) -> Kernel:
    """ARD Matérn. Labels also get a plane, which carries a boundary on beyond the data."""
    kernel: Kernel = Matern32() if _has_labels(prior, data) else Matern52()
    numeric = [column for column in range(data.d) if column not in data.categorical_columns]
    if _has_labels(prior, data) and numeric:
        kernel += Trend(columns=numeric if data.categorical_columns else None, origin=data.X.mean(axis=0)[numeric])
    is_low_rank = data.m > MOST_FULL_RANK_OUTPUTS and not prior.likelihood.is_joint
    return ICM(kernel, rank=RANK) if is_low_rank else kernel


def fit_latent(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """The final factorisation starts afresh, so that a loaded posterior makes the same one."""
    data, is_default = prior.likelihood.latent_data(data), prior.kernel is None
    if is_default:
        prior = bind(prior.replace(kernel=_default_kernel(prior, data)), data)
    is_telling = data.n >= ROWS_PER_INPUT * data.d or not _has_labels(prior, data)
    chooses_smoothness = is_default and is_telling and len(data.categorical_columns) < data.d
    search = LatentSearch(prior, data, options)
    model: Any = search.model
    solver = "variational" if options.objective == "loo" and prior.solver == "auto" else prior.solver
    method = method_for(model, data, solver, prior.max_memory)
    if options.objective == "loo" and not isinstance(method, Variational):
        raise ValueError(f"objective='loo' under the likelihood {prior.likelihood!r} needs solver='variational'")
    notes = []
    if isinstance(method, Variational):
        rows = learning_rows(prior, data, method.rows if model.is_uncorrelated else max(1, method.rows // data.m))
        notes = [f"parameters learned from {rows.n:,} of the rows"] if rows.n < data.n else []
        search = LatentSearch(prior.replace(solver=method), rows, options)
        search.scout()
    fitted = fit_with_smoothness(search) if chooses_smoothness else search.fitted(search.best(search.tolerance))
    fitted = replace(fitted, prior=fitted.prior.replace(solver=solver), factorisation=None)
    del search
    final = factorise_latent(fitted.prior, data)
    if not final.converged:
        reason = f"the {final.plan.name} iteration missed its tolerance"
        fitted = replace(fitted, report=replace(fitted.report, converged=False, reason=reason))
    return replace(fitted, factorisation=final).noting(*notes)


def factorise_latent(prior: Prior, data: Data) -> Factorisation:
    data = prior.likelihood.latent_data(data)
    model: Any
    model, theta = prior.lower(data)
    return choose_inference(model, data, prior.solver, prior.max_memory).factor(theta)


def learning_rows(prior: Any, data: Data, most: int) -> Data:
    """About `most` rows. Rare classes and rarely observed outputs get more than their share, and a lower weight."""
    if data.n <= most:
        return data
    rarity = np.zeros(data.n)
    for part, y, seen in zip(prior.likelihood.per_output(data.m), data.Y.T, data.observed, strict=True):
        for kind in (y == 0, y == 1) if isinstance(part, Labels) else (seen,):
            rarity[kind] = np.maximum(rarity[kind], np.count_nonzero(kind) ** -0.5 if kind.any() else 0)
    chances = np.minimum(most * rarity / rarity.sum(), 1)
    order = np.lexsort((np.random.default_rng(0).random(data.n), chances))
    rows = np.sort(order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0])
    return replace(
        data.rows(rows), repeats=chances.max() / chances[rows] * (1.0 if data.repeats is None else data.repeats[rows])
    )
