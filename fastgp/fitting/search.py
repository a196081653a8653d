"""Fitting one given model: its starts, its descents, and the report of how they ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from fastgp.data import Data
from fastgp.fitting.coordinates import Coordinates
from fastgp.fitting.objective import Objective, Outcome
from fastgp.fitting.optimise import descend
from fastgp.parameters import Parameter
from fastgp.prior import AnyPrior
from fastgp.progress import Progress
from fastgp.report import Report
from fastgp.solvers.choice import choose
from fastgp.solvers.protocol import Factorisation


@dataclass(frozen=True)
class Options:
    progress: Progress
    seed: Any = 0
    restarts: int = 0
    starts: str = "data"
    objective: str = "evidence"
    priors: bool = True
    tolerance: float | None = None


@dataclass(frozen=True)
class Fitted(Generic[AnyPrior]):
    prior: AnyPrior
    report: Report
    score: float  # the log likelihood plus the log prior
    factorisation: Factorisation | None = None  # at the final parameters, if it is the one `condition` would make


class Search(Generic[AnyPrior]):
    """A prior whose unset parameters have starts from the data, and the coordinates in which to move them."""

    def __init__(self, prior: AnyPrior, data: Data, options: Options) -> None:
        prior = prior.for_outputs(data.m)
        prior = prior.replace(kernel=prior.kernel.for_fitting(data.m))
        self.data, self.options, self.guesses = data, options, prior.guess(data)
        starts, rules = {}, {}
        for prefix, part in prior.walk():
            for name in part.own_parameters():
                path, rule, value = prefix + name, part.own_rules.get(name), getattr(part, name)
                if value is None or isinstance(value, str):
                    rule = starts[path] = _started(rule, self.guesses[path].start)
                if rule is not None:
                    rules[path] = rule if options.priors or rule.prior != "default" else Parameter(bounds=rule.bounds)
        self.prior = prior.with_parameters(starts)
        self.model, theta = self.prior.lower(data)
        self.coordinates = Coordinates(self.model.layout, theta, self.guesses, rules)
        self.start = self.coordinates.locate(theta)

    def fitted(self, outcome: Outcome) -> Fitted[AnyPrior]:
        point = outcome.point
        prior = self.prior.with_parameters(self.model.layout.unpack(point.theta))
        report = Report(
            outcome.converged, outcome.reason, self.options.progress.count, self.coordinates.at_bounds(point.u)
        )
        kept = point.evaluation if isinstance(point.evaluation, Factorisation) else None
        return Fitted(prior, report, -point.value, kept)


def _started(rule: Parameter | None, start: Any) -> Parameter:
    """An unset parameter gets the default prior, and keeps it in later fits."""
    if rule is None:
        return Parameter(start, prior="default")
    return Parameter(
        start if rule.bounds is None else np.clip(start, *rule.limits), rule.bounds, rule.prior or "default"
    )


def fit_model(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    search = Search(prior, data, options)
    plan = choose(search.model, data, prior.solver, prior.max_memory)
    objective = Objective(search.coordinates, plan.factor, options.progress)
    start = objective.at(search.start)
    if start is None:
        raise ValueError("the likelihood is not finite at the starting parameters")
    return search.fitted(descend(start, options.tolerance or 0.01))
