"""Fitting one given model: its starts, its descents, and the report of how they ended."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.coordinates import Coordinates, WhitenedMean
from fastgp.fitting.objective import Objective, Outcome, Point
from fastgp.fitting.optimise import descend
from fastgp.fitting.prior import AnyPrior
from fastgp.fitting.pruning import luck, pruned
from fastgp.fitting.report import Report
from fastgp.fitting.restarts import DISTRIBUTIONS, awakened, drawn_starts, rescues, revival
from fastgp.linalg.arrays import Array
from fastgp.lowering.scales import Guess
from fastgp.parameters import Parameter
from fastgp.runtime.parallel import spread, worker_count
from fastgp.runtime.progress import Progress
from fastgp.solvers.choice import choose, for_fitting
from fastgp.solvers.dense import DensePlan
from fastgp.solvers.leave_one_out import LeaveOneOut
from fastgp.solvers.protocol import Evaluator, Factorisation, Plan

TOLERANCE = 0.01  # nats
# With more parameters the tolerance grows, to a small part of the half nat by which the data's noise moves each.
FEW_PARAMETERS, NATS_PER_PARAMETER = 40, 0.002
MOST_REVIVALS = 3
CLEAR_GAIN = 0.5  # nats by which another optimum must be better to replace one


@dataclass(frozen=True)
class Options:
    progress: Progress
    seed: Any = 0
    restarts: int = 0
    starts: str = "data"
    objective: str = "evidence"
    priors: bool = True
    tolerance: float | None = None
    may_widen: bool = True  # see widening.py

    def __post_init__(self) -> None:
        for name, allowed in (("starts", list(DISTRIBUTIONS)), ("objective", ["evidence", "loo"])):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} is {getattr(self, name)!r}; expected one of {allowed}")
        if not isinstance(self.restarts, int | np.integer) or self.restarts < 0:
            raise ValueError(f"restarts is {self.restarts!r}; expected a whole number from 0 up")
        if self.tolerance is not None and not self.tolerance > 0:
            raise ValueError(f"tolerance is {self.tolerance!r}; expected a positive number of nats")


@dataclass(frozen=True)
class Fitted(Generic[AnyPrior]):
    prior: AnyPrior
    report: Report
    score: float  # the log likelihood plus the log prior
    factorisation: Factorisation | None = None  # at the final parameters, if it is the one `condition` would make
    freedom: float = 0.0  # how many parameters the data determine
    lead: float = 0.0  # nats by which its smoothness beat the others, if that was chosen
    widening: float = 1.0  # the most that a variance was multiplied by afterwards
    luck: float = 0.0  # nats that the best choice among the columns would gain by chance, if some were dropped
    is_pooled: bool = False  # see pooling.py

    @property
    def merit(self) -> float:
        """For comparing models of different sizes, as Akaike's criterion does."""
        return self.score - self.freedom

    def noting(self, *choices: str) -> Fitted[AnyPrior]:
        return replace(self, report=replace(self.report, choices=(*self.report.choices, *choices)))


