"""Fitting under a likelihood other than the Gaussian."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.binding import bind
from fastgp.fitting.objective import Objective, Outcome, Point
from fastgp.fitting.optimise import descend
from fastgp.fitting.prior import AnyPrior, Prior
from fastgp.fitting.search import Fitted, Options, Search
from fastgp.fitting.smoothness import fit_search
from fastgp.inference.choice import choose_inference, finer_than, for_objective, method_for
from fastgp.inference.leave_one_out import leave_one_out
from fastgp.inference.sites import SitePlan
from fastgp.kernels import ICM, Kernel, Matern32, Matern52
from fastgp.kernels.trend import Trend
from fastgp.likelihoods.classes import Labels
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg.arrays import Array, Indices
from fastgp.solvers.methods import Inference
from fastgp.solvers.protocol import Differentiable, Evaluation

# A label says little, so length scales that are left free fit the training labels' accidents.
LABEL_LENGTH_CENTRE, LABEL_LENGTH_WIDTH = 0.5, 1.4
# Under a wide prior the mode is far nearer to the boundary than the mean is, and every probability tends to a half.
LAPLACE_SIGNAL_WIDTH = 0.6
LOO_SIGNAL_WIDTH = 1.5  # left-out labels that are all on the right side would reward a signal without end
ROWS_PER_INPUT = 25  # of labels, before their evidence is trusted to choose the smoothness
MOST_FULL_RANK_OUTPUTS, RANK = 12, 4
NATS_PER_VALUE = 4e-5  # the least tolerance: no prediction would show a smaller gain
# Of the tolerance, for the sites. The evidence is stationary in them, and the other objective is not.
SLACK = {"evidence": 0.15, "loo": 1e-4}
SCOUT_FLOPS, SCOUT_SHARE, SCOUT_TOLERANCE = 6e8, 0.35, 0.3
SCOUTED_VALUES, SCOUTED_ROWS_PER_INPUT = 850, 30  # with less, a part of the data may hide what the whole shows
SCOUT_EVIDENCE = 30.0  # nats over a model with no signal; a scout that finds fewer may have fitted accidents
LEAST_SIGNAL = -1.0  # as a coordinate, after a scout: a term that few rows switch off would never come back
MOST_ROUNDS, ROUND_GAIN = 4, 2e-4  # nats for each value that new inducing points must gain


def _are_labels(prior: Prior, data: Data) -> list[bool]:
    return [isinstance(part, Labels) for part in prior.likelihood.per_output(data.m)]


class LatentSearch(Search[AnyPrior]):
    """Each evaluation starts from the sites of the last."""

    model: LatentModel
    carried: Any = None

    def __init__(self, prior: AnyPrior, data: Data, options: Options) -> None:
        super().__init__(prior, data, options)
        if options.tolerance is None and options.priors:
            self.tolerance = max(self.tolerance, NATS_PER_VALUE * data.count)
        if any(_are_labels(prior, data)):
            lengths = self.coordinates.with_role("length")
            self.coordinates.centre[lengths] = LABEL_LENGTH_CENTRE
            self._set_width(lengths, LABEL_LENGTH_WIDTH)
        if all(_are_labels(prior, data)) and (self.method.centres_on_mode or options.objective == "loo"):
            width = LAPLACE_SIGNAL_WIDTH if self.method.centres_on_mode else LOO_SIGNAL_WIDTH
            self._set_width(self.coordinates.with_role("signal"), width)
            for _, loadings, _ in self.coordinates.loadings:
                self._set_width(loadings, width)

    def _set_width(self, chosen: Indices | slice, width: float) -> None:
        """Of the default prior, where that applies."""
        self.coordinates.precision[chosen] = (self.coordinates.precision[chosen] > 0) / width**2

    @cached_property
    def method(self) -> Inference:
        return method_for(self.model, self.data, self.prior.solver, self.prior.max_memory)

    @cached_property
    def plan(self) -> SitePlan:
        return choose_inference(self.model, self.data, self.prior.solver, self.prior.max_memory)

    def variant(self, prior: AnyPrior) -> LatentSearch[AnyPrior]:
        other: Any = super().variant(prior)
        other.carried = self.carried
        return other

    def starting_at(self, theta: Array) -> LatentSearch[AnyPrior]:
        other, signals = copy.copy(self), self.coordinates.with_role("signal")
        other.start_from_data, other.start = self.start, self.coordinates.locate(theta)
        other.start[signals] = np.maximum(other.start[signals], np.minimum(self.start[signals], LEAST_SIGNAL))
        return other

    def _evaluate(self, theta: Array) -> Evaluation:
        evaluate = partial(leave_one_out, self.plan) if self.options.objective == "loo" else self.plan.evaluate
        found = evaluate(theta, self.carried, SLACK[self.options.objective] * self.tolerance)
        self.carried = found.carried
        return found

    def at(self, u: Array) -> Point | None:
        return Objective(self.coordinates, self._evaluate, self.options.progress).at(u)

    def descend_from(self, u: Array, tolerance: float, rival: float = math.inf) -> Outcome | None:
        """Inducing points hold still during a descent, and are chosen again for where it ends."""
        outcome, enough = super().descend_from(u, tolerance, rival), max(1, ROUND_GAIN * self.data.count)
        for _ in range(MOST_ROUNDS):
            if outcome is None or not outcome.converged or not (again := outcome.point.evaluation.chosen_again(enough)):
                break
            before, self.carried = self.carried, again
            start = self.at(outcome.point.u)
            if start is None or start.value > outcome.point.value - enough:
                self.carried = before
                break
            outcome = descend(start, tolerance, rival)
        return outcome


def _default_kernel(prior: Prior, data: Data) -> Kernel:
    """ARD Matérn. Labels also get a plane, which carries a boundary on beyond the data."""
    kernel: Kernel = Matern32() if any(_are_labels(prior, data)) else Matern52()
    numeric = [column for column in range(data.d) if column not in data.categorical_columns]
    if any(_are_labels(prior, data)) and numeric:
        kernel += Trend(columns=numeric if data.categorical_columns else None, origin=data.X.mean(axis=0)[numeric])
    is_low_rank = data.m > MOST_FULL_RANK_OUTPUTS and not prior.likelihood.is_joint
    return ICM(kernel, rank=RANK) if is_low_rank else kernel


def _fit(search: LatentSearch[AnyPrior], prior: AnyPrior, smoothness: bool) -> Fitted[AnyPrior]:
    """`prior` is the search's as the user gave it, but with its method settled."""
    return fit_search(search, smoothness, None if search.was_started_by_user else _scout(search, prior, smoothness))


