"""Fitting where an exact likelihood is out of reach.

The search runs on a sample of the Vecchia likelihood's terms. Each keeps its neighbours from the whole data, so a
sample sees the finest scales too. Only the last few steps pay for every value.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.binding import bind
from fastgp.data import Data
from fastgp.fitting.objective import Objective, Outcome, Point
from fastgp.fitting.optimise import descend
from fastgp.fitting.search import Fitted, Options, Search, better, fit_model
from fastgp.fitting.smoothness import fit_with_smoothness
from fastgp.kernels import Matern52
from fastgp.linalg.memory import require_memory
from fastgp.model import Model
from fastgp.prior import AnyPrior
from fastgp.program import python_kernels
from fastgp.solvers.inducing.bound import Bound
from fastgp.solvers.inducing.solver import Inducing, InducingPlan
from fastgp.solvers.protocol import Evaluation, Evaluator
from fastgp.solvers.regrouped import RegroupedPlan
from fastgp.solvers.vecchia.cells import Cells
from fastgp.solvers.vecchia.likelihood import Likelihood, Terms
from fastgp.solvers.vecchia.metric import Metric
from fastgp.solvers.vecchia.solver import Vecchia, VecchiaPlan

SAMPLES = (2_000, 16_000)  # terms, for finding the optimum and then for choosing the smoothness
EXACT_SAMPLE = 1000  # values
TERMS_PER_PARAMETER = 40
COARSE_SHARE = 1 / 8  # of a sample: the first terms, which alone see long scales in noisy data
STALE = 1.5  # the stretch of the metric at which neighbours are found again
MOST_REFRESHES = 6
SHORTER = 2.5  # a second start has length scales this many e-folds shorter
ROUGH = 0.5  # nats
NATS_PER_TERM = 1e-5  # a tolerance far below anything that shows in predictions


class Likelihoods:
    """Smooth stand-ins for the likelihood of one data set, each made near some θ."""

    def __init__(self, model: Model, data: Data, solver: Vecchia | Inducing, budget: float) -> None:
        self.outer = solver.plan(model, data, budget)
        self.settings = solver if isinstance(solver, Vecchia) else Vecchia()
        work = f"the {self.outer.name} solver on {data.count:,} values"
        require_memory(self.outer.memory, work, budget, "raise max_memory, or use fewer neighbors or points")
        self.data = self.outer.inner.data if isinstance(self.outer, RegroupedPlan) else data
        self.cells: Cells | None = None
        self.last: tuple[Metric, Terms] | None = None

    def with_repeats(self, evaluate: Evaluator) -> Evaluator:
        outer = self.outer
        return (lambda theta: Bare(outer.wrap(evaluate(theta)))) if isinstance(outer, RegroupedPlan) else evaluate

    def is_fresh(self, model: Model, theta: Array, size: int) -> bool:
        if self.last is None or len(self.last[1].targets) != size:
            return False
        return Metric(model, theta, self.data.X).stretch_from(self.last[0]) < STALE

    def vecchia(self, model: Model, theta: Array, size: int) -> Evaluator:
        """Of `size` terms. The cells keep their order while sampled, so that likelihoods can be compared."""
        if self.last is None or not self.is_fresh(model, theta, size):
            self.last = None
            finder = VecchiaPlan(model, self.data, self.settings).finder(theta, self.cells)
            self.cells = finder.cells
            self.last = finder.metric, Terms.of(finder, self.settings.neighbors, _sample(self.data.count, size))
        return self.with_repeats(Likelihood(replace(self.last[1], program=model.program)))

    def inducing(self, model: Model, theta: Array, size: int, settings: Inducing) -> Evaluator:
        """Of rows that hold about `size` values."""
        data, points = self.data, InducingPlan(model, self.data, settings).select(theta)
        if size == data.count:
            return self.with_repeats(Bound(model, data, points))
        rows = np.random.default_rng(0).choice(data.n, max(1, data.n * size // data.count), replace=False)
        return Bound(model, data.rows(np.sort(rows)), points)


def _sample(count: int, size: int) -> Indices:
    coarse = count if size == count else int(COARSE_SHARE * size)
    drawn = np.random.default_rng(0).choice(count - coarse, size - coarse, replace=False)
    return np.concatenate([np.arange(coarse), coarse + np.sort(drawn)])


@dataclass
class Bare(Evaluation):
    """An evaluation that does not pass for a factorisation."""

    inner: Evaluation

    def __post_init__(self) -> None:
        self.theta, self.log_likelihood = self.inner.theta, self.inner.log_likelihood

    def gradient(self) -> Array:
        return self.inner.gradient()

    def curvature(self, directions: Array) -> Array:
        return self.inner.curvature(directions)


class LargeSearch(Search[AnyPrior]):
    """A search on `size` terms of the Vecchia likelihood."""

    def __init__(self, prior: AnyPrior, data: Data, options: Options) -> None:
        super().__init__(prior, data, options)
        self.is_native = not any(python_kernels(term.products) for term in self.model.terms)
        named = {"vecchia": Vecchia(), "inducing": Inducing(), "auto": Vecchia() if self.is_native else Inducing()}
        self.solver = named[prior.solver] if isinstance(prior.solver, str) else prior.solver
        self.likelihoods = Likelihoods(self.model, data, self.solver, prior.max_memory)
        self.size = self.count = self.likelihoods.data.count

    def resize(self, size: float) -> None:
        """A sample of most of the terms would save too little to be worth a stage."""
        size = max(size, TERMS_PER_PARAMETER * self.coordinates.size)
        self.size = self.count if self.count < 1.5 * size else int(size)
        self.tolerance = self.options.tolerance or max(0.01, NATS_PER_TERM * self.size)

    def _point(self, evaluate: Evaluator, u: Array) -> Point | None:
        return Objective(self.coordinates, evaluate, self.options.progress).at(u)

    def at(self, u: Array) -> Point | None:
        return self._point(self.likelihoods.vecchia(self.model, self.coordinates.theta(u), self.size), u)

    def descend_from(self, u: Array, tolerance: float, rival: float = math.inf) -> Outcome | None:
        """Descend again with new neighbours for as long as the length scales keep moving."""
        outcome = None
        for _ in range(MOST_REFRESHES):
            if (refreshed := super().descend_from(u, tolerance, rival)) is None:
                break
            outcome, u = refreshed, refreshed.point.u
            if not outcome.converged or self.likelihoods.is_fresh(self.model, outcome.point.theta, self.size):
                break
        return outcome

    def locate(self, prior: AnyPrior) -> Array:
        return self.coordinates.locate(self.model.layout.pack(prior.parameters))

    def explore(self) -> Array:
        """The best start. Structure much finer than the first one expects would pass for noise."""
        if not self.is_native:  # neighbour sets cannot run a kernel written in Python
            rows = np.random.default_rng(0).permutation(self.data.n)[
                : EXACT_SAMPLE * self.data.n // self.data.count + 1
            ]
            fitted = fit_model(self.prior.replace(solver="exact"), self.data.rows(np.sort(rows)), self.options)
            return self.locate(fitted.prior)
        self.resize(SAMPLES[0])
        best = self.best(ROUGH)
        if not self.was_started_by_user and len(lengths := self.coordinates.with_role("length")):
            u = self.start.copy()
            u[lengths] -= SHORTER
            best = better(best, self.descend_from(self.coordinates.clipped(u), ROUGH))
        self.likelihoods.cells = None  # to be put in order again, now that the scales are known
        return best.point.u

    def descend_bound(self, u: Array, settings: Inducing) -> Outcome | None:
        evaluate = self.likelihoods.inducing(self.model, self.coordinates.theta(u), self.size, settings)
        start = self._point(evaluate, u)
        return None if start is None else descend(start, self.tolerance)


def _reached(outcome: Outcome | None, search: Search[Any]) -> Outcome:
    if outcome is None:
        raise ValueError(f"the likelihood of all the data is not finite near the best parameters of {search.prior!r}")
    return outcome


def fit_large(prior: AnyPrior, data: Data, options: Options, smoothness: bool = False) -> Fitted[AnyPrior]:
    """With `smoothness`, that of the prior's Matérn kernels is chosen by evidence. No kernel means one such."""
    if prior.kernel is None:
        return fit_large(bind(prior.replace(kernel=Matern52()), data), data, options, smoothness=True)
    search, choices = LargeSearch(prior, data, options), []
    inducing = search.solver if isinstance(search.solver, Inducing) else None
    u = search.explore()
    search.resize(SAMPLES[1])
    if smoothness:
        search.start, search.options = u, replace(options, restarts=0)
        chosen = fit_with_smoothness(search)
        search, choices = cast("LargeSearch[AnyPrior]", search.variant(chosen.prior)), list(chosen.report.choices)
        u = search.locate(chosen.prior)
    elif search.size < search.count and not inducing:
        u = _reached(search.descend_from(u, ROUGH), search).point.u
    if inducing:  # twice, since the points are picked where each descent starts
        u = _reached(search.descend_bound(u, inducing), search).point.u
    search.resize(math.inf)
    outcome = search.descend_bound(u, inducing) if inducing else search.descend_from(u, search.tolerance)
    return search.fitted(_reached(outcome, search)).noting(*choices)