class Search(Generic[AnyPrior]):
    """A prior whose unset parameters have starts from the data, and the coordinates in which to move them."""

    def __init__(self, prior: AnyPrior, data: Data, options: Options) -> None:
        prior = prior.for_outputs(data.m)
        if (kernel := prior.kernel.for_fitting(data.m)) is not prior.kernel:
            prior = prior.replace(kernel=kernel)
        self.data, self.options, self.scales = data, options, prior.scales(data)
        self.guesses = prior.guess(self.scales)
        starts, rules = {}, {}
        for prefix, part in prior.walk():
            for name in part.own_parameters():
                path, rule, value = prefix + name, part.own_rules.get(name), getattr(part, name)
                if value is None or isinstance(value, str):
                    rule = starts[path] = _started(rule, self.guesses[path].start)
                if rule is not None:
                    rules[path] = rule if options.priors or rule.prior != "default" else Parameter(bounds=rule.bounds)
        self.prior = prior.with_learned(starts)
        self.model, theta = self.prior.lower(data)
        mean = self._whitened_mean(rules, theta, starts)
        self.coordinates = Coordinates(self.model.layout, theta, self.guesses, rules, mean)
        self.start = self.coordinates.locate(theta)
        self.was_started_by_user = any(path not in starts for path in self.coordinates.spans)
        # Plain maximum likelihood gets compared with other tools' digits, and on few values steps are cheap.
        is_plain = not self.coordinates.precision.any()
        size = self.coordinates.size - len(self.coordinates.with_role("length"))  # those have plateaus to cross
        usual = max(TOLERANCE, NATS_PER_PARAMETER * (size - FEW_PARAMETERS))
        self.tolerance = options.tolerance or (min(TOLERANCE, 1e-9 * data.count**2) if is_plain else usual)

    def _whitened_mean(self, rules: dict[str, Parameter], theta: Array, unset: dict[str, Any]) -> WhitenedMean | None:
        """For a mean of several coefficients that are all free. Unset ones start, in θ, at their best values."""
        slots, layout = self.model.coefficients, self.model.layout
        paths = [path for path in layout.slots if path.startswith("mean.")]
        is_ruled = any(rules[path].is_restrictive for path in paths if path in rules)
        if len(slots) == 1 or is_ruled or len(np.unique(slots)) < slots.size:
            return None
        mean = WhitenedMean.of(self.model, self.scales.spread.data)
        for path in paths:
            self.guesses[path] = Guess(0.0, np.sqrt(self.scales.y_variance).squeeze(), "real")
        if all(path in unset for path in paths):
            theta[slots] = mean.best
        return mean

    def variant(self, prior: AnyPrior) -> Search[AnyPrior]:
        """The same search for a prior with the same parameters."""
        other = copy.copy(self)
        other.__dict__.pop("plan", None)
        other.prior, other.model = prior, prior.lower(self.data)[0]
        return other

    @cached_property
    def plan(self) -> Plan | None:
        """None where the data is too large for anything but the approximate solvers' own way of fitting."""
        if self.options.objective == "loo":
            return DensePlan(self.model, self.data)
        return for_fitting(self.model, self.data, self.prior.solver, self.prior.max_memory)

    def evaluator(self) -> Evaluator:
        plan = self.plan or choose(self.model, self.data, self.prior.solver, self.prior.max_memory)
        return partial(LeaveOneOut, plan, self.prior.max_memory) if self.options.objective == "loo" else plan.factor

    def at(self, u: Array) -> Point | None:
        progress, values = self.options.progress, self.data.count
        return Objective(self.coordinates, self.evaluator(), progress, is_frugal=self.is_frugal, values=values).at(u)

    @property
    def is_frugal(self) -> bool:
        return self.plan is not None and 4 * self.plan.memory > self.prior.max_memory

    def descend_from(self, u: Array, tolerance: float, rival: float = math.inf) -> Outcome | None:
        """None if the likelihood cannot be evaluated there."""
        start = self.at(u)
        outcome = None if start is None else descend(start, tolerance, rival)
        if outcome and self.is_frugal:
            outcome.point.release()
        return outcome

    @cached_property
    def start_from_data(self) -> Array:
        if not self.was_started_by_user:
            return self.start
        layout, theta = self.model.layout, self.coordinates.base.copy()
        for path in self.coordinates.spans:
            theta[layout.slots[path]] = np.broadcast_to(self.guesses[path].start, layout.shapes[path]).ravel()
        if mean := self.coordinates.mean:
            theta[mean.slots] = mean.best
        return self.coordinates.locate(theta)

    def starting_at(self, theta: Array) -> Search[AnyPrior]:
        """With a start from a fit to fewer rows, whose verdict against a column is not final."""
        other = copy.copy(self)
        other.start_from_data, other.start = self.start_from_data, self.coordinates.locate(theta)
        if (ceiling := self.coordinates.early_ceiling(self.start)) is not None:
            other.start = np.minimum(other.start, ceiling)
        return other

    def best(self, tolerance: float) -> Outcome:
        """The best optimum from the start, from any rescues that it calls for, and from the restarts."""
        best = self.descend_from(self.start, tolerance) or self.descend_from(self.start_from_data, tolerance)
        if best is None:
            raise ValueError(f"the likelihood is not finite at the starting parameters of {self.prior!r}")
        if (woken := awakened(best.point, self.guesses)) is not None:
            best = better(best, self.descend_from(woken, tolerance, best.point.value))
        noise = best.point.theta[self.model.noise].diagonal()
        for u in rescues(best.point, noise, self.start_from_data, self.scales.spread):
            if u is not self.start:
                best = better(best, self.descend_from(u, tolerance, best.point.value))
        for _ in range(MOST_REVIVALS):
            revived, before = revival(best.point, self.scales.spread), best
            if (
                revived is None
                or (best := better(best, self.descend_from(revived, tolerance, best.point.value))) is before
            ):
                break
        if self.options.restarts:
            best = better(best, self._restarted(tolerance), margin=0.0)
        return best

    def _restarted(self, tolerance: float) -> Outcome | None:
        options = self.options
        starts = drawn_starts(
            options.starts, options.restarts, options.seed, self.coordinates, self.start_from_data, self.scales.spread
        )
        away = self
        if worker_count() > 1:
            away = self.variant(self.prior)
            away.options = replace(options, progress=Progress(False))
        before = options.progress.count
        ends = spread(partial(_restart, away, tolerance), starts)
        options.progress.step(before + sum(count for _, _, count in ends) - options.progress.count)
        return self.descend_from(min(ends, key=lambda end: end[0])[1], tolerance)

    def fitted(self, outcome: Outcome) -> Fitted[AnyPrior]:
        if not self.prior.is_latent and self.plan is not None:
            outcome = pruned(outcome, self.data.count, self.tolerance)
        point, count = outcome.point, self.options.progress.count
        prior = self.prior.with_learned(self.model.layout.unpack(point.theta))
        report = Report(
            outcome.converged, outcome.reason, count, self.coordinates.at_bounds(point.u, point.objective.free)
        )
        found, is_pooled = point.evaluation, self.coordinates.shared is not None
        final = found if isinstance(found, Factorisation) and (found.plan.exact or prior.solver != "auto") else None
        return Fitted(prior, report, point.score, final, point.freedom(), luck=luck(point), is_pooled=is_pooled)


def better(incumbent: Outcome, challenger: Outcome | None, margin: float = CLEAR_GAIN) -> Outcome:
    return challenger if challenger and challenger.point.value < incumbent.point.value - margin else incumbent


def _restart(search: Search[Any], tolerance: float, u: Array) -> tuple[float, Array, int]:
    """The value and the place reached, and the evaluations spent. No factorisation leaves a worker."""
    before, outcome = search.options.progress.count, search.descend_from(u, tolerance)
    spent = search.options.progress.count - before
    return (outcome.point.value, outcome.point.u, spent) if outcome else (math.inf, u, spent)


def _started(rule: Parameter | None, start: Any) -> Parameter:
    """An unset parameter gets the default prior, and keeps it in later fits."""
    if rule is None:
        return Parameter(start, prior="default")
    start = start if rule.bounds is None else np.clip(start, *rule.limits)
    return Parameter(start, rule.bounds, rule.prior or "default")
