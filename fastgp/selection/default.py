"""What `fit` does: the model that it starts from when it is given no kernel, and the account of what it chose."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.fitting.binding import bind
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.prior import AnyPrior, Prior
from fastgp.fitting.problem import label_outputs
from fastgp.fitting.report import Report
from fastgp.inference.choice import for_objective
from fastgp.input_warps import Rescaled
from fastgp.kernels import ICM, Custom, Independent, Kernel, Matern32, Matern52, Product, Sum, Trend
from fastgp.lowering.scales import Spread
from fastgp.means import Basis, Mean
from fastgp.parameters import Parameter
from fastgp.selection.grouping import Grouping, correlated_noise, second_term
from fastgp.selection.large import on_all_terms, vecchia_stage
from fastgp.selection.policy import POLICY
from fastgp.selection.route import finish, new_search
from fastgp.selection.schedule import is_worth_sampling
from fastgp.selection.search import Search
from fastgp.selection.smoothness import smoothness_of
from fastgp.selection.wider import widely
from fastgp.solvers.choice import allows_any_kernel
from fastgp.solvers.grid import find_axes
from fastgp.solvers.protocol import Unsuitable

MOST_EXPONENT = 200
IN_INPUT_UNITS = ("lengthscale", "period", "origin", "shift", "slope")


def fit_prior(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """Fit the prior, choosing its kernel if it has none."""
    if (unit := _extreme_units(data)) is not None and _is_free_of_units(prior):
        fitted = fit_prior(prior, Rescaled(unit).applied(data), options)
        return Fitted.averaging((weight, _in_units(one, unit)) for weight, one in fitted.members)
    if prior.is_latent:
        data = prior.likelihood.latent_data(data)
        prior = prior.replace(solver=for_objective(prior.solver, options.objective))
    if prior.kernel is not None:
        return _described(search := new_search(prior, data, options), finish(search), is_default=False)
    options = replace(options, is_default=True)
    if data.m > 1 and not prior.is_latent and allows_any_kernel(prior.solver):
        fitted = _fit_outputs(prior, data, options)
    else:
        fitted = _fit_one(prior, data, options)
    return replace(fitted, report=replace(fitted.report, evaluations=options.progress.count))


def _extreme_units(data: Data) -> Array | None:
    """Powers of two for any columns so large or so small that the cube of a length scale would overflow."""
    exponents = np.frexp(np.maximum(data.X.max(axis=0), -data.X.min(axis=0)))[1]
    is_extreme = np.abs(exponents) > MOST_EXPONENT
    return np.ldexp(1.0, (exponents - 1) * is_extreme) if is_extreme.any() else None


def _is_free_of_units(prior: Prior) -> bool:
    """Whether nothing that the user gave is in the inputs' units, or reads them."""
    for _, part in prior.walk():
        is_given = (name in part.own_rules or np.any(getattr(part, name, None)) for name in IN_INPUT_UNITS)
        if isinstance(part, Rescaled | Basis | Custom) or isinstance(part, Kernel | Mean) and any(is_given):
            return False
    return np.ndim(getattr(prior.solver, "points", 0)) == 0


def _in_units(fitted: Fitted[AnyPrior], unit: Array) -> Fitted[AnyPrior]:
    warp = fitted.prior.input_warp or Rescaled()
    return replace(fitted, prior=fitted.prior.replace(input_warp=warp.replace(unit=unit * warp.unit)))


