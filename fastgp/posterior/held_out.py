"""Predictions of training values that the model has not seen, at no greater cost than a fit's."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastgp.data.dataset import Data
from fastgp.posterior.conditioned import Query
from fastgp.posterior.prediction import Prediction

if TYPE_CHECKING:
    from fastgp.arrays import Indices
    from fastgp.posterior.base import Posterior

MOST_ROWS, SAMPLE = 5000, 2000


class HeldOut(NamedTuple):
    rows: Indices
    data: Data  # those rows
    prediction: Prediction
    is_sample: bool


def held_out(posterior: Posterior[Any], corrected: bool = True) -> HeldOut:
    """Each row left out in turn or, from many, a sample of them together."""
    data = posterior.data
    if data.n <= MOST_ROWS:
        return HeldOut(np.arange(data.n), data, posterior.loo(corrected=corrected), False)
    rows = np.sort(np.random.default_rng(0).choice(data.n, SAMPLE, replace=False))
    sample, Y = data.rows(rows), data.Y.copy()
    Y[rows] = np.where(data.observed.sum(axis=1) > 2 * sample.observed.sum(axis=1), np.nan, Y[rows])
    sample, rest = replace(sample, Y=np.where(np.isnan(Y[rows]), sample.Y, np.nan)), replace(data, Y=Y)
    blind = posterior.rebuilt(replace(rest, share=rest.count / data.count))
    beside = {kind: sample.per_value.get(kind) for kind in ("y_var", "offset", "trials")}
    return HeldOut(rows, sample, blind.conditioned.predict(Query(sample.X, given=None, **beside)), True)
