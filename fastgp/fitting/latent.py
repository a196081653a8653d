"""Fitting under a likelihood other than the Gaussian."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.binding import bind
from fastgp.data import Data
from fastgp.fitting.objective import Objective, Point
from fastgp.fitting.search import Fitted, Options, Search
from fastgp.fitting.smoothness import fit_with_smoothness
from fastgp.inference.choice import Variational, choose_inference, method_for
from fastgp.inference.latent import latent_data
from fastgp.inference.leave_one_out import LeaveOneOut
from fastgp.inference.sites import SitePlan
from fastgp.kernels import Matern52
from fastgp.likelihoods.classes import Labels
from fastgp.prior import AnyPrior, Prior
from fastgp.solvers.protocol import Factorisation


class LatentSearch(Search[AnyPrior]):
    """Each evaluation starts from the sites of the last."""

    @cached_property
    def plan(self) -> SitePlan:
        model: Any = self.model
        plan = choose_inference(model, self.data, self.prior.solver, self.prior.max_memory)
        plan.searching = True
        return plan

    def at(self, u: Array) -> Point | None:
        plan: Any = self.plan
        evaluate = partial(LeaveOneOut, plan) if self.options.objective == "loo" else plan.factor
        return Objective(self.coordinates, evaluate, self.options.progress).at(u)


def fit_latent(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """The final factorisation starts afresh, so that a loaded posterior makes the same one."""
    is_default = prior.kernel is None
    prior, data = (
        bind(prior.replace(kernel=Matern52()), data) if is_default else prior,
        latent_data(prior.likelihood, data),
    )
    search = LatentSearch(prior, data, options)
    model: Any = search.model
    solver = "variational" if options.objective == "loo" and prior.solver == "auto" else prior.solver
    method = method_for(model, data, solver, prior.max_memory)
    if options.objective == "loo" and not isinstance(method, Variational):
        raise ValueError(f"objective='loo' under the likelihood {prior.likelihood!r} needs solver='variational'")
    notes = []
    if isinstance(method, Variational):
        rows = learning_rows(prior, data, method.rows)
        notes = [f"parameters learned from {rows.n:,} of the rows"] if rows.n < data.n else []
        search = LatentSearch(prior.replace(solver=method), rows, options)
    fitted = fit_with_smoothness(search) if is_default else search.fitted(search.best(search.tolerance))
    fitted = replace(fitted, prior=fitted.prior.replace(solver=solver), factorisation=None)
    del search
    final = factorise_latent(fitted.prior, data)
    if not final.converged:
        reason = f"the {final.plan.name} iteration missed its tolerance"
        fitted = replace(fitted, report=replace(fitted.report, converged=False, reason=reason))
    return replace(fitted, factorisation=final).noting(*notes)


def factorise_latent(prior: Prior, data: Data) -> Factorisation:
    data = latent_data(prior.likelihood, data)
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
    return replace(data.rows(rows), repeats=chances.max() / chances[rows])
