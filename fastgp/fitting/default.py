"""The model that `fit` chooses when it is given no kernel."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.binding import bind
from fastgp.fitting.grouping import Candidate, Grouping, sampled_rows, selection_rows
from fastgp.fitting.large import fit_large, with_second_term
from fastgp.fitting.pooling import may_pool, pooled_if_better, pooling
from fastgp.fitting.prior import AnyPrior, Prior
from fastgp.fitting.report import Report
from fastgp.fitting.search import Fitted, Options, Search
from fastgp.fitting.smoothness import fit_search, smoothness_of, with_smoothness
from fastgp.fitting.widening import widened
from fastgp.kernels import ICM, Independent, Kernel, Matern52, Product, Sum
from fastgp.lowering.scales import Spread
from fastgp.parameters import Parameter
from fastgp.solvers.choice import allows_any_kernel, for_fitting
from fastgp.solvers.grid import find_axes
from fastgp.solvers.protocol import Plan, Unsuitable

PRODUCT_GRID, COMPLETE_GRID = 2000, 0.95  # rows; share of the nodes
SCOUT_FLOPS, SCOUT_SHARE, SCOUT_TOLERANCE = 3e9, 0.4, 0.1
MOST_TWO_TERM_OUTPUTS, LEAST_TWO_TERM_VALUES = 12, 4000
MOST_FULL_RANK_OUTPUTS, MOST_RANK = 24, 12


def fit_prior(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """Fit the prior, choosing its kernel if it has none."""
    if prior.kernel is not None:
        return fit_kernel(prior, data, options)
    if data.m > 1 and allows_any_kernel(prior.solver):
        fitted = _fit_outputs(prior, data, options)
    else:
        fitted = _finished(_fit_together(prior, data, options), prior, data, options)
    if fitted.widening > 1:
        fitted = fitted.noting(f"variances × up to {fitted.widening:.2f}, for so few values")
    return replace(fitted, report=replace(fitted.report, evaluations=options.progress.count))


def fit_kernel(
    prior: AnyPrior, data: Data, options: Options, smoothness: bool = False, scout: Fitted[Any] | None = None
) -> Fitted[AnyPrior]:
    """Fit the prior's own kernel and, with `smoothness`, choose that of its Matérn parts."""
    search = Search(prior, data, options)
    if search.plan is None:
        return fit_large(prior, data, options, smoothness)
    if scout is None or _shapes(scout.prior) != _shapes(search.prior):
        scout = _scout(search, search.plan, prior, smoothness)
    return fit_search(search, smoothness, scout)


def _shapes(prior: Prior) -> dict[str, tuple[int, ...]]:
    return {path: np.shape(value) for path, value in prior.parameters.items()}


def _scout(search: Search[AnyPrior], plan: Plan, prior: AnyPrior, smoothness: bool) -> Fitted[AnyPrior] | None:
    """A rough fit to some of the rows, where the cubic cost makes one nearly free."""
    if plan.flops <= SCOUT_FLOPS or search.was_started_by_user:
        return None
    sample = search.data.rows(sampled_rows(search.data, int(SCOUT_SHARE * search.data.n)))
    small = for_fitting(search.model, sample, "auto", prior.max_memory)
    if small is None or not small.exact or small.flops > 0.2 * plan.flops:
        return None
    options = replace(search.options, restarts=0, tolerance=max(search.tolerance, SCOUT_TOLERANCE))
    return fit_kernel(prior.replace(solver="auto"), sample, options, smoothness)


