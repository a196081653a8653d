"""Making a model's `Filler`: what the absence of each input does to a row's function is read from a trial."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastgp.arrays import Array, Mask, evenly_spaced
from fastgp.data.dataset import Data
from fastgp.data.missing import Filler
from fastgp.fitting.options import Fitted, Options
from fastgp.inference.variational import Sparse
from fastgp.posterior.missing import OverMissingInputs, new_filler
from fastgp.solvers.protocol import Factorisation

if TYPE_CHECKING:
    from fastgp.fittable import Fittable

AnyModel = TypeVar("AnyModel", bound="Fittable")

PROBED_ROWS, MOST_EFFECTS, FEW_OUTPUTS = 256, 32, 3


def _first_filler(model: Fittable, data: Data) -> Filler:
    """Until a function shows otherwise, the columns share a quarter of Y's variance equally."""
    filler, warp = new_filler(model, data), model.warp
    if {"y_var", "blur"} & set(filler.kinds):
        values = data if warp is None else warp.started(data.Y).applied(data)
        each = model.latent_variance(values) / (4 * data.d)
        filler = replace(filler, variance=np.tile(each, (data.d, 1)))
    return replace(filler, is_trial=bool(filler.kinds))


def _possible_kinds(model: Fittable, data: Data) -> tuple[str, ...]:
    """Those that the model can take, whatever they would cost on so many rows."""
    return model.kinds_for_filler(data.rows(slice(0)))


def with_filler(model: AnyModel, data: Data) -> AnyModel:
    """The model with its own filler if that suits, or else any that the data need, at its present parameters."""
    if (own := model.filler) is not None:
        is_possible = set(own.kinds) <= set(_possible_kinds(model, data))
        if is_possible and own.variance.shape == (data.d, len(model.latent_variance(data))):
            return model
    if not data.lacks_inputs:
        return model if own is None else model.at(filler=None)
    trial = model.at(filler=_first_filler(model, data)).unwarped(data)
    return model.at(filler=replace(_with_moments(trial), is_trial=False))


def learn_with_filler(model: Fittable, data: Data, options: Options) -> Fitted[Any]:
    """Two trial fits show what each column's absence does. The search then starts afresh, knowing that."""

    def posterior_of(fitted: Fitted[Any]) -> OverMissingInputs:
        return fitted.prior.unwarped(data, None, fitted.factorisation)

    if not (filler := _first_filler(model, data)).is_trial:  # its solver can be told nothing
        fitted = model.learned(data, replace(options, effort="quick"), filler)
        return replace(fitted, prior=fitted.prior.at(filler=_with_moments(posterior_of(fitted))))
    trials = replace(options, restarts=0, effort="quick")
    fitted = model.learned(data, trials, filler)
    choices, kinds = fitted.report.choices, _possible_kinds(model, data)
    fitted = fitted.prior.learned(data, trials.continued(), _with_effects(posterior_of(fitted)))
    filler = replace(_with_effects(trial := posterior_of(fitted)), is_trial=False)
    if kinds != filler.kinds and all(len(term.outputs) <= FEW_OUTPUTS for term in trial.factorisations[0].model.terms):
        # Outputs that have gone their own ways have no Kronecker structure to lose, as long as they stay apart.
        return fitted.prior.learned(data, options.continued(), replace(filler, kinds=kinds)).noting(*choices)
    del fitted, trial  # and their factors
    return model.learned(data, options, filler)


def _with_moments(trial: OverMissingInputs) -> Filler:
    """Its filler, with the bias and the variance that its function has over each column's missing values."""
    X, turns = trial.data.X, np.arange(max(PROBED_ROWS, trial.data.d))
    incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
    # Rows that are added later may lack any column, so each is taken out of a few more rows.
    more = X[np.random.default_rng(0).integers(len(X), size=PROBED_ROWS)]
    more[turns % PROBED_ROWS, turns % trial.data.d] = np.nan
    probed = np.vstack([X[incomplete[evenly_spaced(len(incomplete), PROBED_ROWS)]], more])
    missing, (_, mean, root) = np.isnan(probed).astype(float), trial.over_draws(probed)
    if trial.filler.has_level.any():
        root = trial.over_draws(probed, keep_levels=False)[2]
    # A ridge regression, solved among the rows since they are few.
    bias = missing.T @ np.linalg.solve(missing @ missing.T + np.eye(len(probed)), mean)
    variance, effect = _shares(missing, np.sum(root**2, axis=2)), trial.filler.effect + np.zeros(bias.shape)
    return replace(trial.filler, variance=variance, bias=bias, effect=effect)


