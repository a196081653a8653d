"""A prediction of which some cells are known after all."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.data.tables import wide
from fastgp.posterior.prediction import Prediction


class Pinned(Prediction):
    def __init__(self, inner: Prediction, cells: Array) -> None:
        """`cells` has a row, an output and a value in each of its rows."""
        self.inner, self.cells, self.values = inner, tuple(cells[:, :2].astype(np.intp).T), cells[:, 2]

    def _with(self, found: Array, values: Array | float) -> Array:
        wide(found := found.copy())[self.cells] = values
        return found

    @cached_property
    def mean(self) -> Array:
        return self._with(self.inner.mean, self.values)

    @cached_property
    def std(self) -> Array:
        return self._with(self.inner.std, 0.0)

    @cached_property
    def latent_std(self) -> Array:
        return self._with(self.inner.latent_std, 0.0)

    def _quantile(self, probability: float) -> Array:
        return self._with(self.inner._quantile(probability), self.values)

    def _log_density(self, values: Array) -> Array:
        return self.inner._log_density(self._with(values, np.nan))

    def _row_log_density(self, values: Array) -> Array:
        return self.inner._row_log_density(self._with(values, np.nan))

    def _output_covariance(self) -> Array:
        is_open = wide(self.std) > 0
        return self.inner.output_covariance * (is_open[:, :, None] & is_open[:, None])
