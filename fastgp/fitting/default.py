"""Choosing a model when none is given."""

from __future__ import annotations

from fastgp.data import Data
from fastgp.fitting.search import Fitted, Options, fit_model
from fastgp.kernels import Matern52
from fastgp.prior import AnyPrior


def fit_prior(prior: AnyPrior, data: Data, options: Options) -> Fitted[AnyPrior]:
    return fit_model(prior if prior.kernel is not None else prior.replace(kernel=Matern52()), data, options)
