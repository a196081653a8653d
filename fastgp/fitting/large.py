"""Fitting where an exact likelihood is out of reach. Samples find the optimum, and only the last steps pay for all."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.binding import bind
from fastgp.fitting.grouping import sampled_rows
from fastgp.fitting.objective import Objective
from fastgp.fitting.optimise import descend
from fastgp.fitting.prior import AnyPrior, Prior
from fastgp.fitting.search import Fitted, Options, Search
from fastgp.fitting.smoothness import fit_search, smoothness_of, with_smoothness
from fastgp.fitting.vecchia import NATS_PER_VALUE, ROUGH, Pooling, VecchiaSearch
from fastgp.kernels import SE, Matern12, Matern32, Matern52
from fastgp.linalg.arrays import Array, Indices
from fastgp.lowering.program import python_kernels
from fastgp.solvers.approximate import approximate_plan
from fastgp.solvers.choice import resolved
from fastgp.solvers.inducing.bound import Bound
from fastgp.solvers.inducing.solver import Inducing, InducingPlan
from fastgp.solvers.vecchia.kriging import Kriging
from fastgp.solvers.vecchia.solver import Vecchia

# In values.
SAMPLE, EXACT_SAMPLE = 16_000, 1500
TRIAL_SAMPLE, HELD_OUT = 50_000, 1000

QUICK = Vecchia(prediction_neighbors=120)  # for comparing parameters
STARVED = 0.1  # the share of a value's variance that four times the neighbours would remove
MANY_INPUTS = 10
SIGNIFICANT = 2.0  # standard errors
NATS_PER_PARAMETER = 2.0  # that a second term must earn


def fit_large(prior: AnyPrior, data: Data, options: Options, smoothness: bool = False) -> Fitted[AnyPrior]:
    """With `smoothness`, that of the prior's Matérn kernels is chosen by evidence. No kernel means one such."""
    if prior.kernel is None:
        return fit_large(bind(prior.replace(kernel=Matern52()), data), data, options, smoothness=True)
    if isinstance(resolved(prior.solver), Inducing) or _needs_inducing(prior, data, options):
        return _by_inducing(prior, data, options, smoothness)
    search = VecchiaSearch(prior, data, options)
    fitted = _by_vecchia(search, search.explore().point.u, smoothness)
    if prior.solver != "auto" or data.count < 2 * EXACT_SAMPLE or not _is_starved(search, fitted.prior):
        return fitted
    # Smooth functions are the ones that sets miss, and a small sample may be too few to show the smoothness.
    rivals = [_on_exact_sample(with_smoothness(prior, SE) if smoothness else prior, data, options, False, EXACT_SAMPLE)]
    options = replace(options, restarts=0)
    if smoothness:
        rougher = _on_exact_sample(rivals[0].prior, data, options, True, EXACT_SAMPLE)
        rivals += [rougher] if smoothness_of(rougher.prior) is not SE else []
    losses = _held_out_losses([candidate.prior for candidate in (fitted, *rivals)], data)
    gains = losses[0] - losses[1:]
    best = int(gains.sum(axis=1).argmax())
    if not gains[best].sum() > SIGNIFICANT * gains[best].std() * math.sqrt(gains.shape[1]):
        return fitted
    refined = _on_exact_sample(rivals[best].prior, data, options, False, 2 * EXACT_SAMPLE)
    choice = "parameters from an exact fit to a sample, by held-out error"
    return replace(refined.noting(choice), score=fitted.score)  # the score of all the data


def _needs_inducing(prior: Prior, data: Data, options: Options) -> bool:
    """Neighbour sets cannot run a kernel written in Python."""
    terms = Search(prior, data.rows(_rows(data, EXACT_SAMPLE)), options).model.terms if prior.solver == "auto" else []
    return any(python_kernels(term.products) for term in terms)