def _scout(search: LatentSearch[AnyPrior], prior: AnyPrior, smoothness: bool) -> Fitted[AnyPrior] | None:
    """A rough fit of the evidence to start from: on fewer rows for a costly search, or for another objective."""
    plan, data = search.plan, search.data
    roughly = replace(search.options, objective="evidence", restarts=0, tolerance=SCOUT_TOLERANCE)
    if search.options.objective != "evidence":
        return _fit(LatentSearch(prior, data, roughly), prior, smoothness)
    if plan.flops < SCOUT_FLOPS or data.count < SCOUTED_VALUES or data.n < SCOUTED_ROWS_PER_INPUT * max(data.d, 6):
        return None
    scout = LatentSearch(prior, learning_rows(prior, data, int(SCOUT_SHARE * data.n)), roughly)
    silent, signals = scout.start.copy(), scout.coordinates.with_role("signal")
    silent[signals] = scout.coordinates.lower[signals]
    rough, nothing = _fit(scout, prior, smoothness), scout.at(silent)
    return rough if nothing is None or rough.score > nothing.log_likelihood + SCOUT_EVIDENCE else None


def fit_latent(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """Fit the prior, choosing its kernel if it has none."""
    data, is_default = prior.likelihood.latent_data(data), prior.kernel is None
    if is_default:
        prior = bind(prior.replace(kernel=_default_kernel(prior, data)), data)
    is_telling = data.n >= ROWS_PER_INPUT * data.d or not any(_are_labels(prior, data))
    chooses_smoothness = is_default and is_telling and len(data.categorical_columns) < data.d
    prior = prior.replace(solver=for_objective(prior.solver, options.objective))
    fitted = _fit_in_full(prior, data, options, chooses_smoothness)
    if prior.solver == "auto" and (finer := finer_than(fitted.factorisation, prior.max_memory)):
        del fitted
        fitted = _fit_in_full(prior.replace(solver=finer), data, options, chooses_smoothness)
        return fitted.noting(f"{finer!r}, since the default inducing points missed too much")
    return fitted


def _fit_in_full(prior: AnyPrior, data: Data, options: Options, smoothness: bool) -> Fitted[AnyPrior]:
    """The final factorisation starts afresh, so that a loaded posterior makes the same one."""
    search = LatentSearch(prior, data, options)
    method, rows = search.method, learning_rows(prior, data, search.method.learning_rows(search.model, data))
    if options.objective == "loo" and not method.leaves_out:
        raise ValueError(f"objective='loo' under the likelihood {prior.likelihood!r} needs solver='variational'")
    settled = prior.replace(solver=method)
    fitted = _fit(search if rows is data else LatentSearch(settled, rows, options), settled, smoothness)
    fitted = replace(fitted, prior=fitted.prior.replace(solver=prior.solver), factorisation=None)
    del search
    final = factorise_latent(fitted.prior, data)
    if not final.converged:
        reason = f"the {final.plan.name} iteration missed its tolerance"
        fitted = replace(fitted, report=replace(fitted.report, converged=False, reason=reason))
    notes = [f"parameters learned from {rows.n:,} of the rows"] if rows.n < data.n else []
    return replace(fitted, factorisation=final).noting(*notes)


def factorise_latent(prior: Prior, data: Data) -> Differentiable:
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
        for kind in np.unique(y[seen])[:, None] == y if isinstance(part, Labels) else (seen,):
            rarity[kind] = np.maximum(rarity[kind], np.count_nonzero(kind) ** -0.5 if kind.any() else 0)
    chances = np.minimum(most * rarity / rarity.sum(), 1)
    order = np.lexsort((np.random.default_rng(0).random(data.n), chances))
    rows = np.sort(order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0])
    rows = np.union1d(rows, data.observed[~data.observed[:, rows].any(axis=1)].argmax(axis=1))  # lose no output
    return replace(
        data.rows(rows), repeats=chances.max() / chances[rows] * (1.0 if data.repeats is None else data.repeats[rows])
    )