def _fit_one(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """One output, or several under one kernel. Only the former is searched beyond a stationary model."""
    search = _default(prior, data, options)
    is_free = options.priors and options.objective == "evidence" and not options.is_continued
    is_single = data.m == 1 or prior.is_latent and prior.likelihood.is_joint
    is_free &= data.count >= POLICY.fewest_to_choose
    kernel = search.problem.prior.kernel
    is_grid = isinstance(kernel, Product) and not data.categorical_columns
    if options.effort == "quick" or not (is_free and is_single) or is_grid or prior.solver not in ("auto", "exact"):
        return _described(search, finish(search))
    return widely(search, prior, _input_kernel, _described)


def _input_kernel(prior: Prior, data: Data) -> Kernel:
    """ARD Matérn. Labels also get a plane, which carries a boundary on beyond the data.

    On a large grid it is a product of one for each axis, which keeps the grid's structure.
    """
    if any(label_outputs(prior, data.m)):
        numeric = [column for column in range(data.d) if column not in data.categorical_columns]
        if not numeric:
            return Matern32()
        return Matern32() + Trend(
            columns=numeric if data.categorical_columns else None, origin=data.X.mean(axis=0)[numeric]
        )
    if is_worth_sampling(POLICY.sample, data.n) and data.d > 1 and not (data.categorical_columns or prior.is_latent):
        try:
            axes = find_axes(data.X, [[column] for column in range(data.d)], POLICY.complete_grid)
            return Product(tuple(Matern52(columns=axis.columns) for axis in axes))
        except Unsuitable:
            pass
    return Matern52()


def _rank(prior: Prior, data: Data) -> int | None:
    """None for a full B. With many outputs, one more than their correlations' eigenvalues that stand out of noise."""
    most = POLICY.full_rank // 2 if prior.is_latent else POLICY.full_rank  # labels and counts say less
    if data.m <= min(most, data.n):
        return None
    sizes = np.linalg.eigvalsh(Spread(data).y_correlation)[::-1]
    typical_of_the_rest = np.cumsum(sizes[::-1])[::-1] / np.arange(data.m, 0, -1)
    stands_out = sizes > (1 + math.sqrt(data.m / data.n)) ** 2 * typical_of_the_rest
    return min(int(stands_out.argmin()) + 1, most // 2, max(1, data.n // 2))


def _default(prior: Prior, data: Data, options: Options) -> Search:
    """One kernel for all outputs."""
    kernel = _input_kernel(prior, data)
    if data.m > 1 and not (prior.is_latent and prior.likelihood.is_joint):
        kernel = ICM(kernel, rank=_rank(prior, data))
    return new_search(
        bind(prior.replace(kernel=kernel), data),
        data,
        options,
    )


def _described(search: Search, fitted: Fitted[AnyPrior], is_default: bool = True) -> Fitted[AnyPrior]:
    prior, choices = fitted.prior, []
    if is_default and isinstance(prior.kernel, Sum) and prior.kernel.spans_outputs:
        choices.append(
            "a {} term and a {} one".format(*(smoothness_of(term).__name__ for term in prior.kernel.kernels))
        )
    elif is_default and (kind := smoothness_of(prior)):
        choices.append(kind.__name__)
    if search.leader.problem.coordinates.shared is not None:
        choices.append("length scales pooled")
    if np.ndim(prior.noise) > np.ndim(search.problem.prior.noise):
        choices.append("correlated noise")
    report = replace(fitted.report, choices=(*(f"{text}, by evidence" for text in choices), *fitted.report.choices))
    return replace(fitted, report=report)


def _fit_outputs(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    """Outputs share an ICM where that serves them, and get kernels of their own where it does not."""
    is_plain = prior.noise is None and prior.mean is None and not prior.own_rules and prior.solver in ("auto", "exact")
    if is_plain and options.objective == "evidence":
        groups = Grouping(lambda part: _default(prior, part, options), data).choose()
        fits = [_finish_group(g.search, len(groups) == 1) for g in groups]
        if len(groups) == 1:
            return fits[0].noting("all outputs together, by evidence")
        return _side_by_side(prior, [group.outputs for group in groups], fits, data)
    # The trials only show how to group the outputs.
    plain, trials = type(prior)(max_memory=prior.max_memory), replace(options, restarts=0, objective="evidence")
    groups = Grouping(lambda part: _default(plain, part, trials), data).choose()
    if len(groups) == 1:
        return _described(search := _default(prior, data, options), finish(search))
    separate = _side_by_side(plain, [group.outputs for group in groups], [g.search.finished() for g in groups], data)
    joint = finish(
        new_search(prior.replace(kernel=separate.prior.kernel), data, replace(options.continued(), is_default=False))
    )
    return joint.noting(*separate.report.choices)


def _finish_group(search: Search, is_whole: bool) -> Fitted[Any]:
    """With gaps and more values than an exact sum of terms could take, neighbours show whether a second one pays."""
    prior, data = search.problem.prior, search.problem.data
    has_room = not data.is_complete and is_worth_sampling(POLICY.sample * POLICY.growth, data.count)
    has_room &= 1 < data.m <= POLICY.full_rank // 2 and prior.solver == "auto"
    if has_room and isinstance(prior.kernel.kernel, Matern52):
        richer = search.branch().run([vecchia_stage(search.leader, POLICY.sample * POLICY.growth)], [second_term])
        if isinstance(richer.leader.problem.prior.kernel, Sum):
            richer.moves = ()
            return _described(richer, on_all_terms(richer).finished())
    fitted = _described(search, finish(search, [correlated_noise] if is_whole and data.m > 1 else []))
    return fitted if is_whole else replace(fitted, factorisation=None)


def _side_by_side(prior: AnyPrior, groups: list[list[int]], fits: list[Fitted[Any]], data: Data) -> Fitted[AnyPrior]:
    """Separate fits of some groups of outputs, as one model."""
    parts = sorted(zip(groups, fits, strict=True), key=lambda part: part[0])
    shared, alone = ([part for part in parts if (len(part[0]) > 1) == wanted] for wanted in (True, False))
    terms: list[Any] = [
        term.replace(outputs=outputs) for outputs, fit in shared for term in Sum.of(fit.prior.kernel).kernels
    ]
    if alone:
        own = [outputs[0] for outputs, _ in alone] if shared else None
        terms.append(Independent([fit.prior.kernel for _, fit in alone], outputs=own))
    values: dict[str, Any] = {"noise": np.empty(data.m), "mean": np.empty(data.m)}
    for outputs, fit in parts:
        for name, joined in values.items():
            joined[outputs] = getattr(fit.prior, name)
    joint = prior.replace(
        kernel=Sum(tuple(terms)) if len(terms) > 1 else terms[0],
        **{name: Parameter(value, prior="default") for name, value in values.items()},
    )

    def names(outputs: list[int]) -> str:
        return ", ".join(data.output_names[j] for j in outputs)

    def named(outputs: list[int], fit: Fitted[Any]) -> str:
        return f"{names(outputs)} ({kind.__name__})" if (kind := smoothness_of(fit.prior)) else names(outputs)

    choices = [f"an ICM for {named(*part)}, by evidence" for part in shared]
    choices += [f"kernels of their own for {', '.join(named(*part) for part in alone)}, by evidence"] if alone else []
    bounded = tuple(f"{path} of {names(outputs)}" for outputs, fit in parts for path in fit.report.at_bounds)
    report = Report.of_parts((fit.report for fit in fits), 0, bounded, tuple(choices))
    return Fitted(joint, report, sum(fit.score for fit in fits))