def _rows(data: Data, values: int) -> Indices:
    """Random rows that hold about so many values."""
    return sampled_rows(data, values * data.n // data.count)


def _located(search: Search[AnyPrior], prior: AnyPrior) -> Array:
    return search.coordinates.locate(search.model.layout.pack(prior.parameters))


def _on_exact_sample(prior: AnyPrior, data: Data, options: Options, smoothness: bool, size: int) -> Fitted[AnyPrior]:
    size = int(min(size, math.sqrt(prior.max_memory / 32)))  # two dense matrices, in half the budget
    exact = prior.replace(solver="exact", max_memory=math.inf)
    search = Search(exact, data.rows(_rows(data, size)), replace(options, tolerance=options.tolerance or ROUGH))
    fitted = fit_search(search, smoothness)
    prior = fitted.prior.replace(solver=prior.solver, max_memory=prior.max_memory)
    return replace(fitted, prior=prior, factorisation=None)


def _by_vecchia(search: VecchiaSearch[AnyPrior], u: Array, smoothness: bool) -> Fitted[AnyPrior]:
    search.go_on_from(u, SAMPLE)
    fitted = fit_search(search, smoothness)
    if search.size == search.count:
        return fitted
    search = cast("VecchiaSearch[AnyPrior]", search.variant(fitted.prior))
    search.resize(math.inf)
    if (outcome := search.descend_from(_located(search, fitted.prior), search.tolerance)) is None:
        raise ValueError(f"the likelihood of all the data is not finite at {fitted.prior!r}")
    return search.fitted(outcome).noting(*fitted.report.choices)


def _by_inducing(prior: AnyPrior, data: Data, options: Options, smoothness: bool) -> Fitted[AnyPrior]:
    """The bound favours functions that its points can follow, so it starts from an exact fit, which does not."""
    settings = prior.solver if isinstance(prior.solver, Inducing) else Inducing()
    search = Search(prior, data, options)
    pooling = Pooling(settings.plan(search.model, data, prior.max_memory), prior.max_memory)
    first = _on_exact_sample(prior, data, options, smoothness, EXACT_SAMPLE)
    search, pooled = search.variant(first.prior), pooling.data
    u = _located(search, first.prior)
    # The points are picked where each descent starts, so there are two even when the sample is all the data.
    for part in pooled.rows(_rows(pooled, SAMPLE)), pooled:
        bound = Bound(
            search.model, part, InducingPlan(search.model, pooled, settings).select(search.coordinates.theta(u))
        )
        evaluate = pooling.with_repeats(bound) if part.n == pooled.n else bound
        if (start := Objective(search.coordinates, evaluate, options.progress).at(u)) is None:
            raise ValueError(f"the variational bound is not finite near {first.prior!r}; try solver='vecchia'")
        outcome = descend(start, options.tolerance or max(0.01, NATS_PER_VALUE * part.count))
        u = outcome.point.u
    return search.fitted(outcome).noting(*first.report.choices)


def _is_starved(search: VecchiaSearch[AnyPrior], prior: AnyPrior) -> bool:
    """Whether the sets were too small to see the function's shape, or to tell many weak inputs from noise."""
    if search.data.d > MANY_INPUTS:
        return True
    finder, count = search.likelihoods.finder(*prior.lower(search.data)), search.likelihoods.neighbors
    return Kriging(finder, count, count).log_variance - Kriging(finder, 4 * count, count).log_variance > STARVED


def _held_out_losses(priors: list[AnyPrior], data: Data) -> Array:
    """(priors, values): −2 log densities, each prior with the approximation that serves it."""
    rows = np.random.default_rng(1).permutation(_rows(data, TRIAL_SAMPLE))
    held, rest = (data.rows(np.sort(part)) for part in np.split(rows, [HELD_OUT * data.n // data.count + 1]))

    def losses(prior: Prior) -> Array:
        model, theta = prior.lower(data)
        factorisation = approximate_plan(model, rest, prior.max_memory, QUICK).factor(theta)
        mean, variance = factorisation.predictor.moments_among(held.X, held.observed.T)
        variance += theta[model.noise].diagonal() + (0 if held.y_var is None else held.y_var) + 1e-200
        return (np.log(variance) + (held.Y - mean) ** 2 / variance)[held.observed.T]

    return np.array([losses(prior) for prior in priors])


def with_second_term(fitted: Fitted[AnyPrior], data: Data, options: Options) -> Fitted[AnyPrior]:
    """The fit of one ICM or, if the evidence is clearly for it, of a sum of two.

    Outputs often move together over long distances and apart over short ones, which one B cannot express.
    """
    prior, options = fitted.prior, replace(options, restarts=0)
    one, kind = VecchiaSearch(prior, data, options), smoothness_of(prior)
    unset = prior.kernel.with_parameters(dict.fromkeys(prior.kernel.parameters))
    smooth, rough = (Matern32, Matern12) if kind in (Matern12, Matern32) else (kind, Matern32)
    kernel = with_smoothness(unset, smooth) + with_smoothness(unset, rough)
    two = VecchiaSearch(prior.replace(kernel=kernel), data, options)
    one.resize(two.size)
    to_beat = one.best(ROUGH).point.value - NATS_PER_PARAMETER * (two.coordinates.size - one.coordinates.size)
    two.likelihoods.cells = one.likelihoods.cells
    best = two.best(ROUGH).point
    if best.value > to_beat:
        return fitted
    return _by_vecchia(two, best.u, False).noting(f"a {smooth.__name__} term and a {rough.__name__} one, by evidence")
