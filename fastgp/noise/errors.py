"""A fit's errors on values that it has not seen, on the scale that it models."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data
from fastgp.data.tables import wide
from fastgp.fitting.noise_profile import rescaled
from fastgp.fitting.options import Fitted
from fastgp.posterior.base import Posterior
from fastgp.posterior.held_out import held_out

SHARED = 0.2  # the mean weight of a value in its own prediction, below which that hardly sees it


class Errors(NamedTuple):
    """Of one output."""

    rows: Indices
    features: Array  # (rows, d + 1): the inputs, and last the predicted mean
    error: Array
    latent: Array  # this and the next two add up to the variance that the model expects
    noise: Array
    known: Array

    @property
    def scores(self) -> Array:
        return self.error / np.sqrt(self.latent + self.noise + self.known + 1e-300)

    def variance(self, factors: Array, reach: float) -> Array:
        return rescaled(self.latent, factors, reach) + factors * self.noise + self.known


def innermost(fitted: Fitted[Any], data: Data) -> Posterior[Any]:
    """On the data as a solver sees them: warped, and with their missing inputs filled."""
    prior = fitted.prior
    if prior.warp is not None:
        prior, data = prior.replace(warp=None), prior.warp.carried(data)
    report = replace(fitted.report, support=(None, None))
    return prior.at(filler=None).posterior(prior.filled(data), report, fitted.factorisation)


def with_errors(fitted: Fitted[Any], data: Data, corrected: bool = True) -> tuple[Fitted[Any], list[Errors]]:
    """Of the heaviest member, which keeps the factorisation. A screen can spare the cost of `corrected` errors."""
    posterior = innermost(fitted, data)
    rows, part, plain, is_sample = held_out(posterior, corrected)
    mean, latent, known = wide(plain.mean), wide(plain.latent_std) ** 2, part.filled("y_var")
    noise = np.maximum(wide(plain.std) ** 2 - latent - known, 0)
    each = (part.Y - mean, latent, noise, known)
    if corrected and not is_sample:  # which has moved each mean away from its value
        mean = part.Y + (mean - part.Y) / fitted.report.optimism
    mean = mean - part.filled("offset")
    # Where many rows share a prediction, their left-out means differ only by their own errors, and give those away.
    is_shared = np.nansum(latent / (latent + noise + known + 1e-300), axis=0) < SHARED * part.observed.sum(axis=1)
    if is_shared.any() and not is_sample:
        mean = np.where(is_shared, wide(posterior.mean(part.X)), mean)
    errors = [
        Errors(rows[seen], np.column_stack([part.X[seen], mean[seen, j]]), *(own[seen, j] for own in each))
        for j, seen in enumerate(part.observed)
    ]
    return fitted if is_sample else replace(fitted, factorisation=posterior.factorisation), errors