def _finished(fitted: Fitted[AnyPrior], asked: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """Widened, unless the user has said anything about the noise or asked for a plain optimum."""
    is_free = asked.noise is None and "noise" not in asked.own_rules and data.y_var is None
    is_allowed = options.may_widen and options.priors and options.objective == "evidence"
    return widened(fitted, data.count) if is_free and is_allowed else fitted


def _input_kernel(data: Data) -> Kernel:
    """ARD Matérn or, on a large grid, a product of one for each axis, which keeps the grid's structure."""
    if data.n >= PRODUCT_GRID and data.d > 1 and not data.categorical_columns:
        try:
            axes = find_axes(data.X, [[column] for column in range(data.d)], COMPLETE_GRID)
            return Product(tuple(Matern52(columns=axis.columns) for axis in axes))
        except Unsuitable:
            pass
    return Matern52()


def _rank(data: Data) -> int | None:
    """None for a full B. With many outputs, one more than their correlations' eigenvalues that stand out of noise."""
    if data.m <= MOST_FULL_RANK_OUTPUTS and data.m <= data.n:
        return None
    sizes = np.linalg.eigvalsh(Spread(data).y_correlation)[::-1]
    typical_of_the_rest = np.cumsum(sizes[::-1])[::-1] / np.arange(data.m, 0, -1)
    stands_out = sizes > (1 + math.sqrt(data.m / data.n)) ** 2 * typical_of_the_rest
    return min(int(stands_out.argmin()) + 1, MOST_RANK, max(1, data.n // 2))


def _fit_together(prior: AnyPrior, data: Data, options: Options, scout: Fitted[Any] | None = None) -> Fitted[AnyPrior]:
    """One kernel for all outputs, of the smoothness that the evidence prefers."""
    kernel = _input_kernel(data) if data.m == 1 else ICM(_input_kernel(data), rank=_rank(data))
    prior = bind(prior.replace(kernel=kernel), data)
    fitted = fit_kernel(prior, data, options, smoothness_of(prior) is not None, scout)
    if not may_pool(data, options) or not (kind := smoothness_of(fitted.prior)):
        return fitted
    return pooled_if_better(fitted, Search(with_smoothness(prior, kind), data, options))


def _with_correlated_noise(fitted: Fitted[AnyPrior], data: Data, options: Options) -> Fitted[AnyPrior]:
    """The ICM again with a full noise covariance, if that earns its parameters."""
    if fitted.factorisation is None or _rank(data) is not None or data.count < 1.5 * data.n:
        return fitted
    search = Search(fitted.prior.replace(noise=np.diag(fitted.prior.noise)), data, options)
    search = pooling(search) if fitted.is_pooled else search
    to_beat = -fitted.score - data.m * (data.m - 1) / 4
    outcome = search.descend_from(search.start, search.tolerance, to_beat)
    if outcome is None or not outcome.converged or (full := search.fitted(outcome)).merit <= fitted.merit:
        return fitted
    return full.noting(*fitted.report.choices, "correlated noise, by evidence")


def _fit_outputs(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """Outputs share an ICM where that serves them, and get kernels of their own where it does not."""
    is_plain = prior.noise is None and prior.mean is None and not prior.own_rules and prior.solver in ("auto", "exact")
    plain = prior if is_plain else type(prior)(max_memory=prior.max_memory)
    rows = selection_rows(data)
    sample = data if len(rows) == data.n else data.rows(rows)
    trials = options if sample is data and is_plain else replace(options, restarts=0, objective="evidence")
    groups = Grouping(lambda part: _fit_together(plain, part, trials), sample).choose()
    if not is_plain:  # the trials only show how to group the outputs
        if len(groups) == 1:
            return _finished(_fit_together(prior, data, options), prior, data, options)
        separate = _side_by_side(plain, groups, data)
        joint = fit_kernel(prior.replace(kernel=separate.prior.kernel), data, options)
        return _finished(joint.noting(*separate.report.choices), prior, data, options)
    if sample is not data:
        groups = [
            Candidate(g.outputs, _at_full_size(prior, g.fitted, sample.n, data.outputs(g.outputs), options))
            for g in groups
        ]
    if len(groups) == 1:
        together = _with_correlated_noise(groups[0].fitted, data, options).noting("all outputs together, by evidence")
        return _finished(together, prior, data, options)
    groups = [Candidate(g.outputs, _finished(g.fitted, prior, data.outputs(g.outputs), options)) for g in groups]
    return replace(_side_by_side(prior, groups, data), widening=max(group.fitted.widening for group in groups))


def _at_full_size(
    prior: AnyPrior, trial: Fitted[AnyPrior], rows: int, data: Data, options: Options
) -> Fitted[AnyPrior]:
    """A group's fit to all its rows, after a trial on `rows`. With gaps and many values, it may earn a second term."""
    has_room = 1 < data.m <= MOST_TWO_TERM_OUTPUTS and data.count > LEAST_TWO_TERM_VALUES and not data.is_complete
    if has_room and prior.solver == "auto" and smoothness_of(trial.prior) and isinstance(_input_kernel(data), Matern52):
        richer = with_second_term(trial, data, options)
        if richer is not trial:
            return richer
    return _fit_together(prior, data, options, trial if rows >= SCOUT_SHARE * data.n else None)


def _side_by_side(prior: AnyPrior, groups: list[Candidate], data: Data) -> Fitted[AnyPrior]:
    """Separate fits of some groups of outputs, as one model."""
    shared = [group for group in groups if len(group.outputs) > 1]
    alone = sorted((group for group in groups if len(group.outputs) == 1), key=lambda group: group.outputs)
    terms: list[Any] = [
        term.replace(outputs=group.outputs) for group in shared for term in Sum.of(group.fitted.prior.kernel).kernels
    ]
    if alone:
        outputs = [group.outputs[0] for group in alone] if shared else None
        terms.append(Independent([group.fitted.prior.kernel for group in alone], outputs=outputs))
    values: dict[str, Any] = {"noise": np.empty(data.m), "mean": np.empty(data.m)}
    for group in groups:
        for name, joined in values.items():
            joined[group.outputs] = getattr(group.fitted.prior, name)
    joint = prior.replace(
        kernel=Sum(tuple(terms)) if len(terms) > 1 else terms[0],
        **{name: Parameter(value, prior="default") for name, value in values.items()},
    )

    def named(group: Candidate) -> str:
        names = ", ".join(data.output_names[j] for j in group.outputs)
        kind = smoothness_of(group.fitted.prior)
        return f"{names} ({kind.__name__})" if kind else names

    choices = [f"an ICM for {named(group)}, by evidence" for group in shared]
    choices += [f"kernels of their own for {', '.join(map(named, alone))}, by evidence"] if alone else []
    bounded = tuple(
        f"{path} of {', '.join(data.output_names[j] for j in group.outputs)}"
        for group in groups
        for path in group.fitted.report.at_bounds
    )
    report = Report.of_parts((group.fitted.report for group in groups), 0, bounded, tuple(choices))
    return Fitted(joint, report, sum(group.fitted.score for group in groups))
