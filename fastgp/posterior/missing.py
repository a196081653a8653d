"""Any conditioned model, at rows with missing inputs: its function is averaged over the values they might have."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from fastgp.aliases import RowOrCell
from fastgp.arrays import Array, has_nan
from fastgp.data.dataset import Data
from fastgp.data.missing import DRAWS, Filler
from fastgp.data.tables import wide
from fastgp.fitting.binding import coded_columns
from fastgp.posterior.conditioned import Query, Wrapper
from fastgp.posterior.distributions.addend import Addend
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.normal import Regression
from fastgp.posterior.prediction import Prediction
from fastgp.solvers.differences import differences

if TYPE_CHECKING:
    from fastgp.fittable import Fittable


def new_filler(model: Fittable, data: Data) -> Filler:
    """One that knows nothing of the function yet."""
    return Filler.of(data, coded_columns(model, data), model.kinds_for_filler(data))


class OverMissingInputs(Wrapper):
    """`inner` sees the filled data. With nothing missing, every answer is its own."""

    @cached_property
    def filler(self) -> Filler:
        """A model of complete data needs one only when new rows are not."""
        return self.model.filler or new_filler(self.model, self.data)

    def extended(self, data: Data) -> OverMissingInputs:
        return OverMissingInputs(self.inner.extended(self.model.filled(data)), data)

    def over_draws(self, X: Array, keep_levels: bool = True) -> tuple[Array, Array, Array]:
        """X filled, and the mean (n*, functions) and a root of the covariance of the function's changes from there."""
        filled = self.filler.filled(X)
        changes = np.zeros((len(X), wide(self.inner.latent_mean(filled[:1])).shape[1], DRAWS))
        for rows in self.filler.incomplete_rows(X):
            points = np.vstack([filled[rows], *self.filler.draws(X[rows], keep_levels)])
            values = self.inner.latent_mean(points).reshape(1 + DRAWS, len(rows), -1)
            changes[rows] = (values[1:] - values[0]).transpose(1, 2, 0)
        mean = changes.mean(axis=2)
        return filled, mean, (changes - mean[:, :, None]) / np.sqrt(DRAWS)

    def _split(self, X: Array) -> tuple[Array, Addend]:
        """X filled, and what to add to the function there."""
        (filled, mean, root), filler, missing = self.over_draws(X), self.filler, np.isnan(X)
        of_levels = (missing & filler.has_level) @ filler.variance
        return filled, Addend(mean + missing @ filler.effect, np.broadcast_to(of_levels, mean.shape), root)

    def predict(self, query: Query) -> Prediction:
        if not has_nan(query.X) and (query.given is None or not self.data.lacks_inputs):
            return self.inner.predict(query)
        filled, addend = self._split(query.X)
        if query.given is None:
            return self.inner.predict(query._replace(X=filled)).plus(addend)
        # These rows inform the others, so they go in as training rows do.
        told = {}
        if "y_var" in self.filler.kinds:
            told["y_var"], addend = addend.variance, addend.without_variance()
        if "offset" in self.filler.kinds:
            told["offset"], addend = addend.mean, addend._replace(mean=0 * addend.mean)
        beside = query.beside | {kind: values + query.beside.get(kind, 0.0) for kind, values in told.items()}
        return self.inner.predict(Query(filled, given=query.given, **beside)).plus(addend.only(np.isnan(query.given)))

    def _at_training_rows(self, prediction: Prediction, cells: Array) -> Prediction:
        """With the variance that the solver was not told of."""
        if not self.data.lacks_inputs or "y_var" in self.filler.kinds:
            return prediction
        variance = cells * (np.isnan(self.data.X) @ self.filler.variance)
        return prediction.plus(Addend(0 * variance, variance, np.zeros((*variance.shape, 0))))

    def impute(self) -> Prediction:
        return self._at_training_rows(self.inner.impute(), ~self.data.observed.T)

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        return self._at_training_rows(self.inner.loo(by, optimism), self.data.observed.T)

    def mean(self, X: Array) -> Array:
        if not has_nan(X):
            return self.inner.mean(X)
        return self.latent_mean(X) if isinstance(self.inner, Regression) else super().mean(X)

    def latent_mean(self, X: Array) -> Array:
        if not has_nan(X):
            return self.inner.latent_mean(X)
        filled, addend = self._split(X)
        found = self.inner.latent_mean(filled)
        return found + addend.mean.reshape(found.shape)

    def covariance(self, X: Array, Z: Array | None, noise: bool) -> Array:
        """One row's missing values say nothing of another's."""
        if Z is not None or not has_nan(X):
            first, second = (self.filler.filled(A) if A is not None and has_nan(A) else A for A in (X, Z))
            return self.inner.covariance(first, second, noise)  # type: ignore[arg-type]
        filled, addend = self._split(X)
        found = self.inner.covariance(filled, None, noise)
        np.einsum("ibjb->bij", found.reshape(addend.mean.T.shape * 2))[:] += addend.covariance()
        return found

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        if not has_nan(X):
            return self.inner.sample(X, count, rng, noise, exact)
        filled, addend = self._split(X)
        found = self.inner.sample(filled, count, rng, noise, exact)
        return found + addend.sample(count, rng).reshape(found.shape)

    def gradient(self, X: Array) -> Gradient:
        if not has_nan(X):
            return self.inner.gradient(X)
        at_fills, X = self.inner.gradient(self.filler.filled(X)), X.copy()
        return Gradient(self._slopes(self.latent_mean, X, at_fills.mean), partial(self._std_slopes, X, at_fills))

    def _std_slopes(self, X: Array, at_fills: Gradient) -> Array:
        return self._slopes(lambda Z: self.predict(Query(Z)).latent_std, X, at_fills.latent_std)

    def _slopes(self, function: Callable[[Array], Array], X: Array, found: Array) -> Array:
        """An input also moves what the missing ones might be. In a missing one, the slope is zero."""
        rows, lengths = np.isnan(X).any(axis=1), self.inner.lengths
        slopes = differences(lambda Z: wide(function(Z)), X[rows], lengths)
        found[rows] = np.where(np.isnan(X[rows, None]), 0.0, slopes).reshape(found[rows].shape)
        return found

    def relevance(self) -> Array:
        """Shuffling a column moves its gaps too."""
        found = self.inner.relevance()
        if not self.data.lacks_inputs or not self.filler.effect.any():
            return found
        share = np.isnan(self.data.X).mean(axis=0)[:, None]
        of_absence = share * (1 - share) * self.filler.effect**2
        variance = self.model.latent_variance(self.inner.data)
        return np.hypot(found, np.sqrt(of_absence / (variance + of_absence.sum(axis=0))).max(axis=1))
