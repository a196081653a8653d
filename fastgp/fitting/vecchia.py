"""Searching a sample of the Vecchia likelihood's terms.

Each term keeps its neighbours from the whole data, so a sample sees the finest scales too. Neighbours are held
fixed through a descent, which keeps the likelihood smooth, and found again once the length scales have moved.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.objective import Objective, Outcome, Point
from fastgp.fitting.prior import AnyPrior
from fastgp.fitting.restarts import drawn_starts
from fastgp.fitting.search import Options, Search, better
from fastgp.linalg.arrays import Array, Indices
from fastgp.linalg.memory import require_memory
from fastgp.lowering.model import Model
from fastgp.solvers.protocol import Evaluation, Evaluator, Plan
from fastgp.solvers.vecchia.cells import CellTable
from fastgp.solvers.vecchia.likelihood import Terms, VecchiaLikelihood
from fastgp.solvers.vecchia.metric import Metric
from fastgp.solvers.vecchia.neighbors import Finder
from fastgp.solvers.vecchia.solver import Vecchia

FIRST_SAMPLE = 2000
TERMS_PER_PARAMETER = 40
COARSE_SHARE = 1 / 8  # of a sample: the first terms, which alone see long scales in noisy data
STALE = 1.5  # the stretch of the metric at which neighbours are found again
MOST_REFRESHES = 6
SHORTER = 2.5  # a second start has length scales this many e-folds shorter
ROUGH = 0.5  # nats; a tolerance for descents that others will follow
NATS_PER_VALUE = 1e-5  # a tolerance far below anything that shows in predictions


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


class Pooling:
    """The rows that a plan works on, and the way back from their likelihood to that of all rows."""

    def __init__(self, plan: Plan, budget: float) -> None:
        work = f"the {plan.name} solver on {plan.data.count:,} values"
        require_memory(plan.memory, work, budget, "raise max_memory, or use fewer neighbors or points")
        self.plan, self.data = plan, plan.inner.data

    def with_repeats(self, evaluate: Evaluator) -> Evaluator:
        plan = self.plan
        return lambda theta: Bare(plan.wrap(evaluate(theta)))


def _sample(count: int, size: int) -> Indices:
    coarse = count if size == count else int(COARSE_SHARE * size)
    drawn = np.random.default_rng(0).choice(count - coarse, size - coarse, replace=False)
    return np.concatenate([np.arange(coarse), coarse + np.sort(drawn)])


class Likelihoods(Pooling):
    """Vecchia likelihoods of one data set, each made near some θ. They share an order, so that they can be compared."""

    def __init__(self, model: Model, data: Data, settings: Vecchia, budget: float) -> None:
        super().__init__(settings.plan(model, data, budget), budget)
        self.neighbors = settings.neighbors
        self.cells: CellTable | None = None
        self.last: tuple[Metric, Terms] | None = None

    def finder(self, model: Model, theta: Array) -> Finder:
        metric = Metric(model, theta, self.data.X)
        self.cells = CellTable(model, self.data, metric) if self.cells is None else self.cells.under(model)
        return Finder(self.cells, theta, metric)

    def is_fresh(self, model: Model, theta: Array, size: int) -> bool:
        if self.last is None or len(self.last[1].targets) != size:
            return False
        return Metric(model, theta, self.data.X).stretch_from(self.last[0]) < STALE

    def near(self, model: Model, theta: Array, size: int) -> Evaluator:
        """Of `size` terms."""
        if self.last is None or not self.is_fresh(model, theta, size):
            self.last = None
            finder = self.finder(model, theta)
            self.last = finder.metric, Terms.of(finder, self.neighbors, _sample(self.data.count, size))
        return self.with_repeats(VecchiaLikelihood(replace(self.last[1], program=model.program)))


class VecchiaSearch(Search[AnyPrior]):
    def __init__(self, prior: AnyPrior, data: Data, options: Options) -> None:
        super().__init__(prior, data, options)
        settings = prior.solver if isinstance(prior.solver, Vecchia) else Vecchia()
        self.likelihoods = Likelihoods(self.model, data, settings, prior.max_memory)
        self.count = self.likelihoods.data.count
        self.resize(FIRST_SAMPLE)

    def resize(self, size: float) -> None:
        """Go on with about so many terms. A sample of most of them would save too little to be worth a stage."""
        size = max(size, TERMS_PER_PARAMETER * self.coordinates.size)
        self.size = self.count if self.count < 1.5 * size else int(size)
        self.tolerance = self.options.tolerance or max(0.01, NATS_PER_VALUE * self.size)

    def at(self, u: Array) -> Point | None:
        evaluate = self.likelihoods.near(self.model, self.coordinates.theta(u), self.size)
        return Objective(self.coordinates, evaluate, self.options.progress).at(u)

    def descend_from(self, u: Array, tolerance: float, rival: float = math.inf) -> Outcome | None:
        outcome = None
        for _ in range(MOST_REFRESHES):
            if (refreshed := super().descend_from(u, tolerance, rival)) is None:
                break
            outcome, u = refreshed, refreshed.point.u
            if not outcome.converged or self.likelihoods.is_fresh(self.model, outcome.point.theta, self.size):
                break
        return outcome

    def _restarted(self, tolerance: float) -> Outcome | None:
        """One after another: on a sample they cost less than sending the data to workers would."""
        options, spread = self.options, self.scales.spread
        starts = drawn_starts(
            options.starts, options.restarts, options.seed, self.coordinates, self.start_from_data, spread
        )
        outcomes = filter(None, (self.descend_from(u, tolerance) for u in starts))
        return min(outcomes, key=lambda outcome: outcome.point.value, default=None)

    def explore(self) -> Outcome:
        """The best of the starts. Structure much finer than the first one expects would pass for noise."""
        best = self.best(ROUGH)
        if not self.was_started_by_user and len(lengths := self.coordinates.with_role("length")):
            u = self.start.copy()
            u[lengths] -= SHORTER
            best = better(best, self.descend_from(self.coordinates.clipped(u), ROUGH))
        return best

    def go_on_from(self, u: Array, size: float) -> None:
        """Start a stage, with the cells in an order that suits the length scales at u."""
        self.start, self.options, self.likelihoods.last = u, replace(self.options, restarts=0), None
        self.likelihoods.cells = None
        self.resize(size)