def _shares(missing: Array, variances: Array) -> Array:
    """Variances (d, functions) whose sums over each row's missing columns match the rows', by Richardson–Lucy."""
    found, counts = np.ones((missing.shape[1], variances.shape[1])), missing.sum(axis=0)[:, None]
    for _ in range(30):
        sums = missing @ found
        found *= missing.T @ (variances / np.where(sums > 0, sums, 1)) / counts
    return found


def _with_effects(trial: OverMissingInputs) -> Filler:
    """`_with_moments`, and an effect for each column whose absence shows in the residuals."""
    filler, missing = _with_moments(trial), np.isnan(trial.data.X)
    # The square of a z-score that hardly any of so many useless effects would reach.
    threshold = 2 + 2 * np.log(2 + missing.any(axis=0).sum() * filler.effect.shape[1])
    effect = _newton_step(trial.factorisations[0], missing, filler.effect, threshold)
    if not getattr(trial.model, "is_latent", False) or not effect.any():
        return replace(filler, effect=effect)

    def evidence(effect: Array) -> float:
        offset = data.filled("offset") + missing @ (effect - filler.effect)
        found = model.factorise(replace(data, per_value={**data.per_value, "offset": offset}))
        return found.log_likelihood - threshold / 2 * np.count_nonzero(effect)

    # Under a likelihood the step can overshoot by any amount.
    model, data = trial.model, trial.inner.data
    reach = 6 * np.sqrt(model.latent_variance(data))
    step = np.clip(effect - filler.effect, -reach, reach)
    tried = [(filler.effect + share * step) * (effect != 0) for share in (0, 1 / 8, 1 / 4, 1 / 2, 1)]
    return replace(filler, effect=max(tried, key=evidence))


def _newton_step(factorisation: Factorisation, missing: Mask, current: Array, threshold: float) -> Array:
    """Generalised least squares for the effects that pass the threshold, each shrunk by its own uncertainty."""
    # A sparse one solves only at its inducing points. Its sites overstate the precision, which shortens the step.
    sites = factorisation.sites() if isinstance(factorisation, Sparse) else None
    alpha, found = factorisation.alpha if sites is None else sites[1].T, np.zeros(current.shape)
    pulls, sizes = missing.T @ alpha.T, missing.T @ alpha.T**2
    promise = (pulls + sizes * current) ** 2 / np.where(sizes > 0, sizes, np.inf)
    if not (count := min(MOST_EFFECTS, int(np.sum(promise > 0.5)))):
        return found
    columns, outputs = np.unravel_index(np.argsort(-promise, axis=None)[:count], promise.shape)
    means = np.unique(outputs)  # which are refitted along with the effects
    vectors = np.zeros((*alpha.shape, count + len(means)))
    vectors[outputs, :, np.arange(count)], vectors[means, :, count + np.arange(len(means))] = missing.T[columns], 1
    solved = factorisation.solve(vectors) if sites is None else np.einsum("bij,jbr->ibr", sites[0], vectors)
    inner, pull = np.tensordot(vectors, solved, ((0, 1), (0, 1))), np.tensordot(alpha, vectors, 2)
    through_means = np.linalg.lstsq(inner[count:, count:], inner[count:, :count], rcond=1e-10)[0].T
    precision = inner[:count, :count] - through_means @ inner[count:, :count]
    pull = pull[:count] - through_means @ pull[count:] + precision @ current[columns, outputs]
    is_telling = precision.diagonal() > 1e-8 * inner.diagonal()[:count]
    squared_z = pull**2 / np.where(is_telling, precision.diagonal(), np.inf)
    kept = np.flatnonzero(squared_z > threshold)
    shrunk = precision[np.ix_(kept, kept)] * (1 + np.diag(1 / (squared_z[kept] - 1)))
    found[columns[kept], outputs[kept]] = np.linalg.lstsq(shrunk, pull[kept], rcond=None)[0]
    return found
