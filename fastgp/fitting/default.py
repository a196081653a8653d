"""Choosing a model when none is given."""

from __future__ import annotations

from fastgp.binding import bind
from fastgp.data import Data
from fastgp.fitting.search import Fitted, Options, Search, fit_model
from fastgp.fitting.smoothness import fit_with_smoothness
from fastgp.kernels import Matern52
from fastgp.prior import AnyPrior


def fit_prior(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    if prior.kernel is not None:
        return fit_model(prior, data, options)
    return fit_with_smoothness(Search(bind(prior.replace(kernel=Matern52()), data), data, options))
